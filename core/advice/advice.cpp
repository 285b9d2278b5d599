#include "advice/advice.h"

#include <algorithm>
#include <iterator>

#include "advice/findings.h"
#include "measure/ceilings.h"
#include "measure/check_data.h"
#include "support/error.h"
#include "support/units.h"
#include "tuner/roofline.h"

namespace weft::advice {
namespace {

using compiler::KernelId;
using measure::timer_for;
using measure::Verdict;

constexpr double longer_search_seconds = 10;
constexpr double proposal_seconds = 2;  // For the comparison of each.
constexpr double noisy_proposal_seconds = 8;
constexpr double slow_model_us = 1e6;  // Its last run ranks the findings, since another would take minutes.

const compiler::Tensors& inputs_of(const Options& options) {
  static const compiler::Tensors none;
  return options.data ? options.data->inputs : none;
}

bool same_program(const Contender& first, const Contender& second) {
  return fingerprint(*first.compilation, first.document) == fingerprint(*second.compilation, second.document);
}

/// Measures each of some rival proposals, and returns those worth showing.
std::vector<Finding> weigh(Session& session, const Contender& model, const measure::Timer& present,
                           const std::vector<Finding>& rivals, const Options& options, const Progress& progress) {
  std::vector<Finding> gains;
  std::vector<Finding> hidden;
  for (Finding finding : rivals) {
    try {
      const Contender changed = edited(session, model, finding.change, options, progress);
      if (same_program(changed, model)) continue;
      const measure::Timer proposed =
          timer_for(session, *changed.compilation, changed.document, inputs_of(options), progress);
      const measure::ComparisonOptions brief = {proposal_seconds, measure::bias_of(model.compilation->target)};
      Comparison result = measure::compare(proposed, present, brief, progress);
      // The later rivals are parts of the first, and their gains are smaller still.
      const bool is_first = finding.title == rivals.front().title;
      const auto is_lost_in_noise = [&] { return is_first && !result.decided && result.ratio * (1 + brief.bias) < 1; };
      if (is_lost_in_noise())
        result = measure::compare(proposed, present, {noisy_proposal_seconds, brief.bias}, progress);
      const bool noisy = is_lost_in_noise();
      const bool seemed_faster = result.verdict() == Verdict::faster;
      // A gain at the edge of what can be resolved must show twice, or trying it might well deny it.
      if (seemed_faster && result.high * (1 + brief.bias) > 1)
        result = measure::compare(proposed, present, brief, progress);
      const bool faster = result.verdict() == Verdict::faster;
      // New kernels that are yet untuned may be hiding a gain.
      if (!seemed_faster && !noisy && (result.verdict() == Verdict::slower || !unequally_tuned(changed, model)))
        continue;
      if (!accuracy_obstacle(session, changed, finding.change, options, progress).empty()) continue;
      if (faster) {
        finding.gain = result;
        finding.stake_us = result.other_us - result.us();
      } else {
        finding.why += seemed_faster ? " It was faster in one comparison of two."
                       : noisy       ? " It seemed faster, but the machine was too busy to be sure."
                                     : " It made no difference with its new kernels untuned.";
      }
      (faster ? gains : hidden).push_back(std::move(finding));
    } catch (const Error& error) {
      // A change that the compiler refuses is simply not advised.
      if (error.kind() != ErrorKind::unsupported && error.kind() != ErrorKind::invalid) throw;
    }
  }
  if (gains.empty() && !hidden.empty()) return {hidden.front()};
  // The change to all of them is worth showing only if no part of it gains nearly as much.
  const auto rivals_first = [&](const Finding& part) { return part.stake_us > 0.8 * gains.front().stake_us; };
  const bool first_is_all = gains.size() > 1 && gains.front().title == rivals.front().title;
  if (first_is_all && std::any_of(gains.begin() + 1, gains.end(), rivals_first)) gains.erase(gains.begin());
  return gains;
}

tuner::TuneOptions search_for(const Contender& model, const Change& change, const Options& options) {
  const compiler::Compilation& compilation = *model.compilation;
  tuner::TuneOptions search{.budget_seconds = options.budget_seconds};
  const bool longer = change.search == Change::Search::longer;
  if (longer && search.budget_seconds == 0) search.budget_seconds = longer_search_seconds;
  for (KernelId id = 0; id < std::ssize(compilation.kernels); ++id) {
    if (longer ? compilation.kernels[id].key == change.kernel
               : choice_of(compilation, model.document, id).basis == tuner::Basis::untuned) {
      search.kernels.push_back(id);
    }
  }
  return search;
}

Attempt try_search(Session& session, Contender& model, const Finding& finding, const Options& options,
                   const Progress& progress) {
  tuner::TuneOptions search = search_for(model, finding.change, options);
  if (search.kernels.empty()) return {.title = finding.title, .note = "It no longer applies."};
  const std::vector<KernelId> kernels = search.kernels;
  // Tuning all kernels takes in the other points of a range too.
  if (kernels.size() == model.compilation->kernels.size() && finding.change.kernel.empty()) search.kernels.clear();
  Contender tuned = model;
  tuned.document.results = tune(session, *model.compilation, model.document, search, progress).results;
  progress.checkpoint();

  Attempt attempt{.title = finding.title, .kept = true};
  if (same_program(tuned, model)) {
    attempt.note = "No faster schedule was found.";
  } else {
    attempt.comparison =
        compare(session, tuned, model, inputs_of(options), measure::ComparisonOptions().seconds, progress);
    attempt.kept = attempt.comparison->verdict() != Verdict::slower;
  }
  for (size_t i = 0; !attempt.kept && i < kernels.size(); ++i) {
    tuned.document.results.chosen[model.compilation->kernels[kernels[i]].key] =
        choice_of(*model.compilation, model.document, kernels[i]).schedule;
  }
  model = std::move(tuned);
  return attempt;
}

}  // namespace

Contender edited(Session& session, const Contender& model, const Change& change, const Options& options,
                 const Progress& progress) {
  Document document = model.document;
  change.edit(document);
  const compiler::Settings& before = model.document.settings;
  compiler::Settings for_import = document.settings;
  for_import.precision = before.precision;
  for_import.threads = before.threads;
  compiler::ImportPtr import = model.compilation->import;
  if (for_import != before) import = compiler::import_model(import->model, document.settings, inputs_of(options));
  const Target target = document.settings.threads == before.threads ? model.compilation->target
                                                                    : session.target_for(document, progress).target;
  const compiler::CompilationPtr compilation = compile(import, document, target, progress);
  document.results = session.recall(*compilation, document, progress);
  return {compilation, document};
}

std::string accuracy_obstacle(Session& session, const Contender& changed, const Change& change, const Options& options,
                              const Progress& progress) {
  if (!change.narrows) return "";
  const compiler::Compilation& compilation = *changed.compilation;
  const tuner::Verification check =
      verify(session, compilation, changed.document,
             measure::for_check(options.data ? *options.data : measure::random_data(*compilation.import), compilation),
             options.tolerance, progress);
  if (check.passed()) return "";
  return fmt::format("The model would fail verification, with an error of {}.",
                     format_value(check.error(), Unit::error));
}

Advice advise(Session& session, const Contender& model, const Options& options, const Progress& progress) {
  const compiler::Compilation& compilation = *model.compilation;
  Contender timed = model;
  tuner::Results& results = timed.document.results;
  // Any other model is timed at its typical shapes, whatever the data's are.
  const bool needs_data = !compilation.graph.controls.empty();
  const tuner::Run* known = needs_data ? nullptr : current_run(compilation, model.document);
  const bool reuses = known != nullptr && !known->timeline.empty() && known->median_us > slow_model_us;
  const tuner::Run run = reuses ? *known
                                : measure::bench(session, compilation, model.document, progress,
                                                 needs_data ? inputs_of(options) : compiler::Tensors());
  if (!reuses) results.runs.push_back(run);
  if (ceilings_of(compilation, results) == nullptr) {
    results.ceilings = measure::measure_ceilings(session, compilation, progress);
  }
  raise_ceilings(compilation, results);

  int64_t processors = compilation.target.processors;
  if (!compilation.target.is_gpu() && model.document.settings.threads > 0) {
    processors = session.target_for({.settings = {.target = "cpu"}}, progress).target.processors;
  }
  std::vector<Finding> findings;
  measure::Timer present;
  for (const std::vector<Finding>& rivals : proposals(timed, run, options, processors)) {
    if (!present) present = timer_for(session, compilation, model.document, inputs_of(options), progress);
    std::ranges::move(weigh(session, timed, present, rivals, options, progress), std::back_inserter(findings));
  }
  std::ranges::move(leads(timed, run, options), std::back_inserter(findings));
  std::ranges::stable_sort(findings, {}, [](const Finding& finding) {
    // Tuning, and timing on real inputs, may each change what the other leads are.
    const bool leads_the_way = finding.change.search == Change::Search::untuned || finding.kind == "random_inputs";
    return std::tuple(!finding.gain, !leads_the_way, -finding.stake_us);
  });
  return {std::move(findings), std::move(results)};
}

std::string describe(const Attempt& attempt) {
  if (!attempt.comparison) return fmt::format("{}: nothing changed. {}", attempt.title, attempt.note);
  return fmt::format("{}: {}. The model is {}.", attempt.title, attempt.kept ? "kept" : "undone",
                     describe(*attempt.comparison));
}

Attempt try_finding(Session& session, Contender& model, const Finding& finding, const Options& options,
                    const Progress& progress) {
  const Change& change = finding.change;
  if (!change.exists()) fail(ErrorKind::invalid, "the finding '{}' has no change that Weft can try", finding.title);
  if (!change.edit) return try_search(session, model, finding, options, progress);

  Contender changed = edited(session, model, change, options, progress);
  if (same_program(changed, model)) return {.title = finding.title, .note = "It no longer applies."};
  if (std::string obstacle = accuracy_obstacle(session, changed, change, options, progress); !obstacle.empty()) {
    return {.title = finding.title, .note = std::move(obstacle)};
  }
  measure::Judgement judgement =
      judge_change(session, model, changed, {.budget_seconds = options.budget_seconds}, inputs_of(options), progress);
  const bool faster = judgement.comparison.verdict() == Verdict::faster;
  changed.document.results = std::move(judgement.results);
  if (faster) model = std::move(changed);
  return {finding.title, faster, judgement.comparison};
}

Attempts try_all(Session& session, Contender& model, const std::vector<Finding>& findings, const Options& options,
                 const std::function<void(const Attempt&)>& listener, const Progress& progress) {
  const Contender beginning = model;
  Attempts attempts;
  const auto attempt = [&](const Finding& finding) -> const Attempt& {
    attempts.each.push_back(try_finding(session, model, finding, options, progress));
    if (listener) listener(attempts.each.back());
    return attempts.each.back();
  };
  std::vector<Change> slight;
  for (const Finding& finding : findings) {
    if (!finding.change.exists() || finding.change.asks) continue;
    const Attempt& done = attempt(finding);
    if (!done.kept && finding.change.edit && done.comparison && done.comparison->verdict() == Verdict::same) {
      slight.push_back(finding.change);
    }
  }
  if (slight.size() > 1) {
    const auto edit_all = [&](Document& document) {
      for (const Change& change : slight) change.edit(document);
    };
    attempt({.title = fmt::format("Make the {} changes together that made no difference alone", slight.size()),
             .change = {.edit = edit_all, .narrows = std::ranges::any_of(slight, &Change::narrows)}});
  }
  if (!same_program(model, beginning)) {
    attempts.overall =
        compare(session, model, beginning, inputs_of(options), measure::ComparisonOptions().seconds, progress);
  }
  return attempts;
}

}  // namespace weft::advice
