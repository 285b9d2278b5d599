#pragma once

#include "ir/expr.h"

// SplitMix64 as expressions. A kernel draws any of its numbers without the ones before, so they are the same under
// every schedule.

namespace weft::ir {

/// A constant of type `u64`.
Expr bits(uint64_t value);
/// The generator's output function, which hashes a `u64`.
Expr mix_bits(Expr x);
/// Number `position` of the sequence that the `u64` `key` starts.
Expr random_bits(const Expr& key, const Expr& position);

}  // namespace weft::ir
