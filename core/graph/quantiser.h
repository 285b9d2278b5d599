#pragma once

#include "graph/builder.h"

// Rounding to integers turns the least difference between two computations into a whole step, wherever a value lies
// at a tie. So two runs of a quantised model can be compared only if they break their ties alike.

namespace weft::graph {

/// Whether `op` rounds floats to integers of up to 16 bits.
bool is_quantiser(const Graph& graph, const Operator& op);

/// Appends the quantiser `op`, changed to yield an element of `other` wherever an error within `tolerance` before the
/// rounding explains it. Those errors together have at most that relative norm. Returns the count of the elements
/// that this changes.
TensorId append_following(Builder& builder, Operator op, const Array& other, double tolerance);

}  // namespace weft::graph
