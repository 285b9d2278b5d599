#include "measure/step_times.h"

#include <algorithm>
#include <set>

#include "measure/ceilings.h"
#include "measure/generation.h"
#include "plan/weights.h"
#include "support/error.h"
#include "tuner/roofline.h"

namespace weft::measure {
namespace {

/// Without the tables of which it reads only a row.
double weight_bytes_of_step(const plan::Build& build) {
  const runtime::Plan& plan = build.plan;
  std::set<int64_t> read;
  for (const runtime::Launch& launch : std::ranges::find(plan.variants, "step", &runtime::Variant::entry)->launches) {
    for (const runtime::BufferId id : launch.buffers) {
      if (plan.buffers[id].space == runtime::Space::weights) read.insert(plan.buffers[id].base);
    }
  }
  int64_t bytes = 0;
  for (const plan::Weight& weight : build.weights) {
    if (read.contains(weight.offset) && !weight.looked_up) bytes += plan::bytes_of(*weight.constant);
  }
  return static_cast<double>(bytes);
}

}  // namespace

std::vector<StepTime> time_steps(Session& session, const Compilation& compilation, const Document& document,
                                 const Progress& progress) {
  if (compilation.target.backend == Backend::sim) fail(ErrorKind::invalid, "the simulator measures no times");
  client::Worker& runner = session.parts().runner_for(compilation.target, progress);
  client::RemoteBuild model(build_entries(session, compilation, document, progress));
  const runtime::Generation& limits = model.build.plan.generation;

  std::vector<StepTime> times;
  std::vector<double> points;
  for (const int64_t divisor : {16, 4, 2, 1}) {
    for (const int64_t batch : std::set<int64_t>{1, limits.sequences}) {
      if (limits.context / divisor < 4) continue;
      times.push_back({batch, limits.context / divisor});
      points.insert(points.end(), {static_cast<double>(batch), static_cast<double>(times.back().context)});
    }
  }
  std::vector<graph::Array> inputs = trial_inputs(*compilation.import, limits.context);
  inputs[1] = graph::Array::of(DType::i32, {std::ssize(times), 2}, points);
  const graph::Array measured = runner.time_steps(model, inputs, progress);

  const Ceilings* known = tuner::ceilings_of(compilation, document.results);
  const Ceilings ceilings = known != nullptr ? *known : measure_ceilings(session, compilation, progress);
  const double weights = weight_bytes_of_step(model.build);
  const int64_t source_tokens = limits.source_tokens > 0 || inputs.size() < 3 ? limits.source_tokens : inputs[2].size();
  for (int64_t i = 0; i < std::ssize(times); ++i) {
    StepTime& time = times[i];
    double bytes = weights;
    for (const runtime::State& state : model.build.plan.states) {
      bytes += static_cast<double>(time.batch * (state.of_source ? source_tokens : time.context) * state.token_bytes);
    }
    time.us = measured.real_at(i);
    time.floor_us =
        1e6 * bytes / (bytes > ceilings.cache_bytes ? ceilings.bytes_per_second : ceilings.cache_bytes_per_second);
  }
  std::ranges::stable_sort(times, {}, &StepTime::batch);
  return times;
}

}  // namespace weft::measure
