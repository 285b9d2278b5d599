#pragma once

#include "ir/expr.h"

namespace weft::ir {

/// The normal form of `index` arithmetic: a sum of products of atoms, which are variables, loads, quotients and the
/// like.
class Polynomial {
 public:
  struct Term {
    int64_t coefficient = 1;
    std::vector<Expr> atoms;  ///< Sorted, with repeats.
    bool operator==(const Term&) const = default;
  };

  Polynomial(int64_t constant = 0);
  explicit Polynomial(Term term);
  /// Multiplies out sums and products. Whatever else `expr` holds becomes atoms, unchanged.
  static Polynomial of(const Expr& expr);

  /// None is zero, and no two have the same atoms. Those of higher degree come first, so a constant is last.
  const std::vector<Term>& terms() const { return terms_; }
  std::optional<int64_t> as_constant() const;
  std::optional<Expr> as_atom() const;
  Interval bounds() const;
  Expr to_expr() const;

  bool operator==(const Polynomial&) const = default;
  friend Polynomial operator+(const Polynomial& left, const Polynomial& right);
  friend Polynomial operator-(const Polynomial& left, const Polynomial& right);
  friend Polynomial operator*(const Polynomial& left, const Polynomial& right);

 private:
  std::vector<Term> terms_;
};

std::optional<Polynomial::Term> divide_exactly(const Polynomial::Term& dividend, const Polynomial::Term& divisor);
Polynomial::Term common_factor(const Polynomial::Term& left, const Polynomial::Term& right);

/// A total order that is the same in every run, so that generated code is too.
int compare(const Expr& left, const Expr& right);

}  // namespace weft::ir
