#include "schedule/links.h"

#include <algorithm>

namespace weft::schedule {

std::vector<graph::OperatorId> stages_of(const Workload& workload) {
  std::vector<graph::OperatorId> stages;
  for (size_t i = 0; i < workload.roles.size(); ++i) {
    if (workload.roles[i] == fusion::Role::prologue && !workload.graph.operators[i].injective())
      stages.push_back(static_cast<graph::OperatorId>(i));
  }
  stages.push_back(workload.anchor);
  return stages;
}

graph::TensorId kept_output(const Workload& workload) {
  for (size_t i = 0; i < workload.roles.size(); ++i) {
    const graph::TensorId result = workload.graph.operators[i].output;
    if (workload.roles[i] == fusion::Role::prologue &&
        std::ranges::count(workload.graph.outputs, result, &graph::Port::tensor) > 0)
      return result;
  }
  return -1;
}

std::optional<fusion::Chain> chain_of(const Workload& workload) {
  const std::vector<graph::OperatorId> stages = stages_of(workload);
  if (stages.size() == 1) return std::nullopt;
  return fusion::chain_of(workload.graph, graph::Uses(workload.graph), stages, kept_output(workload));
}

}  // namespace weft::schedule
