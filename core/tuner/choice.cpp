#include "tuner/choice.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/candidates.h"
#include "compiler/regions.h"
#include "passes/slice_early.h"
#include "support/error.h"
#include "support/hash.h"
#include "tuner/roofline.h"

namespace weft::tuner {
namespace {

std::optional<Timing> time_of(const KernelResults& results, const Schedule& schedule) {
  const auto trial = std::ranges::find(results.trials, schedule, &Trial::schedule);
  if (trial == results.trials.end() || trial->outcome != Outcome::measured) return std::nullopt;
  return trial->time;
}

}  // namespace

const KernelResults& results_of(const Compilation& compilation, const Results& results, const ModelKernel& kernel) {
  static const KernelResults nothing;
  const auto found = results.kernels.find(kernel.key);
  const bool known = found != results.kernels.end() && found->second->device == device_label(compilation.target);
  return known ? *found->second : nothing;
}

std::string_view name_of(Basis basis) {
  constexpr std::array<std::string_view, 3> names = {"untuned", "tuned", "pinned"};
  return names[static_cast<size_t>(basis)];
}

Choice choice_of(const Compilation& compilation, const Document& document, KernelId id) {
  const ModelKernel& kernel = compilation.kernels[id];
  const Schedule untuned = schedule_of(kernel.candidates.front());
  Choice choice{untuned};
  const auto prefer = [&](const Schedule& schedule, Basis basis) {
    if (obstacle_to(compilation, kernel, schedule).empty())
      choice = {schedule_of(candidate_of(kernel, schedule)), basis};
  };
  if (const auto chosen = document.results.chosen.find(kernel.key); chosen != document.results.chosen.end()) {
    prefer(chosen->second, Basis::tuned);
  }
  if (const auto pin = document.decisions.pins.find(kernel.key); pin != document.decisions.pins.end()) {
    prefer(pin->second.schedule, Basis::pinned);
  }
  const KernelResults& results = results_of(compilation, document.results, kernel);
  choice.time = time_of(results, choice.schedule);
  choice.untuned_time = time_of(results, untuned);
  return choice;
}

std::vector<Trial> trials_of(const Compilation& compilation, const Document& document, KernelId id) {
  const ModelKernel& kernel = compilation.kernels[id];
  std::vector<Trial> trials = results_of(compilation, document.results, kernel).trials;
  std::unordered_set<std::string> tried;
  for (const Trial& trial : trials) tried.insert(to_string(trial.schedule));
  for (const schedule::Candidate& candidate : kernel.candidates) {
    Schedule schedule = schedule_of(candidate);
    if (tried.contains(to_string(schedule))) continue;
    const Outcome outcome = candidate.rejection.empty() ? Outcome::untried : Outcome::rejected;
    trials.push_back({std::move(schedule), outcome, candidate.rejection});
  }
  return trials;
}

std::vector<Baseline> baselines_of(const Compilation& compilation, const Document& document, KernelId kernel) {
  std::vector<Baseline> baselines = results_of(compilation, document.results, compilation.kernels[kernel]).baselines;
  // The ceilings may have risen since these were stored.
  const auto stored = std::ranges::find(baselines, "roofline", &Baseline::name);
  const Ceilings* ceilings = ceilings_of(compilation, document.results);
  if (stored != baselines.end() && ceilings != nullptr) {
    *stored = roofline(compilation.kernels[kernel], choice_of(compilation, document, kernel).schedule, *ceilings);
  }
  return baselines;
}

bool has_alternatives(const ModelKernel& kernel) {
  return kernel.candidates.size() > 1 && kernel.candidates[1].rejection.empty();
}

Decisions pin(const Compilation& compilation, Decisions decisions, KernelId id, const Schedule& schedule) {
  const ModelKernel& kernel = compilation.kernels[id];
  decisions.pins[kernel.key] = {kernel.name, schedule_of(require_candidate(compilation, kernel, schedule))};
  // This tells the pin from one of the first release, which held for the repeats that are now sliced too.
  for (const graph::ChoicePoint& point : compilation.choice_points) {
    if (point.kind == passes::slice_choice) decisions.choices[point.kind].try_emplace(point.tensor, point.on);
  }
  return decisions;
}

Totals totals_of(const Compilation& compilation, const Document& document) {
  Totals totals{0, 0};
  const std::vector<double> launches = kernel_launches(compilation);
  for (KernelId id = 0; id < std::ssize(compilation.kernels); ++id) {
    const Choice choice = choice_of(compilation, document, id);
    const double count = launches[id];
    const auto add = [count](std::optional<double>& sum, const std::optional<Timing>& time) {
      sum = sum && time ? std::optional(*sum + count * time->median) : std::nullopt;
    };
    add(totals.us, choice.time);
    add(totals.untuned_us, choice.untuned_time);
  }
  return totals;
}

std::string fingerprint(const Compilation& compilation, const Document& document) {
  Hasher hasher;
  hasher.add(compilation.import->model->hash).add(device_label(compilation.target));
  for (KernelId id = 0; id < std::ssize(compilation.kernels); ++id) {
    const Schedule schedule = choice_of(compilation, document, id).schedule;
    hasher.add(compilation.kernels[id].key).add(to_string(schedule)).add(edition_of(compilation, schedule.name));
  }
  for (const KernelId id : compilation.kernel_of) hasher.add(id);
  return hasher.digest().substr(0, 16);
}

const Run* current_run(const Compilation& compilation, const Document& document) {
  const std::vector<Run>& runs = document.results.runs;
  if (runs.empty()) return nullptr;
  const std::string present = fingerprint(compilation, document);
  const auto is_current = [&](const Run& run) {
    if (run.kernels.size() != compilation.kernel_of.size()) return false;
    if (!run.fingerprint.empty()) return run.fingerprint == present;
    if (run.description != describe(compilation) || run.device != device_label(compilation.target)) return false;
    for (size_t group = 0; group < run.kernels.size(); ++group) {
      const KernelId id = compilation.kernel_of[group];
      if (run.kernels[group].name != compilation.kernels[id].name) return false;
      if (run.kernels[group].schedule != to_string(choice_of(compilation, document, id).schedule)) return false;
    }
    return true;
  };
  const auto found = std::find_if(runs.rbegin(), runs.rend(), is_current);
  return found == runs.rend() ? nullptr : &*found;
}

std::optional<Verification> verification_of(const Compilation& compilation, const Document& document) {
  const std::optional<Verification>& kept = document.results.verification;
  return kept && kept->fingerprint == fingerprint(compilation, document) ? kept : std::nullopt;
}

}  // namespace weft::tuner
