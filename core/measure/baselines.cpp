// What a kernel is compared with: its untuned schedule, its operators unfused, a vendor's library and the roofline.

#include <algorithm>
#include <numeric>
#include <utility>

#include "compiler/candidates.h"
#include "graph/builder.h"
#include "ir/shape.h"
#include "measure/ceilings.h"
#include "measure/parts.h"
#include "support/units.h"
#include "tuner/roofline.h"

namespace weft::measure {
namespace {

/// The time of the fastest record of each task, or 0, after measuring what the selected ones request.
std::vector<double> measure_tasks(Session& session, const Compilation& compilation,
                                  const std::vector<tuner::Task>& tasks, const Progress& progress) {
  Session::Parts& parts = session.parts();
  const tuner::Result result =
      tuner::tune(tasks, compilation.registry, parts.tuners_for(compilation.target, progress).all,
                  parts.database(progress), {}, progress);
  progress.checkpoint();
  std::vector<double> times;
  for (const std::vector<tuner::Record>& records : result.records) {
    const tuner::Record* fastest = tuner::fastest(records);
    times.push_back(fastest ? fastest->measurement.microseconds : 0);
  }
  return times;
}

/// Each of the kernels with its operators apart. An anchor may keep the schedule that was tuned for its group.
std::vector<Baseline> measure_unfused(Session& session, const Compilation& compilation, const Document& document,
                                      const std::vector<KernelId>& kernels, const Progress& progress) {
  const graph::Graph& graph = compilation.graph;
  const fusion::Partition apart =
      fusion::partition(graph, compilation.target, compilation.registry, {.split_all = true});
  std::vector<tuner::Task> tasks = tuner::tasks_of(graph, apart);
  std::map<graph::OperatorId, size_t> task_of_anchor;
  for (size_t task = 0; task < tasks.size(); ++task) {
    tasks[task].selected = false;
    for (const fusion::GroupId group : tasks[task].groups) task_of_anchor[apart.groups[group].anchor] = task;
  }

  std::vector<std::vector<size_t>> pieces;
  for (const KernelId id : kernels) {
    std::vector<size_t>& own = pieces.emplace_back();
    const Schedule chosen = choice_of(compilation, document, id).schedule;
    for (const fusion::Member& member : compilation.partition.groups[compilation.kernels[id].groups[0]].members) {
      if (task_of_anchor.contains(member.op)) own.push_back(task_of_anchor[member.op]);
    }
    if (own.size() < 2) continue;
    for (const size_t piece : own) {
      tuner::Task& task = tasks[piece];
      const std::vector<schedule::Candidate> all =
          schedule::candidates(task.workload, compilation.target, compilation.registry);
      if (!std::exchange(task.selected, true)) task.requested = {all.front()};
      std::copy_if(all.begin() + 1, all.end(), std::back_inserter(task.requested), [&](const auto& candidate) {
        return candidate.rejection.empty() && schedule_of(candidate) == chosen;
      });
    }
  }

  const std::vector<double> times = measure_tasks(session, compilation, tasks, progress);
  std::vector<Baseline> baselines;
  for (const std::vector<size_t>& own : pieces) {
    Baseline& baseline = baselines.emplace_back(Baseline{.name = "unfused"});
    if (own.size() < 2) {
      baseline.note = "Nothing is fused into this kernel.";
    } else if (std::ranges::any_of(own, [&](size_t piece) { return times[piece] == 0; })) {
      baseline.note = "One of its operators could not be timed alone.";
    } else {
      baseline.us = std::accumulate(own.begin(), own.end(), 0.0, [&](double sum, size_t i) { return sum + times[i]; });
      baseline.note = fmt::format("The sum of {} kernels.", own.size());
    }
  }
  return baselines;
}

Baseline vendor_baseline(const protocol::Baseline& measured) {
  if (!measured.absence.empty())
    return {measured.library.empty() ? "vendor" : measured.library, {}, false, measured.absence};
  return {measured.library, measured.microseconds, false, fmt::format("It covers {}.", measured.covers)};
}

}  // namespace

/// The faster of Weft and the vendor's library on a large matmul, and Weft on sums of arrays in and out of the cache.
Ceilings measure_ceilings(Session& session, const Compilation& compilation, const Progress& progress) {
  const int64_t side = compilation.target.is_gpu() ? 4096 : 1024;
  const int64_t elements = int64_t{1} << (compilation.target.is_gpu() ? 26 : 25);
  const bool narrow = std::ranges::any_of(compilation.graph.tensors, is_half, &graph::Tensor::type);
  const DType type = narrow ? DType::f16 : DType::f32;

  Import probe{std::make_shared<const ModelFile>()};
  graph::Builder builder(probe.onnx.graph);
  const graph::TensorId weight = builder.constant(graph::derive_constant(type, {side, side}, ir::real(1), {}));
  builder.output("product", builder.matmul(builder.input("rows", type, ir::make_shape({side, side})), weight));
  const graph::TensorId stream = builder.input("stream", DType::f32, ir::make_shape({elements}));
  builder.output("sum", builder.binary(ir::Op::add, stream, stream));
  const Target& target = compilation.target;
  const int64_t near_bytes = target.is_gpu() ? target.l2_bytes / 4 : target.l2_bytes * target.processors / 4;
  const graph::TensorId near =
      builder.input("near", DType::f32, ir::make_shape({std::max<int64_t>(near_bytes / 4, 4096)}));
  builder.output("near_sum", builder.binary(ir::Op::add, near, near));
  Document document;
  if (compilation.precision == passes::Precision::tf32) document.settings.precision = passes::Precision::tf32;
  const CompilationPtr probes =
      compile(std::make_shared<const Import>(std::move(probe)), document, compilation.target, progress);

  std::vector<tuner::Task> tasks = tuner::tasks_of(*probes);
  for (size_t i = 0; i < tasks.size(); ++i) {
    tasks[i].selected = true;
    tasks[i].requested = {probes->kernels[i].candidates.front()};
  }
  const std::vector<double> times = measure_tasks(session, *probes, tasks, progress);
  // Of a last-level cache, only a GPU tells the size. Too large a guess only loosens the bound.
  Ceilings ceilings{.device = device_label(target),
                    .cache_bytes = target.is_gpu() ? static_cast<double>(target.l2_bytes) : 64e6};
  for (size_t i = 0; i < tasks.size(); ++i) {
    const ModelKernel& kernel = probes->kernels[i];
    const protocol::Baseline vendor =
        session.parts().runner_for(compilation.target, progress).baseline(kernel.workload, 0, progress);
    for (const double us : {times[i], vendor.microseconds}) raise(ceilings, kernel, {}, us);
  }
  return ceilings;
}

Results measure_baselines(Session& session, const Compilation& compilation, const Document& document,
                          const std::vector<KernelId>& selection, const Progress& progress) {
  if (compilation.target.backend == Backend::sim) fail(ErrorKind::invalid, "the simulator measures no times");
  std::vector<KernelId> kernels = selection;
  for (KernelId id = 0; selection.empty() && id < std::ssize(compilation.kernels); ++id) kernels.push_back(id);

  Document measured = document;
  measured.results =
      tune(session, compilation, document, {.kernels = kernels, .chosen_only = true, .afresh = true}, progress).results;
  progress.checkpoint();
  const std::vector<Baseline> unfused = measure_unfused(session, compilation, measured, kernels, progress);
  const Ceilings ceilings = measure_ceilings(session, compilation, progress);
  measured.results.ceilings = ceilings;
  raise_ceilings(compilation, measured.results);

  client::Worker& runner = session.parts().runner_for(compilation.target, progress);
  const int64_t weight_bytes = tuner::weight_bytes(tuner::tasks_of(compilation));
  for (size_t i = 0; i < kernels.size(); ++i) {
    progress.report("Timing the vendor's library", static_cast<double>(i) / static_cast<double>(kernels.size()));
    const ModelKernel& kernel = compilation.kernels[kernels[i]];
    const std::optional<Timing> untuned = choice_of(compilation, measured, kernels[i]).untuned_time;
    KernelResults updated = results_of(compilation, measured.results, kernel);
    updated.device = ceilings.device;
    updated.baselines = {{"untuned", untuned ? std::optional(untuned->median) : std::nullopt, false,
                          to_string(kernel.candidates.front())},
                         unfused[i],
                         vendor_baseline(runner.baseline(kernel.workload, weight_bytes, progress)),
                         Baseline{"roofline", {}, true, "The device's ceilings could not be measured."}};
    if (const Ceilings* raised = ceilings_of(compilation, measured.results)) {
      updated.baselines.back() = roofline(kernel, choice_of(compilation, measured, kernels[i]).schedule, *raised);
    }
    measured.results.kernels[kernel.key] = std::make_shared<const KernelResults>(std::move(updated));
  }
  return measured.results;
}

}  // namespace weft::measure
