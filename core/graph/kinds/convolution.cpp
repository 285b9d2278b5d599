#include "graph/kinds/convolution.h"

#include <algorithm>

#include "graph/builder.h"
#include "graph/kinds/toolkit.h"
#include "ir/print.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "support/error.h"

namespace weft::graph {
namespace {

using ir::Expr;
using ir::Op;

Expr convolution_element(const Source& x, const Source& weight, const Convolution& attributes,
                         const ir::Indices& axes) {
  const Expr channel = ir::range_variable("c", weight.shape[1]);
  const Expr group = attributes.groups == 1 ? 0 : axes[1] / (weight.shape[0] / attributes.groups);
  ir::Indices variables = {channel};
  ir::Indices pixel = {axes[0], group * weight.shape[1] + channel};
  ir::Indices tap = {axes[1], channel};
  Expr inside = ir::boolean(true);
  for (size_t i = 0; i < attributes.strides.size(); ++i) {
    const Expr offset = tap.emplace_back(variables.emplace_back(ir::range_variable("k", weight.shape[i + 2])));
    const Expr position = pixel.emplace_back(axes[i + 2] * attributes.strides[i] + offset * attributes.dilations[i] -
                                             attributes.pads_before[i]);
    if (attributes.pads_before[i].as_integer() != 0) inside = inside && position >= 0;
    if (attributes.pads_after[i].as_integer() != 0) inside = inside && position < x.shape[i + 2];
  }
  const Expr value = ir::select(inside, x(pixel), ir::integer(0, arithmetic_type(x.type)));
  return ir::reduce(Op::add, variables, value * weight(tap));
}

std::optional<Form> convolution_form(const Graph& graph, const Operator& op, const Convolution& convolution) {
  const ir::Shape& filter = graph[op.inputs[1]].shape;
  if (convolution.is_pointwise(filter)) {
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

}  // namespace

TensorId Builder::convolution(TensorId x, TensorId weight, Convolution attributes) {
  const ir::Shape image = graph_[x].shape;
  const ir::Shape filter = graph_[weight].shape;
  const size_t rank = attributes.strides.size();
  const std::string problem =
      fmt::format("a weight of {} does not suit an input of {}", ir::to_string(filter), ir::to_string(image));
  require(ir::boolean(image.size() == rank + 2 && filter.size() == rank + 2), problem);
  require(ir::equal(image[1], filter[1] * attributes.groups) && ir::equal(filter[0] % attributes.groups, 0),
          fmt::format("{} in {} groups: the channels differ", problem, attributes.groups));
  attributes.pads_before = ir::simplify(attributes.pads_before);
  attributes.pads_after = ir::simplify(attributes.pads_after);
  ir::Shape shape = {image[0], filter[0]};
  for (size_t i = 0; i < rank; ++i) {
    const Expr slack = image[i + 2] + attributes.pads_before[i] + attributes.pads_after[i] -
                       (filter[i + 2] - 1) * attributes.dilations[i] - 1;
    require(slack >= 0, problem + ": the filter is larger than the padded input");
    shape.push_back(slack / attributes.strides[i] + 1);
  }
  return add("conv", attributes, common_type({x, weight}), shape, {x, weight},
             [&](const std::vector<Source>& in, const ir::Indices& axes) {
               return convolution_element(in[0], in[1], attributes, axes);
             });
}

double Convolution::flops(const Graph& graph, const Operator& op) {
  return 2 * count_of(graph[op.output].shape) * count_of({summed_terms(graph, op)});
}

std::optional<Form> Convolution::form(const Graph& graph, const Operator& op) const {
  if (!suits_templates(graph, op)) return std::nullopt;
  std::optional<Form> result = convolution_form(graph, op, *this);
  if (result) result->attributes["tf32"] = ir::boolean(op.tf32);
  return result;
}

Expr Convolution::summed_terms(const Graph& graph, const Operator& op) {
  const ir::Shape& filter = graph[op.inputs[1]].shape;
  return ir::element_count({filter.begin() + 1, filter.end()});
}

std::string Convolution::problem_text(const Graph& graph, const Operator& op) {
  const ir::Shape& filter = graph[op.inputs[1]].shape;
  return fmt::format("{} by {}", times_text(graph[op.output].shape), times_text({filter.begin() + 1, filter.end()}));
}

bool Convolution::is_pointwise(const ir::Shape& filter) const {
  const auto all = [](const ir::Shape& values, int64_t wanted) {
    return std::all_of(values.begin(), values.end(), [&](const ir::Expr& x) { return x.as_integer() == wanted; });
  };
  return groups == 1 && all({filter.begin() + 2, filter.end()}, 1) && all(ir::make_shape(strides), 1) &&
         all(pads_before, 0) && all(pads_after, 0);
}

}  // namespace weft::graph
