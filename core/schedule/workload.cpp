#include "schedule/workload.h"

#include <fmt/core.h>

#include "ir/print.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "schedule/nest.h"
#include "support/hash.h"

namespace weft::schedule {
namespace {

using graph::TensorId;

std::vector<ir::Expr> symbols_used(const Workload& workload, const graph::Graph& whole) {
  std::vector<ir::Expr> exprs;
  for (const graph::Tensor& tensor : workload.graph.tensors)
    exprs.insert(exprs.end(), tensor.shape.begin(), tensor.shape.end());
  for (const auto& [tensor, layout] : workload.layouts) exprs.push_back(layout.span);
  for (const graph::Operator& op : workload.graph.operators) exprs.push_back(op.body);
  std::set<std::string> names;
  for (const ir::Expr& expr : exprs) {
    for (const ir::Expr& variable : ir::free_variables(expr)) {
      if (ir::is_symbol(variable)) names.insert(variable->name);
    }
  }
  std::vector<ir::Expr> symbols = whole.symbols;
  std::erase_if(symbols, [&](const ir::Expr& symbol) { return !names.contains(symbol->name); });
  return symbols;
}

std::string key_of(const Workload& workload) {
  Hasher hasher;
  hasher.add(workload.name).add(workload.anchor);
  for (const ir::Expr& symbol : workload.graph.symbols) {
    hasher.add(symbol->name).add(symbol->bounds.min).add(symbol->bounds.max).add(symbol->value.integer);
  }
  for (const graph::Tensor& tensor : workload.graph.tensors) {
    hasher.add(name_of(tensor.type)).add(ir::to_string(tensor.shape)).add(tensor.constant ? "constant" : "");
  }
  for (const auto& [tensor, layout] : workload.layouts) {
    hasher.add(tensor).add(ir::to_string(layout.strides)).add(ir::to_string(layout.span));
  }
  for (const graph::Operator& op : workload.graph.operators) {
    hasher.add(static_cast<int64_t>(op.kind.index()))
        .add(ir::to_string(op.body))
        .add(op.output)
        .add(op.tf32 ? "tf32" : "");
    for (const TensorId input : op.inputs) hasher.add(input);
    if (const std::string own = graph::key(op); !own.empty()) hasher.add(own);
  }
  return hasher.digest();
}

}  // namespace

Workload extract(const graph::Graph& graph, const fusion::Partition& partition, const fusion::Group& group) {
  Workload workload{.name = group.name};
  std::map<TensorId, TensorId> local;
  const auto adopt = [&](TensorId id) {
    workload.graph.tensors.push_back(graph[id]);
    workload.original.push_back(id);
    return local[id] = static_cast<TensorId>(workload.original.size() - 1);
  };
  const auto port = [&](TensorId id) {
    const graph::Tensor& tensor = graph[id];
    fusion::Layout layout =
        tensor.constant ? fusion::Layout{id, 0, ir::contiguous_strides(tensor.shape), ir::element_count(tensor.shape)}
                        : partition.layouts.at(id);
    layout.storage = local.at(id);
    layout.offset = 0;
    workload.layouts[local.at(id)] = std::move(layout);
    return graph::Port{tensor.name, local.at(id)};
  };

  for (const TensorId input : group.inputs) {
    adopt(input);
    workload.graph.inputs.push_back(port(input));
  }
  for (const fusion::Member& member : group.members) {
    if (member.op == group.anchor) workload.anchor = static_cast<graph::OperatorId>(workload.roles.size());
    graph::Operator op = graph.operators[static_cast<size_t>(member.op)];
    for (TensorId& input : op.inputs) input = local.at(input);
    op.output = adopt(op.output);
    op.block = 0;
    workload.graph.operators.push_back(std::move(op));
    workload.roles.push_back(member.role);
  }
  for (const TensorId output : group.outputs) workload.graph.outputs.push_back(port(output));
  workload.graph.symbols = symbols_used(workload, graph);
  workload.key = key_of(workload);
  return workload;
}

double flops(const Workload& workload) {
  double total = 0;
  for (const graph::Operator& op : workload.graph.operators) total += graph::flops(workload.graph, op);
  return total;
}

double bytes(const Workload& workload) {
  const graph::Graph& graph = workload.graph;
  const auto elements = [&](TensorId id) {
    return static_cast<double>(ir::value_of(ir::element_count(graph[id].shape)));
  };
  const graph::Uses uses(graph);
  double total = 0;
  for (const auto& [tensor, layout] : workload.layouts) {
    // An operator touches no more elements than its results have terms.
    double touched = uses.is_output[static_cast<size_t>(tensor)] ? elements(tensor) : 0;
    for (const graph::OperatorId reader : uses.readers[static_cast<size_t>(tensor)]) {
      const graph::Operator& op = graph.operators[static_cast<size_t>(reader)];
      touched += op.traits().procedure ? elements(tensor) : elements(op.output) * trips_of(op.body);
    }
    total += std::min(touched, elements(tensor)) * size_of(graph[tensor].type);
  }
  return total;
}

}  // namespace weft::schedule
