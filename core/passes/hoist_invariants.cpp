#include <algorithm>
#include <map>
#include <set>

#include "ir/rewrite.h"
#include "passes/passes.h"
#include "support/error.h"

namespace weft::passes {

void hoist_invariants(graph::Graph& graph) {
  using graph::BlockId;
  if (graph.controls.empty()) return;
  const graph::Regions regions(graph.controls);
  // The block after the last control that writes each tensor or symbol.
  std::vector<BlockId> tensors(graph.tensors.size());
  std::map<std::string, BlockId> symbols;
  for (BlockId block = 0; block < std::ssize(graph.controls); ++block) {
    const graph::Control& control = graph.controls[block];
    if (const auto* move = control.as<graph::Move>()) tensors[move->to] = block + 1;
    for (const ir::Expr& symbol : control.symbols()) symbols[symbol->name] = block + 1;
  }
  const auto ready = [&](const ir::Expr& expr) {
    BlockId block = 0;
    for (const ir::Expr& variable : ir::free_variables(expr)) {
      if (ir::is_symbol(variable)) block = std::max(block, symbols[variable->name]);
    }
    return block;
  };

  // An operator may rely on a requirement of its loop, which is not checked unless the loop runs.
  std::set<int32_t> guarded;
  for (const graph::Requirement& requirement : graph.requirements) {
    const BlockId first = ready(requirement.condition);
    for (int32_t region = regions.of(requirement.block); region >= first; region = regions.of(region)) {
      guarded.insert(region);
    }
  }

  for (graph::Operator& op : graph.operators) {
    const BlockId own = op.block;
    if (regions.loop_of(own) >= 0) {
      BlockId first = ready(op.body);
      for (const ir::Expr& extent : graph[op.output].shape) first = std::max(first, ready(extent));
      for (const graph::TensorId input : op.inputs) first = std::max(first, tensors[input]);
      for (int32_t region = regions.of(own);
           region >= first && graph.controls[region].as<graph::Loop>() && !guarded.contains(region);
           region = regions.of(region)) {
        op.block = region;
      }
    }
    tensors[op.output] = op.block;
    if (op.block == own) continue;
    graph.history.push_back(
        {"hoist_invariants",
         fmt::format("`{}` is the same in every iteration, so it is computed before its loop.", graph[op.output].name),
         op.origins});
  }
  sort_by_block(graph);
}

}  // namespace weft::passes
