#pragma once

#include "graph/graph.h"

namespace weft::graph {

/// Whether `op` only adds or removes the height of 1 under which a signal [N, C, L] passes for an image.
bool changes_signal_rank(const Graph& graph, const Operator& op);

/// Whether the result of `op` and that input of it had best lie in the same order: both channels-last, or neither.
bool shares_channel_order(const Graph& graph, const Operator& op, TensorId input);

}  // namespace weft::graph
