#pragma once

#include "ir/expr.h"

// Arithmetic of row-major shapes. Results are simplified.

namespace weft::ir {

Shape make_shape(const std::vector<int64_t>& extents);
/// The extents, if all are constant.
std::optional<std::vector<int64_t>> fixed_extents(const Shape& shape);
Expr element_count(const Shape& shape);
std::vector<Expr> contiguous_strides(const Shape& shape);
Expr offset_of(const Indices& indices, const std::vector<Expr>& strides);
Expr flatten(const Indices& indices, const Shape& shape);
Indices unflatten(const Expr& position, const Shape& shape);
Expr in_bounds(const Indices& indices, const Shape& shape);
/// Where a tensor of `shape` is read when it is broadcast, as NumPy does, to the tensor that `indices` address.
Indices broadcast_indices(const Indices& indices, const Shape& shape);

}  // namespace weft::ir
