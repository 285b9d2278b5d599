#pragma once

#include "ir/expr.h"

namespace weft::ir {

/// An equal expression with its `index` arithmetic in normal form. Float arithmetic is never reordered.
Expr simplify(const Expr& expr);
Shape simplify(const Shape& exprs);

// Each of these is false when it cannot tell.
bool provably(const Expr& condition);
bool provably_equal(const Expr& left, const Expr& right);
bool provably_equal(const Shape& left, const Shape& right);
bool provably_multiple(const Expr& value, int64_t factor);

/// `base + Σ strides[i] * variables[i]`, where neither the base nor a stride uses one of the variables.
struct Affine {
  Expr base;
  std::vector<Expr> strides;
};
std::optional<Affine> as_affine(const Expr& index, const std::vector<Expr>& variables);

}  // namespace weft::ir
