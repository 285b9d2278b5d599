#include <cmath>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "passes/definitions.h"
#include "passes/passes.h"
#include "support/error.h"

namespace weft::passes {
namespace {

using ir::Expr;
using ir::Op;

constexpr int max_scales = 3;
constexpr int max_steps = 5;
/// Added to a score of any sane size, a value below this is unchanged.
constexpr double absorbing = -1e30;
constexpr int64_t max_heads = 1024;
/// Attention's templates hold rows of q and of the result in registers. Larger heads are better as two matmuls.
constexpr int64_t max_head_size = 256;

/// Something that is done to the scores between their matmul and their softmax.
struct Step {
  enum class Kind : uint8_t { add, fill_if, fill_unless, reshape };
  Kind kind;
  TensorId tensor;  ///< The bias, the condition, or the result of the reshape.
  double fill = 0;
};

struct Match {
  TensorId q = -1;
  TensorId transposed_k = -1;
  TensorId head_scales = -1;  ///< A constant that multiplies the scores, and is the same all over each matrix of them.
  bool regroups_weights = false;
  std::vector<Step> steps;  ///< In the order that they are done.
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

bool is_per_matrix(const Rewriter& graph, TensorId id) {
  if (id < 0 || !graph[id].constant || graph[id].shape.size() < 3) return false;
  const ir::Shape& shape = graph[id].shape;
  return shape.back().as_integer() == 1 && shape.end()[-2].as_integer() == 1;
}

bool match_product(const Rewriter& graph, Formula formula, const ir::Shape& scores, Match& match) {
  match.head_scales = -1;
  for (size_t side = 0; side < 2 && formula.is(Op::mul) && match.head_scales < 0; ++side) {
    if (!is_per_matrix(graph, formula[side].tensor())) continue;
    match.head_scales = formula[side].tensor();
    formula = formula[1 - side];
  }
  double scale = 1;
  const Operator* product = without_scales(formula, scale).producer_as<graph::Matmul>();
  if (product == nullptr || graph.uses(product->output) > 1 || graph[product->output].shape != scores) return false;
  match.q = without_scales({graph, product->inputs[0]}, scale).tensor();
  match.transposed_k = without_scales({graph, product->inputs[1]}, scale).tensor();
  match.attributes.scale = scale;
  return graph[match.q].shape == graph[product->inputs[0]].shape &&
         graph[match.transposed_k].shape == graph[product->inputs[1]].shape;
}

/// Whether `op` only regroups the dimensions before the last two.
bool regroups_matrices(const Rewriter& graph, const Operator& op) {
  const ir::Shape& from = graph[op.inputs[0]].shape;
  const ir::Shape& to = graph[op.output].shape;
  return from.size() >= 2 && to.size() >= 2 && std::equal(from.end() - 2, from.end(), to.end() - 2) &&
         ir::provably_equal(ir::element_count(from), ir::element_count(to)) &&
         ir::provably_equal(ir::flatten(op.body->args, from), ir::flatten(ir::axes_of(to), to));
}

/// Looks back for the matmul, through at most `steps` steps.
bool match_scores(const Rewriter& graph, const Formula& scores, const ir::Shape& shape, int steps, Match& match) {
  if (match_product(graph, scores, shape, match)) return true;
  const auto follows = [&](const Formula& earlier, const Step& step) {
    if (steps == 0 || step.tensor < 0 || !match_scores(graph, earlier, shape, steps - 1, match)) return false;
    match.steps.push_back(step);
    return true;
  };
  if (scores.is(Op::add)) {
    return follows(scores[0], {Step::Kind::add, scores[1].tensor()}) ||
           follows(scores[1], {Step::Kind::add, scores[0].tensor()});
  }
  if (scores.is(Op::select)) {
    const size_t side = scores[1].number() ? 1 : 2;
    const double fill = scores[side].number().value_or(0);
    const Step::Kind kind = side == 1 ? Step::Kind::fill_if : Step::Kind::fill_unless;
    return fill < absorbing && follows(scores[3 - side], {kind, scores[0].tensor(), fill});
  }
  const Operator* view = scores.producer_as<graph::IndexMap>();
  return view != nullptr && regroups_matrices(graph, *view) &&
         follows({graph, view->inputs[0]}, {Step::Kind::reshape, view->output});
}

/// The tensor with an extent of 1 along each dimension that only repeats it.
TensorId without_repeats(Rewriter& graph, TensorId id) {
  const Operator* view = graph.producer_as<graph::IndexMap>(id);
  if (view == nullptr) return id;
  for (const Expr& axis : ir::axes_of(graph[id].shape)) {
    const bool repeats = ir::extent_of(axis)->bounds.min > 0 && !ir::uses(view->body, axis);
    if (const auto position = ir::axis_position(axis); position && repeats)
      id = graph.build().slice(id, *position, 0, 1);
  }
  return id;
}

/// The one bias that does what all the steps do, if they do anything.
std::optional<TensorId> bias_for(Rewriter& graph, const std::vector<Step>& steps) {
  graph::Builder& builder = graph.build();
  std::optional<TensorId> bias;
  for (const Step& step : steps) {
    if (step.kind == Step::Kind::reshape) {
      const TensorId source = graph.producer(step.tensor)->inputs[0];
      if (bias) bias = builder.broadcast(*bias, graph[source].shape);
      if (bias) bias = builder.reshape(*bias, graph[step.tensor].shape);
      continue;
    }
    if (step.kind == Step::Kind::add && !bias) {
      bias = step.tensor;
      continue;
    }
    std::vector<TensorId> inputs = {without_repeats(graph, step.tensor)};
    if (bias) inputs.push_back(*bias);
    bias = builder.elementwise("mask", DType::f32, inputs, [&](const std::vector<Expr>& in) {
      const Expr earlier = in.size() > 1 ? in[1] : ir::real(0);
      if (step.kind == Step::Kind::add) return earlier + in[0];
      return ir::select(step.kind == Step::Kind::fill_if ? in[0] : !in[0], ir::real(step.fill), earlier);
    });
  }
  return bias;
}

std::optional<Match> match_weights(const Rewriter& graph, TensorId id) {
  Match match;
  Formula weights(graph, id);
  // BLOOM and DeBERTa multiply with the heads folded into the batch, and mask with them apart.
  const Operator* view = weights.producer_as<graph::IndexMap>();
  if (view != nullptr) {
    if (!regroups_matrices(graph, *view) || graph.uses(view->inputs[0]) > 1 ||
        graph[view->output].shape != graph[id].shape) {
      return std::nullopt;
    }
    weights = {graph, view->inputs[0]};
    match.regroups_weights = true;
  }
  if (weights.is(Op::select) && weights[1].number() == 0 && tests_for_nan(weights[0], weights[2])) {
    match.attributes.zero_masked_rows = true;
    weights = weights[2];
  }
  const Operator* softmax = weights.producer_as<graph::Softmax>();
  const ir::Shape& shape = graph[view != nullptr ? view->inputs[0] : id].shape;
  if (softmax == nullptr || graph[softmax->output].shape != shape) return std::nullopt;
  if (softmax->as<graph::Softmax>()->axis + 1 != shape.size()) return std::nullopt;
  // Weights that something else needs would be computed twice.
  if (graph.uses(id) > 1 || graph.uses(softmax->output) > (match.attributes.zero_masked_rows ? 2 : 1))
    return std::nullopt;

  if (!match_scores(graph, {graph, softmax->inputs[0]}, graph[id].shape, max_steps, match)) return std::nullopt;
  if (view != nullptr) match.steps.push_back({Step::Kind::reshape, view->output});
  return match;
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

void recognise(Rewriter& graph, const Operator& op, int generation) {
  if (op.as<graph::Matmul>() == nullptr) return;
  const graph::Tensor result = graph[op.output];
  const size_t rank = result.shape.size();
  if (arithmetic_type(result.type) != DType::f32 || rank > 4) return;
  const std::optional<Match> match = match_weights(graph, op.inputs[0]);
  const auto fits = [](const Expr& size) { return size.as_integer().value_or(max_head_size + 1) <= max_head_size; };
  if (!match || !fits(graph[match->q].shape.back()) || !fits(result.shape.back())) return;
  if (generation < 2 && (match->regroups_weights || match->head_scales >= 0)) return;

  const Expr keys = graph[op.inputs[0]].shape.back();
  if (keys.as_integer() == 0) return;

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
  const auto scaled = [&](TensorId id) {
    return builder.binary(Op::mul, builder.cast(id, result.type), builder.cast(match->head_scales, result.type));
  };
  const TensorId q = operand(match->head_scales < 0 ? match->q : scaled(match->q), 1);
  const TensorId k = builder.transpose(operand(match->transposed_k, group), {0, 1, 3, 2});
  const TensorId v = operand(op.inputs[1], group);
  std::optional<TensorId> bias = bias_for(graph, match->steps);
  if (bias) bias = lift(*bias);
  TensorId attention = builder.reshape(builder.attention(q, k, v, bias, match->attributes), result.shape);
  // A matmul over no keys is zero, where the fused form divides zero by zero.
  if (!ir::provably(keys > 0) && !ir::provably(keys >= shape[2])) {
    attention = builder.elementwise("where", result.type, {attention},
                                    [&](const std::vector<Expr>& in) { return ir::select(keys > 0, in[0], 0); });
  }
  graph.replace(attention, fmt::format("The nodes that give `{}` become one attention, with a scale of {:.6g}{}{}.",
                                       result.name, match->attributes.scale, bias ? " and a mask" : "",
                                       group > 1 ? fmt::format("; {} heads share each key", group) : ""));
}

}  // namespace

void recognise_attention(Graph& graph, int generation) {
  Rewriter::sweep(graph, "recognise_attention",
                  [&](Rewriter& rewriter, const Operator& op) { recognise(rewriter, op, generation); });
}

}  // namespace weft::passes
