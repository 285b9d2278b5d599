#include <cmath>

#include "ir/rewrite.h"
#include "ir/simplify.h"
#include "passes/definitions.h"
#include "passes/passes.h"
#include "support/error.h"

namespace weft::passes {
namespace {

using ir::Expr;
using ir::Op;

constexpr int max_scales = 3;
constexpr int64_t max_heads = 1024;
/// Attention's templates hold rows of q and of the result in registers. Larger heads are better as two products.
constexpr int64_t max_head_size = 256;

struct Match {
  TensorId q = -1;
  TensorId transposed_k = -1;
  std::optional<TensorId> bias;
  graph::Attention attributes;
};

/// Takes positive constant factors off a tensor, and into `scale`.
Formula without_scales(Formula formula, double& scale) {
  for (int i = 0; i < max_scales && (formula.is(Op::mul) || formula.is(Op::div)); ++i) {
    const size_t side = formula.is(Op::mul) && formula[0].number() ? 0 : 1;
    const double factor = formula[side].number().value_or(0);
    if (!std::isnormal(factor) || factor < 0 || formula[1 - side].tensor() < 0) break;
    scale = formula.is(Op::mul) ? scale * factor : scale / factor;
    formula = formula[1 - side];
  }
  return formula;
}

bool tests_for_nan(const Formula& condition, const Formula& x) {
  const bool negated = condition.is(Op::logical_not);
  const Formula test = negated ? condition[0] : condition;
  return test.is(negated ? Op::equal : Op::not_equal) && test[0].same_tensor(x) && test[1].same_tensor(x);
}

bool match_product(const Rewriter& graph, const Formula& formula, const ir::Shape& scores, Match& match) {
  double scale = 1;
  const Operator* product = without_scales(formula, scale).producer_as<graph::Matmul>();
  if (product == nullptr || graph.uses(product->output) > 1 || graph[product->output].shape != scores) return false;
  match.q = without_scales({graph, product->inputs[0]}, scale).tensor();
  match.transposed_k = without_scales({graph, product->inputs[1]}, scale).tensor();
  match.attributes.scale = scale;
  return graph[match.q].shape == graph[product->inputs[0]].shape &&
         graph[match.transposed_k].shape == graph[product->inputs[1]].shape;
}

std::optional<Match> match_weights(const Rewriter& graph, TensorId id) {
  Match match;
  Formula weights(graph, id);
  if (weights.is(Op::select) && weights[1].number() == 0 && tests_for_nan(weights[0], weights[2])) {
    match.attributes.zero_masked_rows = true;
    weights = weights[2];
  }
  const Operator* softmax = weights.producer_as<graph::Softmax>();
  const ir::Shape& shape = graph[id].shape;
  if (softmax == nullptr || graph[softmax->output].shape != shape) return std::nullopt;
  if (softmax->as<graph::Softmax>()->axis + 1 != shape.size()) return std::nullopt;
  // Weights that something else needs would be computed twice.
  if (graph.uses(id) > 1 || graph.uses(softmax->output) > (match.attributes.zero_masked_rows ? 2 : 1))
    return std::nullopt;

  const Formula scores(graph, softmax->inputs[0]);
  if (match_product(graph, scores, shape, match)) return match;
  for (size_t side = 0; side < 2 && scores.is(Op::add); ++side) {
    match.bias = scores[1 - side].tensor();
    if (*match.bias >= 0 && match_product(graph, scores[side], shape, match)) return match;
  }
  return std::nullopt;
}

/// Whether each run of `repeats` heads of a tensor of rank 4 holds copies of one.
bool repeats_heads(const Rewriter& graph, TensorId id, int64_t heads, int64_t repeats) {
  const ir::Shape& shape = graph[id].shape;
  const Operator* map = graph.producer_as<graph::IndexMap>(id);
  if (shape.size() < 3 || shape.end()[-3].as_integer() == 1) return true;
  if (map == nullptr) return false;
  const Expr copy = ir::range_variable("copy", repeats);
  ir::Indices indices = ir::axes_of(shape);
  indices.end()[-3] = ir::range_variable("group", heads / repeats) * repeats + copy;
  return !ir::uses(ir::simplify(ir::at(map->body, indices)), copy);
}

/// How many query heads share each head of the keys and values.
int64_t group_size(const Rewriter& graph, const Expr& head_count, TensorId k, TensorId v) {
  const int64_t heads = head_count.as_integer().value_or(1);
  for (int64_t size = heads <= max_heads ? heads : 1; size > 1; --size) {
    if (heads % size == 0 && repeats_heads(graph, k, heads, size) && repeats_heads(graph, v, heads, size)) return size;
  }
  return 1;
}

void recognise(Rewriter& graph, const Operator& op) {
  if (op.as<graph::Matmul>() == nullptr) return;
  const graph::Tensor result = graph[op.output];
  const size_t rank = result.shape.size();
  if (arithmetic_type(result.type) != DType::f32 || rank > 4) return;
  const std::optional<Match> match = match_weights(graph, op.inputs[0]);
  const auto fits = [](const Expr& size) { return size.as_integer().value_or(max_head_size + 1) <= max_head_size; };
  if (!match || !fits(graph[match->q].shape.back()) || !fits(result.shape.back())) return;

  // A single leading dimension is taken as the batch, which may be symbolic.
  const auto in_four_dimensions = [&](ir::Shape shape) {
    if (rank == 3 && shape.size() == 3) shape.insert(shape.begin() + 1, 1);
    shape.insert(shape.begin(), 4 - shape.size(), 1);
    return shape;
  };
  const ir::Shape shape = in_four_dimensions(result.shape);
  const int64_t group = group_size(graph, shape[1], match->transposed_k, op.inputs[1]);
  graph::Builder& builder = graph.build();
  const auto lift = [&](TensorId id) { return builder.reshape(id, in_four_dimensions(builder[id].shape)); };
  const auto operand = [&](TensorId id, int64_t step) {
    id = lift(builder.cast(id, result.type));
    id = builder.broadcast(id, {shape[0], shape[1], builder[id].shape[2], builder[id].shape[3]});
    return builder.slice(id, 1, 0, shape[1] / step, step);
  };
  const TensorId q = operand(match->q, 1);
  const TensorId k = builder.transpose(operand(match->transposed_k, group), {0, 1, 3, 2});
  const TensorId v = operand(op.inputs[1], group);
  const std::optional<TensorId> bias = match->bias ? std::optional(lift(*match->bias)) : std::nullopt;
  const TensorId attention = builder.reshape(builder.attention(q, k, v, bias, match->attributes), result.shape);
  graph.replace(attention, fmt::format("`{}` is attention, spelled out, with a scale of {:.6g}{}{}.", result.name,
                                       match->attributes.scale, bias ? " and a mask" : "",
                                       group > 1 ? fmt::format("; {} heads share each key", group) : ""));
}

}  // namespace

void recognise_attention(Graph& graph) { Rewriter::sweep(graph, "recognise_attention", recognise); }

}  // namespace weft::passes
