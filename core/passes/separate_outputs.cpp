#include <optional>
#include <utility>

#include "graph/builder.h"
#include "passes/passes.h"
#include "support/error.h"

namespace weft::passes {

void separate_outputs(graph::Graph& graph) {
  using Role = graph::Move::Role;
  std::optional<graph::Builder> builder;
  const auto copy = [&](graph::TensorId tensor, const std::string& name, size_t block) {
    if (!builder) builder.emplace(graph);
    builder->set_origin({}, name);
    builder->set_block(static_cast<graph::BlockId>(block));
    return builder->elementwise("copy", graph[tensor].type, {tensor},
                                [](const std::vector<ir::Expr>& elements) { return elements[0]; });
  };
  // The region that computes each tensor, while no port or move has claimed its memory.
  std::vector<std::optional<int32_t>> free(graph.tensors.size());
  const graph::Regions regions(graph.controls);
  for (const graph::Operator& op : graph.operators) free[op.output] = regions.of(op.block);

  // What a loop carries or stacks is written in place by a kernel of the loop, before the first of its moves.
  graph::BlockId first_move = 0;
  for (graph::BlockId block = 0; block < std::ssize(graph.controls); ++block) {
    auto* move = std::get_if<graph::Move>(&graph.controls[block].action);
    if (move != nullptr && (move->role == Role::result || move->role == Role::append)) free[move->to] = -1;
    if (move == nullptr || move->role == Role::result || move->role == Role::enter) {
      first_move = block + 1;
    } else if (std::exchange(free[move->from], std::nullopt) != regions.of(block)) {
      move->from = copy(move->from, graph[move->to].name + "_next", first_move);
    }
  }

  for (graph::Port& port : graph.outputs) {
    if (std::exchange(free[port.tensor], std::nullopt)) continue;
    graph.history.push_back(
        {"separate_outputs", fmt::format("The output `{}` is a copy of `{}`.", port.name, graph[port.tensor].name)});
    port.tensor = copy(port.tensor, port.name, graph.controls.size());
  }
  if (!graph.controls.empty()) sort_by_block(graph);
}

}  // namespace weft::passes
