#include "passes/lines.h"

#include <cmath>
#include <utility>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "passes/definitions.h"

namespace weft::passes {
namespace {

using ir::Expr;
using ir::Op;

Expr sum(const Expr& left, const Expr& right) {
  if (!left.defined()) return right;
  return right.defined() ? left + right : left;
}

template <class Function>
Line each_part(const Line& line, const Function& function) {
  return {line.scale.defined() ? function(line.scale) : Expr(), line.shift.defined() ? function(line.shift) : Expr()};
}

bool is_finite(const graph::Constant& constant) {
  const graph::Array values = graph::materialize(constant);
  for (int64_t i = 0; i < values.size(); ++i) {
    if (!std::isfinite(values.real_at(i))) return false;
  }
  return true;
}

}  // namespace

std::optional<Line> as_line(const Expr& expr, int64_t x) {
  const auto is_x = [&](const Expr& node) { return node->op == Op::operand && node->integer == x; };
  if (is_x(expr)) return Line{ir::real(1, expr->type), {}};
  if (!ir::any_of(expr, is_x)) return Line{{}, expr};
  if (expr->op != Op::add && expr->op != Op::sub && expr->op != Op::mul && expr->op != Op::div) return std::nullopt;
  const std::optional<Line> left = as_line(expr->args[0], x);
  const std::optional<Line> right = as_line(expr->args[1], x);
  // With x on both sides, x - x would lose its NaNs.
  if (!left || !right || (left->scale.defined() && right->scale.defined())) return std::nullopt;
  if (expr->op == Op::add || expr->op == Op::sub) {
    const Line second = expr->op == Op::add ? *right : each_part(*right, [](const Expr& part) { return -part; });
    return Line{sum(left->scale, second.scale), sum(left->shift, second.shift)};
  }
  if (left->scale.defined()) {
    return each_part(*left, [&](const Expr& part) { return ir::binary(expr->op, part, right->shift); });
  }
  if (expr->op == Op::div) return std::nullopt;
  return each_part(*right, [&](const Expr& part) { return left->shift * part; });
}

graph::ConstantPtr along_channels(const Rewriter& graph, Operator op, const Expr& part, size_t channels, size_t rank,
                                  size_t axis) {
  const ir::Shape& result = graph[op.output].shape;
  ir::Shape shape(rank, 1);
  shape[axis] = result[channels];
  ir::Indices indices(result.size(), 0);
  indices[channels] = ir::axis(axis, shape[axis]);
  op.body = ir::at(part, indices);
  prune_inputs(op);
  std::vector<graph::ConstantPtr> inputs;
  for (const TensorId input : op.inputs) inputs.push_back(graph[input].constant);
  return graph::derive_constant(part->type, ir::values_of(shape), op.body, std::move(inputs));
}

graph::ConstantPtr per_channel(const Rewriter& graph, Operator op, const Expr& part, size_t channels, size_t rank,
                               size_t axis) {
  auto constant = along_channels(graph, std::move(op), part, channels, rank, axis);
  return is_finite(*constant) ? constant : nullptr;
}

}  // namespace weft::passes
