#include "compiler/group_types.h"

#include <algorithm>

#include "graph/quantiser.h"

namespace weft::compiler {
namespace {

GroupType type_of(const graph::Graph& graph, const fusion::Group& group) {
  const graph::Operator& anchor = graph.operators[group.anchor];
  if (graph::rounds_in_blocks(anchor)) return GroupType::quantised_weights;
  if (anchor.traits().matmul_operands == 0) {
    const DType stored = graph[group.outputs.empty() ? anchor.output : group.outputs.back()].type;
    return is_code(stored) ? GroupType::codes : is_half(stored) ? GroupType::half : GroupType::wide;
  }
  if (graph::multiplies_codes(graph, anchor)) return GroupType::codes;
  // The codes of an epilogue's zero points are no weights.
  for (const fusion::Member& member : group.members) {
    const auto is_coded_weight = [&](graph::TensorId input) {
      return graph[input].constant && is_code(graph[input].type) && graph[input].shape.size() > 1;
    };
    if (member.role != fusion::Role::epilogue &&
        std::ranges::any_of(graph.operators[member.op].inputs, is_coded_weight)) {
      return GroupType::quantised_weights;
    }
  }
  return is_half(graph[anchor.inputs[1]].type) ? GroupType::half : GroupType::wide;
}

}  // namespace

std::vector<GroupType> group_types(const Compilation& compilation) {
  std::vector<GroupType> types;
  types.reserve(compilation.partition.groups.size());
  for (const fusion::Group& group : compilation.partition.groups) types.push_back(type_of(compilation.graph, group));
  return types;
}

}  // namespace weft::compiler
