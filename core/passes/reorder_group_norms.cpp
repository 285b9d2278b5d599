#include "ir/shape.h"
#include "ir/simplify.h"
#include "passes/image_rows.h"
#include "passes/passes.h"
#include "support/error.h"

namespace weft::passes {
namespace {

/// The image of which `op` normalises groups of whole channels, as [N, groups, rest]; or -1.
TensorId grouped_image(const Rewriter& graph, const Operator& op) {
  const auto* norm = op.as<graph::Norm>();
  const ir::Shape& grouped = graph[op.output].shape;
  if (norm == nullptr || norm->axis != 2) return -1;
  const Operator* view = graph.producer_as<graph::IndexMap>(op.inputs[0]);
  if (view == nullptr || !view->as<graph::IndexMap>()->inverse) return -1;
  const ir::Shape& image = graph[view->inputs[0]].shape;
  const auto groups = grouped[1].as_integer();
  const bool whole_channels = image.size() == 4 && groups > 0 && ir::provably_equal(image[0], grouped[0]) &&
                              ir::provably_multiple(image[1], groups.value_or(1));
  const bool reshapes = whole_channels && ir::provably_equal(ir::flatten(view->body->args, image),
                                                             ir::flatten(ir::axes_of(grouped), grouped));
  return reshapes ? view->inputs[0] : -1;
}

void reorder(Rewriter& graph, const Operator& op, TensorId image) {
  const graph::Tensor result = graph[op.output];
  const ir::Shape shape = graph[image].shape;
  graph::Builder& builder = graph.build();
  const TensorId groups =
      builder.reshape(image, {shape[0], result.shape[1], shape[1] / result.shape[1], shape[2], shape[3]});
  const TensorId normalised = builder.norm(builder.transpose(groups, {0, 1, 3, 4, 2}), *op.as<graph::Norm>());
  graph.replace(
      builder.reshape(builder.transpose(normalised, {0, 1, 4, 2, 3}), result.shape),
      fmt::format("`{}` takes each group pixel by pixel, since the channels of a pixel lie together.", result.name));
}

}  // namespace

void reorder_group_norms(Graph& graph, int generation) {
  const std::set<TensorId> images = images_of(graph);
  Rewriter::sweep(graph, "reorder_group_norms", [&](Rewriter& rewriter, const Operator& op) {
    const TensorId image = grouped_image(rewriter, op);
    if (image >= 0 && (generation < 2 || images.contains(image))) reorder(rewriter, op, image);
  });
}

}  // namespace weft::passes
