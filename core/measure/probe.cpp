// Reading tensors from the middle of a model, without changing its kernels.

#include <algorithm>
#include <utility>

#include "graph/builder.h"
#include "ir/shape.h"
#include "measure/sketch.h"

namespace weft::measure {
namespace {

/// The group that has `op` as its anchor or in its epilogue, or -1.
fusion::GroupId owner_of(const fusion::Partition& partition, graph::OperatorId op) {
  const auto owns = [&](const fusion::Member& member) {
    return member.op == op && member.role != fusion::Role::prologue;
  };
  for (fusion::GroupId group = 0; group < std::ssize(partition.groups); ++group) {
    if (std::ranges::any_of(partition.groups[group].members, owns)) return group;
  }
  return -1;
}

/// A graph and a partition with the same groups as the compilation's, and then one more for each of `tensors`,
/// which copies it, or with `sketches` perhaps its sketch, to a new output. Each is a view of what is stored, of what
/// an epilogue can store, or of an input that is quantised where it is read.
std::pair<graph::Graph, fusion::Partition> with_probes(const Compilation& compilation,
                                                       const std::vector<graph::TensorId>& tensors, bool sketches) {
  graph::Graph graph = compilation.graph;
  fusion::Partition partition = compilation.partition;
  graph::Builder builder(graph);
  const auto lay_out = [&](graph::TensorId tensor) {
    const ir::Shape& shape = graph[tensor].shape;
    partition.layouts[tensor] = {tensor, 0, ir::contiguous_strides(shape), ir::element_count(shape)};
  };
  const graph::Uses uses(compilation.graph);
  for (const graph::TensorId tensor : tensors) {
    fusion::Group group{"probe"};
    graph::TensorId source = tensor;
    for (; !partition.layouts.contains(source) && compilation.graph.operators[uses.producer[source]].traits().view;
         source = compilation.graph.operators[uses.producer[source]].inputs[0]) {
      group.members.insert(group.members.begin(), {uses.producer[source], fusion::Role::prologue});
    }
    group.inputs = {source};
    if (!partition.layouts.contains(source)) {
      const graph::OperatorId quantiser = uses.producer[source];
      if (const fusion::GroupId owner = owner_of(partition, quantiser); owner >= 0) {
        partition.groups[owner].outputs.push_back(source);
        lay_out(source);
      } else {
        group.members.insert(group.members.begin(), {quantiser, fusion::Role::prologue});
        group.inputs = compilation.graph.operators[quantiser].inputs;
      }
    }
    const graph::TensorId copy =
        sketches && is_sketched(compilation.graph, tensor)
            ? sketch(builder, tensor)
            : builder.elementwise("probe", graph[tensor].type == DType::e4m3 ? DType::f16 : graph[tensor].type,
                                  {tensor}, [](const std::vector<ir::Expr>& elements) { return elements[0]; });
    graph.outputs.push_back({graph[copy].name, copy});
    group.anchor = static_cast<graph::OperatorId>(graph.operators.size() - 1);
    group.members.push_back({group.anchor, fusion::Role::anchor});
    group.outputs = {copy};
    partition.groups.push_back(std::move(group));
    lay_out(copy);
  }
  return {std::move(graph), std::move(partition)};
}

std::vector<graph::Array> run_probes(Session& session, const Compilation& compilation, const Document& document,
                                     const Tensors& inputs, const std::vector<graph::TensorId>& tensors, bool sketches,
                                     const Progress& progress) {
  const auto [graph, partition] = with_probes(compilation, tensors, sketches);
  const std::vector<graph::Array> outputs =
      run_partition(session, compilation, document, graph, partition, inputs, progress);
  return {outputs.end() - std::ssize(tensors), outputs.end()};
}

}  // namespace

std::vector<graph::Array> probe(Session& session, const Compilation& compilation, const Document& document,
                                const Tensors& inputs, const std::vector<graph::TensorId>& tensors,
                                const Progress& progress) {
  return run_probes(session, compilation, document, inputs, tensors, false, progress);
}

std::vector<graph::Array> probe_for_trace(Session& session, const Compilation& compilation, const Document& document,
                                          const Tensors& inputs, const std::vector<graph::TensorId>& tensors,
                                          const Progress& progress) {
  return run_probes(session, compilation, document, inputs, tensors, true, progress);
}

}  // namespace weft::measure
