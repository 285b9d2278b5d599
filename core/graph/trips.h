#pragma once

#include "graph/graph.h"

namespace weft::graph {

/// How often each block runs, with the symbols at their typical values. Both sides of a branch count.
std::vector<double> typical_trips(const Graph& graph);

}  // namespace weft::graph
