#include "onnx/relations.h"

#include <algorithm>

#include "ir/rewrite.h"
#include "ir/simplify.h"

namespace weft::onnx {
namespace {

using ir::Expr;

/// Those that every run must meet, and that its inputs' shapes decide.
ir::Shape equalities_of(const graph::Graph& graph) {
  const graph::Regions regions(graph.controls);
  ir::Shape conditions;
  for (const graph::Requirement& rule : graph.requirements) {
    if (regions.of(rule.block) >= 0 || is_found(graph, rule.condition)) continue;
    if (ir::any_of(rule.condition, [](const Expr& node) { return node->op == ir::Op::equal; })) {
      conditions.push_back(rule.condition);
    }
  }
  return conditions;
}

}  // namespace

bool requires_equality(const graph::Graph& graph) { return !equalities_of(graph).empty(); }

Relations find_relations(const graph::Graph& graph, const std::set<std::string>& unknowns) {
  const auto is_unknown = [&](const Expr& node) { return ir::is_symbol(node) && unknowns.contains(node->name); };
  // A dimension that must equal something meets a tensor with that extent.
  ir::Shape extents;
  for (const graph::Tensor& tensor : graph.tensors) {
    for (const Expr& extent : tensor.shape) {
      if (extent.as_integer() || std::ranges::count(extents, extent) > 0) continue;
      if (!ir::any_of(extent, is_unknown) && !is_found(graph, extent)) extents.push_back(extent);
    }
  }

  ir::Shape conditions = equalities_of(graph);
  Relations relations;
  for (const Expr& symbol : graph.symbols) {
    if (!is_unknown(symbol)) continue;
    const auto is_other = [&](const Expr& node) { return is_unknown(node) && node != symbol; };
    ir::Shape own;
    std::ranges::copy_if(conditions, std::back_inserter(own), [&](const Expr& condition) {
      return ir::uses(condition, symbol) && !ir::any_of(condition, is_other) &&
             ir::free_variables(condition).size() > 1;
    });
    const auto found = std::ranges::find_if(extents, [&](const Expr& extent) {
      const auto holds = [&](const Expr& rule) { return ir::provably(ir::substitute(rule, {symbol}, {extent})); };
      return !own.empty() && std::ranges::all_of(own, holds);
    });
    if (found == extents.end()) continue;
    relations[symbol->name] = *found;
    for (Expr& condition : conditions) condition = ir::simplify(ir::substitute(condition, {symbol}, {*found}));
  }
  return relations;
}

}  // namespace weft::onnx
