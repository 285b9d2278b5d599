#include <algorithm>

#include "graph/quantiser.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "passes/definitions.h"
#include "passes/passes.h"
#include "support/error.h"

// An image has three channels, and tensor cores want dozens. Two steps find them. First each cell of stride × stride
// pixels becomes one pixel, which leaves a convolution of stride 1 over cells. Then the cells of a window's row, which
// lie side by side when channels are last, are read as one pixel's channels.

namespace weft::passes {
namespace {

using graph::Source;
using ir::Expr;

constexpr int64_t fewest_channels = 8;

struct Cells {
  int64_t image_channels;
  int64_t channel_multiple;  ///< TMA moves rows of 16 bytes.
  std::array<int64_t, 2> stride;
  std::array<int64_t, 2> size;    ///< The pixels of a cell that any tap reads.
  std::array<int64_t, 2> filter;  ///< In cells.

  int64_t used_channels() const { return image_channels * size[0] * size[1]; }
  int64_t channels() const { return (used_channels() + channel_multiple - 1) / channel_multiple * channel_multiple; }

  /// An element of an image or a filter in cells, or zero outside it. Only the last two dimensions have cells.
  Expr element(const Source& source, ir::Indices at, const ir::Shape& pads) const {
    const Expr channel = at[1];
    at[1] = channel / (size[0] * size[1]);
    at.end()[-2] = at.end()[-2] * stride[0] + channel / size[1] % size[0] - pads.end()[-2];
    at.back() = at.back() * stride[1] + channel % size[1] - pads.back();
    const ir::Indices indices = ir::simplify(at);
    return ir::select(ir::in_bounds(indices, source.shape), source(indices),
                      ir::integer(0, arithmetic_type(source.type)));
  }
};

std::optional<Cells> cells_of(const Rewriter& graph, const Operator& op) {
  const auto* convolution = op.as<graph::Convolution>();
  if (convolution == nullptr || convolution->groups != 1 || convolution->strides.size() < 2 ||
      convolution->dilations.back() * convolution->dilations.end()[-2] != 1 ||
      (op.body->type != DType::f32 && !graph::multiplies_codes(graph.tensors(), op))) {
    return std::nullopt;
  }
  const auto filter = ir::fixed_extents(graph[op.inputs[1]].shape);
  if (!filter || (*filter)[1] >= fewest_channels || std::ranges::count(*filter, 0) > 0) return std::nullopt;
  Cells cells{(*filter)[1], is_code(graph[op.inputs[0]].type) ? 16 : 8};
  for (size_t d = 0; d < 2; ++d) {
    const int64_t taps = (*filter)[filter->size() - 2 + d];
    cells.stride[d] = convolution->strides[convolution->strides.size() - 2 + d];
    cells.size[d] = std::min(cells.stride[d], taps);
    cells.filter[d] = (taps + cells.stride[d] - 1) / cells.stride[d];
  }
  return cells;
}

void widen(Rewriter& graph, const Operator& op, graph::Chooser& chooser) {
  const std::optional<Cells> found = cells_of(graph, op);
  if (!found || !chooser.choose("widen_convolutions", graph.tensors(), op, true)) return;
  const Cells& cells = *found;
  const graph::Tensor result = graph[op.output];
  const graph::Tensor image = graph[op.inputs[0]];
  const graph::Tensor filter = graph[op.inputs[1]];
  graph::Convolution attributes = *op.as<graph::Convolution>();
  const Expr height = ir::simplify(result.shape.end()[-2] + cells.filter[0] - 1);
  const int64_t channels = cells.channels();
  const int64_t wide = channels * cells.filter[1];
  const auto with = [](std::vector<Expr> list, const Expr& channel, const Expr& row, const Expr& column) {
    list[1] = channel;
    list.end()[-2] = row;
    list.back() = column;
    return list;
  };
  graph::Builder& builder = graph.build();

  builder.set_origin(op.origins, result.name + "_cells");
  TensorId x = builder.compute("space_to_depth", image.type,
                               with(image.shape, channels, height, result.shape.back() + cells.filter[1] - 1),
                               {op.inputs[0]}, [&](const std::vector<Source>& in, const ir::Indices& at) {
                                 return cells.element(in[0], at, attributes.pads_before);
                               });
  if (cells.filter[1] > 1) {
    const ir::Shape shape = with(image.shape, wide, height, result.shape.back());
    const ir::Indices at = ir::axes_of(shape);
    builder.set_origin(op.origins, result.name + "_windows");
    x = builder.index_map("windows", x, shape, with(at, at[1] % channels, at.end()[-2], at.back() + at[1] / channels));
  }
  builder.set_origin(op.origins, result.name + "_weight");
  const TensorId weight = graph.fold(
      builder.compute("space_to_depth", filter.type, with(filter.shape, wide, cells.filter[0], 1), {op.inputs[1]},
                      [&](const std::vector<Source>& in, const ir::Indices& at) {
                        return cells.element(in[0], with(at, at[1] % channels, at.end()[-2], at[1] / channels), {0, 0});
                      }));
  for (size_t d = attributes.strides.size() - 2; d < attributes.strides.size(); ++d) {
    attributes.strides[d] = 1;
    attributes.pads_before[d] = attributes.pads_after[d] = 0;
  }
  graph.replace(
      builder.convolution(x, weight, attributes),
      fmt::format("`{}` has {} input channels, too few for tensor cores, and becomes a {}x1 convolution over {}.",
                  result.name, cells.image_channels, cells.filter[0], wide));
}

}  // namespace

void widen_convolutions(Graph& graph, graph::Chooser& chooser) {
  Rewriter::sweep(graph, "widen_convolutions",
                  [&](Rewriter& rewriter, const Operator& op) { widen(rewriter, op, chooser); });
}

}  // namespace weft::passes
