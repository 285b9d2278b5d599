#include "ir/index_width.h"

#include <algorithm>
#include <limits>
#include <unordered_map>
#include <unordered_set>

#include "ir/rewrite.h"
#include "ir/simplify.h"

namespace weft::ir {
namespace {

constexpr Interval all_32_bits = {std::numeric_limits<int32_t>::min(), std::numeric_limits<int32_t>::max()};
/// The simplifier moves terms across a comparison, so its sides leave a bit to spare.
constexpr Interval comparable = {all_32_bits.min / 2, all_32_bits.max / 2 + 1};

bool exceeds(const Expr& expr, Interval range) {
  return expr->type == DType::index && (expr->bounds.min < range.min || expr->bounds.max > range.max);
}

class Fitter {
 public:
  /// `expr` in its own type. An `index` must fit in 32 bits.
  Expr fitted(const Expr& expr) {
    if (expr->op == Op::variable || expr->args.empty()) return expr;
    if (const auto known = fitted_.find(expr.get()); known != fitted_.end()) return known->second;
    return fitted_[expr.get()] = fit(expr);
  }

 private:
  static bool has_wide_argument(const Expr& expr) {
    // An operand is read inside its tensor, so its indices fit whatever their bounds say.
    if (expr->op == Op::operand || expr->op == Op::call) return false;
    const Interval range = is_comparison(expr->op) ? comparable : all_32_bits;
    return std::ranges::any_of(expr->args, [&](const Expr& arg) { return exceeds(arg, range); });
  }

  Expr fit(const Expr& expr) {
    if (has_wide_argument(expr)) return cast(expr->type, over_wide_arguments(expr));
    std::vector<Expr> args;
    for (const Expr& arg : expr->args) args.push_back(fitted(arg));
    return args == expr->args ? expr : with_args(expr, std::move(args));
  }

  /// An `index` as an `i64`.
  Expr widened(const Expr& expr) {
    if (!exceeds(expr, all_32_bits) || expr->op == Op::variable || expr->op == Op::call || expr->args.empty()) {
      return cast(DType::i64, fitted(expr));
    }
    if (const auto known = widened_.find(expr.get()); known != widened_.end()) return known->second;
    return widened_[expr.get()] = over_wide_arguments(expr);
  }

  /// The same operation, with `i64` in place of `index`.
  Expr over_wide_arguments(const Expr& expr) {
    std::vector<Expr> args;
    for (const Expr& arg : expr->args) args.push_back(arg->type == DType::index ? widened(arg) : fitted(arg));
    if (expr->op == Op::reduce) args[0] = expr->args[0];
    if (expr->op == Op::cast && expr->type == DType::index) return cast(DType::i64, args[0]);
    if (expr->op == Op::bitcast && expr->type == DType::index) return bitcast(DType::i64, args[0]);
    return with_args(expr, std::move(args));
  }

  std::unordered_map<const Node*, Expr> fitted_;
  std::unordered_map<const Node*, Expr> widened_;
};

}  // namespace

Expr fit_to_32_bits(const Expr& definition) { return Fitter().fitted(definition); }

Expr compare_safely(Op op, const Expr& left, const Expr& right) {
  const auto fills_32_bits = [](const Expr& side) {
    return side->type == DType::index && (side->bounds.min == all_32_bits.min || side->bounds.max == all_32_bits.max);
  };
  Expr plain = binary(op, left, right);
  if (!(fills_32_bits(left) || fills_32_bits(right)) || simplify(plain)->op == Op::constant) return plain;
  return binary(op, cast(DType::i64, left), cast(DType::i64, right));
}

bool has_wide_extents(const Kernel& kernel) {
  bool found = false;
  visit_expressions(kernel.body, [&](const Expr& expr) {
    std::unordered_set<const Node*> extents;
    visit(expr, [&](const Expr& node) {
      const auto is_extent = [&](const Expr& arg) { return extents.contains(arg.get()); };
      const bool computed = (is_binary(node->op) || is_unary(node->op) || node->op == Op::select) &&
                            std::ranges::all_of(node->args, is_extent);
      if (node->op != Op::constant && !is_symbol(node) && !computed) return;
      extents.insert(node.get());
      found = found || exceeds(node, all_32_bits);
    });
  });
  return found;
}

}  // namespace weft::ir
