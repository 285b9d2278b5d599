#include "fusion/form.h"

#include <algorithm>

#include "ir/shape.h"
#include "ir/simplify.h"

namespace weft::fusion {
namespace {

using graph::Graph;
using graph::Operator;
using graph::TensorId;
using Dimensions = std::vector<size_t>;

Dimensions between(size_t first, size_t end) {
  Dimensions dimensions;
  for (size_t i = first; i < end; ++i) dimensions.push_back(i);
  return dimensions;
}

/// A tensor, broadcast to `whole`, with each list of dimensions flattened into one.
FormOperand regroup(const Graph& graph, TensorId tensor, const ir::Shape& whole,
                    const std::vector<Dimensions>& groups) {
  FormOperand operand{tensor, {}, ir::Indices(whole.size(), 0)};
  for (const Dimensions& group : groups) {
    ir::Shape extents;
    for (const size_t dimension : group) extents.push_back(whole[dimension]);
    operand.shape.push_back(ir::element_count(extents));
    const ir::Indices indices = ir::unflatten(ir::axis(operand.shape.size() - 1, operand.shape.back()), extents);
    for (size_t i = 0; i < group.size(); ++i) operand.place[group[i]] = indices[i];
  }
  operand.place = tensor < 0 ? ir::Indices{} : ir::broadcast_indices(operand.place, graph[tensor].shape);
  return operand;
}

FormOperand regroup(const Graph& graph, TensorId tensor, const std::vector<Dimensions>& groups) {
  return regroup(graph, tensor, graph[tensor].shape, groups);
}

Form matmul_form(const Graph& graph, const Operator& op) {
  const ir::Shape& c = graph[op.output].shape;
  const ir::Shape& b = graph[op.inputs[1]].shape;
  const size_t row = c.size() - 2;
  ir::Shape left = c;
  left.back() = graph[op.inputs[0]].shape.back();
  ir::Shape right = c;
  right[row] = left.back();
  if (ir::element_count({b.begin(), b.end() - 2}).as_integer() == 1) {
    const std::vector<Dimensions> rows = {{}, between(0, row + 1), {row + 1}};
    return {"matmul",
            {regroup(graph, op.inputs[0], left, rows), regroup(graph, op.inputs[1], right, {{}, {row}, {row + 1}}),
             regroup(graph, op.output, rows)}};
  }
  const std::vector<Dimensions> batched = {between(0, row), {row}, {row + 1}};
  return {"matmul",
          {regroup(graph, op.inputs[0], left, batched), regroup(graph, op.inputs[1], right, batched),
           regroup(graph, op.output, batched)}};
}

bool is_pointwise(const ir::Shape& filter, const graph::Convolution& convolution) {
  const auto all = [](const ir::Shape& values, int64_t wanted) {
    return std::all_of(values.begin(), values.end(), [&](const ir::Expr& x) { return x.as_integer() == wanted; });
  };
  return convolution.groups == 1 && all({filter.begin() + 2, filter.end()}, 1) &&
         all(ir::make_shape(convolution.strides), 1) && all(convolution.pads_before, 0) &&
         all(convolution.pads_after, 0);
}

std::optional<Form> convolution_form(const Graph& graph, const Operator& op, const graph::Convolution& convolution) {
  const ir::Shape& filter = graph[op.inputs[1]].shape;
  if (is_pointwise(filter, convolution)) {
    Dimensions pixels = between(1, filter.size());
    pixels[0] = 0;
    return Form{"matmul",
                {regroup(graph, op.inputs[0], {{}, pixels, {1}}), regroup(graph, op.inputs[1], {{}, {1}, {0}}),
                 regroup(graph, op.output, {{}, pixels, {1}})}};
  }
  if (filter.size() != 4) return std::nullopt;
  const std::vector<Dimensions> channels_last = {{0}, {2}, {3}, {1}};
  return Form{"convolution",
              {regroup(graph, op.inputs[0], channels_last), regroup(graph, op.inputs[1], channels_last),
               regroup(graph, op.output, channels_last)},
              {{"stride_h", convolution.strides[0]},
               {"stride_w", convolution.strides[1]},
               {"dilation_h", convolution.dilations[0]},
               {"dilation_w", convolution.dilations[1]},
               {"pad_top", convolution.pads_before[0]},
               {"pad_left", convolution.pads_before[1]},
               {"pad_bottom", convolution.pads_after[0]},
               {"pad_right", convolution.pads_after[1]},
               {"groups", convolution.groups}}};
}

/// The dimensions from `first` to below `end` become the columns, and all others the rows.
std::vector<FormOperand> rows_of(const Graph& graph, const Operator& op, size_t first, size_t end) {
  Dimensions rows = between(0, graph[op.output].shape.size());
  std::erase_if(rows, [&](size_t dimension) { return dimension >= first && dimension < end; });
  const std::vector<Dimensions> groups = {rows, between(first, end)};
  return {regroup(graph, op.inputs[0], groups), regroup(graph, op.output, groups)};
}

Form attention_form(const Graph& graph, const Operator& op, const graph::Attention& attention) {
  const std::vector<Dimensions> same = {{0}, {1}, {2}, {3}};
  const bool has_bias = op.inputs.size() > 3;
  ir::Shape scores = graph[op.output].shape;
  scores[3] = graph[op.inputs[1]].shape[2];
  return {"attention",
          {regroup(graph, op.inputs[0], same), regroup(graph, op.inputs[1], same), regroup(graph, op.inputs[2], same),
           regroup(graph, has_bias ? op.inputs[3] : -1, scores, same), regroup(graph, op.output, same)},
          {{"scale", ir::real(attention.scale)},
           {"has_bias", ir::boolean(has_bias)},
           {"zero_masked_rows", ir::boolean(attention.zero_masked_rows)}}};
}

Form custom_form(const Graph& graph, const Operator& op, const graph::Reduce& custom) {
  Form form{custom.form, {}, custom.attributes};
  const auto add = [&](TensorId tensor) {
    form.operands.push_back({tensor, graph[tensor].shape, ir::axes_of(graph[tensor].shape)});
  };
  std::for_each(op.inputs.begin(), op.inputs.end(), add);
  add(op.output);
  return form;
}

/// Templates accumulate in float32, and take no empty tensor.
bool suits_templates(const graph::Tensor& tensor) {
  return arithmetic_type(tensor.type) == DType::f32 &&
         std::all_of(tensor.shape.begin(), tensor.shape.end(), [](const ir::Expr& x) { return x->bounds.max > 0; });
}

}  // namespace

std::optional<Form> form_of(const Graph& graph, const Operator& anchor) {
  const auto suits = [&](TensorId tensor) { return suits_templates(graph[tensor]); };
  if (const auto* custom = anchor.as<graph::Reduce>(); custom && !custom->form.empty() && suits(anchor.output)) {
    return custom_form(graph, anchor, *custom);
  }
  if (!suits(anchor.output) || !std::all_of(anchor.inputs.begin(), anchor.inputs.end(), suits)) return std::nullopt;
  if (const auto* convolution = anchor.as<graph::Convolution>(); convolution || anchor.as<graph::Matmul>()) {
    std::optional<Form> form = convolution ? convolution_form(graph, anchor, *convolution) : matmul_form(graph, anchor);
    if (form) form->attributes["tf32"] = ir::boolean(anchor.tf32);
    return form;
  }
  if (const auto* attention = anchor.as<graph::Attention>()) return attention_form(graph, anchor, *attention);
  if (const auto* softmax = anchor.as<graph::Softmax>()) {
    return Form{"softmax", rows_of(graph, anchor, softmax->axis, softmax->axis + 1)};
  }
  if (const auto* norm = anchor.as<graph::Norm>(); norm && !graph[anchor.output].shape.empty()) {
    return Form{"norm",
                rows_of(graph, anchor, norm->axis, graph[anchor.output].shape.size()),
                {{"epsilon", ir::real(norm->epsilon)},
                 {"centred", ir::boolean(norm->centred)},
                 {"run", graph[anchor.output].shape.back()}}};
  }
  return std::nullopt;
}

script::Problem problem_of(const Graph& graph, const Form& form, const Target& target) {
  script::Problem problem{{}, form.attributes, target};
  for (const FormOperand& operand : form.operands) {
    script::Operand& described = problem.operands.emplace_back(script::Operand{.shape = operand.shape});
    if (operand.tensor < 0) continue;
    described.type = graph[operand.tensor].type;
    described.constant = graph[operand.tensor].constant && ir::fixed_extents(operand.shape);
  }
  problem.operands.back().type = arithmetic_type(problem.operands.back().type);
  return problem;
}

std::vector<const script::Template*> templates_for(const Form& form, const Target& target,
                                                   const script::Registry& registry) {
  std::vector<const script::Template*> found;
  for (const script::Template& schedule : registry.templates()) {
    if (schedule.form == form.name && schedule.gpu == target.is_gpu()) found.push_back(&schedule);
  }
  return found;
}

}  // namespace weft::fusion
