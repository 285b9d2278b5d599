#include "graph/kinds/cache.h"

#include <algorithm>
#include <functional>
#include <limits>

#include "graph/builder.h"
#include "graph/kinds/norm.h"
#include "graph/kinds/toolkit.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "support/error.h"

namespace weft::graph {
namespace {

using ir::Expr;
using ir::Op;

constexpr size_t first_optional_input = 4;

Expr clamped(const Expr& element, const Expr& least, const Expr& most) {
  return ir::minimum(ir::maximum(ir::cast(DType::index, element), least), most);
}

/// The numbers of the inputs that an attention may lack; 0 for those that it does.
struct OptionalInputs {
  explicit OptionalInputs(const CachedAttention& attention) {
    size_t next = first_optional_input;
    if (attention.has_bias) bias = next++;
    if (attention.has_sinks) sinks = next++;
    if (attention.appends) keys = next++;
    if (attention.appends) values = next++;
    if (attention.query_epsilon) query_rows = next++;
    if (attention.key_epsilon) key_rows = next;
  }

  size_t bias = 0;
  size_t sinks = 0;
  size_t keys = 0;
  size_t values = 0;
  size_t query_rows = 0;
  size_t key_rows = 0;
};

Expr attention_element(const std::vector<Source>& inputs, const CachedAttention& attributes, const ir::Indices& axes) {
  const Source& q = inputs[0];
  const Source& cache = inputs[1];
  const Expr head = ir::simplify(axes[1] / (q.shape[1] / cache.shape[2]));
  const Expr slot = clamped(inputs[2]({axes[0]}), 0, cache.shape[0] - 1);
  const Expr count = clamped(inputs[3]({axes[0]}), attributes.causal ? q.shape[2] : 1, cache.shape[1]);
  const Expr end = attributes.causal ? count - q.shape[2] + axes[2] + 1 : count;

  const OptionalInputs optional(attributes);
  const auto divided = [&](const Expr& x, size_t rows, const std::optional<double>& epsilon, const ir::Indices& at) {
    return epsilon ? x / Norm{3, *epsilon, false}.deviation(inputs[rows], at) : x;
  };
  const auto cached = [&](const Expr& token, const Expr& column, bool is_key) {
    Expr old = cache({slot, token, head, is_key ? column : q.shape[3] + column});
    if (!attributes.appends) return old;
    const ir::Indices at = {axes[0], head, 0, column};
    const Expr fresh = is_key ? divided(inputs[optional.keys](at), optional.key_rows, attributes.key_epsilon, at)
                              : inputs[optional.values](at);
    return ir::select(ir::equal(token, count - 1), fresh, old);
  };

  using Term = std::function<Expr(const Expr& score, const Expr& token)>;
  const auto over_keys = [&](Op combine, double hidden, const Term& term) {
    const Expr key = ir::range_variable("t", cache.shape[1]);
    // A load may move out from under its guard, and memory beyond the count may not be mapped.
    const Expr token = clamped(key, 0, ir::maximum(count - 1, 0));
    const Expr d = ir::range_variable("d", q.shape[3]);
    Expr score =
        ir::reduce(Op::add, d, q({axes[0], axes[1], axes[2], d}) * cached(token, d, true)) * ir::real(attributes.scale);
    score = divided(score, optional.query_rows, attributes.query_epsilon, axes);
    if (attributes.cap > 0) score = unary(Op::tanh, score / ir::real(attributes.cap)) * ir::real(attributes.cap);
    if (attributes.has_bias) {
      const Source& bias = inputs[optional.bias];
      score = score + bias(ir::broadcast_indices({axes[0], axes[1], axes[2], key}, bias.shape));
    }
    const Expr seen = attributes.window > 0 ? key < end && key >= end - attributes.window : key < end;
    return ir::reduce(combine, key, ir::select(seen, term(score, token), ir::real(hidden)));
  };
  const Expr sink = attributes.has_sinks ? inputs[optional.sinks]({axes[1]}) : 0;
  Expr peak = over_keys(Op::max, -std::numeric_limits<double>::infinity(),
                        [](const Expr& score, const Expr&) { return score; });
  if (attributes.has_sinks) peak = ir::maximum(peak, sink);
  Expr total = over_keys(Op::add, 0, [&](const Expr& score, const Expr&) { return unary(Op::exp, score - peak); });
  if (attributes.has_sinks) total = total + unary(Op::exp, sink - peak);
  const Expr mixed = over_keys(Op::add, 0, [&](const Expr& score, const Expr& token) {
    return unary(Op::exp, score - peak) * cached(token, axes[3], false);
  });
  return mixed / total;
}

}  // namespace

TensorId Builder::append(TensorId fresh, const CacheView& view) {
  const Tensor tokens = graph_[fresh];
  const Tensor cache = graph_[view.cache];
  const std::string problem =
      fmt::format("{} does not fit a cache of {}", ir::to_string(tokens.shape), ir::to_string(cache.shape));
  require(ir::boolean(tokens.shape.size() == 4 && cache.shape.size() == 4), problem);
  require(tokens.shape[1] <= cache.shape[1], problem);
  for (const size_t axis : {2, 3}) require(ir::equal(tokens.shape[axis], cache.shape[axis]), problem);
  return add("append", Append{}, cache.type, tokens.shape, {fresh, view.cache, view.slots, view.counts},
             [](const std::vector<Source>& in, const ir::Indices& axes) { return in[0](axes); });
}

ir::Indices Append::place(const Graph& graph, const Operator& op, ir::Indices element, const Expr& slot,
                          const Expr& count) {
  const ir::Shape& cache = graph[op.inputs[1]].shape;
  const Expr& fresh = graph[op.output].shape[1];
  element[0] = clamped(slot, 0, cache[0] - 1);
  element[1] = clamped(count, fresh, cache[1]) - fresh + element[1];
  return element;
}

TensorId Builder::cached_attention(TensorId q, const CacheView& view, CachedAttention attributes,
                                   const std::vector<TensorId>& more) {
  ir::Shape shape = graph_[q].shape;
  const ir::Shape cache = graph_[view.cache].shape;
  const std::string problem =
      fmt::format("queries of {} do not suit a cache of {}", ir::to_string(shape), ir::to_string(cache));
  require(ir::boolean(shape.size() == 4 && cache.size() == 4), problem);
  require(cache[2] > 0 && ir::equal(shape[1] % cache[2], 0) && shape[3] < cache[3], problem);
  shape[3] = cache[3] - shape[3];
  std::vector<TensorId> inputs = {q, view.cache, view.slots, view.counts};
  inputs.insert(inputs.end(), more.begin(), more.end());
  if (common_type({q, view.cache}) == DType::f64) fail(ErrorKind::unsupported, "a cache cannot hold f64");
  return add(
      "cached_attention", attributes, graph_[q].type, shape, std::move(inputs),
      [&](const std::vector<Source>& in, const ir::Indices& axes) { return attention_element(in, attributes, axes); });
}

int64_t CachedAttention::typical_count(const Graph& graph, const Operator& op) const {
  const int64_t queries = ir::value_of(graph[op.output].shape[2]);
  const int64_t capacity = ir::value_of(graph[op.inputs[1]].shape[1]);
  // These are no multiples of a tile, so that a check sees the edge.
  return std::clamp(causal && queries > 1 ? queries + 37 : capacity - 3, std::min(queries, capacity), capacity);
}

double CachedAttention::flops(const Graph& graph, const Operator& op) const {
  const ir::Shape& shape = graph[op.output].shape;
  int64_t keys = typical_count(graph, op) - (causal ? ir::value_of(shape[2]) / 2 : 0);
  if (window > 0) keys = std::min(keys, window);
  return 2 * count_of({shape[0], shape[1], shape[2], keys, graph[op.inputs[1]].shape[3]});
}

std::optional<Form> CachedAttention::form(const Graph& graph, const Operator& op) const {
  const ir::Shape& result = graph[op.output].shape;
  const ir::Shape& cache = graph[op.inputs[1]].shape;
  const auto columns = [&](const Expr& first, const Expr& count) {
    const ir::Shape shape = {cache[0], cache[2], cache[1], count};
    const ir::Indices axes = ir::axes_of(shape);
    return FormOperand{op.inputs[1], shape, ir::simplify(ir::Indices{axes[0], axes[2], axes[1], first + axes[3]})};
  };
  const Expr& size = graph[op.inputs[0]].shape[3];
  const OptionalInputs optional(*this);
  const auto spread = [&](size_t number, const ir::Shape& shape) {
    std::vector<Dimensions> groups;
    for (size_t axis = 0; axis < shape.size(); ++axis) groups.push_back({axis});
    return regroup(graph, number > 0 ? op.inputs[number] : -1, shape, groups);
  };
  Form form{appends ? "appending_attention" : "cached_attention",
            {whole(graph, op.inputs[0]), columns(0, size), columns(size, result[3]), whole(graph, op.inputs[2]),
             whole(graph, op.inputs[3]), spread(optional.bias, {result[0], result[1], result[2], cache[1]}),
             spread(optional.sinks, {result[1]})},
            {{"scale", ir::real(scale)},
             {"causal", ir::boolean(causal)},
             {"window", window},
             {"cap", ir::real(cap)},
             {"has_bias", ir::boolean(has_bias)},
             {"has_sinks", ir::boolean(has_sinks)},
             {"typical_count", typical_count(graph, op)}}};
  if (appends) {
    for (const size_t number : {1, 2}) form.operands[number].is_written = true;
    for (const size_t number : {1, 2, 3, 4}) form.operands[number].is_settled = true;
    const ir::Shape keys = graph[op.inputs[optional.keys]].shape;
    form.operands.insert(form.operands.end(),
                         {spread(optional.keys, keys), whole(graph, op.inputs[optional.values]),
                          spread(optional.query_rows, graph[op.inputs[0]].shape), spread(optional.key_rows, keys)});
    form.attributes.insert(
        {{"query_epsilon", ir::real(query_epsilon.value_or(-1))}, {"key_epsilon", ir::real(key_epsilon.value_or(-1))}});
  }
  form.operands.push_back(whole(graph, op.output));
  return form;
}

std::string CachedAttention::problem_text(const Graph& graph, const Operator& op) {
  return fmt::format("{} over {}", times_text(graph[op.inputs[0]].shape), ir::to_string(graph[op.inputs[1]].shape[1]));
}

}  // namespace weft::graph
