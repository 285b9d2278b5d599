#include "schedule/statistics.h"

#include <algorithm>

namespace weft::schedule {

const graph::Operator* statistic_of(const Workload& workload) {
  const auto found = std::ranges::find(workload.roles, fusion::Role::statistic);
  return found == workload.roles.end() ? nullptr : &workload.graph.operators[found - workload.roles.begin()];
}

std::optional<fusion::Form> form_of(const Workload& workload) {
  std::optional<fusion::Form> form = graph::form(workload.graph, workload.anchor_op());
  if (const graph::Operator* statistic = statistic_of(workload); statistic != nullptr && form) {
    *std::ranges::find_if(form->operands, &fusion::FormOperand::is_statistic) =
        graph::yield(workload.graph, workload.anchor_op(), *statistic).value();
    form->attributes["yields"] = ir::boolean(true);
  }
  return form;
}

Workload statistic_alone(const Workload& workload) {
  const graph::Operator* statistic = statistic_of(workload);
  Workload alone = workload;
  alone.anchor = static_cast<graph::OperatorId>(statistic - workload.graph.operators.data());
  std::ranges::fill(alone.roles, fusion::Role::prologue);
  alone.roles[alone.anchor] = fusion::Role::anchor;
  std::erase_if(alone.graph.outputs, [&](const graph::Port& port) { return port.tensor != statistic->output; });
  return alone;
}

}  // namespace weft::schedule
