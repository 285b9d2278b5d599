#pragma once

#include "ir/kernel.h"

// An `index` never overflows in the IR, but a GPU kernel holds it in 32 bits unless it has `wide_indices`.

namespace weft::ir {

/// An equal compute definition that is also right where an `index` has 32 bits, provided that its axes and symbols fit.
/// Only the parts that may need more, such as an index read from an `i64` tensor until it is clamped, become `i64`.
Expr fit_to_32_bits(const Expr& definition);

/// A comparison that stays right in 32 bits where a side is an `index` made of any `i32`, such as a limit of 2³¹ − 1.
/// That one is made in `i64`, since the simplifier would move terms to that side.
Expr compare_safely(Op op, const Expr& left, const Expr& right);

/// Whether the kernel has a constant, or arithmetic on symbols alone, that may not fit in 32 bits.
bool has_wide_extents(const Kernel& kernel);

}  // namespace weft::ir
