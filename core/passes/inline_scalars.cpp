#include <algorithm>

#include "ir/rewrite.h"
#include "passes/definitions.h"
#include "passes/passes.h"
#include "support/error.h"

namespace weft::passes {
namespace {

/// The value of every element, if the tensor is a constant of one element or a broadcast of one.
std::optional<ir::Expr> scalar_in(const Rewriter& graph, TensorId id) {
  if (const Operator* view = graph.producer_as<graph::IndexMap>(id)) id = view->inputs[0];
  const graph::Constant* constant = graph[id].constant.get();
  if (constant == nullptr || !std::ranges::all_of(constant->shape, [](int64_t extent) { return extent == 1; })) {
    return std::nullopt;
  }
  const graph::Array values = constant->body.defined() ? graph::materialize(*constant) : constant->stored;
  return ir::constant(arithmetic_type(constant->type), values.at(0));
}

void inline_into(Rewriter& graph, const Operator& original) {
  if (!has_free_inputs(original)) return;
  std::vector<std::optional<ir::Expr>> scalars;
  for (const TensorId input : original.inputs) scalars.push_back(scalar_in(graph, input));
  if (std::ranges::none_of(scalars, &std::optional<ir::Expr>::has_value)) return;

  Operator op = original;
  op.body = ir::rewrite(op.body, [&](const ir::Expr& node) {
    return node->op == ir::Op::operand ? scalars[node->integer].value_or(node) : node;
  });
  prune_inputs(op);
  const std::string& name = graph[op.output].name;
  if (is_identity(graph, op)) {
    return graph.replace(op.inputs[0], fmt::format("`{}` equals `{}`.", name, graph[op.inputs[0]].name));
  }
  const auto is_reduction = [](const ir::Expr& node) { return node->op == ir::Op::reduce; };
  if (op.inputs.empty() && !ir::any_of(op.body, is_reduction)) op.kind = graph::Gather{};
  graph.redefine(std::move(op), fmt::format("The scalars that `{}` reads are written into its code.", name));
}

}  // namespace

void inline_scalars(Graph& graph) { Rewriter::sweep(graph, "inline_scalars", inline_into); }

}  // namespace weft::passes
