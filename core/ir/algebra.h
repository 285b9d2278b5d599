#pragma once

#include "ir/polynomial.h"

// What the simplifier knows of division and of inequalities. Arguments and results are in normal form.

namespace weft::ir {

Polynomial quotient(const Polynomial& dividend, const Polynomial& divisor);
Polynomial remainder(const Polynomial& dividend, const Polynomial& divisor);
/// Undoes the splitting of an index into digits: `x / 8 * 8 + x % 8` becomes `x`.
Polynomial recombine(Polynomial sum);

/// False when it cannot tell. Knows that a variable is below its extent, also where that is symbolic.
bool never_negative(const Polynomial& value);
/// The simplest condition that means `value >= 0`.
Expr not_negative(const Polynomial& value);

}  // namespace weft::ir
