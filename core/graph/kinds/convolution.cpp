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

Expr convolution_element(const Source& x, const Source& weight, const Convolution& attributes, const ir::Indices& axes,
                         DType type) {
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
  const Expr value = ir::select(inside, ir::cast(type, x(pixel)), ir::integer(0, type));
  return ir::reduce(Op::add, variables, value * ir::cast(type, weight(tap)));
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
  const std::optional<DType> accumulator = accumulator_of(graph_[x], graph_[weight]);
  const DType type = accumulator ? *accumulator : common_type({x, weight});
  return add("conv", attributes, type, shape, {x, weight}, [&](const std::vector<Source>& in, const ir::Indices& axes) {
    return convolution_element(in[0], in[1], attributes, axes, arithmetic_type(type));
  });
}

double Convolution::flops(const Graph& graph, const Operator& op) {
  return 2 * count_of(graph[op.output].shape) * count_of({summed_terms(graph, op)});
}

std::optional<Form> Convolution::form(const Graph& graph, const Operator& op) const {
  if (!suits_templates(graph, op)) return std::nullopt;
  return with_operand_width(
      graph, op, form_of({whole(graph, op.inputs[0]), whole(graph, op.inputs[1]), whole(graph, op.output)}, op.tf32));
}

std::optional<Form> Convolution::form_of(const std::array<FormOperand, 3>& operands, bool tf32) const {
  const auto& [x, weight, y] = operands;
  const size_t rank = weight.shape.size();
  if (is_pointwise(weight.shape)) {
    Dimensions pixels = between(1, rank);
    pixels[0] = 0;
    return Form{"matmul",
                {regroup(x, {{}, pixels, {1}}), regroup(weight, {{}, {1}, {0}}), regroup(y, {{}, pixels, {1}})},
                {{"tf32", ir::boolean(tf32)}}};
  }
  if (rank != 4 && rank != 5) return std::nullopt;

  // The frames of a volume are images. Where each output frame reads only its own, that is all there is to it.
  const size_t h = rank - 4;
  const bool volume = rank == 5 && !(is_one(weight.shape[2]) && strides[0] == 1 && pads_before[0].as_integer() == 0 &&
                                     pads_after[0].as_integer() == 0);
  const std::vector<Dimensions> images = {rank == 5 ? Dimensions{0, 2} : Dimensions{0}, {h + 2}, {h + 3}, {1}};
  return Form{volume ? "convolution3d" : "convolution",
              {regroup(x, images), regroup(weight, {{0}, between(2, h + 3), {h + 3}, {1}}), regroup(y, images)},
              {{"stride_h", strides[h]},
               {"stride_w", strides[h + 1]},
               {"dilation_h", dilations[h]},
               {"dilation_w", dilations[h + 1]},
               {"pad_top", pads_before[h]},
               {"pad_left", pads_before[h + 1]},
               {"pad_bottom", pads_after[h]},
               {"pad_right", pads_after[h + 1]},
               {"groups", groups},
               {"tf32", ir::boolean(tf32)},
               {"volume", ir::boolean(volume)},
               {"depth_in", volume ? x.shape[2] : 1},
               {"depth_out", volume ? y.shape[2] : 1},
               {"taps_d", volume ? weight.shape[2] : 1},
               {"stride_d", volume ? strides[0] : 1},
               {"dilation_d", volume ? dilations[0] : 1},
               {"pad_front", volume ? pads_before[0] : 0}}};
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
