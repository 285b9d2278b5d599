// Tuning, and what it adds to a document's results.

#include <algorithm>
#include <span>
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
              .occupancy = measurement.resources.occupancy,
              .sustained_us = record.sustained};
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

/// A decoder spends its time in steps, then in prompts, and next to none in sampling.
double importance_of(const Compilation& point) {
  const std::string& entry = point.import->entry;
  if (entry.empty() || entry == "step") return 1;
  return entry == "prompt" || entry == "encode" ? 1.0 / 4 : 1.0 / 16;
}

/// The events and the curve are about the kernels of the first point.
Tuning tune_points(Session& session, const std::vector<const Compilation*>& points, const Document& document,
                   const TuneOptions& options, const Progress& progress) {
  const Compilation& compilation = *points.front();
  std::vector<Task> tasks;
  std::map<std::string, size_t> task_of;  // By workload. One that several points have is tuned at the first.
  for (size_t point = 0; point < points.size(); ++point) {
    std::vector<Task> own = tasks_of(*points[point]);
    for (KernelId id = 0; id < std::ssize(own); ++id) {
      Task& task = own[id];
      task.selected = (options.kernels.empty() || std::ranges::count(options.kernels, id) > 0) &&
                      task_of.try_emplace(task.workload.key, tasks.size()).second;
      if (task.selected) task.requested = requested_candidates(*points[point], document, options, id);
      task.afresh = options.afresh || options.schedule;
      task.point = point;
      task.importance = importance_of(*points[point]);
      tasks.push_back(std::move(task));
    }
  }

  Tuning tuning{document.results};
  TuningCurve curve{device_label(compilation.target)};
  std::vector<double> best(tasks.size());
  const auto listener = [&](const Event& event) {
    if (tasks[event.task].point > 0) return;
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

  for (const Compilation* point : points) {
    for (const ModelKernel& kernel : point->kernels) {
      const auto task = task_of.find(kernel.workload.key);
      if (task == task_of.end()) continue;
      const std::vector<Record>& records = result.records[task->second];
      add_trials(tuning.results, *point, kernel, trials_of(records));
      if (tasks[task->second].requested.empty()) choose_fastest(tuning.results, *point, kernel, records);
    }
    raise_ceilings(*point, tuning.results);
  }
  append(parts.warnings, result.warnings);
  tuning.candidates = result.measured;
  tuning.seconds = result.seconds;
  tuning.cancelled = result.cancelled;
  tuning.faults = result.faults;
  return tuning;
}

/// Tunes one point after another, each for its share of the budget.
Tuning share_budget(Session& session, const std::vector<const Compilation*>& points, const Document& document,
                    const TuneOptions& options, const Progress& progress) {
  double whole = 0;
  for (const Compilation* point : points) whole += importance_of(*point);
  TuneOptions share = options;
  share.budget_seconds *= importance_of(*points.front()) / whole;
  Tuning tuning = tune_points(session, {points.front()}, document, share, progress);

  share.listener = nullptr;
  for (const Compilation* point : std::span(points).subspan(1)) {
    if (tuning.cancelled) break;
    Document tuned = document;
    tuned.results = tuning.results;
    share.budget_seconds = options.budget_seconds * importance_of(*point) / whole;
    const Tuning more = tune_points(session, {point}, tuned, share, progress);
    tuning.results = more.results;
    tuning.results.curve = tuned.results.curve;
    tuning.candidates += more.candidates;
    tuning.seconds += more.seconds;
    tuning.cancelled = more.cancelled;
    append(tuning.faults, more.faults);
  }
  return tuning;
}

}  // namespace

Tuning tune(Session& session, const Compilation& compilation, const Document& document, const TuneOptions& options,
            const Progress& progress) {
  const bool whole = options.kernels.empty() && !options.chosen_only && !options.schedule;
  const Settings& settings = document.settings;
  std::vector<CompilationPtr> others;
  // Of a decoder, only the entry that is named is tuned, and only at the size that is given.
  if (whole && (settings.entry.empty() || settings.dimensions.empty())) {
    others = other_points(compilation, settings, document.decisions, progress);
  }
  std::vector<const Compilation*> points = {&compilation};
  for (const CompilationPtr& other : others) {
    if (settings.entry.empty() || other->import->entry == settings.entry) points.push_back(other.get());
  }
  return options.budget_seconds > 0 ? share_budget(session, points, document, options, progress)
                                    : tune_points(session, points, document, options, progress);
}

Results measure_schedule(Session& session, const Compilation& compilation, const Document& document, KernelId kernel,
                         const Schedule& schedule, const Progress& progress) {
  const Tuning tuning = tune(session, compilation, document, {.kernels = {kernel}, .schedule = schedule}, progress);
  progress.checkpoint();
  append(session.parts().warnings, tuning.faults);
  return tuning.results;
}

}  // namespace weft::tuner
