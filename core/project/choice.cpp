#include "project/choice.h"

#include <algorithm>
#include <unordered_set>

#include "codegen/codegen.h"
#include "ir/print.h"
#include "project/candidates.h"
#include "project/report.h"
#include "schedule/lower.h"
#include "support/error.h"
#include "support/hash.h"

namespace weft::project {
namespace {

std::optional<Timing> time_of(const KernelResults& results, const Schedule& schedule) {
  const auto trial = std::ranges::find(results.trials, schedule, &Trial::schedule);
  if (trial == results.trials.end() || trial->outcome != Outcome::measured) return std::nullopt;
  return trial->time;
}

std::string launch_text(const ir::Kernel& kernel, const Target& target) {
  std::string grid = ir::to_string(kernel.grid[0]);
  const size_t rank = kernel.grid[2].as_integer() != 1 ? 3 : kernel.grid[1].as_integer() != 1 ? 2 : 1;
  for (size_t axis = 1; axis < rank; ++axis) grid += "×" + ir::to_string(kernel.grid[axis]);

  std::string text = target.is_gpu() ? fmt::format("grid {}, {} threads", grid, kernel.threads) : grid + " tasks";
  if (kernel.cluster > 1) text += fmt::format(", clusters of {}", kernel.cluster);
  if (kernel.shared_bytes > 0) {
    text += fmt::format(", {} of {} memory", format_value(static_cast<double>(kernel.shared_bytes), Unit::bytes),
                        target.is_gpu() ? "shared" : "scratch");
  }
  return text;
}

}  // namespace

std::string_view name_of(Basis basis) {
  constexpr std::array<std::string_view, 3> names = {"untuned", "tuned", "pinned"};
  return names[static_cast<size_t>(basis)];
}

Choice choice_of(const Compilation& compilation, const Document& document, KernelId id) {
  const Kernel& kernel = compilation.kernels[id];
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
  const Kernel& kernel = compilation.kernels[id];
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
  return results_of(compilation, document.results, compilation.kernels[kernel]).baselines;
}

Decisions pin(const Compilation& compilation, Decisions decisions, KernelId id, const Schedule& schedule) {
  const Kernel& kernel = compilation.kernels[id];
  decisions.pins[kernel.key] = {kernel.name, schedule_of(require_candidate(compilation, kernel, schedule))};
  return decisions;
}

Totals totals_of(const Compilation& compilation, const Document& document) {
  Totals totals{0, 0};
  for (KernelId id = 0; id < std::ssize(compilation.kernels); ++id) {
    const Choice choice = choice_of(compilation, document, id);
    const auto count = static_cast<double>(compilation.kernels[id].groups.size());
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

std::optional<Verification> verification_of(const Compilation& compilation, const Document& document) {
  const std::optional<Verification>& kept = document.results.verification;
  return kept && kept->fingerprint == fingerprint(compilation, document) ? kept : std::nullopt;
}

CandidateView view_candidate(const Compilation& compilation, KernelId id, const Schedule& schedule) {
  const Kernel& kernel = compilation.kernels[id];
  const Target& target = compilation.target;
  schedule::Program program =
      schedule::lower(kernel.workload, require_candidate(compilation, kernel, schedule), target, compilation.registry);

  CandidateView view{.mappings = std::move(program.mappings)};
  if (const script::Template* source = compilation.registry.find(schedule.name)) {
    view.script_file = source->file;
    view.script = source->source;
  }
  for (const ir::Kernel& lowered : program.kernels) {
    const bool first = view.ir.empty();
    view.ir += (first ? "" : "\n") + ir::to_string(lowered);
    view.source +=
        (first ? "" : "\n") + (target.is_gpu() ? codegen::emit_cuda : codegen::emit_cpu)(lowered, target).text;
    view.launch += (first ? "" : "; then ") + launch_text(lowered, target);
  }
  return view;
}

}  // namespace weft::project
