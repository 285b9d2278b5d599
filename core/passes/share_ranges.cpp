// Dynamic quantisation arrives as a minimum, a maximum, a scale and a zero point: four kernels or more, of which two
// read the whole tensor. Here one kernel finds both ends for each part of the tensor, and a second does the rest.

#include <unordered_map>

#include "graph/ranges.h"
#include "ir/shape.h"
#include "passes/definitions.h"
#include "passes/passes.h"
#include "support/error.h"

namespace weft::passes {
namespace {

using ir::Op;

/// The tensor of which `id` is the least or the greatest element, or -1.
TensorId reduced_by(const Rewriter& graph, TensorId id, std::string_view label) {
  const Operator* op = graph.producer_as<graph::Reduce>(id);
  return op != nullptr && op->label == label && graph[id].shape.empty() ? op->inputs[0] : -1;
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
    const TensorId ranges = graph::partial_ranges(builder, x);
    builder.set_origin(op.origins, name + "_parameters");
    const TensorId parameters = graph::range_parameters(builder, ranges);
    zero_points[op.inputs[0]] = builder.elementwise("zero_point", DType::u8, {parameters},
                                                    [](const auto& in) { return ir::unary(Op::round, in[0]); });
    rewriter.replace(element_of(builder, parameters, 0),
                     fmt::format("Both ends of the range of `{}` are found in one pass.", rewriter[x].name));
  });
}

}  // namespace weft::passes
