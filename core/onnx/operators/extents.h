#pragma once

#include "onnx/operators/toolkit.h"

// Extents and positions that a model gives as numbers, and which may be absurd.

namespace weft::onnx {

/// Beyond any extent, yet far from overflow.
inline constexpr int64_t far = int64_t{1} << 48;

/// Clamps a constant to ±`far`. Files write "to the end" as the largest integer.
Expr within_reach(const Expr& position);

/// The values of `list`, as a shape that is not too large. They may be negative, as in a Reshape.
Shape listed_extents(Context& c, TensorId list);
/// The same, where each must be a size.
Shape checked_extents(Context& c, TensorId list);

}  // namespace weft::onnx
