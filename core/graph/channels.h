#pragma once

#include "graph/graph.h"

namespace weft::graph {

/// Whether `op` only adds or removes the height of 1 under which a signal [N, C, L] passes for an image.
bool changes_signal_rank(const Graph& graph, const Operator& op);

/// For each tensor, whether it had best lie channels-last: as a convolution's operand, or to share one's order. With
/// `row_major_signals`, that does not spread between a signal and the image that it passes for.
std::vector<bool> channels_last_tensors(const Graph& graph, bool row_major_signals = false);

}  // namespace weft::graph
