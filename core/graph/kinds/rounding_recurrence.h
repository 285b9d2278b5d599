#pragma once

#include "graph/graph.h"

// A dynamically quantised layer is a `Recurrence` with a sixth input, an i32 [1]. Before the weights multiply it, each
// direction's hidden state is rounded as DynamicQuantizeLinear would, to that many steps across the batch's range.

namespace weft::graph {

inline constexpr size_t levels_input = 5;
/// One block or task must hold all sequences to find that range.
inline constexpr int64_t most_rounded_sequences = 8;

bool rounds_its_state(const Operator& op);

}  // namespace weft::graph
