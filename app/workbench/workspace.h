#pragma once

#include <QPointer>
#include <QTimer>
#include <QUndoStack>

#include "compiler/difference.h"
#include "jobs.h"
#include "project/project.h"
#include "subject.h"
#include "theme.h"

namespace weft::workbench {

/// The parts of a workspace that a listener may follow, as bits.
namespace changed {
inline constexpr unsigned model = 1;  ///< The import.
inline constexpr unsigned compilation = 2;
inline constexpr unsigned results = 4;
inline constexpr unsigned selection = 8;
inline constexpr unsigned checks = 16;    ///< The data, the verification, the accuracy trace or the differences.
inline constexpr unsigned document = 32;  ///< Its path, settings or decisions.
inline constexpr unsigned activity = 64;
inline constexpr unsigned log = 128;
inline constexpr unsigned all = 255;
}  // namespace changed

struct Message {
  QString text;
  Tone tone = Tone::normal;
  bool prominent = false;  ///< It answers what the user asked for, and shows above the graph as well as in the log.
  QString time;
};

/// The job that the user waits for.
struct Activity {
  QString title;
  ProgressReport report;
  bool tuning = false;
  int64_t candidates = 0;
};

/// Where a document comes from.
struct Origin {
  std::string source;      ///< A model or a project.
  std::string model;       ///< Where the project's model is now, if it has moved.
  bool recovered = false;  ///< `source` is what a crash left of unsaved work,
  std::string project;     ///< on this project, if it had a file.
};

/// The findings, and what came of trying them.
struct Advised {
  std::vector<advice::Finding> findings;
  std::map<std::string, advice::Attempt> attempts;  ///< By title.
  std::string fingerprint;                          ///< Of the model that they are about; empty if none was asked for.
};

struct Swept {
  std::string dimension;
  std::vector<project::SweepPoint> points;
  std::string fingerprint;
};

inline Tone tone_of(const project::Comparison& comparison) {
  const project::Verdict verdict = comparison.verdict();
  return verdict == project::Verdict::faster   ? Tone::good
         : verdict == project::Verdict::slower ? Tone::warning
                                               : Tone::normal;
}

/// All that the window shows, and all that it can do. Its long operations return at once, run on other threads, and
/// end in a change or a message. A failure leaves the work as it was.
class Workspace {
 public:
  explicit Workspace(project::Environment environment = {});

  /// Calls `listener` after each change to one of `parts`, for as long as `owner` lives.
  void listen(QObject* owner, unsigned parts, std::function<void(unsigned)> listener);
  /// Asked when a project's model is not where the project says.
  std::function<void(const Origin&, const std::string& model)> on_missing_model;

  /// Asked when the worker's host has no Weft of this version.
  std::function<void()> on_missing_worker;
  /// Brings the panel of this title forward.
  std::function<void(const QString&)> show_panel;

  // The document.

  void open(const Origin& origin);
  void close();
  bool save(const std::string& path);
  const project::Document& document() const { return document_; }
  const Origin& origin() const { return origin_; }
  /// Empty until the project is saved.
  const std::string& project_path() const { return project_path_; }
  bool modified() const { return unsaved_ || !history_.isClean(); }

  /// Null while no model is open.
  const project::ImportPtr& import() const { return import_; }
  /// Null until the model is compiled. While it is compiled again, the earlier one stays.
  const project::CompilationPtr& compilation() const { return compilation_; }
  /// Why there is no compilation, if that is not just a matter of waiting.
  const QString& obstacle() const { return obstacle_; }
  /// One for each kernel.
  const std::vector<project::Choice>& choices() const { return choices_; }
  /// The latest run that timed exactly the present kernels.
  const project::Run* current_run() const;
  /// Of the present kernels. A figure that was measured with another is out of date.
  const std::string& fingerprint() const { return fingerprint_; }

  // Edits, each one step of `history`.

