#include <algorithm>
#include <numeric>

#include "ir/simplify.h"
#include "passes/definitions.h"
#include "passes/passes.h"
#include "support/error.h"

namespace weft::passes {
namespace {

using ir::Expr;
using ir::Op;

struct Mean {
  Formula of;
  size_t axis;  ///< It runs over the dimensions from this to before `end`, and keeps them as 1.
  size_t end;
};

std::optional<Mean> match_mean(const Rewriter& graph, const Formula& formula) {
  const Operator* op = formula.producer_as<graph::Reduce>();
  if (op == nullptr || op->body->op != Op::div || !is_float(op->body->type)) return std::nullopt;
  ir::Indices variables;
  Expr term = op->body->args[0];
  for (; term->op == Op::reduce && static_cast<Op>(term->integer) == Op::add; term = term->args[1]) {
    variables.push_back(term->args[0]);
  }
  if (term->op != Op::operand || variables.empty() || variables.size() > term->args.size()) return std::nullopt;

  const ir::Shape& shape = graph[input_of(*op, term)].shape;
  const auto found = static_cast<size_t>(std::ranges::find(term->args, variables.front()) - term->args.begin());
  const size_t axis = std::min(found, shape.size() - variables.size());
  const size_t end = axis + variables.size();
  ir::Shape kept = shape;
  ir::Indices indices = ir::axes_of(shape);
  Expr count = 1;
  for (size_t d = axis; d < end; ++d) {
    if (ir::extent_of(variables[d - axis]) != shape[d]) return std::nullopt;
    kept[d] = 1;
    indices[d] = variables[d - axis];
    count = count * shape[d];
  }
  const bool matches = graph[op->output].shape == kept && ir::provably_equal(term->args, indices) &&
                       ir::simplify(op->body->args[1]) == ir::simplify(ir::cast(op->body->type, count));
  return matches ? std::optional(Mean{{graph, input_of(*op, term)}, axis, end}) : std::nullopt;
}

bool is_power(const Formula& formula, double exponent) {
  return formula.is(Op::pow) && formula[1].number() == exponent;
}

std::optional<Formula> under_root(const Formula& formula) {
  return formula.is(Op::sqrt) || is_power(formula, 0.5) ? std::optional(formula[0]) : std::nullopt;
}

std::optional<Formula> under_inverse_root(const Formula& formula) {
  if (formula.is(Op::div) && formula[0].number() == 1) return under_root(formula[1]);
  if (is_power(formula, -1)) return under_root(formula[0]);
  return is_power(formula, -0.5) ? std::optional(formula[0]) : std::nullopt;
}

bool is_square_of(const Formula& formula, const Formula& x) {
  return (is_power(formula, 2) || (formula.is(Op::mul) && formula[1].same_tensor(x))) && formula[0].same_tensor(x);
}

/// A norm over the channels of an image, say, is one over the last dimension of a transposed view.
TensorId norm_over(graph::Builder& builder, TensorId x, const Mean& mean, double epsilon, bool centred) {
  std::vector<size_t> order(builder[x].shape.size());
  std::iota(order.begin(), order.end(), 0);
  const auto moved = std::rotate(order.begin() + static_cast<ptrdiff_t>(mean.axis),
                                 order.begin() + static_cast<ptrdiff_t>(mean.end), order.end());
  std::vector<size_t> back(order.size());
  for (size_t i = 0; i < order.size(); ++i) back[order[i]] = i;
  const auto axis = static_cast<size_t>(moved - order.begin());
  return builder.transpose(builder.norm(builder.transpose(x, order), {axis, epsilon, centred}), back);
}

/// Tries `deviation / sqrt(radicand)` as the result of `op`.
bool replace_with_norm(Rewriter& graph, const Operator& op, const Formula& deviation,
                       const std::optional<Formula>& radicand, int generation) {
  if (!radicand || !radicand->is(Op::add)) return false;
  const size_t side = (*radicand)[0].number() ? 0 : 1;
  const std::optional<double> epsilon = (*radicand)[side].number();
  const std::optional<Mean> variance = match_mean(graph, (*radicand)[1 - side]);
  if (!epsilon || !variance || !is_square_of(variance->of, deviation)) return false;

  const ir::Shape& shape = graph[op.output].shape;
  if (generation < 2 && variance->end != shape.size()) return false;
  if (graph[deviation.tensor()].shape != shape || graph[variance->of.tensor()].shape != shape) return false;
  const std::optional<Mean> mean = deviation.is(Op::sub) ? match_mean(graph, deviation[1]) : std::nullopt;
  const bool centred = mean && mean->axis == variance->axis && mean->end == variance->end &&
                       mean->of.same_tensor(deviation[0]) && graph[mean->of.tensor()].shape == shape;
  const TensorId x = centred ? deviation[0].tensor() : deviation.tensor();
  const TensorId norm = norm_over(graph.build(), x, *variance, *epsilon, centred);
  graph.replace(norm, fmt::format("The arithmetic that gives `{}` is {} of `{}`, and becomes one operator.",
                                  graph[op.output].name, centred ? "a layer norm" : "an RMS norm", graph[x].name));
  return true;
}

void recognise(Rewriter& graph, const Operator& op, int generation) {
  if (op.as<graph::Elementwise>() == nullptr || op.body->op == Op::operand) return;
  const Formula formula(graph, op);
  if (formula.is(Op::div)) {
    replace_with_norm(graph, op, formula[0], under_root(formula[1]), generation);
  } else if (formula.is(Op::mul) &&
             !replace_with_norm(graph, op, formula[0], under_inverse_root(formula[1]), generation)) {
    replace_with_norm(graph, op, formula[1], under_inverse_root(formula[0]), generation);
  }
}

}  // namespace

void recognise_norms(Graph& graph, int generation) {
  Rewriter::sweep(graph, "recognise_norms",
                  [&](Rewriter& rewriter, const Operator& op) { recognise(rewriter, op, generation); });
}

}  // namespace weft::passes
