#pragma once

#include "fusion/form.h"

// A gated activation combines column n of a matmul with column n + N / 2. Packing puts those two side by side, so
// that one thread holds both, and no template needs to know.

namespace weft::schedule {

/// Two values as one expression, and back. Only `Fused::write` takes a pair.
ir::Expr pair_of(const ir::Expr& first, const ir::Expr& second);
/// The value alone, if it is no pair.
std::vector<ir::Expr> parts_of(const ir::Expr& value);

/// Reorders the columns of a matmul's form, so that 2n and 2n + 1 are the matmul's n and n + N / 2.
void interleave_halves(fusion::Form& form);

/// Halves each vector loop that finishes elements of `output`, so that a lane gives the pair of an even column.
/// Throws `ErrorKind::unsupported` if the template's lanes are not neighbouring columns.
ir::Block pair_lanes(const ir::Block& block, const ir::Buffer& output);

}  // namespace weft::schedule