  void change_settings(const QString& description, const project::Settings& settings);
  /// Checks a file of Weft Script, compiles the model with it as it now is, and tunes the kernels that it bears on.
  void try_plugin(const std::string& path);
  void split(const std::string& tensor, project::Reach reach = project::Reach::all_repeats);
  void fuse(const std::string& tensor, project::Reach reach = project::Reach::all_repeats);
  /// Takes back a split or a forced fusion.
  void reset_fusion(const std::string& tensor, project::Reach reach = project::Reach::all_repeats);
  /// Sets a choice point. Without an answer, it takes the user's own back.
  void choose(const std::string& kind, const std::string& tensor, std::optional<bool> on, project::Reach reach);
  void keep_in_float32(fusion::GroupId group, bool keep, project::Reach reach = project::Reach::all_repeats);
  bool is_kept_in_float32(fusion::GroupId group) const;
  /// Without a schedule, it takes the pin away.
  void pin(project::KernelId kernel, const std::optional<project::Schedule>& schedule);
  QUndoStack& history() { return history_; }

  // The selection.

  void select(const Subject& subject);
  /// Selects one of its groups, unless one is selected.
  void select_kernel(project::KernelId kernel);
  /// Goes back to the selection before this one.
  void select_previous();
  bool has_previous_selection() const { return !visited_.empty(); }
  void select_candidate(const project::Schedule& schedule);
  const Subject& selection() const { return selection_; }
  /// The selection's kernel, else the last that was selected, else the largest. -1 if there are none.
  project::KernelId kernel() const { return kernel_; }
  /// Of that kernel: the selected candidate, else the one that it runs.
  const project::Schedule& candidate() const;

  // The device.

  const project::Environment& environment() const { return session_->environment(); }
  void set_environment(const project::Environment& environment);
  /// Copies Weft to the worker's host.
  void install_worker();
  const std::vector<project::TargetOption>& targets() const { return targets_; }
  /// Why nothing can run on the target; empty if it can.
  const std::string& device_obstacle() const { return device_obstacle_; }
  /// Every edit does this. After a `decision`, it gives the verdict on it.
  void compile(const QString& decision = {});
  /// The operations below need this.
  bool ready() const { return compilation_ && !busy(); }
  bool can_measure() const { return ready() && device_obstacle_.empty(); }

  /// No kernels means all.
  void tune(const std::vector<project::KernelId>& kernels);
  double budget_seconds = 0;  ///< 0 lets tuning end by itself.
  void measure_candidate(project::KernelId kernel, const project::Schedule& schedule);
  void measure_baselines(const std::vector<project::KernelId>& kernels);
  void measure_onnx_runtime();
  /// Times the whole model, and keeps that as a run.
  void record_run();
  void rename_run(size_t run, const std::string& label);
  void export_library(const std::string& folder, const std::string& name);

  /// Gives the verdict on the last edit, whatever it was.
  void compare_with_previous();
  bool can_compare_with_previous() const { return can_measure() && previous_; }
  void advise();
  const Advised& advice() const { return advice_; }
  /// Tries one finding, or all. What is kept is one step of the history.
  void try_findings(std::optional<size_t> only);
  void sweep(project::SweepOptions options);
  const Swept& swept() const { return swept_; }

  /// Checks run on these inputs from now on, and the model takes their shapes. An empty path means random inputs.
  void use_data(const std::string& path);
  const std::string& data_path() const { return data_path_; }
  void verify();
  void trace_accuracy();
  /// Keeps in float32 what the latest trace advises.
  void apply_remedy();
  /// Keeps in float32 what leaves float16's range on the inputs in use, which must be the user's.
  void calibrate();
  /// The latest, while it is of the present kernels.
  std::optional<project::Verification> verification() const;
  const std::optional<project::AccuracyTrace>& accuracy() const { return accuracy_; }
  /// Shrinks a model that fails verification, and writes what is left into a folder.
  void reduce(const std::string& folder);
  /// Matches the model's graph with that of an earlier model or project.
  void compare_with_model(const std::string& path);
  /// Null until then.
  const std::shared_ptr<const project::ModelDifferences>& differences() const { return differences_; }

  // Jobs and messages.

