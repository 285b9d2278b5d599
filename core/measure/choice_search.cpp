#include "measure/choice_search.h"

#include <algorithm>
#include <limits>

#include "compiler/choice_points.h"
#include "compiler/earlier_kernels.h"
#include "compiler/points.h"
#include "measure/parts.h"
#include "passes/filter_codes.h"
#include "passes/slice_early.h"
#include "support/error.h"
#include "support/units.h"

namespace weft::measure {
namespace {

using compiler::ChoiceFamily;
using tuner::ChoiceTrial;

// Without a budget, the search has this long, and less where the schedules have taken long.
constexpr double usual_seconds = 20;
constexpr double latest_end_seconds = 45;
constexpr size_t usual_trials = 12;
/// Of a budget, if there are choice points. The rest is for them.
constexpr double schedules_share = 0.7;
constexpr double comparison_seconds = 2;
/// A comparison runs the two models at least this often in all.
constexpr double fewest_runs = 14;

/// A kernel's time alone, in microseconds; 0 if it has none.
double time_of(const Contender& model, KernelId kernel) {
  return choice_of(*model.compilation, model.document, kernel).time.value_or(Timing()).median;
}

/// The times of the launches that `side` has and `other` lacks. It is infinite if one of them could not be timed.
double own_time(const Contender& side, const Contender& other) {
  std::map<std::string_view, int64_t> shared;
  for (const ModelKernel& kernel : other.compilation->kernels) shared[kernel.key] = std::ssize(kernel.groups);
  double total = 0;
  for (KernelId id = 0; id < std::ssize(side.compilation->kernels); ++id) {
    const ModelKernel& kernel = side.compilation->kernels[id];
    const int64_t launches = std::ssize(kernel.groups) - shared[kernel.key];
    if (launches <= 0) continue;
    const double us = time_of(side, id);
    if (us == 0) return std::numeric_limits<double>::infinity();
    total += static_cast<double>(launches) * us;
  }
  return total;
}

/// Whether the user has left all of the family's points alone, and tuning has not tried it.
bool is_open(const ChoiceFamily& family, const Decisions& decisions, const std::vector<ChoiceTrial>& trials) {
  if (family.kind == passes::codes_choice || family.kind == passes::slice_choice) return false;
  return std::ranges::none_of(family.tensors, [&](const std::string& tensor) {
    const auto covers = [&](const ChoiceTrial& trial) {
      return trial.kind == family.kind && std::ranges::count(trial.tensors, tensor) > 0;
    };
    return compiler::decision_on(decisions, family.kind, tensor) || std::ranges::any_of(trials, covers);
  });
}

class ChoiceSearch {
 public:
  ChoiceSearch(Session& session, Contender& model, double seconds, const Judge& judge, tuner::Tuning& tuning,
               const Progress& progress)
      : session_(session),
        model_(model),
        seconds_(seconds),
        judge_(judge),
        tuning_(tuning),
        progress_(progress),
        target_(model.compilation->target),
        context_(tuner::choice_context(*model.compilation->import, model.document.settings, target_)) {}

  void run(size_t most_trials) {
    for (double longest = 0; choice_trials_of(*model_.compilation, model_.document).size() < most_trials;) {
      const std::optional<ChoiceFamily> family = costliest_open_family();
      if (!family || seconds_left() <= std::max(longest, fewest_runs * model_us_ / 1e6)) return;
      const Stopwatch watch;
      ChoiceTrial trial = try_reversed(*family);
      model_.document.results.choices[context_].push_back(std::move(trial));
      cache_choice_trials(session_, *model_.compilation, model_.document, progress_);
      longest = std::max(longest, watch.seconds());
    }
  }

 private:
  double seconds_left() const { return seconds_ - watch_.seconds(); }

  std::optional<ChoiceFamily> costliest_open_family() {
    const Compilation& compilation = *model_.compilation;
    std::vector<double> times(compilation.kernels.size());
    for (KernelId id = 0; id < std::ssize(times); ++id) times[id] = time_of(model_, id);
    model_us_ = 0;
    for (const KernelId id : compilation.kernel_of) model_us_ += times[id];

    const std::vector<ChoiceTrial> trials = choice_trials_of(compilation, model_.document);
    std::optional<ChoiceFamily> costliest;
    // Even if a cheaper family gained a third, no comparison could show it.
    double highest = 3 * bias_of(target_) * model_us_;
    for (ChoiceFamily& family : choice_families(compilation)) {
      double cost = 0;
      for (const fusion::GroupId group : family.groups) cost += times[compilation.kernel_of[group]];
      if (cost <= highest || !is_open(family, model_.document.decisions, trials)) continue;
      highest = cost;
      costliest = std::move(family);
    }
    return costliest;
  }

