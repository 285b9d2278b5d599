#pragma once

#include <map>
#include <optional>

#include "ir/expr.h"

// An operator's attributes are constants by name. A list is its length under `NAME[]` and its elements under `NAME[0]`
// and so on, so that the layers between a node and its kernel carry lists without knowing of them.

namespace weft::script {

using Attributes = std::map<std::string, ir::Expr>;

void add_list(Attributes& attributes, const std::string& name, const std::vector<ir::Expr>& elements);
std::optional<std::vector<ir::Expr>> find_list(const Attributes& attributes, const std::string& name);
/// The attribute that an entry is a part of.
std::string attribute_of(const std::string& key);

}  // namespace weft::script
