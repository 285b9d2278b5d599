#include "advice/kernel_page.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "compiler/regions.h"
#include "script/comments.h"
#include "support/text.h"
#include "support/units.h"
#include "tuner/kernel_status.h"
#include "tuner/roofline.h"

namespace weft::advice {
namespace {

using compiler::Compilation;
using compiler::ModelKernel;
using compiler::Schedule;

std::map<std::string, std::string> meanings_of(const Compilation& compilation, const Schedule& schedule) {
  if (const script::Template* used = compilation.registry.find(schedule.name)) return script::parameter_comments(*used);
  return {{"lanes", "Neighbouring elements that a thread computes together, as a vector where addresses allow."},
          {"threads", "Threads in a block."},
          {"sharers", "Threads that divide a reduction among them, and combine their parts."},
          {"tiled", "Whether a warp of a transposing copy takes a tile, so that it reads and writes whole sectors."}};
}

std::vector<ScheduleParameter> parameters_of(const Compilation& compilation, const ModelKernel& kernel,
                                             const Schedule& schedule) {
  std::map<std::string, std::string> meanings = meanings_of(compilation, schedule);
  std::vector<ScheduleParameter> parameters;
  for (const auto& [name, value] : schedule.choices) {
    ScheduleParameter parameter{name, value, meanings[name]};
    std::set<int64_t> legal;
    for (const schedule::Candidate& candidate : kernel.candidates) {
      const auto choice = std::ranges::find(candidate.choices, name, &script::Choices::value_type::first);
      if (candidate.schedule != schedule.name || choice == candidate.choices.end()) continue;
      if (candidate.rejection.empty()) legal.insert(choice->second);
      // A candidate that ends with this choice was rejected for it.
      std::string& reason = parameter.rejected[choice->second];
      if (reason.empty() || choice + 1 == candidate.choices.end()) reason = candidate.rejection;
    }
    std::erase_if(parameter.rejected, [&](const auto& entry) { return legal.contains(entry.first); });
    parameter.legal.assign(legal.begin(), legal.end());
    parameters.push_back(std::move(parameter));
  }
  return parameters;
}

/// What its distance from the roofline tells.
std::string judge_distance(const Compilation& compilation, const ModelKernel& kernel, double us, double least_us) {
  constexpr double near = 1.5;
  const bool gpu = compilation.target.is_gpu();
  const double launch_us = gpu ? 4 : 10;
  if (us <= near * least_us) {
    return "That is near the limit: only less work, fewer bytes or a lower precision can make it much faster.";
  }
  if (us <= launch_us) {
    return fmt::format(
        "So short a kernel is bound by latency: {} takes most of its time. Fusing it away would save more than tuning.",
        gpu ? "starting it and waiting for its first loads" : "starting it and waking the threads");
  }
  const bool has_template =
      tuner::has_alternatives(kernel) || kernel.candidates.front().schedule != schedule::rule_based;
  return has_template ? "The rest goes to what a roofline leaves out: idle processors, data that is "
                        "read again, and waiting for loads."
                      : "It has one schedule, which computes each element by itself. A template for "
                        "it could reuse what it reads.";
}

}  // namespace

KernelPage kernel_page(const Compilation& compilation, const tuner::Document& document, compiler::KernelId id,
                       const Schedule& schedule) {
  const ModelKernel& kernel = compilation.kernels[id];
  KernelPage page{.parameters = parameters_of(compilation, kernel, schedule)};
  const std::vector<tuner::Trial> trials = tuner::trials_of(compilation, document, id);
  const auto trial = std::ranges::find(trials, schedule, &tuner::Trial::schedule);
  const bool measured = trial != trials.end() && trial->outcome == tuner::Outcome::measured;

  const tuner::Run* run = tuner::current_run(compilation, document);
  if (run != nullptr && schedule == tuner::choice_of(compilation, document, id).schedule) {
    const double us = times_in(*run, compilation)[id];
    const double launches = compiler::kernel_launches(compilation)[id];
    page.bound.push_back(fmt::format("It adds {} to a run of {}{}.", time_text(us), time_text(run->median_us),
                                     launches > 1 ? fmt::format(", in {:.0f} launches", launches) : ""));
  }
  if (tuner::depends_on_data(compilation, id)) {
    page.bound.emplace_back(
        "Its work depends on the data. Its roofline and its time alone are for a typical size and made-up values, and "
        "may be far from those of a run.");
  }
  if (const tuner::Ceilings* ceilings = tuner::ceilings_of(compilation, document.results)) {
    const tuner::Bound bound = tuner::bound_of(kernel, schedule, *ceilings);
    page.limit = bound.limit;
    page.bound.push_back(fmt::format(
        "Its roofline is set by {}: at the {}/s that the device has reached, it needs at least {} (an estimate).",
        bound.limit, format_value(bound.per_second, bound.limit == "arithmetic" ? Unit::flops : Unit::bytes),
        time_text(bound.us)));
    if (measured && bound.us > 0) {
      const double us = trial->time.median;
      page.bound.push_back(fmt::format("Alone it takes {}, {:.1f} times that. {}", time_text(us), us / bound.us,
                                       judge_distance(compilation, kernel, us, bound.us)));
    }
  } else if (measured) {
    page.bound.push_back(fmt::format("Alone it takes {}.", time_text(trial->time.median)));
  }
  const double flops = tuner::flops_of(kernel, schedule);
  const double intensity = flops / std::max(kernel.bytes, 1.0);
  page.bound.push_back(fmt::format("It performs {} and moves at least {}: {:.{}f} FLOP for each byte.",
                                   format_value(flops, Unit::flops), format_value(kernel.bytes, Unit::bytes), intensity,
                                   intensity < 10 ? 2 : 0));
  if (measured && trial->registers > 0) {
    page.bound.push_back(
        fmt::format("With {} registers a thread and {} of shared memory a block, its occupancy is at most {}.",
                    trial->registers, format_value(static_cast<double>(trial->shared_bytes), Unit::bytes),
                    format_value(trial->occupancy, Unit::percent)));
  }
  return page;
}

}  // namespace weft::advice
