#include <algorithm>
#include <cmath>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "passes/definitions.h"
#include "passes/lines.h"
#include "passes/passes.h"
#include "passes/wide_tensors.h"
#include "support/error.h"

namespace weft::passes {
namespace {

using ir::Expr;
using ir::Op;

/// A larger shift cancels most of the scaled sum, and leaves the error of rounding the weights again.
constexpr double greatest_shift = 32;

/// The only input of an Elementwise operator that is no constant, if it is read by nothing else and keeps its shape.
std::optional<TensorId> private_input(const Rewriter& graph, const Operator& op) {
  const auto varies = [&](TensorId id) { return graph[id].constant == nullptr; };
  if (op.as<graph::Elementwise>() == nullptr || std::ranges::count_if(op.inputs, varies) != 1) return std::nullopt;
  const TensorId x = *std::ranges::find_if(op.inputs, varies);
  const graph::Tensor& result = graph[op.output];
  const bool alike = graph[x].shape == result.shape && arithmetic_type(graph[x].type) == arithmetic_type(result.type);
  if (graph.uses(x) != 1 || !alike) return std::nullopt;
  return x;
}

/// Whether each channel of the scaled weight, along `axis`, is as safe in float16 as it was before.
bool fits_float16(const graph::Constant& weight, size_t axis, const graph::Constant& scale) {
  const graph::Array values = graph::materialize(weight);
  const graph::Array factors = graph::materialize(scale);
  std::vector<double> peaks(factors.size());
  int64_t run = 1;
  for (size_t d = axis + 1; d < weight.shape.size(); ++d) run *= weight.shape[d];
  for (int64_t first = 0, channel = 0; first < values.size(); first += run) {
    peaks[channel] = std::max(peaks[channel], peak_of(values, first, run));
    if (++channel == factors.size()) channel = 0;
  }
  for (int64_t channel = 0; channel < factors.size(); ++channel) {
    const double factor = std::abs(factors.real_at(channel));
    const double peak = peaks[channel] * factor;
    if (peak > largest_f16 || (factor < 1 && peak > 0 && peak < least_peak_f16)) return false;
  }
  return true;
}

bool is_large(const graph::Constant& shift) {
  const graph::Array values = graph::materialize(shift);
  return peak_of(values, 0, values.size()) > greatest_shift;
}

/// The tensors to which a large constant is added. A batch norm's scale is met before its shift is.
std::set<TensorId> greatly_shifted(const Graph& graph) {
  std::set<TensorId> tensors;
  for (const Operator& op : graph.operators) {
    if (!op.traits().elementwise || (op.body->op != Op::add && op.body->op != Op::sub)) continue;
    const auto is_large_shift = [&](const Expr& term) {
      if (term->op != Op::operand) return std::abs(term.as_real().value_or(0)) > greatest_shift;
      const graph::ConstantPtr& values = graph[input_of(op, term)].constant;
      const auto varies = [](int64_t extent) { return extent != 1; };
      return values != nullptr && std::ranges::count_if(values->shape, varies) <= 1 && is_large(*values);
    };
    if (std::ranges::any_of(op.body->args, is_large_shift)) tensors.insert(op.inputs.begin(), op.inputs.end());
  }
  return tensors;
}

DType stored_type(DType weight, Precision precision) {
  if (precision == Precision::model || weight == DType::f64) return weight;
  if (precision == Precision::fp16) return DType::f16;
  return precision == Precision::bf16 ? DType::bf16 : DType::f32;
}

void fold(Rewriter& graph, const Operator& last, Precision precision, bool shifted_later) {
  std::optional<TensorId> x = private_input(graph, last);
  if (!x || graph.producer(*x) == nullptr) return;
  // Look through one more step: the matmul's own bias, or what an earlier fold left.
  Operator op = last;
  const std::optional<TensorId> earlier = private_input(graph, *graph.producer(*x));
  if (earlier) {
    inline_producers(graph, op, [&](TensorId id) { return id == *x; });
    x = earlier;
  }
  const Operator* product = graph.producer(*x);
  const std::optional<ChannelAxes> axes =
      product != nullptr ? weight_channels(graph.tensors(), *product) : std::nullopt;
  const size_t rank = graph[op.output].shape.size();
  if (!axes || op.body->size > max_line_nodes) return;
  const auto fits = [&](TensorId id) { return id == *x || is_per_channel(graph[id], rank, axes->result); };
  if (!std::ranges::all_of(op.inputs, fits) || uses_symbols(op.body)) return;
  const std::optional<Line> line = as_line(op.body, std::ranges::find(op.inputs, *x) - op.inputs.begin());
  if (!line || !line->scale.defined()) return;
  const bool scales = line->scale.as_real() != 1;
  const bool shifts = line->shift.defined();
  if (!scales && !(earlier && shifts)) return;

  const TensorId weight = product->inputs[1];
  const auto scale = per_channel(graph, op, line->scale, axes->result, graph[weight].shape.size(), axes->weight);
  const auto shift = shifts ? per_channel(graph, op, line->shift, axes->result, rank - axes->result, 0) : nullptr;
  if (scale == nullptr || (shifts && shift == nullptr)) return;
  const DType stored = stored_type(graph[weight].type, precision);
  if (scales && is_half(stored) && (shifted_later || (shifts && is_large(*shift)))) return;
  if (scales && stored == DType::f16 && !fits_float16(*graph[weight].constant, axes->weight, *scale)) return;

  graph::Builder& builder = graph.build();
  TensorId result = *x;
  if (scales) {
    // Unless the model's types stay, `assign_precision` is the one to round it.
    const DType type = precision == Precision::model ? stored : arithmetic_type(stored);
    const TensorId scaled = graph.fold(builder.elementwise("mul", type, {weight, builder.constant(scale)},
                                                           [](const auto& in) { return in[0] * in[1]; }));
    const auto* convolution = product->as<graph::Convolution>();
    result = convolution != nullptr ? builder.convolution(product->inputs[0], scaled, *convolution)
                                    : builder.matmul(product->inputs[0], scaled);
    builder.graph().operators.back().kind = product->kind;
  }
  if (shifts) result = builder.binary(Op::add, result, builder.constant(shift));
  graph.replace(result, fmt::format("`{}` is folded into the weight or the bias of `{}`.", graph[last.output].name,
                                    graph[*x].name));
}

}  // namespace

void fold_scales(Graph& graph, Precision precision) {
  const std::set<TensorId> shifted = greatly_shifted(graph);
  Rewriter::sweep(graph, "fold_scales", [&](Rewriter& rewriter, const Operator& op) {
    fold(rewriter, op, precision, shifted.contains(op.output));
  });
}

}  // namespace weft::passes
