#include "tuner/roofline.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/rewrite.h"
#include "support/units.h"
#include "tuner/choice.h"

namespace weft::tuner {

double flops_of(const ModelKernel& kernel, const Schedule& schedule) {
  const auto points = std::ranges::find_if(schedule.choices, [](const auto& choice) { return choice.first == "side"; });
  if (schedule.name.find("winograd") == std::string::npos || points == schedule.choices.end()) return kernel.flops;
  // Along each axis, a tile of `points - taps + 1` outputs takes `points` multiplications.
  const schedule::Workload& workload = kernel.workload;
  const std::vector<int64_t> filter = ir::values_of(workload.graph[workload.anchor_op().inputs.at(1)].shape);
  double flops = kernel.flops;
  for (size_t axis = 2; axis < filter.size(); ++axis) {
    const int64_t direct = (points->second - filter[axis] + 1) * filter[axis];
    if (direct > points->second) flops *= static_cast<double>(points->second) / static_cast<double>(direct);
  }
  return flops;
}

const Ceilings* ceilings_of(const Compilation& compilation, const Results& results) {
  const std::optional<Ceilings>& ceilings = results.ceilings;
  const bool usable = ceilings && ceilings->flops_per_second > 0 && ceilings->bytes_per_second > 0;
  return usable && ceilings->device == device_label(compilation.target) ? &*ceilings : nullptr;
}

Bound bound_of(const ModelKernel& kernel, const Schedule& schedule, const Ceilings& ceilings) {
  const bool cached = kernel.bytes <= ceilings.cache_bytes;
  const double bandwidth = std::max(ceilings.bytes_per_second, cached ? ceilings.cache_bytes_per_second : 0);
  const Bound arithmetic{1e6 * flops_of(kernel, schedule) / ceilings.flops_per_second, "arithmetic",
                         ceilings.flops_per_second};
  const Bound traffic{1e6 * kernel.bytes / bandwidth, cached ? "the cache" : "memory", bandwidth};
  return arithmetic.us > traffic.us ? arithmetic : traffic;
}

Baseline roofline(const ModelKernel& kernel, const Schedule& schedule, const Ceilings& ceilings) {
  const Bound bound = bound_of(kernel, schedule, ceilings);
  const Unit unit = bound.limit == "arithmetic" ? Unit::flops : Unit::bytes;
  return {"roofline", bound.us, true,
          fmt::format("Bound by {}, at {}/s.", bound.limit, format_value(bound.per_second, unit))};
}

void raise(Ceilings& ceilings, const ModelKernel& kernel, const Schedule& schedule, double us) {
  if (us <= 0) return;
  const double per_second = 1.000001e6 / us;  // A little over, so that rounding leaves the kernel under its roof.
  double& bandwidth =
      kernel.bytes <= ceilings.cache_bytes ? ceilings.cache_bytes_per_second : ceilings.bytes_per_second;
  bandwidth = std::max(bandwidth, kernel.bytes * per_second);
  ceilings.flops_per_second = std::max(ceilings.flops_per_second, flops_of(kernel, schedule) * per_second);
}

void raise_ceilings(const Compilation& compilation, Results& results) {
  if (ceilings_of(compilation, results) == nullptr) return;
  Ceilings& ceilings = *results.ceilings;
  for (const ModelKernel& kernel : compilation.kernels) {
    for (const Trial& trial : results_of(compilation, results, kernel).trials) {
      if (trial.outcome == Outcome::measured) raise(ceilings, kernel, trial.schedule, trial.time.median);
    }
  }
  const Run* run = results.runs.empty() ? nullptr : &results.runs.back();
  // On a GPU launches overlap, so what one adds to a run can be less than the time that its work takes.
  if (run == nullptr || compilation.target.is_gpu() || run->device != ceilings.device) return;
  if (run->description != describe(compilation) || run->kernels.size() != compilation.kernel_of.size()) return;
  for (size_t group = 0; group < run->kernels.size(); ++group) {
    const ModelKernel& kernel = compilation.kernels[compilation.kernel_of[group]];
    const KernelTime& timed = run->kernels[group];
    if (timed.name == kernel.name) raise(ceilings, kernel, compiler::parse_schedule(timed.schedule), timed.us);
  }
}

}  // namespace weft::tuner
