#include "passes/normalised_rows.h"

#include <algorithm>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "passes/definitions.h"
#include "passes/lines.h"

namespace weft::passes {
namespace {

using graph::ConstantPtr;
using ir::Expr;
using ir::Op;

/// The definition of `rows` over a norm's result and constants.
std::optional<Operator> over_norm(const Rewriter& graph, TensorId rows, bool& is_shared) {
  Operator op{.inputs = {rows}, .output = rows};
  op.body = ir::operand(0, graph[rows].type, ir::axes_of(graph[rows].shape));
  const auto varies = [&](TensorId id) { return graph[id].constant == nullptr; };
  while (std::ranges::count_if(op.inputs, varies) == 1 && op.body->size <= max_line_nodes) {
    const TensorId input = *std::ranges::find_if(op.inputs, varies);
    const Operator* producer = graph.producer(input);
    if (producer == nullptr) break;
    is_shared = is_shared || graph.uses(input) != 1;
    if (producer->as<graph::Norm>() != nullptr) return op;
    if (!producer->traits().elementwise && !producer->traits().view) break;
    inline_producers(graph, op, [&](TensorId id) { return id == input; });
  }
  return std::nullopt;
}

}  // namespace

std::optional<NormalisedRows> find_normalised_rows(const Rewriter& graph, const Operator& reader, size_t input) {
  const ir::Shape shape = graph[reader.inputs[input]].shape;
  bool is_shared = false;
  const std::optional<Operator> op = over_norm(graph, reader.inputs[input], is_shared);
  if (!op) return std::nullopt;
  const auto normalised = std::ranges::find_if(op->inputs, [&](TensorId id) { return !graph[id].constant; });
  const int64_t number = normalised - op->inputs.begin();
  const Operator& norm = *graph.producer(*normalised);
  const std::optional<Line> line = as_line(op->body, number);
  if (!line || !line->scale.defined() || norm.block != reader.block) return std::nullopt;

  NormalisedRows result{
      .norm = *norm.as<graph::Norm>(), .x = norm.inputs[0], .normalised = norm.output, .is_shared = is_shared};
  ir::visit(op->body, [&](const Expr& node) {
    if (node->op == Op::operand && node->integer == number) result.place = node->args;
  });
  const graph::Tensor& x = graph[result.x];
  const Expr column = ir::axes_of(shape).back();
  const auto uses_column = [&](const Expr& index) { return ir::uses(index, column); };
  if (arithmetic_type(x.type) != DType::f32 || result.norm.axis + 1 != x.shape.size() ||
      x.shape.back() != shape.back() || result.place.back() != column ||
      std::ranges::count_if(result.place, uses_column) != 1) {
    return std::nullopt;
  }
  result.norm.axis = shape.size() - 1;

  const auto by_column = [&](const Expr& part) -> ConstantPtr {
    const auto is_other = [&](const Expr& variable) { return variable != column; };
    if (std::ranges::any_of(ir::free_variables(part), is_other)) return nullptr;
    return per_channel(graph, *op, part, shape.size() - 1, 1, 0);
  };
  if (line->scale.as_real() != 1 && (result.gain = by_column(line->scale)) == nullptr) return std::nullopt;
  if (line->shift.defined() && (result.shift = by_column(line->shift)) == nullptr) return std::nullopt;
  return result;
}

TensorId unnormalised(Rewriter& graph, const NormalisedRows& rows, const ir::Shape& shape) {
  const bool same = graph[rows.x].shape == shape && rows.place == ir::axes_of(shape);
  return same ? rows.x : graph.build().index_map("rows", rows.x, shape, rows.place);
}

bool keeps_order(const ir::Shape& shape, const ir::Shape& source, const ir::Indices& place) {
  return ir::provably_equal(ir::element_count(shape), ir::element_count(source)) &&
         ir::provably_equal(ir::flatten(place, source), ir::flatten(ir::axes_of(shape), shape));
}

}  // namespace weft::passes
