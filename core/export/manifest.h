#pragma once

#include <map>
#include <optional>
#include <string>

#include "runtime/plan.h"

namespace weft::exporting {

/// What the manifest records beyond the plan. Nothing in it should change between two exports of one project.
struct Manifest {
  std::string model_hash;
  std::map<std::string, std::string> options;  ///< "precision": "fp16".
  std::optional<double> error;                 ///< The library's largest relative error; none if it was not run.
  std::string reference;                       ///< What that error is against, or why the library was not run.
  std::string data_hash;  ///< Of the contents of the model's external weight files; empty if it has none.
};

/// The text of NAME.json.
std::string manifest_text(const std::string& name, const runtime::Plan& plan, const Manifest& manifest);

}  // namespace weft::exporting
