#pragma once

#include "graph/builder.h"

// The steps that give dynamic quantisation its scale and its zero point.

namespace weft::graph {

/// [2, parts]: how far each part of `x` reaches below zero, and above it.
TensorId partial_ranges(Builder& builder, TensorId x);
bool is_partial_range(const Operator& op);

/// From those, [2]: the scale, and the zero point before its rounding. How the parts were cut does not matter.
TensorId range_parameters(Builder& builder, TensorId ranges);
bool is_range_parameters(const Operator& op);

}  // namespace weft::graph
