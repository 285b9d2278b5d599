#include "graph/kinds/toolkit.h"

#include <algorithm>
#include <functional>

#include "graph/quantiser.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "support/product.h"

namespace weft::graph {

using ir::Expr;
using ir::Op;

double count_of(const ir::Shape& shape) { return product_of<double>(ir::values_of(shape)); }

std::string times_text(const ir::Shape& shape) {
  std::string text;
  for (const ir::Expr& extent : shape) text += (text.empty() ? "" : "×") + ir::to_string(extent);
  return text.empty() ? "scalar" : text;
}

Expr reduce_over(Op combine, const Source& x, ir::Indices axes, size_t first, size_t last,
                 const std::function<Expr(const Expr&)>& term) {
  ir::Indices variables;
  for (size_t i = first; i < last; ++i) axes[i] = variables.emplace_back(ir::range_variable("r", x.shape[i]));
  return ir::reduce(combine, variables, term(x(axes)));
}

std::optional<DType> accumulator_of(const Tensor& left, const Tensor& right) {
  if (!is_code(left.type) || !is_code(right.type) || is_float(left.type) != is_float(right.type)) return std::nullopt;
  return is_float(left.type) ? DType::f32 : DType::i32;
}

std::optional<Form> with_operand_width(const Graph& graph, const Operator& op, std::optional<Form> form) {
  if (!form || !multiplies_codes(graph, op)) return form;
  form->name.insert(0, "quantised_");
  const auto applies = [&](ir::Op bound) {
    return ir::boolean(ir::any_of(op.body, [&](const Expr& node) { return node->op == bound && is_code(node->type); }));
  };
  form->attributes["small_left"] = applies(ir::Op::bit_and);
  form->attributes["small_right"] = applies(ir::Op::min);
  return form;
}

namespace {

bool has_elements(const Tensor& tensor) {
  return std::ranges::all_of(tensor.shape, [](const Expr& extent) { return extent->bounds.max > 0; });
}

}  // namespace

bool suits_templates(const Tensor& tensor) {
  return arithmetic_type(tensor.type) == DType::f32 && has_elements(tensor);
}

bool suits_templates(const Graph& graph, const Operator& op) {
  const bool has_codes = multiplies_codes(graph, op) && graph[op.inputs[1]].type != DType::u8;
  const auto suits = [&](TensorId id) { return has_codes ? has_elements(graph[id]) : suits_templates(graph[id]); };
  return suits(op.output) && std::ranges::all_of(op.inputs, suits);
}

Dimensions between(size_t first, size_t end) {
  Dimensions dimensions;
  for (size_t i = first; i < end; ++i) dimensions.push_back(i);
  return dimensions;
}

FormOperand whole(const Graph& graph, TensorId tensor) {
  return {tensor, graph[tensor].shape, ir::axes_of(graph[tensor].shape)};
}

std::vector<FormOperand> operands_of(const Graph& graph, const Operator& op) {
  std::vector<FormOperand> operands;
  operands.reserve(op.inputs.size() + 1);
  for (const TensorId input : op.inputs) operands.push_back(whole(graph, input));
  operands.push_back(whole(graph, op.output));
  return operands;
}

FormOperand regroup(const FormOperand& view, const std::vector<Dimensions>& groups) {
  FormOperand operand{view.tensor};
  ir::Indices within(view.shape.size(), 0);
  for (const Dimensions& group : groups) {
    ir::Shape extents;
    for (const size_t dimension : group) extents.push_back(view.shape[dimension]);
    operand.shape.push_back(ir::element_count(extents));
    const ir::Indices indices = ir::unflatten(ir::axis(operand.shape.size() - 1, operand.shape.back()), extents);
    for (size_t i = 0; i < group.size(); ++i) within[group[i]] = indices[i];
  }
  for (const Expr& index : view.place) operand.place.push_back(ir::at(index, within));
  operand.exists = ir::simplify(ir::at(view.exists, within));
  return operand;
}

FormOperand regroup(const Graph& graph, TensorId tensor, const ir::Shape& shape,
                    const std::vector<Dimensions>& groups) {
  const ir::Indices place = tensor < 0 ? ir::Indices{} : ir::broadcast_indices(ir::axes_of(shape), graph[tensor].shape);
  return regroup({tensor, shape, place}, groups);
}

FormOperand regroup(const Graph& graph, TensorId tensor, const std::vector<Dimensions>& groups) {
  return regroup(graph, tensor, graph[tensor].shape, groups);
}

std::vector<FormOperand> rows_of(const Graph& graph, const Operator& op, size_t first, size_t end) {
  Dimensions rows = between(0, graph[op.output].shape.size());
  std::erase_if(rows, [&](size_t dimension) { return dimension >= first && dimension < end; });
  const std::vector<Dimensions> groups = {rows, between(first, end)};
  return {regroup(graph, op.inputs[0], groups), regroup(graph, op.output, groups)};
}

}  // namespace weft::graph
