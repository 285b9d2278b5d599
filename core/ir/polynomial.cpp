#include "ir/polynomial.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "ir/interval.h"
#include "support/error.h"

namespace weft::ir {
namespace {

using Term = Polynomial::Term;

template <class T>
int order(const T& left, const T& right) {
  return left < right ? -1 : static_cast<int>(right < left);
}

int compare_lists(const std::vector<Expr>& left, const std::vector<Expr>& right) {
  if (left.size() != right.size()) return order(right.size(), left.size());
  for (size_t i = 0; i < left.size(); ++i) {
    if (const int result = compare(left[i], right[i])) return result;
  }
  return 0;
}

bool before(const Expr& left, const Expr& right) { return compare(left, right) < 0; }

int64_t checked(bool overflowed, const int64_t& result) {
  if (overflowed) fail(ErrorKind::invalid, "a size is too large: it does not fit in 64 bits");
  return result;
}

Term multiply(const Term& left, const Term& right) {
  Term result;
  int64_t product = 0;
  result.coefficient = checked(__builtin_mul_overflow(left.coefficient, right.coefficient, &product), product);
  std::merge(left.atoms.begin(), left.atoms.end(), right.atoms.begin(), right.atoms.end(),
             std::back_inserter(result.atoms), before);
  return result;
}

Expr product_of(const std::vector<Expr>& atoms, int64_t coefficient) {
  Expr result = 1;
  for (const Expr& atom : atoms) result = result * atom;
  return result * coefficient;
}

}  // namespace

int compare(const Expr& left, const Expr& right) {
  if (left.get() == right.get()) return 0;
  if (left->op != right->op) return order(left->op, right->op);
  if (left->integer != right->integer) {
    // Axes count down from -1, and read best in their own order.
    return left->integer < 0 && right->integer < 0 ? order(right->integer, left->integer)
                                                   : order(left->integer, right->integer);
  }
  if (const int result = order(left->type, right->type)) return result;
  if (const int result = order(std::bit_cast<int64_t>(left->value), std::bit_cast<int64_t>(right->value)))
    return result;
  if (const int result = left->name.compare(right->name)) return result;
  if (const int result = compare_lists(left->args, right->args)) return result;
  if (left->buffer == right->buffer) return 0;
  return order(left->buffer->serial, right->buffer->serial);
}

Polynomial::Polynomial(int64_t constant) : Polynomial(Term{constant, {}}) {}

Polynomial::Polynomial(Term term) {
  if (term.coefficient != 0) terms_.push_back(std::move(term));
}

Polynomial Polynomial::of(const Expr& expr) {
  switch (expr->op) {
    case Op::constant: return expr->value.integer;
    case Op::add: return of(expr->args[0]) + of(expr->args[1]);
    case Op::sub: return of(expr->args[0]) - of(expr->args[1]);
    case Op::mul: return of(expr->args[0]) * of(expr->args[1]);
    case Op::neg: return 0 - of(expr->args[0]);
    default: return Polynomial(Term{1, {expr}});
  }
}

std::optional<int64_t> Polynomial::as_constant() const {
  if (terms_.empty()) return 0;
  if (terms_[0].atoms.empty()) return terms_[0].coefficient;
  return std::nullopt;
}

std::optional<Expr> Polynomial::as_atom() const {
  if (terms_.size() != 1 || terms_[0].coefficient != 1 || terms_[0].atoms.size() != 1) return std::nullopt;
  return terms_[0].atoms[0];
}

Interval Polynomial::bounds() const {
  Interval total{0, 0};
  for (const Term& term : terms_) {
    Interval product{term.coefficient, term.coefficient};
    for (const Expr& atom : term.atoms) product = product * atom->bounds;
    total = total + product;
  }
  return total;
}

Expr Polynomial::to_expr() const {
  const auto subtracted = [](const Term& term) { return term.coefficient < 0 && term.coefficient != Interval{}.min; };
  Expr result = 0;
  for (const Term& term : terms_) {
    if (!subtracted(term)) result = result + product_of(term.atoms, term.coefficient);
  }
  for (const Term& term : terms_) {
    if (subtracted(term)) result = result - product_of(term.atoms, -term.coefficient);
  }
  return result;
}

Polynomial operator+(const Polynomial& left, const Polynomial& right) {
  Polynomial result;
  result.terms_.reserve(left.terms_.size() + right.terms_.size());
  auto x = left.terms_.begin();
  auto y = right.terms_.begin();
  while (x != left.terms_.end() && y != right.terms_.end()) {
    if (const int first = compare_lists(x->atoms, y->atoms)) {
      result.terms_.push_back(first < 0 ? *x++ : *y++);
      continue;
    }
    int64_t sum = 0;
    if (checked(__builtin_add_overflow(x->coefficient, y->coefficient, &sum), sum) != 0) {
      result.terms_.push_back({sum, x->atoms});
    }
    ++x;
    ++y;
  }
  result.terms_.insert(result.terms_.end(), x, left.terms_.end());
  result.terms_.insert(result.terms_.end(), y, right.terms_.end());
  return result;
}

Polynomial operator-(const Polynomial& left, const Polynomial& right) { return left + -1 * right; }

Polynomial operator*(const Polynomial& left, const Polynomial& right) {
  if (left.terms_.size() > right.terms_.size()) return right * left;
  Polynomial result;
  for (const Term& x : left.terms_) {
    Polynomial row;  // Multiplying by one term keeps the order.
    for (const Term& y : right.terms_) row.terms_.push_back(multiply(x, y));
    result = result.terms_.empty() ? std::move(row) : result + row;
  }
  return result;
}

std::optional<Term> divide_exactly(const Term& dividend, const Term& divisor) {
  const auto& [coefficient, atoms] = dividend;
  if (coefficient % divisor.coefficient != 0 ||
      !std::includes(atoms.begin(), atoms.end(), divisor.atoms.begin(), divisor.atoms.end(), before)) {
    return std::nullopt;
  }
  Term quotient{coefficient / divisor.coefficient, {}};
  std::set_difference(atoms.begin(), atoms.end(), divisor.atoms.begin(), divisor.atoms.end(),
                      std::back_inserter(quotient.atoms), before);
  return quotient;
}

Term common_factor(const Term& left, const Term& right) {
  Term factor{std::gcd(left.coefficient, right.coefficient), {}};
  std::set_intersection(left.atoms.begin(), left.atoms.end(), right.atoms.begin(), right.atoms.end(),
                        std::back_inserter(factor.atoms), before);
  return factor;
}

}  // namespace weft::ir