  bool busy() const { return files_.busy() || device_.busy(); }
  const Activity& activity() const { return files_.busy() ? file_activity_ : device_activity_; }
  bool paused() const { return device_.busy() && device_.progress().paused() && !device_.progress().cancelled(); }
  void set_paused(bool paused);
  void cancel();

  /// Copies of what a job on the device reads.
  struct Snapshot {
    std::shared_ptr<project::Session> session;
    project::CompilationPtr compilation;
    project::Document document;
    std::shared_ptr<const project::Data> own_data;

    project::Data data() const;
    std::string fingerprint() const { return project::fingerprint(*compilation, document); }
    /// Times the model, and adds that run to the document.
    void add_run(const Progress& progress);
  };
  using DeviceWork = std::function<Jobs::Reply(Snapshot&, const Jobs::Job&)>;
  /// Cancels the device's job, if there is one. `what` completes "Cannot …".
  void start_on_device(const QString& title, const QString& what, DeviceWork work);

  void tell(const QString& text, Tone tone = Tone::normal, bool prominent = true);
  /// Runs `work` now, and reports its failure as one to do `what`.
  bool attempt(const QString& what, const std::function<void()>& work);
  const std::vector<Message>& log() const { return log_; }

 private:
  /// What a step of the history swaps.
  struct Version {
    project::Settings settings;
    project::Decisions decisions;
    project::ImportPtr import;
  };
  class Edit;

  struct Listener {
    QPointer<QObject> owner;
    unsigned parts = 0;
    std::function<void(unsigned)> call;
  };

  void notify(unsigned parts);
  /// For changes that come many times a second.
  void notify_soon(unsigned parts);
  /// `what` completes "Cannot …".
  void start(Jobs& jobs, const QString& title, const QString& what, Jobs::Work work);
  void report_failure(const QString& what, const Error& error);

  void reset();
  void adopt(const Origin& origin, project::Document document, project::ImportPtr import);
  void edit(const QString& description, Version version);
  void decide(const QString& description, const std::function<void(project::Decisions&)>& change);
  void swap_version(Version& version, const QString& description);
  void adopt_compilation(project::CompilationPtr compilation);
  bool can_time() const { return device_obstacle_.empty() && compilation_->target.backend != Backend::sim; }
  /// Compares the model with `previous_`.
  void judge(const QString& decision);
  /// The verdict on a change to what is kept in float32 is the model's error.
  void judge_error(const QString& decision, bool trace);
  weft::advice::Options advice_options() const;
  void adopt_results(project::Results results);
  void keep(project::Verification verification, const std::string& fingerprint);
  void update_choices();
  project::TuneOptions streaming(const std::vector<project::KernelId>& kernels, const Jobs::Job& job);

  Origin origin_;
  project::Document document_;
  std::string project_path_;
  bool unsaved_ = false;  ///< In a way that the history does not know.
  QUndoStack history_;
  project::ImportPtr import_;
  project::CompilationPtr compilation_;
  bool compilation_is_stale_ = false;
  QString obstacle_;
  std::function<void()> after_compiling_;
  std::vector<project::Choice> choices_;
  std::string fingerprint_;

  std::optional<project::Contender> previous_;  ///< The model before the last edit.
  QString previous_edit_;
  bool already_judged_ = false;  ///< The edit that is being made comes with its verdict.
  Advised advice_;
  Swept swept_;

  Subject selection_;
  std::vector<Subject> visited_;
  project::KernelId kernel_ = -1;
  std::optional<project::Schedule> candidate_;

  std::shared_ptr<project::Session> session_;
  std::vector<project::TargetOption> targets_;
  std::string device_obstacle_;
  std::string data_path_;
  std::shared_ptr<const project::Data> data_;
  std::optional<project::AccuracyTrace> accuracy_;
  std::shared_ptr<const project::ModelDifferences> differences_;

  std::vector<Message> log_;
  std::vector<Listener> listeners_;
  unsigned pending_ = 0;
  QTimer soon_;
  Activity file_activity_;
  Activity device_activity_;
  Jobs files_;   ///< Reads models and data, while the device goes on with its work.
  Jobs device_;  ///< The only user of the session.
};

}  // namespace weft::workbench
