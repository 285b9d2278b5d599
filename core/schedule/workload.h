#pragma once

#include "fusion/partition.h"

namespace weft::schedule {

/// A group cut out of its graph: all that its kernel depends on.
struct Workload {
  std::string name;
  /// The group alone. Its `inputs` are the group's, constants included (those keep their `constant`), so
  /// `graph::evaluate_at` gives the reference for any values, weights too.
  graph::Graph graph;
  graph::OperatorId anchor = -1;
  std::vector<fusion::Role> roles;  ///< Of each operator.
  /// Of each input and output. Constants are row-major, and the offset of a slice is left to the plan.
  std::map<graph::TensorId, fusion::Layout> layouts;
  std::vector<graph::TensorId> original;  ///< Each tensor's id in the whole graph.
  /// Equal for workloads that generate the same kernels, whatever their names and weights.
  std::string key;

  const graph::Operator& anchor_op() const { return graph.operators[static_cast<size_t>(anchor)]; }
};

Workload extract(const graph::Graph& graph, const fusion::Partition& partition, const fusion::Group& group);

/// At the symbols' typical values.
double flops(const Workload& workload);
/// Each input read once, and each output written once.
double bytes(const Workload& workload);

}  // namespace weft::schedule
