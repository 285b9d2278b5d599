#include "passes/image_rows.h"

#include <algorithm>

#include "graph/channels.h"
#include "ir/simplify.h"

namespace weft::passes {

std::vector<bool> images_of(const Graph& graph) {
  std::vector<bool> is_image(graph.tensors.size());
  for (const Operator& op : graph.operators) {
    const auto passes_on = [&](TensorId id) { return is_image[id] && shares_channel_order(graph, op, id); };
    is_image[op.output] = channel_order(op) == graph::ChannelOrder::last || std::ranges::any_of(op.inputs, passes_on);
  }
  return is_image;
}

Rows rows_of(const Rewriter& graph, const Operator& norm, const std::vector<bool>& is_image) {
  const TensorId x = norm.inputs[0];
  const size_t axis = norm.as<graph::Norm>()->axis;
  Rows plain{x, axis, 1, is_image[x] && axis == 2};
  const Operator* view = graph.producer_as<graph::IndexMap>(x);
  if (view == nullptr || axis != 2 || !is_image[view->inputs[0]]) return plain;
  const std::optional<ir::Indices>& places = view->as<graph::IndexMap>()->inverse;
  const ir::Shape& image = graph[view->inputs[0]].shape;
  const int64_t groups = graph[x].shape[1].as_integer().value_or(0);
  if (!places || groups < 1 || !ir::provably_multiple(image[1], groups)) return plain;
  const ir::Expr group = ir::simplify(image[1] / groups);
  const ir::Indices at = ir::axes_of(image);
  const bool groups_channels = ir::provably_equal(image[0], graph[x].shape[0]) &&
                               ir::provably_equal((*places)[0], at[0]) &&
                               ir::provably_equal((*places)[1], at[1] / group);
  return groups_channels ? Rows{view->inputs[0], 2, group, true} : plain;
}

void normalise_by(Rewriter& graph, const Operator& norm, TensorId moments, std::string description) {
  graph::Builder& builder = graph.build();
  ir::Shape kept(graph[moments].shape.begin() + 1, graph[moments].shape.end());
  kept.resize(graph[norm.output].shape.size(), 1);
  const auto moment = [&](int64_t number) { return builder.reshape(builder.slice(moments, 0, number, 1), kept); };
  const std::vector<TensorId> inputs = {norm.inputs[0], moment(0), moment(1)};
  graph.replace(builder.elementwise("normalise", graph[norm.output].type, inputs,
                                    [](const std::vector<ir::Expr>& in) { return (in[0] - in[1]) * in[2]; }),
                std::move(description));
}

}  // namespace weft::passes
