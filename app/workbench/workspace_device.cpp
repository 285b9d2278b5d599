// What the workspace does on the device's thread. A job there reads only its snapshot, and uses `this` only in replies.

#include <QScopedValueRollback>

#include "format.h"
#include "links.h"
#include "measure/check.h"
#include "measure/check_data.h"
#include "measure/found_sizes.h"
#include "project/importing.h"
#include "project/prepare.h"
#include "project/reduce.h"
#include "project/runs.h"
#include "retiming.h"
#include "support/file.h"
#include "tuner/client/worker.h"
#include "tuner/kernel_status.h"
#include "workspace.h"

namespace weft::workbench {
namespace {

using project::KernelId;

QString lines_of(const std::vector<std::string>& sentences) {
  return prose(to_texts(sentences).join('\n').toStdString());
}

QString unsupported_text(const std::vector<onnx::Unsupported>& unsupported) {
  const QString first = "Cannot compile: " + prose(unsupported.front().reason);
  if (unsupported.size() == 1) return first + ". The inspector shows what you can do.";
  return first + QString(". The inspector lists this and %1 more, and what you can do.").arg(unsupported.size() - 1);
}

QString verdict_text(const project::Verification& verification) {
  QStringList sentences{QString("The largest error against %1 is %2.")
                            .arg(to_text(verification.reference), error_text(verification.error()))};
  for (const project::OutputError& output : verification.outputs) {
    if (output.passed) continue;
    sentences << QString("%1 fails: %2.")
                     .arg(to_text(output.name),
                          output.note.empty() ? "its limit is " + error_text(output.limit) : prose(output.note));
  }
  return sentences.join(' ');
}

/// Has the model tuned and counted at the extents and the trip counts that the user's inputs lead to.
void take_found_sizes(Workspace& workspace, bool has_data) {
  if (!has_data || !workspace.compilation() || workspace.compilation()->graph.controls.empty() ||
      !workspace.device_obstacle().empty())
    return;
  const auto work = [&workspace](Workspace::Snapshot& now, const Jobs::Job& job) -> Jobs::Reply {
    project::forget_found_sizes(now.document.settings);
    return [&workspace, settings = measure::with_found_sizes(*now.session, *now.compilation, now.document,
                                                             now.data().inputs, job.progress)] {
      workspace.change_settings("Take the sizes that the inputs lead to", settings);
    };
  };
  workspace.start_on_device("Running the model", "find the sizes that the inputs lead to", work);
}

}  // namespace

project::Data Workspace::Snapshot::data() const {
  return own_data ? *own_data : project::random_data(*compilation->import);
}

void Workspace::Snapshot::add_run(const Progress& progress) {
  const project::Tensors inputs = inputs_to_time(*this);
  project::Run& run = project::add_run(*session, *compilation, document, inputs, progress);
  if (!inputs.empty()) run.label += " on your inputs";
}

void Workspace::start_on_device(const QString& title, const QString& what, DeviceWork work) {
  start(device_, title, what,
        [this, work = std::move(work),
         snapshot = Snapshot{session_, compilation_, document_, data_}](const Jobs::Job& job) mutable {
          Jobs::Reply reply = work(snapshot, job);
          for (const std::string& warning : snapshot.session->take_warnings()) {
            job.send([this, warning] { tell(prose(warning), Tone::warning); });
          }
          return reply;
        });
}

void Workspace::set_environment(const project::Environment& environment) {
  if (environment == session_->environment()) return;
  session_ = std::make_shared<project::Session>(environment);
  targets_.clear();
  if (import_) compile();
}

void Workspace::install_worker() {
  start_on_device("Copying Weft to the host", "copy Weft to the host",
                  [this](Snapshot& now, const Jobs::Job& job) -> Jobs::Reply {
                    client::install({.command = now.session->environment().worker}, job.progress);
                    return [this] {
                      tell("Weft is now on the host.", Tone::good);
                      session_ = std::make_shared<project::Session>(environment());
                      compile();
                    };
                  });
}

void Workspace::compile(const QString& decision) {
  compilation_is_stale_ = true;
  after_compiling_ = nullptr;
  obstacle_.clear();
  const auto work = [=, this, import = import_](Snapshot& now, const Jobs::Job& job) -> Jobs::Reply {
    const project::TargetOption target = now.session->target_for(now.document, job.progress);
    job.send([this, target, targets = now.session->targets(job.progress)] {
      targets_ = targets;
      device_obstacle_ = target.obstacle;
      notify(changed::document);
    });
    const auto pins = now.document.decisions.pins;
    now.compilation = project::prepare(*now.session, import, now.document, target.target, {}, job.progress).compilation;
    return [=, this] {
      if (now.document.decisions.pins != pins) document_.decisions.pins = now.document.decisions.pins;
      document_.results = now.document.results;
      if (document_.model_hash != import->model->source().hash) {
        const std::vector<std::string>& stale = now.compilation->stale_decisions;
        document_ = project::reconcile(*now.compilation, document_);
        unsaved_ = true;
        tell("The model has changed since the project was saved. " +
                 (stale.empty() ? "All decisions still apply." : "These decisions were dropped:\n" + lines_of(stale)),
             Tone::warning);
        if (document_.settings.quantisation) {
          tell(
              "The model has changed, and its quantisation was calibrated on the old weights. Measure it again under "
              "Precision.",
              Tone::warning);
        }
      }
      adopt_compilation(now.compilation);
      notify(changed::all & ~changed::model);
      if (!decision.isEmpty()) judge(decision);
      if (after_compiling_) std::exchange(after_compiling_, nullptr)();
    };
  };
  start_on_device("Compiling", "compile", [=, this](Snapshot& now, const Jobs::Job& job) -> Jobs::Reply {
    Jobs::Reply reply;
    bool worker_is_missing = false;
    const auto error = error_of([&] {
      try {
        reply = work(now, job);
      } catch (const protocol::NotInstalled&) {
        worker_is_missing = true;
        throw;
      }
    });
    if (!error) return reply;
    return [this, error, worker_is_missing] {
      const bool cancelled = error->kind() == ErrorKind::cancelled;
      obstacle_ = cancelled ? "Compiling was cancelled. Tune ▸ Compile Again starts it anew." : prose(error->what());
      adopt_compilation(nullptr);
      notify(changed::all & ~changed::model);
      const auto& unsupported = import_->onnx.unsupported;
      !cancelled && !worker_is_missing && !unsupported.empty() ? tell(unsupported_text(unsupported), Tone::bad)
                                                               : report_failure("compile", *error);
      if (worker_is_missing && on_missing_worker) on_missing_worker();
    };
  });
}

void Workspace::try_plugin(const std::string& path) {
  const auto work = [=, this, model = import_->model](Snapshot& now, const Jobs::Job& job) -> Jobs::Reply {
    const project::PluginCheck check = project::check_plugin(now.session->environment(), path, 4, job.progress);
    for (const project::KernelCheck& kernel : check.kernels) {
      if (!kernel.fault.empty()) fail(ErrorKind::failed, "{}: {}", kernel.kernel, kernel.fault);
    }
    project::Settings settings = now.document.settings;
    if (std::count(settings.plugins.begin(), settings.plugins.end(), path) == 0) settings.plugins.push_back(path);
    return [=, this, import = project::import_model(model, settings)] {
      if (settings == document_.settings) {
        import_ = import;
        notify(changed::model);
        compile();
      } else {
        edit("Add " + to_text(file_name(path)), {settings, document_.decisions, import});
      }
      after_compiling_ = [=, this] {
        const std::vector<KernelId> kernels = kernels_using(*compilation_, check);
        tell(QString("The plugin passes its check, and affects %1.").arg(count_text(std::ssize(kernels), "kernel")),
             Tone::good);
        if (!kernels.empty() && can_measure()) tune(kernels);
      };
    };
  };
  start_on_device("Checking the plugin", "use the plugin", work);
}

void Workspace::adopt_results(project::Results results) {
  document_.results = std::move(results);
  unsaved_ = true;
  notify_soon(changed::results | changed::document);
}

void Workspace::keep(project::Verification verification, const std::string& fingerprint) {
  verification.fingerprint = fingerprint;
  document_.results.verification = std::move(verification);
  unsaved_ = true;
  notify(changed::checks | changed::document);
}

project::TuneOptions Workspace::streaming(const std::vector<KernelId>& kernels, const Jobs::Job& job) {
  return {.kernels = kernels, .listener = [this, job](const project::TuneEvent& event) {
            job.send([this, event] {
              adopt_results(event.results);
              ++device_activity_.candidates;
            });
          }};
}

void Workspace::judge_error(const QString& decision, bool trace) {
  if (!device_obstacle_.empty()) return tell(decision + ": the error is not measured.");
  start_on_device("Verifying", "verify", [=, this](Snapshot& now, const Jobs::Job& job) -> Jobs::Reply {
    const project::Data data = project::for_check(now.data(), *now.compilation);
    const auto result = project::verify(*now.session, *now.compilation, now.document, data, 0, job.progress);
    std::optional<project::AccuracyTrace> traced;
    if (trace) traced = project::trace_accuracy(*now.session, *now.compilation, now.document, data, 0, job.progress);
    return [=, this, fingerprint = now.fingerprint()] {
      accuracy_ = traced;
      keep(result, fingerprint);
      tell(decision + ": " + verdict_text(result), result.passed() ? Tone::good : Tone::warning);
    };
  });
}

void Workspace::tune(const std::vector<KernelId>& kernels) {
  accuracy_.reset();
  const auto work = [=, this, budget = budget_seconds, timed = can_time()](Snapshot& now,
                                                                           const Jobs::Job& job) -> Jobs::Reply {
    project::TuneOptions options = streaming(kernels, job);
    options.budget_seconds = budget;
    const project::Contender before{now.compilation, now.document};
    const std::string fingerprint = now.fingerprint();
    const project::ModelTuning tuned = tune_model(*now.session, before, options, job.progress);
    const project::Tuning& tuning = tuned.tuning;
    now.compilation = tuned.compilation;
    now.document.results = tuning.results;
    job.send([this, tuned, recompiled = tuned.compilation != before.compilation] {
      adopt_results(tuned.tuning.results);
      if (!recompiled) return;
      adopt_compilation(tuned.compilation);
      notify(changed::all & ~changed::model);
    });

    QString text = QString("%1 after %2, with %3 measured.")
                       .arg(tuning.cancelled ? "Tuning stopped" : "Tuning finished", duration_text(tuning.seconds),
                            count_text(tuning.candidates, "new candidate"));
    for (const project::ChoiceTrial& trial : tuned.trials) {
      if (trial.kept) text += " It set " + prose(title_of(trial)) + '.';
    }
    std::optional<project::Comparison> verdict;
    if (now.fingerprint() == fingerprint) {
      text += " The schedules stay as they were.";
    } else if (timed && !tuning.cancelled) {
      verdict = project::compare(*now.session, {now.compilation, now.document}, before, inputs_to_time(now),
                                 project::ComparisonOptions().seconds, job.progress);
      text += " The model is " + to_text(describe(*verdict)) + '.';
    }
    return [=, this] {
      tell(text, verdict ? tone_of(*verdict) : Tone::normal);
      if (!tuning.faults.empty()) tell(lines_of(tuning.faults), Tone::bad);
      if (!tuning.cancelled && kernels.empty() && timed) time_after_verdict(*this, verdict, text);
    };
  };
  start_on_device("Tuning", "tune", work);
  device_activity_.tuning = true;
  notify(changed::activity | changed::results | changed::checks);
}

void Workspace::measure_candidate(KernelId kernel, const project::Schedule& schedule) {
  start_on_device("Measuring", "measure", [=, this](Snapshot& now, const Jobs::Job& job) -> Jobs::Reply {
    return [=, this,
            results = project::measure_schedule(*now.session, *now.compilation, now.document, kernel, schedule,
                                                job.progress)] {
      adopt_results(results);
      if (kernel == kernel_) select_candidate(schedule);
      for (const project::Trial& trial : project::trials_of(*compilation_, document_, kernel)) {
        if (trial.schedule != schedule) continue;
        const QString outcome = trial.outcome == project::Outcome::measured
                                    ? time_text(trial.time.median)
                                    : to_text(std::string(name_of(trial.outcome)));
        tell(QString("%1: %2. %3").arg(to_text(to_string(schedule)), outcome, prose(trial.reason)).trimmed(),
             trial.reason.empty() ? Tone::normal : Tone::warning);
      }
    };
  });
}

void Workspace::measure_baselines(const std::vector<KernelId>& kernels) {
  const auto work = [=, this](Snapshot& now, const Jobs::Job& job) -> Jobs::Reply {
    return [this,
            results = project::measure_baselines(*now.session, *now.compilation, now.document, kernels, job.progress)] {
      adopt_results(results);
      tell("Measured the baselines.", Tone::normal, false);
    };
  };
  start_on_device("Measuring baselines", "measure the baselines", work);
}

void Workspace::record_run() {
  start_on_device("Timing the model", "time the model", [this](Snapshot& now, const Jobs::Job& job) -> Jobs::Reply {
    now.add_run(job.progress);
    return [this, results = now.document.results] {
      adopt_results(results);
      const project::Run& run = results.runs.back();
      if (current_run() && !selection_ && kernel_ >= 0) {
        const std::vector<double> times = times_in(run, *compilation_);
        kernel_ = static_cast<KernelId>(std::ranges::max_element(times) - times.begin());
        candidate_.reset();
        notify(changed::selection);
      }
      tell(QString("The model takes %1 on %2.").arg(time_text(run.median_us), to_text(run.device)), Tone::normal,
           false);
    };
  });
}

void Workspace::measure_onnx_runtime() {
  const auto work = [this](Snapshot& now, const Jobs::Job& job) -> Jobs::Reply {
    const auto baseline = project::measure_onnx_runtime(*now.session, *now.compilation, now.document, job.progress);
    now.add_run(job.progress);
    now.document.results.runs.back().baselines.push_back(baseline);
    return [this, results = now.document.results] { adopt_results(results); };
  };
  start_on_device("Timing ONNX Runtime", "time ONNX Runtime", work);
}

void Workspace::rename_run(size_t run, const std::string& label) {
  document_.results.runs[run].label = label;
  unsaved_ = true;
  notify(changed::results | changed::document);
}

void Workspace::use_data(const std::string& path) {
  const auto work = [this, path, old = import_, settings = document_.settings](const Jobs::Job&) -> Jobs::Reply {
    std::shared_ptr<const project::Data> data;
    project::Settings fitted = settings;
    project::ImportPtr import = old;
    if (!path.empty()) {
      data = std::make_shared<const project::Data>(project::read_data(*old->model, settings, path));
      import = project::import_for_inputs(*old, data->inputs, fitted);
    }
    return [=, this] {
      data_ = data;
      data_path_ = path;
      document_.results.verification.reset();
      accuracy_.reset();
      if (data && !data->notes.empty()) tell(lines_of(data->notes), Tone::warning);
      for (const std::string& tensor : data ? fitted.start : std::vector<std::string>()) {
        if (type_text(*import, tensor) == type_text(*old, tensor)) continue;
        tell(
            QString("The data has %1 as %2. Set the shapes to match.").arg(to_text(tensor), type_text(*import, tensor)),
            Tone::warning);
      }
      if (dimensions_text(*import) != dimensions_text(*old)) {
        edit("Take the shapes of " + to_text(file_name(path)), {fitted, document_.decisions, import});
        after_compiling_ = [this] { take_found_sizes(*this, data_ != nullptr); };
      } else if (!device_.busy()) {
        take_found_sizes(*this, data != nullptr);
      }
      notify(changed::checks);
    };
  };
  start(files_, "Reading the inputs", "use these inputs", work);
}

void Workspace::verify() {
  start_on_device("Verifying", "verify", [this](Snapshot& now, const Jobs::Job& job) -> Jobs::Reply {
    return [this, fingerprint = now.fingerprint(),
            result = project::verify(*now.session, *now.compilation, now.document,
                                     project::for_check(now.data(), *now.compilation), 0, job.progress)] {
      keep(result, fingerprint);
      if (result.passed()) return tell("The model is right. " + verdict_text(result), Tone::good);
      tell(verdict_text(result) + " The Accuracy panel finds the first kernel that diverges.", Tone::bad);
    };
  });
}

void Workspace::trace_accuracy() {
  start_on_device("Tracing accuracy", "trace accuracy", [this](Snapshot& now, const Jobs::Job& job) -> Jobs::Reply {
    return [this, trace = project::trace_accuracy(*now.session, *now.compilation, now.document,
                                                  project::for_check(now.data(), *now.compilation), 0, job.progress)] {
      accuracy_ = trace;
      notify(changed::checks);
    };
  });
}

void Workspace::reduce(const std::string& folder) {
  start_on_device(
      "Reducing the model", "reduce the model", [=, this](Snapshot& now, const Jobs::Job& job) -> Jobs::Reply {
        return [this, reduction = project::reduce(*now.session, *now.compilation, now.document,
                                                  project::for_check(now.data(), *now.compilation).inputs, folder, 0,
                                                  job.progress)] {
          tell(to_text(describe(reduction) + " Saved " + reduction.files[0] + ", with its model and its inputs."));
        };
      });
}

void Workspace::apply_remedy() {
  std::set<std::string> tensors = accuracy_.value().remedy.value().tensors;
  decide("Keep " + count_text(std::ssize(tensors), "tensor") + " in float32",
         [&](project::Decisions& decisions) { decisions.keep_in_float32.merge(tensors); });
}

void Workspace::calibrate() {
  start_on_device("Calibrating", "calibrate", [this](Snapshot& now, const Jobs::Job& job) -> Jobs::Reply {
    return [this,
            kept = project::calibrate(*now.session, *now.compilation, now.document, now.data().inputs, job.progress)] {
      const QScopedValueRollback judged(already_judged_, true);
      decide("Calibrate", [&](project::Decisions& decisions) {
        for (const project::OutOfRange& each : kept) decisions.keep_in_float32.insert(each.tensor);
      });
      tell(to_text(measure::describe(kept)), Tone::good);
    };
  });
}

void Workspace::export_library(const std::string& folder, const std::string& name) {
  start_on_device("Exporting", "export", [=, this](Snapshot& now, const Jobs::Job& job) -> Jobs::Reply {
    const project::ExportOptions options{folder, name, now.data()};
    return [this, fingerprint = now.fingerprint(),
            done = project::export_library(*now.session, *now.compilation, now.document, options, job.progress)] {
      const QString text =
          QString("Exported lib%1.so and its files (%2) to %3. ")
              .arg(to_text(done.name), bytes_text(static_cast<double>(done.bytes)), to_text(done.folder));
      if (!done.check) return tell(text + "It was not run: " + to_text(done.note), Tone::warning);
      keep(*done.check, fingerprint);
      tell(text + "It was loaded and run. " + verdict_text(*done.check), done.check->passed() ? Tone::good : Tone::bad);
    };
  });
}

}  // namespace weft::workbench
