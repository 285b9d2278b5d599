// (gain * (x - mean) / deviation + shift) W  =  (x / deviation) W' + shift W,  where W' is gain * W less the mean of
// each of its columns. So a matmul can read x itself, and divide its results. The deviation comes from sums that the
// epilogue of the matmul before it leaves. Where the mean is large, rounding W' adds an error, which is of the size
// that rounding x has already caused.
//
// In a post-norm transformer a residual reads the norm's result too. The matmul then stores the moments that it found,
// and the residual's epilogue normalises x for itself.

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "passes/definitions.h"
#include "passes/lines.h"
#include "passes/normalised_rows.h"
#include "passes/passes.h"
#include "passes/wide_tensors.h"
#include "support/error.h"

namespace weft::passes {
namespace {

using graph::ConstantPtr;
using ir::Expr;
using ir::Op;

/// Shorter rows have a kernel that is bound by its epilogue, to which this would add.
constexpr int64_t least_depth = 64;
/// If a typical gain is further below the greatest, the scaled weights near the subnormal numbers.
constexpr double greatest_spread = 64;

/// What the gain is divided by, so that no weight grows. Nothing if too many would then shrink too far.
std::optional<double> gain_peak(const ConstantPtr& gain) {
  if (gain == nullptr) return 1;
  const graph::Array values = graph::materialize(*gain);
  const double peak = peak_of(values, 0, values.size());
  int64_t small = 0;
  for (int64_t i = 0; i < values.size(); ++i) small += std::abs(values.real_at(i)) * greatest_spread < peak ? 1 : 0;
  return peak > 0 && 2 * small < values.size() ? std::optional(peak) : std::nullopt;
}

/// The sum of each column of `factor[k] * weight[k, n]`, where a null `factor` is ones, times `scale`.
ConstantPtr column_sums(const ConstantPtr& weight, const ConstantPtr& factor, double scale) {
  const Expr k = ir::range_variable("k", weight->shape[0]);
  const Expr element = ir::operand(0, weight->type, {k, ir::axis(0, weight->shape[1])});
  const Expr term = factor ? element * ir::operand(1, factor->type, {k}) : element;
  return graph::derive_constant(DType::f32, {weight->shape[1]}, ir::reduce(Op::add, k, term) * ir::real(scale),
                                factor ? std::vector{weight, factor} : std::vector{weight});
}

ConstantPtr folded_weight(const ConstantPtr& weight, const NormalisedRows& rows, double peak) {
  const ir::Indices at = ir::axes_of(ir::make_shape(weight->shape));
  std::vector<ConstantPtr> inputs = {weight};
  const auto read = [&](const ConstantPtr& vector, const Expr& index) {
    inputs.push_back(vector);
    return ir::operand(inputs.size() - 1, vector->type, {index});
  };
  Expr element = ir::operand(0, weight->type, at);
  if (rows.gain) element = element * read(rows.gain, at[0]) * ir::real(1 / peak);
  if (rows.norm.centred) {
    element = element - read(column_sums(weight, rows.gain, 1 / peak / static_cast<double>(weight->shape[0])), at[1]);
  }
  return graph::derive_constant(weight->type, weight->shape, element, std::move(inputs));
}

/// The scale is a tensor, so that layers which differ only in it share their kernel.
TensorId scaled_and_shifted(graph::Builder& builder, TensorId x, TensorId scale, const ConstantPtr& shift, DType type) {
  std::vector<TensorId> inputs = {x, scale};
  if (shift) inputs.push_back(builder.constant(shift));
  return builder.elementwise(shift ? "add" : "mul", type, inputs, [&](const std::vector<Expr>& in) {
    return shift ? in[0] * in[1] + in[2] : in[0] * in[1];
  });
}

bool is_sum(const Operator& op) {
  const auto is_operand = [](const Expr& term) { return term->op == Op::operand; };
  return op.traits().elementwise && op.inputs.size() == 2 && op.body->op == Op::add &&
         std::ranges::all_of(op.body->args, is_operand);
}

/// The results of the matmuls that share a norm with residuals after them, and with nothing else.
std::set<TensorId> matmuls_beside_residuals(const Graph& graph) {
  const graph::Uses uses(graph);
  const auto varies = [&](TensorId id) { return graph[id].constant == nullptr; };
  std::set<TensorId> found;
  for (graph::OperatorId id = 0; id < std::ssize(graph.operators); ++id) {
    const Operator& matmul = graph.operators[id];
    if (matmul.as<graph::Matmul>() == nullptr) continue;
    graph::OperatorId next = id;
    for (TensorId tensor = matmul.inputs[0]; uses.producer[tensor] >= 0 && !uses.is_output[tensor];) {
      const auto fits = [&](graph::OperatorId reader) {
        const Operator& op = graph.operators[reader];
        return reader == next ||
               (reader > id && op.block == matmul.block && is_sum(op) && std::ranges::all_of(op.inputs, varies) &&
                graph[op.output].shape == graph[tensor].shape);
      };
      if (!std::ranges::all_of(uses.readers[tensor], fits)) break;
      next = uses.producer[tensor];
      const Operator& producer = graph.operators[next];
      if (producer.as<graph::Norm>() != nullptr) found.insert(matmul.output);
      if (!producer.injective() || std::ranges::count_if(producer.inputs, varies) != 1) break;
      tensor = *std::ranges::find_if(producer.inputs, varies);
    }
  }
  return found;
}

/// Whether `x` is likely to be in the epilogue of a matmul that can sum its rows.
bool follows_matmul(const Rewriter& graph, TensorId x, int depth = 0) {
  constexpr int deepest = 6;
  const Operator* op = graph.producer(x);
  if (op == nullptr || depth > deepest) return false;
  if (op->as<graph::Matmul>() != nullptr) {
    const graph::Tensor& weight = graph[op->inputs[1]];
    return weight.constant && weight.shape.size() == 2 && is_half(weight.type);
  }
  const auto leads_there = [&](TensorId input) {
    const ir::Shape& shape = graph[input].shape;
    const bool in_order = op->traits().elementwise ? shape == graph[x].shape
                                                   : op->traits().view && op->body->op == Op::operand &&
                                                         keeps_order(graph[x].shape, shape, op->body->args);
    return in_order && shape.back() == graph[x].shape.back() && follows_matmul(graph, input, depth + 1);
  };
  return std::ranges::any_of(op->inputs, leads_there);
}

struct Folding {
  graph::Chooser& chooser;
  std::set<TensorId> beside_residuals;
  std::map<TensorId, TensorId> moments;  ///< By the result of their norm.
};

/// Returns whether it did.
bool fold_norm(Rewriter& graph, const Operator& op, Folding& folding) {
  if (op.as<graph::Matmul>() == nullptr) return false;
  const graph::Tensor left = graph[op.inputs[0]];
  const graph::Tensor weight = graph[op.inputs[1]];
  if (!weight.constant || weight.shape.size() != 2 || !is_half(left.type) || weight.type != left.type) return false;
  if (weight.constant->shape[0] < least_depth || weight.constant->shape[0] % graph::RowSums::width != 0) return false;
  const std::optional<NormalisedRows> rows = find_normalised_rows(graph, op);
  if (!rows || graph[rows->x].type != left.type || graph.producer(rows->x) == nullptr) return false;
  const std::optional<double> peak = gain_peak(rows->gain);
  if (!peak || !keeps_order(left.shape, graph[rows->x].shape, rows->place)) return false;
  const bool yields = rows->is_shared && folding.beside_residuals.contains(op.output);
  // Folding saves no kernel if anything else reads the norm, or if the sums need one of their own.
  const bool pays = (yields || !rows->is_shared) && follows_matmul(graph, rows->x);
  if (!folding.chooser.choose("fold_norms", graph.tensors(), op, pays)) return false;

  graph::Builder& builder = graph.build();
  ir::Shape runs = left.shape;
  runs.insert(runs.begin(), weight.constant->shape[0] / graph::RowSums::width);
  runs.back() = 2;
  const graph::Linear::Operands operands = {.rows = unnormalised(graph, *rows, left.shape),
                                            .weight = builder.constant(folded_weight(weight.constant, *rows, *peak)),
                                            .sums = builder.reshape(builder.row_sums(rows->x), runs)};
  const TensorId product = builder.linear(operands, {.operand_type = left.type, .norm = rows->norm}, DType::f32);
  if (yields) folding.moments[rows->normalised] = builder.moments(operands.sums, {rows->norm});
  const TensorId scale = builder.constant(graph::Array::of(DType::f32, {1}, {*peak}));
  const ConstantPtr shift = rows->shift ? column_sums(weight.constant, rows->shift, 1) : nullptr;
  graph.replace(
      scaled_and_shifted(builder, product, scale, shift, graph[op.output].type),
      fmt::format("The norm that gives `{}` is folded into `{}`, and into its matmul.", left.name, weight.name));
  return true;
}

/// Adds the matmul's own bias to the one that its norm left, so that the epilogue loads only one.
void merge_bias(Rewriter& graph, Operator op, TensorId folded) {
  const size_t last = graph[op.output].shape.size() - 1;
  const auto suits = [&](TensorId id) { return id == folded || is_per_channel(graph[id], last + 1, last); };
  if (!op.traits().elementwise || graph.uses(folded) != 1 || graph[op.output].shape != graph[folded].shape) return;
  if (!std::ranges::all_of(op.inputs, suits) || op.body->size > max_line_nodes || uses_symbols(op.body)) return;
  const TensorId product = graph.producer(folded)->inputs[0];
  const TensorId scale = graph.producer(folded)->inputs[1];
  inline_producers(graph, op, [&](TensorId id) { return id == folded; });
  const std::optional<Line> line = as_line(op.body, std::ranges::find(op.inputs, product) - op.inputs.begin());
  const bool only_adds =
      line && line->scale.defined() && line->scale->op == Op::operand && input_of(op, line->scale) == scale;
  if (!only_adds || !line->shift.defined()) return;
  // It sums a whole weight, which can wait until that is packed. An infinite term gives the same in either order.
  const ConstantPtr shift = along_channels(graph, op, line->shift, last, 1, 0);
  graph.replace(scaled_and_shifted(graph.build(), product, scale, shift, graph[op.output].type),
                fmt::format("The bias of `{}` is added to the one that its norm left.", graph[folded].name));
}

/// Takes the bias out of `term` if it has one, and returns that plus `shift`. Either may be null.
ConstantPtr take_bias(Rewriter& graph, TensorId& term, const ConstantPtr& shift) {
  const Operator* producer = graph.producer(term);
  if (producer == nullptr || graph.uses(term) != 1 || !is_sum(*producer)) return shift;
  const ir::Shape shape = graph[term].shape;
  for (const size_t side : {0, 1}) {
    Expr bias = producer->body->args[side];
    const TensorId rest = input_of(*producer, producer->body->args[1 - side]);
    if (!is_per_channel(graph[input_of(*producer, bias)], shape.size(), shape.size() - 1) || graph[rest].shape != shape)
      continue;
    Operator op = *producer;
    if (shift) {
      bias = bias + ir::operand(op.inputs.size(), shift->type, {ir::axes_of(shape).back()});
      op.inputs.push_back(graph.build().constant(shift));
    }
    if (ConstantPtr total = per_channel(graph, op, bias, shape.size() - 1, 1, 0)) {
      term = rest;
      return total;
    }
  }
  return shift;
}

/// Normalises in the sum itself, so that an epilogue holds the norm's input in 16 bits, and one bias.
void normalise_residual(Rewriter& graph, const Operator& op, const Folding& folding) {
  const graph::Tensor result = graph[op.output];
  for (const size_t side : {0, 1}) {
    if (graph[op.inputs[side]].shape != result.shape) continue;
    const std::optional<NormalisedRows> rows = find_normalised_rows(graph, op, side);
    if (!rows || !folding.moments.contains(rows->normalised) ||
        !keeps_order(result.shape, graph[rows->x].shape, rows->place))
      continue;

    graph::Builder& builder = graph.build();
    ir::Shape pairs = result.shape;
    pairs.back() = 2;
    const TensorId moments = builder.reshape(folding.moments.at(rows->normalised), pairs);
    const auto moment = [&](int64_t number) { return builder.slice(moments, pairs.size() - 1, number, 1); };
    TensorId other = op.inputs[1 - side];
    const ConstantPtr shift = take_bias(graph, other, rows->shift);
    std::vector<TensorId> inputs = {other, unnormalised(graph, *rows, result.shape), moment(0)};
    if (rows->norm.centred) inputs.push_back(moment(1));
    for (const ConstantPtr& vector : {rows->gain, shift}) {
      if (vector) inputs.push_back(builder.constant(vector));
    }
    const auto formula = [&](const std::vector<Expr>& in) {
      auto next = in.begin() + 3;
      Expr normalised = in[1] * in[2];
      if (rows->norm.centred) normalised = normalised + *next++;
      if (rows->gain) normalised = normalised * *next++;
      return shift ? in[0] + (normalised + *next) : in[0] + normalised;
    };
    return graph.replace(builder.elementwise("add", result.type, inputs, formula),
                         fmt::format("`{}` normalises `{}` for itself, with the moments that a matmul found.",
                                     result.name, graph[rows->x].name));
  }
}

}  // namespace

void fold_norms(Graph& graph, graph::Chooser& chooser) {
  // A language model's step takes the same weights as its prompt, and they must be stored once.
  const auto has_cache = [](const Operator& op) { return op.as<graph::CachedAttention>() != nullptr; };
  if (std::ranges::any_of(graph.operators, has_cache)) return;
  Folding folding{chooser, matmuls_beside_residuals(graph)};
  std::set<TensorId> folded;
  Rewriter::sweep(graph, "fold_norms", [&](Rewriter& rewriter, const Operator& op) {
    const auto input = std::ranges::find_if(op.inputs, [&](TensorId id) { return folded.contains(id); });
    if (fold_norm(rewriter, op, folding)) {
      folded.insert(op.output);
    } else if (input != op.inputs.end()) {
      merge_bias(rewriter, op, *input);
    } else if (!folding.moments.empty() && is_sum(op)) {
      normalise_residual(rewriter, op, folding);
    }
  });
}

}  // namespace weft::passes
