#include "ir/rewrite.h"
#include "passes/definitions.h"
#include "passes/passes.h"
#include "support/error.h"

namespace weft::passes {
namespace {

using ir::Expr;
using ir::Op;

/// pow(x, 0.5), which unlike sqrt gives infinity for -infinity and 0 for -0.
Expr half_power(const Expr& x) {
  const Expr infinity = ir::real(std::numeric_limits<double>::infinity(), x->type);
  return ir::select(ir::equal(x, -infinity), infinity, ir::unary(Op::abs, ir::unary(Op::sqrt, x)));
}

Expr expand_power(const Expr& node) {
  if (node->op != Op::pow) return node;
  const Expr& x = node->args[0];
  const std::optional<double> exponent = node->args[1].as_real();
  const Expr one = ir::real(1, x->type);
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (exponent == -1) return one / x;
  if (exponent == 0.5) return half_power(x);
  if (exponent == -0.5) return one / half_power(x);
  return node;
}

// Outer products make rotary angles from positions, which must not be rounded as a product's operands are.
bool is_outer_product(const Rewriter& graph, const Operator& op) {
  return op.as<graph::Matmul>() != nullptr && !is_code(graph[op.inputs[0]].type) &&
         graph[op.inputs[0]].shape.back().as_integer() == 1 && graph[op.inputs[1]].shape.end()[-2].as_integer() == 1;
}

void reduce(Rewriter& graph, const Operator& original) {
  if (is_outer_product(graph, original)) {
    const TensorId product = graph.build().binary(Op::mul, original.inputs[0], original.inputs[1]);
    return graph.replace(product, fmt::format("`{}` is a matmul with nothing to sum, and becomes a multiplication.",
                                              graph[original.output].name));
  }
  const Expr body = ir::rewrite(original.body, expand_power);
  if (body.get() == original.body.get()) return;
  Operator op = original;
  op.body = body;
  graph.redefine(std::move(op), fmt::format("The power in `{}` is plain arithmetic.", graph[original.output].name));
}

}  // namespace

void reduce_strength(Graph& graph) { Rewriter::sweep(graph, "reduce_strength", reduce); }

}  // namespace weft::passes
