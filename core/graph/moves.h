#pragma once

#include "graph/graph.h"

namespace weft::graph {

/// Whether a move appends to a tensor that its loop carries, and not to one that it stacks. Then `from` has the same
/// rank, and goes after the bytes that `to` has so far. An `Assign` gives `to` its new extent.
inline bool extends(const Graph& graph, const Move& move) {
  return move.role == Move::Role::append && graph[move.from].shape.size() == graph[move.to].shape.size();
}

}  // namespace weft::graph
