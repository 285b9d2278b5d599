#pragma once

#include "ir/expr.h"

// Interval arithmetic. A limit of int64 means no bound, and results saturate to it.

namespace weft::ir {

Interval operator+(Interval left, Interval right);
Interval operator*(Interval left, Interval right);
Interval operator-(Interval value);

/// What is known of a node's values, from its arguments' bounds.
Interval bounds_of(const Node& node);

}  // namespace weft::ir
