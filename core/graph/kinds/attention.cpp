#include "graph/kinds/attention.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <span>

#include "graph/builder.h"
#include "graph/kinds/toolkit.h"
#include "ir/print.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "support/error.h"

namespace weft::graph {
namespace {

using ir::Expr;
using ir::Op;

constexpr int64_t span_fields = 4;
/// Scores that differ by this much have lost all their precision in float32, so no model makes up for such a bias.
constexpr double hiding_gap = 1e8;
/// A float16 model masks with its lowest value, -65504. Scores that made up for that would overflow.
constexpr double hiding_gap_in_f16 = 6e4;
/// Added to a score of any sane size, a value below this is unchanged.
constexpr double absorbing = -1e30;

Expr span_element(const Source& bias, const ir::Indices& axes) {
  const Expr length = ir::cast(DType::i32, bias.shape[3]);
  const auto over_keys = [&](Op combine, const std::function<Expr(const Expr& value, const Expr& key)>& term) {
    const Expr key = ir::range_variable("t", bias.shape[3]);
    return ir::reduce(combine, key, term(bias({axes[0], axes[1], axes[2], key}), ir::cast(DType::i32, key)));
  };
  const Expr lowest = ir::real(-std::numeric_limits<double>::infinity());
  const Expr peak = over_keys(Op::max, [](const Expr& value, const Expr&) { return value; });
  const Expr least = over_keys(Op::min, [](const Expr& value, const Expr&) { return value; });
  const auto hidden_at_end = [&](bool last) {
    return over_keys(Op::min, [&](const Expr& value, const Expr& key) {
      const Expr hidden =
          value < peak - ir::real(bias.type == DType::f16 ? hiding_gap_in_f16 : hiding_gap) || ir::equal(value, lowest);
      return ir::select(hidden, length, last ? length - 1 - key : key);
    });
  };
  const Expr start = over_keys(
      Op::min, [&](const Expr& value, const Expr& key) { return ir::select(ir::equal(value, 0), key, length); });
  const Expr end = over_keys(Op::min, [&](const Expr& value, const Expr& key) {
    return ir::select(key < start || ir::equal(value, 0), length, key);
  });
  const Expr absorbed = ir::equal(least, peak) && peak < ir::real(absorbing) && peak > lowest;
  const Expr& field = axes[3];
  return ir::select(field < 2, ir::select(ir::equal(field, 0), hidden_at_end(false), hidden_at_end(true)),
                    ir::select(ir::equal(field, 2), start, length - end - ir::cast(DType::i32, absorbed)));
}

Expr attention_element(const std::vector<Source>& inputs, const Attention& attributes, const ir::Indices& axes) {
  const Source& q = inputs[0];
  const Source& k = inputs[1];
  const DType type = arithmetic_type(q.type);
  const Expr head = q.shape[1] == k.shape[1] ? axes[1] : ir::simplify(axes[1] / (q.shape[1] / k.shape[1]));
  const auto over_keys = [&](Op combine, const std::function<Expr(const Expr& score, const Expr& key)>& term) {
    const Expr key = ir::range_variable("t", k.shape[2]);
    const Expr d = ir::range_variable("d", q.shape[3]);
    Expr score = ir::reduce(Op::add, d, q({axes[0], axes[1], axes[2], d}) * k({axes[0], head, key, d})) *
                 ir::real(attributes.scale, type);
    if (inputs.size() > 3) {
      score = score + inputs[3](ir::broadcast_indices({axes[0], axes[1], axes[2], key}, inputs[3].shape));
    }
    return ir::reduce(combine, key, term(score, key));
  };
  const Expr peak = over_keys(Op::max, [](const Expr& score, const Expr&) { return score; });
  const Expr total = over_keys(Op::add, [&](const Expr& score, const Expr&) { return unary(Op::exp, score - peak); });
  const Expr mixed = over_keys(Op::add, [&](const Expr& score, const Expr& key) {
    return unary(Op::exp, score - peak) * inputs[2]({axes[0], head, key, axes[3]});
  });
  return attributes.zero_masked_rows ? ir::select(ir::equal(total, total), mixed / total, ir::real(0, type))
                                     : mixed / total;
}

}  // namespace

TensorId Builder::attention(TensorId q, TensorId k, TensorId v, std::optional<TensorId> bias, Attention attributes) {
  const ir::Shape queries = graph_[q].shape;
  const ir::Shape keys = graph_[k].shape;
  const ir::Shape values = graph_[v].shape;
  const std::string problem = fmt::format("queries of {}, keys of {} and values of {} do not agree",
                                          ir::to_string(queries), ir::to_string(keys), ir::to_string(values));
  require(ir::boolean(queries.size() == 4 && keys.size() == 4 && values.size() == 4), problem);
  for (size_t i = 0; i < 3; ++i) require(ir::equal(keys[i], values[i]), problem);
  require(ir::equal(queries[0], keys[0]), problem);
  require(ir::equal(queries[3], keys[3]), problem);
  require(keys[1] > 0 && ir::equal(queries[1] % keys[1], 0), problem);
  std::vector<TensorId> inputs = {q, k, v};
  if (bias) {
    const ir::Shape scores = {queries[0], queries[1], queries[2], keys[2]};
    const ir::Shape common = common_shape(scores, graph_[*bias].shape);
    const std::string message = fmt::format("a mask of {} does not suit scores of {}",
                                            ir::to_string(graph_[*bias].shape), ir::to_string(scores));
    require(ir::boolean(common.size() == 4), message);
    for (size_t i = 0; i < 4; ++i) require(ir::equal(common[i], scores[i]), message);
    inputs.push_back(*bias);
  }
  const DType type = common_type(inputs);
  return add(
      "attention", attributes, type, {queries[0], queries[1], queries[2], values[3]}, std::move(inputs),
      [&](const std::vector<Source>& in, const ir::Indices& axes) { return attention_element(in, attributes, axes); });
}

TensorId Builder::key_spans(TensorId bias) {
  ir::Shape shape = graph_[bias].shape;
  shape.back() = span_fields;
  return compute("key_spans", DType::i32, shape, {bias},
                 [](const std::vector<Source>& in, const ir::Indices& axes) { return span_element(in[0], axes); });
}

double Attention::flops(const Graph& graph, const Operator& op) {
  const ir::Shape& shape = graph[op.output].shape;
  const ir::Shape& keys = graph[op.inputs[1]].shape;
  return 2 * count_of({shape[0], shape[1], shape[2], keys[2], keys[3] + shape[3]});
}

std::optional<Form> Attention::form(const Graph& graph, const Operator& op) const {
  const auto suits = [&](TensorId tensor) { return suits_templates(graph[tensor]); };
  if (!suits(op.output) ||
      !std::ranges::all_of(std::span(op.inputs).first(std::min<size_t>(op.inputs.size(), 4)), suits))
    return std::nullopt;
  const std::vector<Dimensions> same = {{0}, {1}, {2}, {3}};
  const bool has_bias = op.inputs.size() > 3;
  ir::Shape scores = graph[op.output].shape;
  scores[3] = graph[op.inputs[1]].shape[2];
  FormOperand spans =
      regroup(graph, op.inputs.size() > 4 ? op.inputs[4] : -1, {scores[0], scores[1], scores[2], span_fields}, same);
  spans.is_hint = true;
  return Form{
      "attention",
      {regroup(graph, op.inputs[0], same), regroup(graph, op.inputs[1], same), regroup(graph, op.inputs[2], same),
       regroup(graph, has_bias ? op.inputs[3] : -1, scores, same), spans, regroup(graph, op.output, same)},
      {{"scale", ir::real(scale)},
       {"has_bias", ir::boolean(has_bias)},
       {"has_spans", ir::boolean(op.inputs.size() > 4)},
       {"zero_masked_rows", ir::boolean(zero_masked_rows)}}};
}

}  // namespace weft::graph
