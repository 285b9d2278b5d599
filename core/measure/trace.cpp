// Comparing what each kernel stores with the reference, to find the first that goes wrong.

#include <algorithm>
#include <future>
#include <unordered_map>

#include "graph/builder.h"
#include "measure/reference.h"
#include "measure/sketch.h"
#include "support/parallel.h"

namespace weft::measure {
namespace {

/// The imported graph, with `tensors` of the optimised one as its outputs. Most have a namesake there. One that a pass
/// made, such as a merged matmul, is computed by its own definition from those that have, at full width.
Import reference_for(const Compilation& compilation, const std::vector<graph::TensorId>& tensors) {
  const graph::Graph& optimised = compilation.graph;
  Import reference = *compilation.import;
  graph::Graph& graph = reference.onnx.graph;
  const std::vector<graph::TensorId> controlled = controlled_tensors(graph);
  for (const graph::Operator& op : graph.operators) {
    if (std::ranges::count(controlled, op.output) > 0) continue;
    graph.tensors[op.output].type = arithmetic_type(graph[op.output].type);
  }
  std::unordered_map<std::string, graph::TensorId> namesakes;
  for (const graph::Port& port : graph.inputs) namesakes[graph[port.tensor].name] = port.tensor;
  for (const graph::Operator& op : graph.operators) namesakes[graph[op.output].name] = op.output;

  graph::Builder builder(graph);
  std::unordered_map<graph::TensorId, graph::TensorId> twins;
  for (size_t i = 0; i < optimised.inputs.size(); ++i) twins[optimised.inputs[i].tensor] = graph.inputs[i].tensor;
  for (const graph::Control& control : optimised.controls) {
    if (const auto* move = control.as<graph::Move>()) twins[move->to] = move->to;  // The passes keep ids.
  }
  const std::vector<bool> visible = visible_at_end(optimised);
  const std::vector<bool> visible_before = visible_at_end(graph);
  for (const graph::Operator& op : optimised.operators) {
    if (!visible[op.output]) continue;
    const graph::Tensor& result = optimised[op.output];
    const auto namesake = namesakes.find(result.name);
    if (namesake != namesakes.end() && visible_before[namesake->second] &&
        graph[namesake->second].shape == result.shape) {
      twins[op.output] = namesake->second;
      continue;
    }
    std::vector<graph::TensorId> inputs;
    for (const graph::TensorId input : op.inputs) {
      const graph::Tensor& tensor = optimised[input];
      const graph::TensorId twin = tensor.constant ? builder.constant(tensor.constant) : twins.at(input);
      inputs.push_back(builder.cast(twin, arithmetic_type(tensor.type)));
    }
    twins[op.output] = builder.compute(op.label, arithmetic_type(result.type), result.shape, inputs,
                                       [&](const auto& /*sources*/, const auto& /*axes*/) { return op.body; });
    graph.operators.back().kind = op.kind;
  }
  graph.outputs.clear();
  for (const graph::TensorId tensor : tensors) {
    const graph::TensorId twin = twins.at(tensor);
    graph.outputs.push_back({optimised[tensor].name, is_sketched(optimised, tensor) ? sketch(builder, twin) : twin});
  }
  return reference;
}

}  // namespace

AccuracyTrace trace_accuracy(Session& session, const Compilation& compilation, const Document& document,
                             const Data& data, double tolerance, const Progress& progress) {
  AccuracyTrace trace{.limit = tolerance > 0 ? tolerance : default_tolerance(compilation)};
  // What a loop or a branch computes inside is seen only in its results.
  const std::vector<bool> visible = visible_at_end(compilation.graph);
  std::vector<graph::TensorId> stored;
  for (fusion::GroupId group = 0; group < std::ssize(compilation.partition.groups); ++group) {
    for (const graph::TensorId tensor : compilation.partition.groups[group].outputs) {
      if (!visible[tensor]) continue;
      stored.push_back(tensor);
      trace.tensors.push_back({group, compilation.graph[tensor].name});
    }
  }

  const auto run_kernels = [&] {
    return probe_for_trace(session, compilation, document, data.inputs, stored, progress);
  };
  // A GPU has a worker of its own, and the reference needs it only for ties, so there both sides can run at once.
  const bool overlaps = compilation.target.backend == Backend::cuda && !has_ties(compilation);
  if (overlaps) {
    session.parts().runner_for(compilation.target, progress);
    session.parts().runner_for(session.target_for({.settings = {.target = "cpu"}}, progress).target, progress);
  }
  auto probed = std::async(overlaps ? std::launch::async : std::launch::deferred, run_kernels);
  const Expectation expected =
      expect(session, compilation, document, reference_for(compilation, stored), data.inputs, trace.limit, progress);
  const std::vector<graph::Array> actual = probed.get();

  progress.report("Comparing tensors");
  parallel_for(std::ssize(stored), [&](int64_t i) {
    progress.checkpoint();
    assess(trace.tensors[i], actual[i], expected.outputs[i], is_sketched(compilation.graph, stored[i]));
  });
  const auto first = std::ranges::find_if(trace.tensors, [&](const TensorAccuracy& tensor) {
    return tensor.overflows > 0 || !(tensor.error <= trace.limit);
  });
  if (first != trace.tensors.end()) trace.first_divergence = first - trace.tensors.begin();
  trace.remedy = find_remedy(session, compilation, document, data.inputs, trace, expected.outputs, progress);
  return trace;
}

}  // namespace weft::measure