  ChoiceTrial try_reversed(const ChoiceFamily& family) {
    ChoiceTrial trial{family.kind, !family.on,
                      tensors_to_reverse(*model_.compilation, model_.document.decisions, family)};
    progress_.report("Trying " + title_of(trial));
    try {
      Contender changed = with(trial);
      trial.note = screen(changed);
      if (!trial.note.empty()) return trial;
      trial.comparison = judge_(changed, model_);
      if (trial.comparison->verdict() != Verdict::faster) return trial;
      trial.note = difference_in_outputs(changed);
      trial.kept = trial.note.empty();
      if (trial.kept) adopt(std::move(changed));
    } catch (const Error& error) {
      // The model runs as it is, so an alternative that cannot be built or loaded costs only its trial.
      if (error.kind() == ErrorKind::cancelled) throw;
      trial.note = error.what();
      if (error.kind() == ErrorKind::internal) session_.parts().warnings.push_back(title_of(trial) + ": " + trial.note);
    }
    return trial;
  }

  /// The model as it would be if the trial were kept.
  Contender with(ChoiceTrial trial) const {
    trial.kept = true;
    Document document = model_.document;
    document.results.choices[context_].push_back(std::move(trial));
    CompilationPtr compilation = compile(model_.compilation->import, document, target_, progress_);
    document.results.choices = model_.document.results.choices;
    return {std::move(compilation), std::move(document)};
  }

  /// Tunes the new kernels. Returns why the whole model is not worth loading and timing; empty if it is.
  std::string screen(Contender& changed) {
    const Compilation& compilation = *changed.compilation;
    for (const auto& [key, pin] : model_.document.decisions.pins) {
      if (has_kernel(*model_.compilation, key) && !has_kernel(compilation, key)) {
        return fmt::format("it would replace {}, which is pinned", pin.kernel);
      }
    }
    const double removed = own_time(model_, changed);
    if (removed == 0 && own_time(changed, model_) == 0) return "it changes no kernel";

    std::vector<KernelId> added;
    for (KernelId id = 0; id < std::ssize(compilation.kernels); ++id) {
      if (!has_kernel(*model_.compilation, compilation.kernels[id].key)) added.push_back(id);
    }
    // On a GPU, kernels may overlap, so a larger sum can still make a faster model. On a CPU they run in turn.
    const double limit = target_.is_gpu() ? 1.3 * removed : removed - bias_of(target_) * model_us_ / 2;
    const double search_seconds = std::max(target_.is_gpu() ? 1.5 : 3, seconds_left() / 12);
    tune_kernels(changed, {.kernels = added, .chosen_only = true});
    if (own_time(changed, model_) < 1.5 * limit) tune_kernels(changed, {added, search_seconds});

    const double us = own_time(changed, model_);
    if (us <= limit) return "";
    if (us == std::numeric_limits<double>::infinity()) return "one of its kernels could not be timed";
    return fmt::format("its kernels take {}, in place of {}", format_value(us, Unit::microseconds),
                       format_value(removed, Unit::microseconds));
  }

  void tune_kernels(Contender& changed, const tuner::TuneOptions& options) {
    if (options.kernels.empty()) return;
    const tuner::Tuning more = tune(session_, *changed.compilation, changed.document, options, progress_);
    progress_.checkpoint();
    if (!more.faults.empty()) fail(ErrorKind::internal, "{}", more.faults.front());
    tuning_.candidates += more.candidates;
    changed.document.results = more.results;
    changed.document.results.curve = model_.document.results.curve;
  }

  /// Each kernel has been checked alone. This checks the stage that was overruled.
  std::string difference_in_outputs(const Contender& changed) const {
    Data data = random_data(*model_.compilation->import);
    data.expected = measure::run(session_, *model_.compilation, model_.document, data.inputs, progress_);
    const Verification check = verify(session_, *changed.compilation, changed.document, data, 0, progress_);
    return check.passed() ? "" : "it is faster, but its outputs differ by " + format_value(check.error(), Unit::error);
  }

  void adopt(Contender changed) {
    Results& results = changed.document.results;
    for (const ModelKernel& kernel : model_.compilation->kernels) {
      if (!has_kernel(*changed.compilation, kernel.key)) results.chosen.erase(kernel.key);
    }
    // The schedules that were compared are the ones to keep.
    for (KernelId id = 0; id < std::ssize(changed.compilation->kernels); ++id) {
      const tuner::Choice choice = choice_of(*changed.compilation, changed.document, id);
      if (choice.basis == tuner::Basis::pinned || !choice.time) continue;
      results.chosen.try_emplace(changed.compilation->kernels[id].key, choice.schedule);
    }
    model_ = std::move(changed);
  }

