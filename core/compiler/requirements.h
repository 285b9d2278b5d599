#pragma once

#include <set>

#include "graph/graph.h"
#include "ir/rewrite.h"

namespace weft::compiler {

/// A value for each symbol in `wanted`, within its range, such that all the graph's requirements hold. Each is as near
/// its wanted value as those before it in `order` allow. Throws `ErrorKind::invalid` if there are none.
/// Two dimensions that broadcast are made equal where their ranges allow, unless one of them is among the `ones`.
ir::SymbolValues nearest_allowed(const graph::Graph& graph, const ir::SymbolValues& wanted,
                                 const std::vector<std::string>& order, const std::set<std::string>& ones = {});

}  // namespace weft::compiler
