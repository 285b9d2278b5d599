#include "graph/builder.h"
#include "passes/passes.h"
#include "support/error.h"

namespace weft::passes {

void separate_outputs(graph::Graph& graph) {
  std::vector<bool> free(graph.tensors.size());
  for (const graph::Operator& op : graph.operators) free[op.output] = true;
  std::optional<graph::Builder> builder;
  for (graph::Port& port : graph.outputs) {
    if (free[port.tensor]) {
      free[port.tensor] = false;
      continue;
    }
    if (!builder) builder.emplace(graph);
    graph.history.push_back(
        {"separate_outputs", fmt::format("The output `{}` is a copy of `{}`.", port.name, graph[port.tensor].name)});
    builder->set_origin({}, port.name);
    port.tensor = builder->elementwise("copy", graph[port.tensor].type, {port.tensor},
                                       [](const std::vector<ir::Expr>& elements) { return elements[0]; });
  }
}

}  // namespace weft::passes
