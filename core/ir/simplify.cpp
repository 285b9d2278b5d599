#include "ir/simplify.h"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "ir/algebra.h"
#include "ir/rewrite.h"
#include "support/cancellation.h"

namespace weft::ir {
namespace {

class Simplifier {
 public:
  Expr simplified(const Expr& expr) {
    if (expr->op == Op::constant) return expr;
    if (const auto known = done_.find(expr.get()); known != done_.end()) return known->second;
    return done_[expr.get()] = expr->type == DType::index ? normal(expr).to_expr() : other(expr);
  }

  Polynomial normal(const Expr& expr) {
    check_cancellation();
    return recombine(sum(expr));
  }

 private:
  Polynomial sum(const Expr& expr) {
    if (expr->op == Op::constant) return expr->value.integer;
    if (expr->bounds.min == expr->bounds.max && expr->op != Op::call) return expr->bounds.min;
    if (expr->op == Op::variable) return Polynomial::of(expr);
    if (const auto known = sums_.find(expr.get()); known != sums_.end()) return known->second;
    return sums_[expr.get()] = expand(expr);
  }

  Polynomial expand(const Expr& expr) {
    const std::vector<Expr>& args = expr->args;
    const int64_t literal = args.size() == 2 ? args[1].as_integer().value_or(-1) : -1;
    const bool small_shift = literal >= 0 && literal < 32;
    switch (expr->op) {
      case Op::add: return sum(args[0]) + sum(args[1]);
      case Op::sub: return sum(args[0]) - sum(args[1]);
      case Op::mul: return sum(args[0]) * sum(args[1]);
      case Op::neg: return 0 - sum(args[0]);
      case Op::floor_div: return quotient(normal(args[0]), normal(args[1]));
      case Op::floor_mod: return remainder(normal(args[0]), normal(args[1]));
      case Op::min:
      case Op::max: return extreme(expr->op, normal(args[0]), normal(args[1]));
      case Op::shift_left:
        if (small_shift) return sum(args[0]) * (int64_t{1} << literal);
        break;
      case Op::shift_right:
        if (small_shift) return quotient(normal(args[0]), int64_t{1} << literal);
        break;
      case Op::bit_and:
        if (literal >= 0 && literal < Interval{}.max && std::has_single_bit(static_cast<uint64_t>(literal) + 1)) {
          return remainder(normal(args[0]), literal + 1);
        }
        break;
      default: break;
    }
    return Polynomial::of(over_simplified(expr));
  }

  static Polynomial extreme(Op op, const Polynomial& left, const Polynomial& right) {
    // Bounds come first: exporters write an open end as the largest integer, and a difference with that overflows.
    const auto at_most = [](const Polynomial& x, const Polynomial& y) {
      return x.bounds().max <= y.bounds().min || (x.bounds().min <= y.bounds().max && never_negative(y - x));
    };
    if (at_most(left, right)) return op == Op::min ? left : right;
    if (at_most(right, left)) return op == Op::min ? right : left;
    return Polynomial::of(binary(op, left.to_expr(), right.to_expr()));
  }

  Expr other(const Expr& expr) {
    if (expr->op == Op::variable) return expr;
    if (is_comparison(expr->op) && expr->args[0]->type == DType::index) {
      return compared(expr->op, expr->args[0], expr->args[1]);
    }
    Expr result = over_simplified(expr);
    if ((result->op == Op::logical_and || result->op == Op::logical_or) && result->args[0] == result->args[1]) {
      return result->args[0];
    }
    return result;
  }

  Expr compared(Op op, const Expr& left, const Expr& right) {
    if (left->bounds.max < right->bounds.min) return boolean(op != Op::equal);
    if (left->bounds.min > right->bounds.max) return boolean(op == Op::not_equal);
    const Polynomial gap = recombine(sum(right) - sum(left));
    if (op == Op::less) return not_negative(gap - 1);
    if (op == Op::less_equal) return not_negative(gap);
    if (gap == 0) return boolean(op == Op::equal);
    if (never_negative(gap - 1) || never_negative(-1 - gap)) return boolean(op == Op::not_equal);
    return binary(op, simplified(left), simplified(right));
  }

  Expr over_simplified(const Expr& expr) {
    if (expr->op == Op::reduce) return reduction(expr);
    std::vector<Expr> args;
    for (const Expr& arg : expr->args) args.push_back(simplified(arg));
    return args == expr->args ? expr : with_args(expr, std::move(args));
  }

  Expr reduction(const Expr& expr) {
    const Expr& variable = expr->args[0];
    Expr body = simplified(expr->args[1]);
    if (extent_of(variable).as_integer() == 1) return body;
    return reduce(static_cast<Op>(expr->integer), variable, body);
  }

  std::unordered_map<const Node*, Expr> done_;
  std::unordered_map<const Node*, Polynomial> sums_;
};

}  // namespace

Expr simplify(const Expr& expr) { return Simplifier().simplified(expr); }

Shape simplify(const Shape& exprs) {
  Simplifier simplifier;
  Shape result;
  for (const Expr& expr : exprs) result.push_back(simplifier.simplified(expr));
  return result;
}

bool provably(const Expr& condition) { return simplify(condition).as_integer() == 1; }

bool provably_equal(const Expr& left, const Expr& right) { return left == right || provably(equal(left, right)); }

bool provably_equal(const Shape& left, const Shape& right) {
  return std::equal(left.begin(), left.end(), right.begin(), right.end(),
                    [](const Expr& x, const Expr& y) { return provably_equal(x, y); });
}

bool provably_multiple(const Expr& value, int64_t factor) { return remainder(Simplifier().normal(value), factor) == 0; }

std::optional<Affine> as_affine(const Expr& index, const std::vector<Expr>& variables) {
  const auto position = [&](const Expr& expr) {
    return static_cast<size_t>(std::find(variables.begin(), variables.end(), expr) - variables.begin());
  };
  const auto is_variable = [&](const Expr& expr) { return position(expr) < variables.size(); };
  std::vector<Polynomial> parts(variables.size() + 1);  // The base is last.
  const Polynomial sum = Simplifier().normal(index);
  for (Polynomial::Term term : sum.terms()) {
    const auto found = std::find_if(term.atoms.begin(), term.atoms.end(), is_variable);
    const size_t part = found == term.atoms.end() ? variables.size() : position(*found);
    if (found != term.atoms.end()) term.atoms.erase(found);
    for (const Expr& atom : term.atoms) {
      if (any_of(atom, is_variable)) return std::nullopt;
    }
    parts[part] = parts[part] + Polynomial(std::move(term));
  }
  Affine result{parts.back().to_expr(), {}};
  for (size_t i = 0; i < variables.size(); ++i) result.strides.push_back(parts[i].to_expr());
  return result;
}

}  // namespace weft::ir
