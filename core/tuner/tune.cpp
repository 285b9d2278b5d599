// Tuning, and what it adds to a document's results.

#include <algorithm>
#include <utility>

#include "compiler/candidates.h"
#include "compiler/points.h"
#include "compiler/regions.h"
#include "tuner/parts.h"
#include "tuner/roofline.h"

namespace weft::tuner {
namespace {

void append(std::vector<std::string>& list, const std::vector<std::string>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

Trial trial_of(const Record& record) {
  const protocol::Measurement& measurement = record.measurement;
  Trial trial{.schedule = schedule_of(record.candidate),
              .outcome = record.timed() ? Outcome::measured : Outcome::checked,
              .registers = measurement.resources.registers,
              .shared_bytes = measurement.resources.shared_bytes,
              .occupancy = measurement.resources.occupancy};
  if (record.timed()) {
    const double reach = std::min(measurement.spread / 2, measurement.microseconds);
    trial.time = {measurement.microseconds, measurement.microseconds - reach, measurement.microseconds + reach};
  } else if (measurement.outcome == protocol::Outcome::rejected) {
    trial.outcome = Outcome::rejected;
    trial.reason = measurement.reason;
  } else if (measurement.outcome != protocol::Outcome::passed) {
    trial.outcome = Outcome::failed;
    trial.reason = fmt::format("{}: {}", to_string(measurement.outcome), measurement.reason);
  }
  return trial;
}

/// The only candidates to measure; none for a search.
std::vector<schedule::Candidate> requested_candidates(const Compilation& compilation, const Document& document,
                                                      const TuneOptions& options, KernelId id) {
  const ModelKernel& kernel = compilation.kernels[id];
  if (options.schedule) return {require_candidate(compilation, kernel, *options.schedule)};
  // A pinned kernel has nothing to search for, unless the user singles it out.
  const Choice choice = choice_of(compilation, document, id);
  if (!options.chosen_only && (choice.basis != Basis::pinned || !options.kernels.empty())) return {};
  if (choice.schedule == schedule_of(kernel.candidates.front())) return {kernel.candidates.front()};
  return {kernel.candidates.front(), candidate_of(kernel, choice.schedule)};
}

}  // namespace

std::vector<Trial> trials_of(const std::vector<Record>& records) {
  std::vector<Trial> trials(records.size());
  std::ranges::transform(records, trials.begin(), trial_of);
  return trials;
}

void add_trials(Results& results, const Compilation& compilation, const ModelKernel& kernel,
                const std::vector<Trial>& trials) {
  if (trials.empty()) return;
  KernelResults updated = results_of(compilation, results, kernel);
  updated.device = device_label(compilation.target);
  for (const Trial& trial : trials) {
    const auto earlier = std::ranges::find(updated.trials, trial.schedule, &Trial::schedule);
    (earlier == updated.trials.end() ? updated.trials.emplace_back() : *earlier) = trial;
    const std::string edition = edition_of(compilation, trial.schedule.name);
    if (!edition.empty()) updated.templates[trial.schedule.name] = edition;
  }
  results.kernels[kernel.key] = std::make_shared<const KernelResults>(std::move(updated));
  if (compilation.target.backend == Backend::cuda) results.device = compilation.target;
}

void choose_fastest(Results& results, const Compilation& compilation, const ModelKernel& kernel,
                    const std::vector<Record>& records) {
  if (const Record* best = fastest(records)) {
    const Schedule schedule = schedule_of(best->candidate);
    if (obstacle_to(compilation, kernel, schedule).empty()) results.chosen[kernel.key] = schedule;
  }
}

std::vector<Task> tasks_of(const Compilation& compilation) {
  const std::vector<double> launches = compiler::kernel_launches(compilation);
  std::vector<Task> tasks;
  for (const ModelKernel& kernel : compilation.kernels) {
    tasks.push_back({kernel.workload, kernel.groups, false});
    tasks.back().trips = launches[tasks.size() - 1] / static_cast<double>(kernel.groups.size());
  }
  return tasks;
}

namespace {

Tuning tune_point(Session& session, const Compilation& compilation, const Document& document,
                  const TuneOptions& options, const Progress& progress) {
  std::vector<Task> tasks = tasks_of(compilation);
  for (KernelId id = 0; id < std::ssize(tasks); ++id) {
    tasks[id].selected = options.kernels.empty() || std::ranges::count(options.kernels, id) > 0;
    if (tasks[id].selected) tasks[id].requested = requested_candidates(compilation, document, options, id);
    tasks[id].afresh = options.afresh || options.schedule;
  }

  Tuning tuning{document.results};
  TuningCurve curve{device_label(compilation.target)};
  std::vector<double> best(tasks.size());
  const auto listener = [&](const Event& event) {
    const ModelKernel& kernel = compilation.kernels[event.task];
    if (tasks[event.task].requested.empty() && event.best > 0) {
      curve.seconds = event.seconds;
      if (std::exchange(best[event.task], event.best) != event.best) {
        curve.points.push_back({event.seconds, kernel.key, event.best});
      }
      tuning.results.curve = curve;
    }
    if (!options.listener) return;
    const Trial trial = trial_of(event.record);
    add_trials(tuning.results, compilation, kernel, {trial});
    if (tasks[event.task].requested.empty() && event.record.timed() &&
        event.record.measurement.microseconds <= event.best) {
      tuning.results.chosen[kernel.key] = trial.schedule;
    }
    options.listener({static_cast<KernelId>(event.task), trial, event.seconds, tuning.results});
  };
  Session::Parts& parts = session.parts();
  const Result result = tune(tasks, compilation.registry, parts.tuners_for(compilation.target, progress).all,
                             parts.database(progress), {options.budget_seconds, listener}, progress);

  for (size_t id = 0; id < tasks.size(); ++id) {
    if (!tasks[id].selected) continue;
    add_trials(tuning.results, compilation, compilation.kernels[id], trials_of(result.records[id]));
    if (tasks[id].requested.empty())
      choose_fastest(tuning.results, compilation, compilation.kernels[id], result.records[id]);
  }
  raise_ceilings(compilation, tuning.results);
  append(parts.warnings, result.warnings);
  tuning.candidates = result.measured;
  tuning.seconds = result.seconds;
  tuning.cancelled = result.cancelled;
  tuning.faults = result.faults;
  return tuning;
}

/// A decoder spends its time in steps, then in prompts, and next to none in sampling.
double parts_of_budget(const Compilation& point) {
  const std::string& entry = point.import->entry;
  return entry == "step" ? 16 : entry == "prompt" || entry == "encode" ? 4 : 1;
}

}  // namespace

Tuning tune(Session& session, const Compilation& compilation, const Document& document, const TuneOptions& options,
            const Progress& progress) {
  const bool whole = options.kernels.empty() && !options.chosen_only && !options.schedule;
  const Settings& settings = document.settings;
  std::vector<CompilationPtr> points;
  // Of a decoder, only the entry that is named is tuned, and only at the size that is given.
  if (whole && (settings.entry.empty() || settings.dimensions.empty())) {
    points = other_points(compilation, settings, document.decisions, progress);
  }
  std::erase_if(points, [&](const CompilationPtr& point) {
    return !settings.entry.empty() && point->import->entry != settings.entry;
  });
  TuneOptions share = options;
  double parts = parts_of_budget(compilation);
  for (const CompilationPtr& point : points) parts += parts_of_budget(*point);
  share.budget_seconds *= parts_of_budget(compilation) / parts;
  Tuning tuning = tune_point(session, compilation, document, share, progress);

  // The events and the curve are about the kernels of `compilation`.
  share.listener = nullptr;
  for (const CompilationPtr& point : points) {
    if (tuning.cancelled) break;
    Document tuned = document;
    tuned.results = tuning.results;
    share.budget_seconds = options.budget_seconds * parts_of_budget(*point) / parts;
    const Tuning more = tune_point(session, *point, tuned, share, progress);
    tuning.results = more.results;
    tuning.results.curve = tuned.results.curve;
    tuning.candidates += more.candidates;
    tuning.seconds += more.seconds;
    tuning.cancelled = more.cancelled;
    append(tuning.faults, more.faults);
  }
  return tuning;
}

Results measure_schedule(Session& session, const Compilation& compilation, const Document& document, KernelId kernel,
                         const Schedule& schedule, const Progress& progress) {
  const Tuning tuning = tune(session, compilation, document, {.kernels = {kernel}, .schedule = schedule}, progress);
  progress.checkpoint();
  append(session.parts().warnings, tuning.faults);
  return tuning.results;
}

}  // namespace weft::tuner
