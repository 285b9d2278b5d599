#include <algorithm>
#include <array>
#include <optional>
#include <span>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "passes/definitions.h"
#include "passes/lines.h"
#include "passes/passes.h"
#include "support/error.h"

namespace weft::passes {
namespace {

using ir::Expr;
using ir::Op;

/// The most that one block of the template takes.
constexpr int64_t most_sharing_heads = 128;
constexpr int64_t largest_head = 256;
/// Far more than lie between a head's norm and its attention.
constexpr int most_steps = 16;

/// Whether `expr` is proportional to the elements of input `x`: 1 if so, 0 if it does not read them, else nothing.
std::optional<int> degree_in(const Expr& expr, int64_t x) {
  if (expr->op == Op::operand && expr->integer == x) return 1;
  std::vector<int> degrees;
  for (const Expr& argument : expr->args) {
    const std::optional<int> degree = degree_in(argument, x);
    if (!degree) return std::nullopt;
    degrees.push_back(*degree);
  }
  if (std::ranges::count(degrees, 1) == 0) return 0;
  const auto are = [&](const std::vector<int>& wanted) { return degrees == wanted; };
  const bool keeps = expr->op == Op::neg || ((expr->op == Op::add || expr->op == Op::sub) && are({1, 1})) ||
                     (expr->op == Op::mul && !are({1, 1})) || (expr->op == Op::div && are({1, 0})) ||
                     (expr->op == Op::select && are({0, 1, 1}));
  return keeps ? std::optional(1) : std::nullopt;
}

bool follows_norm(const Rewriter& graph, TensorId tensor, int steps) {
  const Operator* producer = graph.producer(tensor);
  if (producer == nullptr || !producer->injective() || steps == 0) return false;
  return std::ranges::any_of(producer->inputs, [&](TensorId input) {
    return graph.producer_as<graph::Norm>(input) != nullptr || follows_norm(graph, input, steps - 1);
  });
}

/// Heads, or else what they are before each is divided by the deviation of its `rows`.
struct Heads {
  TensorId values;
  TensorId rows = -1;
  std::optional<double> epsilon;
};

/// The heads of `shape` that lie in `source` at `place`. A gain and a rotation commute with an RMS norm's division.
Heads heads_of(Rewriter& graph, TensorId source, const ir::Shape& shape, const ir::Indices& place) {
  const auto as_they_are = [&] { return Heads{graph.build().index_map("heads", source, shape, place)}; };
  Operator op{.inputs = {source}, .body = ir::operand(0, graph[source].type, place)};
  const auto is_between = [&](TensorId id) { return follows_norm(graph, id, most_steps); };
  while (std::ranges::any_of(op.inputs, is_between)) {
    inline_producers(graph, op, is_between);
    if (op.body->size > 16 * max_line_nodes) return as_they_are();
  }
  const auto normalised =
      std::ranges::find_if(op.inputs, [&](TensorId id) { return graph.producer_as<graph::Norm>(id); });
  if (normalised == op.inputs.end()) return as_they_are();
  const int64_t number = normalised - op.inputs.begin();
  const Operator& producer = *graph.producer(*normalised);
  const graph::Norm norm = *producer.as<graph::Norm>();
  const graph::Tensor x = graph[producer.inputs[0]];
  if (norm.centred || norm.axis + 1 != x.shape.size() || x.shape.back() != shape.back() ||
      x.type != graph[*normalised].type || degree_in(op.body, number) != 1) {
    return as_they_are();
  }

  const Expr column = ir::axes_of(shape).back();
  ir::Indices row;
  bool is_one_row = true;
  ir::visit(op.body, [&](const Expr& node) {
    if (node->op != Op::operand || node->integer != number) return;
    ir::Indices read = ir::simplify(ir::Indices(node->args.begin(), node->args.end() - 1));
    is_one_row = is_one_row && std::ranges::none_of(read, [&](const Expr& index) { return ir::uses(index, column); });
    read.push_back(column);
    is_one_row = is_one_row && (row.empty() || row == read);
    row = std::move(read);
  });
  if (!is_one_row) return as_they_are();

  *normalised = producer.inputs[0];
  graph::Builder& builder = graph.build();
  const auto definition = [&](const auto&, const auto&) { return op.body; };
  return {builder.compute("heads", DType::f32, shape, op.inputs, definition),
          builder.index_map("rows", *normalised, shape, row), norm.epsilon};
}

void fuse_append(Rewriter& graph, const Operator& op) {
  if (op.as<graph::CachedAttention>() == nullptr) return;
  const Operator* append = graph.producer_as<graph::Append>(op.inputs.back());
  if (append == nullptr || graph.uses(append->output) != 1) return;
  const graph::CacheView view = {op.inputs[1], op.inputs[2], op.inputs[3]};
  const std::vector<TensorId> given = {view.cache, view.slots, view.counts};
  const auto is_input = [&](TensorId id) { return graph.producer(id) == nullptr && !graph[id].constant; };
  if (!std::ranges::equal(given, std::span(append->inputs).subspan(1)) || !std::ranges::all_of(given, is_input) ||
      graph.uses(view.cache) != 2 || op.block != 0 || !is_half(graph[view.cache].type)) {
    return;
  }
  const ir::Shape queries = graph[op.inputs[0]].shape;
  const ir::Shape cache = graph[view.cache].shape;
  const auto sizes = ir::fixed_extents({queries[1], queries[2], queries[3], cache[2], cache[3] - queries[3]});
  if (!sizes) return;
  const auto [heads, tokens, key_size, groups, value_size] =
      std::array{(*sizes)[0], (*sizes)[1], (*sizes)[2], (*sizes)[3], (*sizes)[4]};
  const auto suits = [](int64_t size) { return size % 8 == 0 && size <= largest_head; };
  if (tokens != 1 || heads > most_sharing_heads * groups || !suits(key_size) || !suits(value_size)) return;

  const TensorId fresh = append->inputs[0];
  const ir::Shape key_shape = {queries[0], groups, 1, key_size};
  const ir::Shape value_shape = {queries[0], groups, 1, value_size};
  const auto in_fresh = [](const ir::Shape& shape, int64_t first) {
    const ir::Indices at = ir::axes_of(shape);
    return ir::Indices{at[0], 0, at[1], first + at[3]};
  };
  const Heads q = heads_of(graph, op.inputs[0], queries, ir::axes_of(queries));
  // The concatenation itself would keep the keys' norm alive for the values.
  const Operator* parts = graph.producer_as<graph::Concat>(fresh);
  const bool has_parts = parts != nullptr && parts->as<graph::Concat>()->axis == 3 && parts->inputs.size() == 2 &&
                         graph[parts->inputs[0]].shape[3] == queries[3];
  const Heads keys = heads_of(graph, has_parts ? parts->inputs[0] : fresh, key_shape, in_fresh(key_shape, 0));
  graph::Builder& builder = graph.build();
  const TensorId values = builder.index_map("heads", has_parts ? parts->inputs[1] : fresh, value_shape,
                                            in_fresh(value_shape, has_parts ? 0 : key_size));

  std::vector<TensorId> more(op.inputs.begin() + 4, op.inputs.end() - 1);
  for (const TensorId input : {keys.values, values, q.rows, keys.rows}) {
    if (input >= 0) more.push_back(input);
  }
  graph::CachedAttention attributes = *op.as<graph::CachedAttention>();
  attributes.appends = true;
  attributes.query_epsilon = q.epsilon;
  attributes.key_epsilon = keys.epsilon;
  graph.replace(builder.cached_attention(q.values, view, attributes, more),
                fmt::format("The attention that gives `{}` writes the new token to the cache itself{}.",
                            graph[op.output].name, q.epsilon || keys.epsilon ? ", and normalises its heads" : ""));
}

}  // namespace

void fuse_appends(Graph& graph) { Rewriter::sweep(graph, "fuse_appends", fuse_append); }

}  // namespace weft::passes
