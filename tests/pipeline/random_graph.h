#pragma once

#include "graph/graph.h"

namespace weft::test {

/// A graph with odd sizes, broadcasts, views, shared values and several outputs, and the patterns that passes look
/// for. Some have a symbolic extent. Its functions are continuous and its values moderate, so errors stay small.
graph::Graph random_graph(uint32_t seed);

}  // namespace weft::test
