#pragma once

#include "script/registry.h"

// What scripts say of themselves. A statement's comment is the one at the end of its line, else the lines just above.

namespace weft::script {

/// Of each `tune` that the template can reach, by the parameter's name.
std::map<std::string, std::string> parameter_comments(const Template& kernel);

struct Definition {
  std::string name;
  std::string signature;  ///< "fn part(extent, parts, unit)", or "let lanes".
  std::string comment;
};

/// The `fn`s and `let`s at the top of a file that was added, and of all that it imports.
std::vector<Definition> definitions_in(const Registry& registry, const std::string& file);

}  // namespace weft::script