  Session& session_;
  Contender& model_;
  double seconds_;
  const Judge& judge_;
  tuner::Tuning& tuning_;
  const Progress& progress_;
  Target target_;
  std::string context_;
  Stopwatch watch_;
  double model_us_ = 0;  ///< The sum of the kernels' times.
};

/// Times the two in turns. The present model stays loaded from one comparison to the next.
Judge paired_judge(Session& session, const Progress& progress) {
  return [&session, &progress, loaded = CompilationPtr(), timer = Timer()](const Contender& changed,
                                                                           const Contender& present) mutable {
    if (loaded != present.compilation) {
      timer = nullptr;
      timer = timer_for(session, *present.compilation, present.document, {}, progress);
      loaded = present.compilation;
    }
    const Timer proposed = timer_for(session, *changed.compilation, changed.document, {}, progress);
    const ComparisonOptions options = {comparison_seconds, bias_of(present.compilation->target)};
    const Comparison first = compare(proposed, timer, options, progress);
    // Of many trials, one may win by chance, so a gain must show twice.
    return first.verdict() == Verdict::faster ? compare(proposed, timer, options, progress) : first;
  };
}

/// A range of shapes, like a decoder, is tuned at several points, which must share their weights and so their choices.
bool searches_choices(const Compilation& compilation, const tuner::TuneOptions& options) {
  const bool whole = options.kernels.empty() && !options.chosen_only && !options.schedule;
  return whole && !options.schedules_only && compilation.target.backend != Backend::sim &&
         !compilation.import->decoder && !compilation.choice_points.empty() &&
         compiler::first_point(compilation.import->onnx).empty();
}

/// Takes up the cache's trials if the document has none. If the cache has none, the device or Weft itself may have
/// changed since the document's were made, so those that were not kept are open again.
void resume(Session& session, Contender& model, const Progress& progress) {
  const CompilationPtr compilation = model.compilation;
  Document& document = model.document;
  const std::string context = tuner::choice_context(*compilation->import, document.settings, compilation->target);
  std::vector<ChoiceTrial> cached =
      cached_choice_trials(session, *compilation->import, document.settings, compilation->target, progress);
  if (const auto own = document.results.choices.find(context); own != document.results.choices.end()) {
    if (cached.empty()) std::erase_if(own->second, [](const ChoiceTrial& trial) { return !trial.kept; });
    return;
  }
  if (cached.empty() || !document.decisions.pins.empty()) return;
  const bool changes = std::ranges::any_of(cached, &ChoiceTrial::kept);
  document.results.choices[context] = std::move(cached);
  if (!changes) return;
  model.compilation = compile(compilation->import, document, compilation->target, progress);
}

}  // namespace

void search_choices(Session& session, Contender& model, double seconds, size_t most_trials, const Judge& judge,
                    tuner::Tuning& tuning, const Progress& progress) {
  ChoiceSearch(session, model, seconds, judge, tuning, progress).run(most_trials);
}

ModelTuning tune_model(Session& session, const Contender& model, const tuner::TuneOptions& options,
                       const Progress& progress) {
  if (!searches_choices(*model.compilation, options)) {
    return {tune(session, *model.compilation, model.document, options, progress), model.compilation};
  }
  const Stopwatch watch;
  Contender tuned = model;
  resume(session, tuned, progress);
  tuner::TuneOptions schedules = options;
  schedules.budget_seconds *= schedules_share;
  // The listener knows kernels by their places in the caller's compilation.
  if (tuned.compilation != model.compilation) schedules.listener = nullptr;
  tuner::Tuning tuning = tune(session, *tuned.compilation, tuned.document, schedules, progress);
  if (tuning.cancelled || !tuning.faults.empty()) return {std::move(tuning), tuned.compilation};

  tuned.document.results = tuning.results;
  const CompilationPtr before = tuned.compilation;
  const auto earlier_trials = std::ssize(choice_trials_of(*before, tuned.document));
  const bool budgeted = options.budget_seconds > 0;
  const double seconds = budgeted ? options.budget_seconds - tuning.seconds
                                  : std::min(usual_seconds, latest_end_seconds - watch.seconds());
  const Stopwatch search;
  try {
    search_choices(session, tuned, seconds, budgeted ? std::numeric_limits<size_t>::max() : usual_trials,
                   paired_judge(session, progress), tuning, progress);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::cancelled) throw;
    tuning.cancelled = true;
  }
  tuning.results = tuned.document.results;

  // What is left goes to the schedules again, since the new kernels had only a short search.
  schedules = {.budget_seconds = budgeted ? seconds - search.seconds() : 0};
  if (!tuning.cancelled && (budgeted ? schedules.budget_seconds > 1 : tuned.compilation != before)) {
    tuner::Tuning more = tune(session, *tuned.compilation, tuned.document, schedules, progress);
    more.results.curve = tuning.results.curve;
    more.candidates += tuning.candidates;
    more.seconds = tuning.seconds;
    tuning = std::move(more);
  }
  tuning.seconds += search.seconds();
  std::vector<ChoiceTrial> trials = choice_trials_of(*tuned.compilation, tuned.document);
  trials.erase(trials.begin(), trials.begin() + earlier_trials);
  return {std::move(tuning), tuned.compilation, std::move(trials)};
}

}  // namespace weft::measure
