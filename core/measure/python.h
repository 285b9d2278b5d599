#pragma once

#include <string>

#include "support/file.h"

namespace weft::measure {

/// The program for an `Environment::python`, which names an interpreter or a virtual environment.
inline std::string find_python(const std::string& named) {
  if (is_folder(named)) return join_path(named, "bin/python");
  return named.empty() ? "python3" : named;
}

}  // namespace weft::measure
