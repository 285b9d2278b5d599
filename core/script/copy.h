#pragma once

#include "script/registry.h"

// A template's text, for reading it and for starting a plugin from it.

namespace weft::script {

/// Its own file, then all that this imports.
std::vector<std::string> files_of(const Template& kernel);

/// A plugin with one kernel that does what another does, under a name of its own, so that the two compete.
struct Copy {
  std::string kernel;
  std::string source;
};

/// The copy has the text of `file`, which is one of `files_of(kernel)`, and of the files that lead to it. It imports
/// the others.
Copy copy_of(const Registry& registry, const Template& kernel, const std::string& file);

}  // namespace weft::script
