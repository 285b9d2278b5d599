// Running and timing a whole model.

#include <ctime>
#include <unordered_map>

#include "compiler/candidates.h"
#include "decoder/decoder.h"
#include "ir/rewrite.h"
#include "measure/parts.h"
#include "measure/timeline.h"

namespace weft::measure {
namespace {

std::string time_of_day() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%d %H:%M:%S", &local)};
}

/// The symbols' values in the inputs' shapes. None if the model cannot take those, which the runtime will explain.
ir::SymbolValues symbols_in(const graph::Graph& graph, const std::vector<graph::Array>& inputs) {
  ir::SymbolValues values;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const ir::Shape& shape = graph[graph.inputs[i].tensor].shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t size = inputs[i].shape()[axis];
      if (ir::is_symbol(shape[axis]) && values.try_emplace(shape[axis]->name, size).first->second != size) return {};
    }
  }
  const auto fix = [&](const ir::Expr& node) {
    return ir::is_symbol(node) && values.contains(node->name) ? ir::Expr(values.at(node->name)) : node;
  };
  for (const graph::Requirement& requirement : graph.requirements) {
    if (ir::rewrite(requirement.condition, fix).as_integer() == 0) return {};
  }
  return values;
}

}  // namespace

plan::Build build_plan(const Compilation& compilation, const Document& document, const graph::Graph& graph,
                       const fusion::Partition& partition, const std::vector<graph::Array>& inputs) {
  std::unordered_map<std::string_view, KernelId> ids;
  for (KernelId id = 0; id < std::ssize(compilation.kernels); ++id) ids[compilation.kernels[id].workload.key] = id;
  return plan::build(
      graph, partition, compilation.target, compilation.registry,
      [&](const schedule::Workload& workload) {
        const auto id = ids.find(workload.key);
        if (id == ids.end()) return schedule::reference_candidate(workload, compilation.target);
        return candidate_of(compilation.kernels[id->second], choice_of(compilation, document, id->second).schedule);
      },
      symbols_in(graph, inputs));
}

plan::Build build_model(const Compilation& compilation, const Document& document, const Progress& progress) {
  progress.report("Generating kernels");
  plan::Build build = build_plan(compilation, document, compilation.graph, compilation.partition);
  progress.checkpoint();
  return build;
}

std::vector<graph::Array> run_partition(Session& session, const Compilation& compilation, const Document& document,
                                        const graph::Graph& graph, const fusion::Partition& partition,
                                        const Tensors& inputs, const Progress& progress) {
  const std::vector<graph::Array> ordered = ordered_inputs(graph, inputs);
  client::Worker& runner = session.parts().runner_for(compilation.target, progress);
  client::RemoteBuild model(build_plan(compilation, document, graph, partition, ordered));
  return runner.run(model, ordered, progress);
}

std::vector<graph::Array> run(Session& session, const Compilation& compilation, const Document& document,
                              const Tensors& inputs, const Progress& progress) {
  progress.report("Generating kernels");
  std::vector<graph::Array> outputs =
      run_partition(session, compilation, document, compilation.graph, compilation.partition, inputs, progress);
  compilation.import->model->require_unchanged();
  return outputs;
}

Run bench(Session& session, const Compilation& compilation, const Document& document, const Progress& progress,
          const Tensors& inputs) {
  if (compilation.target.backend == Backend::sim) fail(ErrorKind::invalid, "the simulator measures no times");
  client::Worker& runner = session.parts().runner_for(compilation.target, progress);
  client::RemoteBuild model(build_model(compilation, document, progress));
  const protocol::Benchmark times = runner.benchmark(
      model, ordered_inputs(compilation.graph, inputs.empty() ? random_data(*compilation.import).inputs : inputs),
      progress);

  Run run{.label = time_of_day(),
          .device = device_label(compilation.target),
          .description = describe(compilation),
          .median_us = times.median,
          .p99_us = times.p99,
          .memory_bytes = model.build.plan.weight_bytes + model.build.plan.arena_bytes};
  if (inputs.empty() && !compilation.graph.controls.empty()) run.label += " on random inputs";
  if (const auto& decoder = compilation.import->decoder) {
    for (const runtime::State& cache : states_of(*decoder)) run.memory_bytes += cache.bytes;
  }
  for (fusion::GroupId group = 0; group < std::ssize(compilation.kernel_of); ++group) {
    const KernelId id = compilation.kernel_of[group];
    run.kernels.push_back({compilation.kernels[id].name, node_names(compilation, group),
                           to_string(choice_of(compilation, document, id).schedule)});
  }
  for (const protocol::Span& launch : times.timeline) run.timeline.push_back({launch.group, launch.start, launch.end});
  const std::vector<double> added = contributions(run.timeline);
  for (size_t launch = 0; launch < added.size(); ++launch)
    run.kernels.at(run.timeline[launch].kernel).us += added[launch];
  run.fingerprint = fingerprint(compilation, document);
  return run;
}

}  // namespace weft::measure
