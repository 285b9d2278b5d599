#pragma once

#include "ir/simplify.h"

namespace weft::fusion {

/// The alignment, in bytes, of every tensor and of every row that a strided loader reads.
inline constexpr int64_t row_alignment = 16;

/// The view that an element `offset` over `axes_of(shape)` describes, if a `strided` loader can take it: its rows are
/// contiguous and aligned, and no dimension is a broadcast.
std::optional<ir::Affine> strided_view(const ir::Expr& offset, const ir::Shape& shape, DType type);

}  // namespace weft::fusion
