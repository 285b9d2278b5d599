#include "graph/quantiser.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/kinds/toolkit.h"
#include "ir/rewrite.h"

namespace weft::graph {
namespace {

using ir::Expr;
using ir::Op;

/// Undefined if `body` rounds nothing.
Expr last_rounding(const Expr& body) {
  Expr found;
  ir::visit(body, [&](const Expr& node) {
    if (node->op == Op::round || (node->op == Op::cast && node->type == DType::e4m3)) found = node;
  });
  return found;
}

}  // namespace

bool is_quantiser(const Graph& graph, const Operator& op) {
  const DType type = graph[op.output].type;
  if (op.as<Elementwise>() == nullptr) return false;
  if (is_float(type))
    return op.body->op == Op::cast && op.body->args[0]->op == Op::cast && op.body->args[0]->type == DType::e4m3;
  return is_integer(type) && size_of(type) <= 2 && last_rounding(op.body).defined();
}

bool is_dequantiser(const Graph& graph, const Operator& op) {
  return op.label == dequantising_label && op.as<Elementwise>() != nullptr &&
         std::ranges::any_of(op.inputs, [&](TensorId id) {
           return is_code(graph[id].type) && graph[id].shape == graph[op.output].shape;
         });
}

bool rounds_in_blocks(const Operator& op) {
  return op.as<Reduce>() != nullptr && op.as<Reduce>()->form_name == "block_matmul";
}

bool multiplies_codes(const Graph& graph, const Operator& op) {
  return op.traits().matmul_operands == 2 && accumulator_of(graph[op.inputs[0]], graph[op.inputs[1]]).has_value();
}

TensorId append_following(Builder& builder, Operator op, const Array& other, double tolerance) {
  const Tensor result = builder[op.output];
  const Expr rounding = last_rounding(op.body);
  const Expr& steps = rounding->args[0];
  const auto real = [&](double value) { return ir::real(value, steps->type); };
  std::vector<size_t> axes(result.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  const auto over_inputs = [&](DType type, const Expr& body) {
    return builder.compute("tie", type, result.shape, op.inputs, [&](const auto&, const auto&) { return body; });
  };

  // What saturates, such as a mask of -3.4e38, must not widen the margin of the rest.
  const Expr magnitude = ir::unary(Op::abs, steps);
  const Expr size = ir::select(
      magnitude < real(is_float(result.type) ? 512 : std::ldexp(1.0, 8 * size_of(result.type))), magnitude, 0);
  const TensorId mean_square = builder.mean(over_inputs(steps->type, size * size), axes, false);
  const Expr typical = ir::unary(Op::sqrt, ir::operand(op.inputs.size(), steps->type, {}));
  const Expr margin = (size + typical) * real(tolerance / 2);
  // Where only one position of each run was computed, it stands for the others, which nothing reads.
  ir::Indices place = ir::axes_of(result.shape);
  for (size_t i = 0; i < place.size(); ++i) {
    const int64_t computed = other.shape()[i];
    const int64_t extent = result.shape[i].as_integer().value_or(computed);
    place[i] = computed == 1 ? Expr(0) : computed == extent ? place[i] : place[i] / (extent / computed);
  }
  const Expr wanted = ir::operand(op.inputs.size() + 1, result.type, place);
  op.inputs.insert(op.inputs.end(), {mean_square, builder.constant(other)});

  const auto result_for = [&](const Expr& value) {
    return ir::rewrite(op.body,
                       [&](const Expr& node) { return node == rounding ? ir::with_args(rounding, {value}) : node; });
  };
  const Expr follows = result_for(steps - margin) <= wanted && wanted <= result_for(steps + margin);
  const TensorId changed = over_inputs(DType::i64, follows && ir::not_equal(wanted, op.body));
  op.kind = Gather{};
  op.body = ir::select(follows, wanted, op.body);
  builder.graph().operators.push_back(std::move(op));
  return axes.empty() ? changed : builder.reduce(Op::add, changed, axes, false);
}

}  // namespace weft::graph
