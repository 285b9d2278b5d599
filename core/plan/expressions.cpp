#include "plan/expressions.h"

#include <algorithm>

#include "ir/print.h"
#include "ir/simplify.h"
#include "support/error.h"

namespace weft::plan {

using runtime::ExprId;
using runtime::Operation;

// Number 0 is the constant 0, so that an id left at its default means something.
ExpressionTable::ExpressionTable(std::vector<runtime::Symbol> symbols) : symbols_(std::move(symbols)) {
  add(runtime::Expression{});
}

ExpressionTable::ExpressionTable(ir::SymbolValues fixed) : fixed_(std::move(fixed)) { add(runtime::Expression{}); }

ExprId ExpressionTable::add(const runtime::Expression& expression) {
  const auto [entry, is_new] = ids_.emplace(expression, static_cast<ExprId>(expressions_.size()));
  if (is_new) expressions_.push_back(expression);
  return entry->second;
}

ExprId ExpressionTable::add(const ir::Expr& expr) {
  if (const auto known = translated_.find(expr); known != translated_.end()) return known->second;
  const ExprId id = translate(expr);
  translated_.emplace(expr, id);
  return id;
}

std::vector<ExprId> ExpressionTable::add_all(const std::vector<ir::Expr>& exprs) {
  std::vector<ExprId> ids;
  for (const ir::Expr& expr : exprs) ids.push_back(add(expr));
  return ids;
}

int64_t ExpressionTable::upper_bound(const ir::Expr& expr) const {
  if (fixed_) return ir::value_of(expr, *fixed_);
  const ir::Expr narrowed = ir::rewrite(expr, [&](const ir::Expr& node) {
    const auto symbol = std::ranges::find(symbols_, node->name, &runtime::Symbol::name);
    return ir::is_symbol(node) && symbol != symbols_.end() && symbol->min == symbol->max ? ir::Expr(symbol->min) : node;
  });
  const int64_t bound = std::min(narrowed->bounds.max, ir::simplify(narrowed)->bounds.max);
  if (bound > int64_t{1} << 48) {
    fail(ErrorKind::invalid, "a tensor of {} bytes can be larger than any memory; narrow the ranges",
         ir::to_string(expr));
  }
  return std::max<int64_t>(bound, 0);
}

bool ExpressionTable::never_positive(const ir::Expr& expr) const {
  return fixed_ ? ir::value_of(expr, *fixed_) < 1 : std::min(expr->bounds.max, ir::simplify(expr)->bounds.max) < 1;
}

int32_t ExpressionTable::number_of(const ir::Expr& symbol) const {
  for (size_t i = 0; i < symbols_.size(); ++i) {
    if (ir::is_symbol(symbol) && symbols_[i].name == symbol->name) return static_cast<int32_t>(i);
  }
  fail(ErrorKind::internal, "a launch depends on '{}', which is not a symbol of the graph", symbol->name);
}

ExprId ExpressionTable::translate(const ir::Expr& expr) {
  const auto number = [&](int64_t value) { return add(runtime::Expression{Operation::constant, value}); };
  if (fixed_) return number(ir::value_of(expr, *fixed_));
  if (const auto value = expr.as_integer()) return number(*value);
  if (expr->op == ir::Op::variable) return add(runtime::Expression{Operation::symbol, number_of(expr)});

  const auto refuse = [&] {
    fail(ErrorKind::unsupported, "the extent {} is not integer arithmetic, so its dimensions must be fixed",
         ir::to_string(expr));
  };
  for (const ir::Expr& argument : expr->args) {
    if (is_float(argument->type)) refuse();
  }
  std::vector<ExprId> arguments = add_all(expr->args);
  arguments.resize(3);
  const ExprId left = arguments[0];
  const ExprId right = arguments[1];
  const ExprId zero = 0;
  const auto make = [&](Operation operation, ExprId first, ExprId second, ExprId third = 0) {
    return add(runtime::Expression{operation, 0, {first, second, third}});
  };
  const auto negation = [&](ExprId condition) { return make(Operation::equal, condition, zero); };
  const auto towards_zero = [&] {
    const ExprId down = make(Operation::div, left, right);
    const ExprId inexact = negation(negation(make(Operation::mod, left, right)));
    return make(Operation::add, down, make(Operation::min, inexact, make(Operation::less, down, zero)));
  };
  switch (expr->op) {
    case ir::Op::add: return make(Operation::add, left, right);
    case ir::Op::sub: return make(Operation::sub, left, right);
    case ir::Op::mul: return make(Operation::mul, left, right);
    case ir::Op::floor_div: return make(Operation::div, left, right);
    case ir::Op::floor_mod: return make(Operation::mod, left, right);
    case ir::Op::div: return towards_zero();
    case ir::Op::rem: {
      const ExprId rest = make(Operation::sub, left, make(Operation::mul, towards_zero(), right));
      return make(Operation::select, right, rest, zero);
    }
    case ir::Op::min:
    case ir::Op::logical_and: return make(Operation::min, left, right);
    case ir::Op::max:
    case ir::Op::logical_or: return make(Operation::max, left, right);
    case ir::Op::equal: return make(Operation::equal, left, right);
    case ir::Op::not_equal: return negation(make(Operation::equal, left, right));
    case ir::Op::less: return make(Operation::less, left, right);
    case ir::Op::less_equal: return negation(make(Operation::less, right, left));
    case ir::Op::logical_not: return negation(left);
    case ir::Op::neg: return make(Operation::sub, zero, left);
    case ir::Op::abs: return make(Operation::max, left, make(Operation::sub, zero, left));
    case ir::Op::select: return make(Operation::select, left, right, arguments[2]);
    case ir::Op::cast: return expr->type == DType::boolean ? negation(negation(left)) : left;
    default: refuse(); return zero;
  }
}

}  // namespace weft::plan
