#include "schedule/statistics.h"

#include <algorithm>

#include "graph/ranges.h"
#include "schedule/links.h"

namespace weft::schedule {
namespace {

const graph::Operator* first_statistic(const Workload& workload) {
  const auto found = std::ranges::find(workload.roles, fusion::Role::statistic);
  return found == workload.roles.end() ? nullptr : &workload.graph.operators[found - workload.roles.begin()];
}

}  // namespace

const graph::Operator* statistic_of(const Workload& workload) {
  const graph::Operator* first = first_statistic(workload);
  return first != nullptr && !graph::is_partial_range(*first) ? first : nullptr;
}

const graph::Operator* range_of(const Workload& workload) {
  const graph::Operator* first = first_statistic(workload);
  return first != nullptr && graph::is_partial_range(*first) ? first : nullptr;
}

bool is_statistic(const Workload& workload, graph::TensorId tensor) {
  const std::vector<graph::Operator>& operators = workload.graph.operators;
  const auto producer = std::ranges::find(operators, tensor, &graph::Operator::output);
  return producer != operators.end() && workload.roles[producer - operators.begin()] == fusion::Role::statistic;
}

std::optional<fusion::Form> form_of(const Workload& workload) {
  const std::optional<fusion::Chain> chain = chain_of(workload);
  std::optional<fusion::Form> form = chain ? chain->form : graph::form(workload.graph, workload.anchor_op());
  if (const graph::Operator* statistic = statistic_of(workload); statistic != nullptr && form) {
    if (!chain) form->name = graph::yield(workload.graph, workload.anchor_op(), *statistic).value_or(form->name);
    form->attributes["yields"] = ir::boolean(true);
    if (const auto* reduce = statistic->as<graph::Reduce>())
      form->attributes.insert(reduce->attributes.begin(), reduce->attributes.end());
  }
  return form;
}

Workload statistic_alone(const Workload& workload) {
  const graph::Operator* statistic = statistic_of(workload);
  Workload alone = workload;
  alone.graph.operators.clear();
  for (size_t i = 0; i < workload.roles.size(); ++i) {
    const graph::Operator& op = workload.graph.operators[i];
    if (workload.roles[i] == fusion::Role::prologue && op.injective()) alone.graph.operators.push_back(op);
  }
  alone.anchor = static_cast<graph::OperatorId>(alone.graph.operators.size());
  alone.graph.operators.push_back(*statistic);
  alone.roles.assign(alone.graph.operators.size(), fusion::Role::prologue);
  alone.roles.back() = fusion::Role::anchor;
  alone.graph.outputs.clear();
  for (const graph::Port& port : workload.graph.outputs) {
    (port.tensor == statistic->output ? alone.graph.outputs : alone.graph.inputs).push_back(port);
  }
  return alone;
}

}  // namespace weft::schedule
