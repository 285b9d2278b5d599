// The workspace's verdicts on changes, its advice and its sweeps. As in workspace_device.cpp, a job reads only its
// snapshot, and uses `this` only in replies.

#include "format.h"
#include "retiming.h"
#include "workspace.h"

namespace weft::workbench {
namespace {

QString change_of_kernels(const project::Compilation& before, const project::Compilation& after) {
  if (before.kernel_of.size() == after.kernel_of.size()) return {};
  return QString("%1 became %2. ").arg(count_text(std::ssize(before.kernel_of), "kernel")).arg(after.kernel_of.size());
}

/// A user who has timed the model keeps its latency and its timeline after a change.
void renew_run(Workspace& workspace, const std::optional<project::Comparison>& verdict, const QString& message) {
  constexpr double slow_model_us = 1e6;  // Timing it again would keep the user waiting for minutes.
  const std::vector<project::Run>& runs = workspace.document().results.runs;
  if (runs.empty() || runs.back().median_us > slow_model_us || workspace.current_run()) return;
  time_after_verdict(workspace, verdict, message);
}

}  // namespace

advice::Options Workspace::advice_options() const {
  return {.data = data_ ? std::optional(*data_) : std::nullopt, .budget_seconds = budget_seconds};
}

void Workspace::judge(const QString& decision) {
  if (!previous_) return;
  const project::Contender before = *previous_;
  const QString start = decision + ": " + change_of_kernels(*before.compilation, *compilation_);
  if (project::fingerprint(*before.compilation, before.document) == fingerprint_) {
    return tell(start + "the kernels stay as they were.", Tone::warning);
  }
  if (!can_time()) return tell(start + "The change is not measured.");
  const auto work = [=, this, budget = budget_seconds](Snapshot& now, const Jobs::Job& job) -> Jobs::Reply {
    project::TuneOptions tuning = streaming({}, job);
    tuning.budget_seconds = budget;
    const bool same_shapes = before.compilation->import == now.compilation->import;
    const project::Judgement judgement =
        project::judge_change(*now.session, before, {now.compilation, now.document}, tuning,
                              same_shapes ? inputs_to_time(now) : project::Tensors(), job.progress);
    return [=, this] {
      adopt_results(judgement.results);
      const QString text = start + "The model is " + to_text(describe(judgement.comparison)) + '.';
      tell(text, tone_of(judgement.comparison));
      renew_run(*this, judgement.comparison, text);
    };
  };
  start_on_device("Measuring the change", "measure the change", work);
}

void Workspace::compare_with_previous() { judge(previous_edit_); }

void Workspace::advise() {
  const auto work = [this, options = advice_options()](Snapshot& now, const Jobs::Job& job) -> Jobs::Reply {
    return [this, fingerprint = now.fingerprint(),
            found = advice::advise(*now.session, {now.compilation, now.document}, options, job.progress)] {
      advice_ = {found.findings, {}, fingerprint};
      adopt_results(found.results);
      tell("Found " + count_text(std::ssize(found.findings), "thing") + " to try.", Tone::normal, false);
    };
  };
  start_on_device("Looking for what to try", "find what to try", work);
}

void Workspace::try_findings(std::optional<size_t> only) {
  const auto work = [this, only, findings = advice_.findings, options = advice_options()](
                        Snapshot& now, const Jobs::Job& job) -> Jobs::Reply {
    project::Contender model{now.compilation, now.document};
    const auto note = [&](const advice::Attempt& attempt) {
      job.send([this, attempt] {
        advice_.attempts[attempt.title] = attempt;
        tell(prose(describe(attempt)), Tone::normal, false);
        notify_soon(changed::results);
      });
    };
    QString outcome;
    std::optional<project::Comparison> verdict;
    const auto error = error_of([&] {
      if (only) {
        const advice::Attempt attempt = try_finding(*now.session, model, findings.at(*only), options, job.progress);
        note(attempt);
        outcome = prose(describe(attempt));
        if (attempt.kept) verdict = attempt.comparison;
        return;
      }
      const advice::Attempts all = try_all(*now.session, model, findings, options, note, job.progress);
      verdict = all.overall;
      outcome = "Tried " + count_text(std::ssize(all.each), "change") + ". " +
                (all.overall ? "The model is " + to_text(describe(*all.overall)) + '.' : "None made the model faster.");
    });
    // What was kept before a failure, or before the user cancelled, stays.
    return [=, this, title = only ? prose(findings.at(*only).title) : "Try all findings", before = now.document] {
      adopt_results(model.document.results);
      if (model.document.settings != before.settings || model.document.decisions != before.decisions) {
        already_judged_ = true;
        edit(title, {model.document.settings, model.document.decisions, model.compilation->import});
        already_judged_ = false;
      }
      if (error) return report_failure("try that", *error);
      tell(outcome);
      if (compilation_is_stale_) {
        after_compiling_ = [this, verdict, outcome] { renew_run(*this, verdict, outcome); };
      } else {
        renew_run(*this, verdict, outcome);
      }
    };
  };
  start_on_device("Trying", "try that", work);
}

void Workspace::sweep(project::SweepOptions options) {
  swept_ = {options.dimension, {}, fingerprint_};
  start_on_device("Sweeping", "sweep", [this, options](Snapshot& now, const Jobs::Job& job) mutable -> Jobs::Reply {
    options.listener = [&](const project::SweepPoint& point) {
      job.send([this, point] {
        swept_.points.push_back(point);
        notify_soon(changed::results);
      });
    };
    const auto points = project::sweep(*now.session, *now.compilation, now.document, options, job.progress);
    const std::optional<project::Baseline>& runtime = points.back().onnx_runtime;
    return [this, absence = runtime && !runtime->us ? runtime->note : ""] {
      if (!absence.empty()) tell("ONNX Runtime was not timed. " + prose(absence), Tone::warning);
    };
  });
}

}  // namespace weft::workbench
