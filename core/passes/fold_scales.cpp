#include <algorithm>
#include <cmath>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "passes/definitions.h"
#include "passes/passes.h"
#include "passes/wide_tensors.h"
#include "support/error.h"

namespace weft::passes {
namespace {

using ir::Expr;
using ir::Op;

/// Far more than a batch norm has. `as_line` walks a formula as a tree.
constexpr uint32_t max_nodes = 256;

/// A larger shift cancels most of the scaled sum, and leaves the error of rounding the weights again.
constexpr double greatest_shift = 32;

/// `scale * x + shift`. An undefined part is zero.
struct Line {
  Expr scale;
  Expr shift;
};

Expr sum(const Expr& left, const Expr& right) {
  if (!left.defined()) return right;
  return right.defined() ? left + right : left;
}

template <class Function>
Line each_part(const Line& line, const Function& function) {
  return {line.scale.defined() ? function(line.scale) : Expr(), line.shift.defined() ? function(line.shift) : Expr()};
}

/// `expr` as a line in input number `x`, if it is one.
std::optional<Line> as_line(const Expr& expr, int64_t x) {
  const auto is_x = [&](const Expr& node) { return node->op == Op::operand && node->integer == x; };
  if (is_x(expr)) return Line{ir::real(1, expr->type), {}};
  if (!ir::any_of(expr, is_x)) return Line{{}, expr};
  if (expr->op != Op::add && expr->op != Op::sub && expr->op != Op::mul && expr->op != Op::div) return std::nullopt;
  const std::optional<Line> left = as_line(expr->args[0], x);
  const std::optional<Line> right = as_line(expr->args[1], x);
  // With x on both sides, x - x would lose its NaNs.
  if (!left || !right || (left->scale.defined() && right->scale.defined())) return std::nullopt;
  if (expr->op == Op::add || expr->op == Op::sub) {
    const Line second = expr->op == Op::add ? *right : each_part(*right, [](const Expr& part) { return -part; });
    return Line{sum(left->scale, second.scale), sum(left->shift, second.shift)};
  }
  if (left->scale.defined()) {
    return each_part(*left, [&](const Expr& part) { return ir::binary(expr->op, part, right->shift); });
  }
  if (expr->op == Op::div) return std::nullopt;
  return each_part(*right, [&](const Expr& part) { return left->shift * part; });
}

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

bool is_finite(const graph::Constant& constant) {
  const graph::Array values = graph::materialize(constant);
  for (int64_t i = 0; i < values.size(); ++i) {
    if (!std::isfinite(values.real_at(i))) return false;
  }
  return true;
}

/// A part of a line as a constant of `rank` dimensions with the channels along `axis`, or null if it is not finite.
graph::ConstantPtr per_channel(const Rewriter& graph, Operator op, const Expr& part, const ChannelAxes& axes,
                               size_t rank, size_t axis) {
  const ir::Shape& result = graph[op.output].shape;
  ir::Shape shape(rank, 1);
  shape[axis] = result[axes.result];
  ir::Indices indices(result.size(), 0);
  indices[axes.result] = ir::axis(axis, shape[axis]);
  op.body = ir::at(part, indices);
  prune_inputs(op);
  std::vector<graph::ConstantPtr> inputs;
  for (const TensorId input : op.inputs) inputs.push_back(graph[input].constant);
  auto constant = graph::derive_constant(part->type, ir::values_of(shape), op.body, std::move(inputs));
  return is_finite(*constant) ? constant : nullptr;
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
  // Look through one more step: the product's own bias, or what an earlier fold left.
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
  if (!axes || op.body->size > max_nodes) return;
  const auto fits = [&](TensorId id) { return id == *x || is_per_channel(graph[id], rank, axes->result); };
  if (!std::ranges::all_of(op.inputs, fits) || uses_symbols(op.body)) return;
  const std::optional<Line> line = as_line(op.body, std::ranges::find(op.inputs, *x) - op.inputs.begin());
  if (!line || !line->scale.defined()) return;
  const bool scales = line->scale.as_real() != 1;
  const bool shifts = line->shift.defined();
  if (!scales && !(earlier && shifts)) return;

  const TensorId weight = product->inputs[1];
  const auto scale = per_channel(graph, op, line->scale, *axes, graph[weight].shape.size(), axes->weight);
  const auto shift = shifts ? per_channel(graph, op, line->shift, *axes, rank - axes->result, 0) : nullptr;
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
