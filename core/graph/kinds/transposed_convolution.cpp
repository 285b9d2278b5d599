#include "graph/kinds/transposed_convolution.h"

#include "graph/builder.h"
#include "graph/kinds/toolkit.h"
#include "ir/print.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "support/error.h"

namespace weft::graph {
namespace {

using ir::Expr;

/// One spatial dimension. Position o of the result is phase (o + pad) % stride of cell (o + pad) / stride.
struct Side {
  int64_t stride;
  int64_t dilation;
  Expr pad;
  Expr size;  ///< Of the filter.

  /// How many input positions can reach one cell.
  Expr taps() const { return ir::simplify(stride == 1 ? size : ir::ceil_div((size - 1) * dilation + 1, stride)); }
  /// How far apart those are.
  int64_t spacing() const { return stride == 1 ? dilation : 1; }

  /// The filter's tap that takes the input `back` spacings before a cell to that phase of it.
  Expr tap(const Expr& phase, const Expr& back) const {
    return stride == 1 ? back : (back * stride + phase) / dilation;
  }
  Expr has_tap(const Expr& phase, const Expr& back) const {
    return stride == 1 ? ir::boolean(true)
                       : ir::equal((back * stride + phase) % dilation, 0) && tap(phase, back) < size;
  }
};

std::vector<Side> sides_of(const TransposedConvolution& attributes, const ir::Shape& filter) {
  std::vector<Side> sides;
  for (size_t i = 0; i < attributes.strides.size(); ++i) {
    sides.push_back({attributes.strides[i], attributes.dilations[i], attributes.pads_before[i], filter[i + 2]});
  }
  return sides;
}

Expr element(const Source& x, const Source& weight, const TransposedConvolution& attributes, const ir::Indices& axes) {
  const Expr channel = ir::range_variable("c", weight.shape[1]);
  const Expr group = attributes.groups == 1 ? 0 : axes[1] / (weight.shape[0] / attributes.groups);
  ir::Indices variables = {channel};
  ir::Indices pixel = {axes[0], group * weight.shape[1] + channel};
  ir::Indices tap = {axes[1], channel};
  Expr inside = ir::boolean(true);
  for (const Side& side : sides_of(attributes, weight.shape)) {
    const size_t dimension = pixel.size();
    const Expr back = variables.emplace_back(ir::range_variable("k", side.taps()));
    const Expr position = axes[dimension] + side.pad;
    const Expr source = pixel.emplace_back(position / side.stride - back * side.spacing());
    tap.push_back(side.tap(position % side.stride, back));
    inside = inside && source >= 0 && source < x.shape[dimension] && side.has_tap(position % side.stride, back);
  }
  return ir::reduce(ir::Op::add, variables,
                    ir::select(ir::simplify(inside), x(pixel) * weight(tap), ir::integer(0, arithmetic_type(x.type))));
}

}  // namespace

TensorId Builder::transposed_convolution(TensorId x, TensorId weight, TransposedConvolution attributes,
                                         const ir::Shape& extents) {
  const ir::Shape image = graph_[x].shape;
  const ir::Shape filter = graph_[weight].shape;
  const std::string problem =
      fmt::format("a weight of {} does not suit an input of {}", ir::to_string(filter), ir::to_string(image));
  require(ir::boolean(image.size() == extents.size() + 2 && filter.size() == image.size()), problem);
  require(ir::equal(image[1], filter[1] * attributes.groups) && ir::equal(filter[0] % attributes.groups, 0),
          fmt::format("{} in {} groups: the channels differ", problem, attributes.groups));
  attributes.pads_before = ir::simplify(attributes.pads_before);
  ir::Shape shape = {image[0], filter[0]};
  for (const Expr& extent : extents) {
    require(extent > 0, problem + ": the padding leaves nothing of the result");
    shape.push_back(extent);
  }
  return add(
      "conv_transpose", attributes, common_type({x, weight}), shape, {x, weight},
      [&](const std::vector<Source>& in, const ir::Indices& axes) { return element(in[0], in[1], attributes, axes); });
}

double TransposedConvolution::flops(const Graph& graph, const Operator& op) const {
  return 2 * count_of(graph[op.output].shape) * count_of({summed_terms(graph, op)});
}

std::optional<Form> TransposedConvolution::form(const Graph& graph, const Operator& op) const {
  if (!suits_templates(graph, op)) return std::nullopt;
  const ir::Shape& image = graph[op.inputs[0]].shape;
  const ir::Shape& filter = graph[op.inputs[1]].shape;
  const ir::Shape& result = graph[op.output].shape;
  const std::vector<Side> sides = sides_of(*this, filter);

  // The ordinary convolution gives a pixel for each cell, whose channels are [group, phase..., output].
  ir::Shape channel_parts = ir::make_shape(strides);
  channel_parts.insert(channel_parts.begin(), groups);
  channel_parts.push_back(ir::simplify(filter[0] / groups));
  const Expr channels = ir::element_count(channel_parts);
  Convolution ordinary{.strides = std::vector<int64_t>(sides.size(), 1), .groups = groups};
  FormOperand weight{op.inputs[1], {channels, filter[1]}};
  FormOperand cells{op.output, {result[0], channels}};
  for (const Side& side : sides) {
    const size_t dimension = cells.shape.size();
    const Expr first = side.pad / side.stride;
    const Expr last = (result[dimension] - 1 + side.pad) / side.stride;
    ordinary.dilations.push_back(side.spacing());
    ordinary.pads_before.push_back(ir::simplify((side.taps() - 1) * side.spacing() - first));
    ordinary.pads_after.push_back(ir::simplify(last + 1 - image[dimension]));
    weight.shape.push_back(side.taps());
    cells.shape.push_back(ir::simplify(last - first + 1));
  }

  const ir::Indices of_weight = ir::unflatten(ir::axis(0, channels), channel_parts);
  const ir::Indices of_cell = ir::unflatten(ir::axis(1, channels), channel_parts);
  const auto channel = [&](const ir::Indices& parts) { return parts.front() * channel_parts.back() + parts.back(); };
  weight.place = {channel(of_weight), ir::axis(1, filter[1])};
  cells.place = {ir::axis(0, result[0]), channel(of_cell)};
  for (size_t i = 0; i < sides.size(); ++i) {
    const Side& side = sides[i];
    const Expr back = side.taps() - 1 - ir::axis(i + 2, side.taps());
    weight.place.push_back(side.tap(of_weight[i + 1], back));
    weight.exists = weight.exists && side.has_tap(of_weight[i + 1], back);
    const Expr position = cells.place.emplace_back(ir::axis(i + 2, cells.shape[i + 2]) * side.stride + of_cell[i + 1] -
                                                   side.pad % side.stride);
    cells.exists = cells.exists && position >= 0 && position < result[i + 2];
  }
  return ordinary.form_of({whole(graph, op.inputs[0]), weight, cells}, op.tf32);
}

Expr TransposedConvolution::summed_terms(const Graph& graph, const Operator& op) const {
  const ir::Shape& filter = graph[op.inputs[1]].shape;
  Expr terms = filter[1];
  for (const Side& side : sides_of(*this, filter)) terms = terms * side.taps();
  return ir::simplify(terms);
}

std::string TransposedConvolution::problem_text(const Graph& graph, const Operator& op) {
  return Convolution::problem_text(graph, op);
}

}  // namespace weft::graph
