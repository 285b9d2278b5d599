// Dynamic quantisation arrives as a minimum, a maximum, a scale and a zero point: four kernels or more, of which two
// read the whole tensor. Here one kernel finds both ends for each part of the tensor, and a second does the rest.

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "passes/definitions.h"
#include "passes/passes.h"
#include "support/error.h"

namespace weft::passes {
namespace {

using graph::Source;
using ir::Expr;
using ir::Op;

constexpr int64_t part_elements = 8192;
constexpr int64_t most_parts = 512;
/// A part is a whole number of these, so that it is read in whole vectors.
constexpr int64_t granule = 2048;

/// The tensor of which `id` is the least or the greatest element, or -1.
TensorId reduced_by(const Rewriter& graph, TensorId id, std::string_view label) {
  const Operator* op = graph.producer_as<graph::Reduce>(id);
  return op != nullptr && op->label == label && graph[id].shape.empty() ? op->inputs[0] : -1;
}

/// [2, parts]: how far each part of `x` reaches below zero, and above it.
TensorId partial_ranges(graph::Builder& builder, TensorId x) {
  // The elements go in their order in memory, which for an image is channels-last.
  if (const size_t rank = builder[x].shape.size(); rank >= 4) {
    std::vector<size_t> order(rank);
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    x = builder.transpose(x, order);
  }
  const Expr count = ir::element_count(builder[x].shape);
  const int64_t parts = std::clamp<int64_t>(ir::value_of(count) / part_elements, 1, most_parts);
  const Expr length = ir::simplify(ir::ceil_div(count, parts * granule) * granule);
  const TensorId ranges =
      builder.compute("range", DType::f32, {2, parts}, {builder.reshape(x, {count})},
                      [&](const std::vector<Source>& in, const ir::Indices& at) {
                        const Expr step = ir::range_variable("r", length);
                        const Expr value = in[0]({ir::minimum(at[1] * length + step, count - 1)});
                        const Expr reach = ir::maximum(ir::select(ir::equal(at[0], 0), -value, value), 0);
                        return ir::reduce(Op::max, step, ir::select(at[1] * length + step < count, reach, 0));
                      });
  builder.graph().operators.back().kind = graph::Reduce{"range", {{"length", length}}};
  return ranges;
}

/// The scale, and the zero point before its rounding.
TensorId parameters_of(graph::Builder& builder, TensorId ranges) {
  return builder.compute("scale", DType::f32, {2}, {ranges}, [](const std::vector<Source>& in, const ir::Indices& at) {
    const auto reach = [&](int64_t end) {
      const Expr part = ir::range_variable("part", in[0].shape[1]);
      return ir::reduce(Op::max, part, in[0]({end, part}));
    };
    const Expr below = reach(0);
    const Expr span = reach(1) + below;
    const Expr scale = ir::select(ir::equal(span, 0), 1, span / 255);
    // A choice by arithmetic keeps the reductions out of branches, where threads could not share them.
    const Expr second = ir::cast(DType::f32, at[0]);
    return scale * (1 - second) + below / scale * second;
  });
}

TensorId element_of(graph::Builder& builder, TensorId pair, int64_t position) {
  return builder.index_map("slice", pair, {}, {position});
}

}  // namespace

void share_ranges(Graph& graph) {
  std::unordered_map<TensorId, TensorId> zero_points;  // By the minimum that they come from.
  Rewriter::sweep(graph, "share_ranges", [&](Rewriter& rewriter, const Operator& op) {
    if (op.as<graph::Elementwise>() == nullptr || op.inputs.size() != 2) return;
    const std::string name = rewriter[op.output].name;
    if (op.label == "zero_point" && zero_points.contains(op.inputs[0])) {
      return rewriter.replace(element_of(rewriter.build(), zero_points.at(op.inputs[0]), 1),
                              fmt::format("`{}` is computed with its scale.", name));
    }
    const TensorId x = reduced_by(rewriter, op.inputs[0], "reduce_min");
    if (op.label != "scale" || x < 0 || x != reduced_by(rewriter, op.inputs[1], "reduce_max")) return;
    if (arithmetic_type(rewriter[x].type) != DType::f32 || ir::element_count(rewriter[x].shape)->bounds.min < 1) return;

    graph::Builder& builder = rewriter.build();
    builder.set_origin(op.origins, name + "_ranges");
    const TensorId ranges = partial_ranges(builder, x);
    builder.set_origin(op.origins, name + "_parameters");
    const TensorId parameters = parameters_of(builder, ranges);
    zero_points[op.inputs[0]] = builder.elementwise("zero_point", DType::u8, {parameters},
                                                    [](const auto& in) { return ir::unary(Op::round, in[0]); });
    rewriter.replace(element_of(builder, parameters, 0),
                     fmt::format("Both ends of the range of `{}` are found in one pass.", rewriter[x].name));
  });
}

}  // namespace weft::passes
