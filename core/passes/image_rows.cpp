#include "passes/image_rows.h"

#include <algorithm>
#include <numeric>

#include "graph/channels.h"
#include "ir/shape.h"
#include "ir/simplify.h"

namespace weft::passes {

std::set<TensorId> images_of(const Graph& graph) {
  const std::vector<bool> is_last = channels_last_tensors(graph);
  std::set<TensorId> images;
  for (const Operator& op : graph.operators) {
    if (is_last[op.output]) images.insert(op.output);
  }
  return images;
}

Rows rows_of(const Rewriter& graph, const Operator& norm, const std::set<TensorId>& images) {
  const TensorId x = norm.inputs[0];
  const size_t axis = norm.as<graph::Norm>()->axis;
  Rows plain{x, axis, 1, images.contains(x) && axis == 2};
  const Operator* view = graph.producer_as<graph::IndexMap>(x);
  if (view == nullptr || axis != 2 || !images.contains(view->inputs[0])) return plain;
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

TensorId pixels_of(graph::Builder& builder, const Rows& rows, int64_t width) {
  const ir::Shape shape = builder[rows.source].shape;
  const auto axis = shape.begin() + static_cast<ptrdiff_t>(rows.axis);
  const ir::Expr count = ir::element_count({axis, shape.end()});
  if (!rows.channels_last) {
    return builder.reshape(rows.source, {ir::element_count({shape.begin(), axis}), count / width, width});
  }
  std::vector<size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return builder.reshape(builder.transpose(rows.source, order), {shape[0], count, shape[1]});
}

void replace_by_pixels(Rewriter& graph, const Operator& norm, const Rows& rows, TensorId normalised,
                       std::string description) {
  graph::Builder& builder = graph.build();
  const ir::Shape result = graph[norm.output].shape;
  if (!rows.channels_last) return graph.replace(builder.reshape(normalised, result), std::move(description));
  ir::Shape shape = graph[rows.source].shape;
  std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  std::vector<size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  TensorId image = builder.transpose(builder.reshape(normalised, shape), order);
  if (rows.source != norm.inputs[0]) {
    const Operator& view = *graph.producer(norm.inputs[0]);
    image = builder.index_map(view.label, image, result, view.body->args, view.as<graph::IndexMap>()->inverse);
  }
  graph.replace(image, std::move(description));
}

void normalise_by(Rewriter& graph, const Operator& norm, TensorId moments, std::string description) {
  graph::Builder& builder = graph.build();
  ir::Shape kept = graph[norm.output].shape;
  std::fill(kept.begin() + static_cast<ptrdiff_t>(norm.as<graph::Norm>()->axis), kept.end(), 1);
  const auto moment = [&](int64_t number) { return builder.reshape(builder.slice(moments, 0, number, 1), kept); };
  const std::vector<TensorId> inputs = {norm.inputs[0], moment(0), moment(1)};
  graph.replace(builder.elementwise("normalise", graph[norm.output].type, inputs,
                                    [](const std::vector<ir::Expr>& in) { return (in[0] - in[1]) * in[2]; }),
                std::move(description));
}

}  // namespace weft::passes
