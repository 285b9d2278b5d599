#include "ir/rewrite.h"
#include "ir/simplify.h"
#include "passes/definitions.h"
#include "passes/passes.h"
#include "support/error.h"

namespace weft::passes {
namespace {

using graph::IndexMap;

/// Maps that do not simplify multiply in size when they are composed.
constexpr uint32_t max_nodes = 200;

std::optional<ir::Indices> composed_inverse(const IndexMap& first, const IndexMap& second) {
  if (!first.inverse || !second.inverse) return std::nullopt;
  ir::Indices inverse;
  for (const ir::Expr& index : *second.inverse) inverse.push_back(ir::simplify(ir::at(index, *first.inverse)));
  return inverse;
}

bool is_small(const Operator& op) {
  uint64_t nodes = 0;
  for (const ir::Expr& index : op.as<IndexMap>()->inverse.value_or(ir::Indices())) nodes += index->size;
  return op.body->size <= max_nodes && nodes <= max_nodes;
}

/// Whether each tensor is needed for more than index maps. Reading past such a one would store both it and its source.
std::vector<bool> needed_as_they_are(const Graph& graph) {
  std::vector<bool> needed(graph.tensors.size());
  for (const graph::Port& port : graph.outputs) needed[port.tensor] = true;
  for (const Operator& op : graph.operators) {
    for (const TensorId input : op.inputs) needed[input] = needed[input] || op.as<IndexMap>() == nullptr;
  }
  return needed;
}

}  // namespace

void compose_index_maps(Graph& graph) {
  const std::vector<bool> needed = needed_as_they_are(graph);
  Rewriter::sweep(graph, "compose_index_maps", [&](Rewriter& rewriter, const Operator& second) {
    const auto drop_if_identity = [&](const Operator& op) {
      if (!is_identity(rewriter, op)) return false;
      const TensorId input = input_of(op, op.body);
      rewriter.replace(input, fmt::format("`{}` equals `{}`.", rewriter[op.output].name, rewriter[input].name));
      return true;
    };
    if (drop_if_identity(second) || second.as<IndexMap>() == nullptr) return;
    const Operator* first = rewriter.producer_as<IndexMap>(second.inputs[0]);
    if (first == nullptr) return;

    Operator both = second;
    inline_producers(rewriter, both, [](TensorId) { return true; });
    if (drop_if_identity(both)) return;
    if (needed[first->output]) return;
    both.kind = IndexMap{composed_inverse(*first->as<IndexMap>(), *second.as<IndexMap>())};
    if (!is_small(both)) return;
    if (first->label != second.label) both.label = "rearrange";
    rewriter.redefine(std::move(both), fmt::format("`{}` is read straight from `{}`.", rewriter[second.output].name,
                                                   rewriter[first->inputs[0]].name));
  });
}

}  // namespace weft::passes
