#pragma once

#include "graph/graph.h"
#include "ir/simplify.h"

namespace weft::fusion {

/// The alignment, in bytes, of every tensor and of every row that a strided loader reads.
inline constexpr int64_t row_alignment = 16;

/// The view that an element `offset` over `axes_of(shape)` describes, if a `strided` loader can take it: its rows are
/// contiguous and aligned, and no dimension is a broadcast.
std::optional<ir::Affine> strided_view(const ir::Expr& offset, const ir::Shape& shape, DType type);

/// 0 or 1, if `op` is a view of the first or the second half of its input's last dimension.
std::optional<size_t> half_taken(const graph::Graph& graph, const graph::Operator& op);

}  // namespace weft::fusion
