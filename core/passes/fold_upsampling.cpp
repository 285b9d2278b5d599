#include <algorithm>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "support/error.h"

// After nearest-neighbour upsampling, several taps of a filter read copies of one pixel. With those taps summed, the
// pair is a transposed convolution of the small image: doubling and 3×3 take 4 multiplications for each output, not 9.

namespace weft::passes {
namespace {

using graph::Source;
using ir::Expr;

/// How often a view repeats each element along each spatial dimension, if that is all that it does.
std::optional<std::vector<int64_t>> repetitions(const Rewriter& graph, const Operator& view) {
  const ir::Shape& small = graph[view.inputs[0]].shape;
  const ir::Shape& large = graph[view.output].shape;
  if (view.body->op != ir::Op::operand || small.size() != large.size()) return std::nullopt;
  std::vector<int64_t> factors;
  for (size_t d = 0; d < large.size(); ++d) {
    const int64_t factor = d < 2 ? 1 : ir::value_of(large[d]) / std::max<int64_t>(ir::value_of(small[d]), 1);
    if (factor < 1 || !ir::provably_equal(large[d], small[d] * factor) ||
        !ir::provably_equal(view.body->args[d], ir::axis(d, large[d]) / factor)) {
      return std::nullopt;
    }
    if (d >= 2) factors.push_back(factor);
  }
  return factors;
}

void fold(Rewriter& graph, const Operator& op, graph::Chooser& chooser) {
  const auto* convolution = op.as<graph::Convolution>();
  const Operator* view = convolution != nullptr ? graph.producer_as<graph::IndexMap>(op.inputs[0]) : nullptr;
  const auto factors = view != nullptr ? repetitions(graph, *view) : std::nullopt;
  const auto is_one = [](int64_t value) { return value == 1; };
  if (!factors || std::ranges::all_of(*factors, is_one) || convolution->groups != 1 ||
      !std::ranges::all_of(convolution->strides, is_one) || !std::ranges::all_of(convolution->dilations, is_one)) {
    return;
  }
  const graph::Tensor weight = graph[op.inputs[1]];
  const graph::Tensor result = graph[op.output];
  if (weight.constant == nullptr || !is_float(weight.type) || is_code(weight.type)) return;

  graph::TransposedConvolution transposed{*factors, convolution->dilations};
  ir::Shape filter = weight.shape;
  for (size_t i = 0; i < factors->size(); ++i) {
    transposed.pads_before.push_back(filter[i + 2] - 1 - convolution->pads_before[i]);
    filter[i + 2] = filter[i + 2] + (*factors)[i] - 1;
  }
  const auto summed_taps = [&](const std::vector<Source>& in, const ir::Indices& axes) {
    const ir::Shape copies = ir::make_shape(*factors);
    Expr total;
    for (int64_t number = 0; number < ir::value_of(ir::element_count(copies)); ++number) {
      const ir::Indices copy = ir::unflatten(number, copies);
      ir::Indices tap = axes;
      for (size_t i = 0; i < copy.size(); ++i) tap[i + 2] = weight.shape[i + 2] - 1 + copy[i] - axes[i + 2];
      const Expr term = ir::select(ir::in_bounds(tap, weight.shape), in[0](tap), 0);
      total = total.defined() ? total + term : term;
    }
    return total;
  };
  // The weights grow with the factors, which costs more than it saves where they are much larger than the image.
  constexpr int64_t most_copies = 16;
  const int64_t channels = ir::value_of(weight.shape[1]);
  if (ir::value_of(ir::element_count(ir::make_shape(*factors))) > most_copies) return;
  const bool pays = 4 * ir::value_of(ir::element_count(graph[view->inputs[0]].shape)) >= channels * channels;
  if (!chooser.choose("fold_upsampling", graph.tensors(), op, pays)) return;

  graph::Builder& builder = graph.build();
  builder.set_origin(op.origins, result.name + "_weight");
  const TensorId summed = graph.fold(builder.compute("summed_taps", weight.type, filter, {op.inputs[1]}, summed_taps));
  graph.replace(builder.transposed_convolution(view->inputs[0], summed, transposed,
                                               {result.shape.begin() + 2, result.shape.end()}),
                fmt::format("`{}` reads `{}` before it is upsampled, as a transposed convolution.", result.name,
                            graph[view->inputs[0]].name));
}

}  // namespace

void fold_upsampling(Graph& graph, graph::Chooser& chooser) {
  Rewriter::sweep(graph, "fold_upsampling",
                  [&](Rewriter& rewriter, const Operator& op) { fold(rewriter, op, chooser); });
}

}  // namespace weft::passes
