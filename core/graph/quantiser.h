#pragma once

#include "graph/builder.h"

// Rounding to integers turns the least difference between two computations into a whole step, wherever a value lies
// at a tie. So two runs of a quantised model can be compared only if they break their ties alike.

namespace weft::graph {

/// Whether `op` rounds floats to integers of up to 16 bits, or to e4m3.
bool is_quantiser(const Graph& graph, const Operator& op);

inline constexpr std::string_view dequantising_label = "dequantise";
/// Whether `op` scales codes of 8 bits to floats. It costs less to repeat than its result costs to store.
bool is_dequantiser(const Graph& graph, const Operator& op);

/// Whether the kernels of `op` may round an operand to 8 bits, which its definition does not.
bool rounds_in_blocks(const Operator& op);

/// Whether `op` is a matmul or a convolution of two operands of 8 bits.
bool multiplies_codes(const Graph& graph, const Operator& op);

/// Appends the quantiser `op`, changed to yield an element of `other` wherever an error within `tolerance` before the
/// rounding explains it. Those errors together have at most that relative norm. Returns the count of the elements
/// that this changes.
TensorId append_following(Builder& builder, Operator op, const Array& other, double tolerance);

}  // namespace weft::graph
