// The workspace's document, its history and its selection. Its work on the device is in workspace_device.cpp.

#include "workspace.h"

#include <QTime>

#include "format.h"
#include "links.h"
#include "project/importing.h"
#include "support/file.h"

namespace weft::workbench {
namespace {

/// The node of the same name in another form of the model; nothing for any other subject.
Subject same_node(const Subject& subject, const project::Import& from, const project::Import& to) {
  if (subject.kind != Subject::Kind::node) return {};
  const auto found = std::ranges::find(nodes(to), nodes(from)[subject.index].name, &onnx::Node::name);
  return found == nodes(to).end() ? Subject() : Subject::node(static_cast<int>(found - nodes(to).begin()));
}

/// Whether a job is one that an edit starts by itself, so that the next edit only replaces it.
bool follows_an_edit(const QString& title) {
  return title == "Compiling" || title == "Measuring the change" || title == "Timing the model";
}

}  // namespace

class Workspace::Edit : public QUndoCommand {
 public:
  Edit(Workspace& workspace, const QString& description, Version version)
      : QUndoCommand(label_text(description.simplified())),
        workspace_(workspace),
        description_(description),
        other_(std::move(version)) {}

  void redo() override { workspace_.swap_version(other_, description_); }
  void undo() override { workspace_.swap_version(other_, "Undo " + description_); }

 private:
  Workspace& workspace_;
  QString description_;
  Version other_;
};

Workspace::Workspace(project::Environment environment)
    : session_(std::make_shared<project::Session>(std::move(environment))) {
  soon_.setSingleShot(true);
  soon_.setInterval(200);
  soon_.callOnTimeout([this] { notify(0); });
  QObject::connect(&history_, &QUndoStack::cleanChanged, &soon_, [this] { notify(changed::document); });
}

void Workspace::listen(QObject* owner, unsigned parts, std::function<void(unsigned)> listener) {
  std::erase_if(listeners_, [](const Listener& other) { return !other.owner; });
  listeners_.push_back({owner, parts, std::move(listener)});
}

void Workspace::notify(unsigned parts) {
  parts |= std::exchange(pending_, 0);
  if (parts & changed::results) update_choices();
  for (const Listener& listener : std::vector(listeners_)) {
    if (listener.owner && (listener.parts & parts)) listener.call(parts);
  }
}

void Workspace::notify_soon(unsigned parts) {
  pending_ |= parts;
  if (!soon_.isActive()) soon_.start();
}

void Workspace::tell(const QString& text, Tone tone, bool prominent) {
  log_.push_back({text, tone, prominent, QTime::currentTime().toString()});
  notify(changed::log);
}

void Workspace::report_failure(const QString& what, const Error& error) {
  if (error.kind() == ErrorKind::cancelled) return tell("Cancelled.", Tone::muted, false);
  const QString blame = error.kind() == ErrorKind::internal ? ", through a fault of Weft's" : "";
  tell(QString("Cannot %1%2: %3").arg(what, blame, prose(error.what())), Tone::bad);
}

bool Workspace::attempt(const QString& what, const std::function<void()>& work) {
  const auto error = error_of(work);
  if (error) report_failure(what, *error);
  return !error;
}

void Workspace::start(Jobs& jobs, const QString& title, const QString& what, Jobs::Work work) {
  Activity& activity = &jobs == &files_ ? file_activity_ : device_activity_;
  activity = {title};
  jobs.start(
      [this, work = std::move(work)](const Jobs::Job& job) -> Jobs::Reply {
        return [this, reply = work(job)] {
          reply();
          notify(changed::activity);
        };
      },
      [this, what](const Error& error) {
        report_failure(what, error);
        notify(changed::activity);
      },
      [this, &activity](const ProgressReport& report) {
        activity.report = report;
        notify_soon(changed::activity);
      });
  notify(changed::activity);
}

void Workspace::set_paused(bool paused) {
  paused ? device_.progress().pause() : device_.progress().resume();
  notify(changed::activity);
}

void Workspace::cancel() {
  files_.busy() ? files_.abandon() : device_.progress().cancel();
  notify(changed::activity);
}

void Workspace::open(const Origin& origin) {
  const QString name = to_text(file_name(origin.source));
  start(files_, "Opening " + name, "open " + name, [this, origin](const Jobs::Job& job) -> Jobs::Reply {
    project::Document document = project::open_document(origin.source);
    if (!origin.model.empty()) document.model = canonical_path(origin.model);
    if (project::is_project_path(origin.source) && !exists(document.model)) {
      return [this, origin, model = document.model] {
        if (on_missing_model) on_missing_model(origin, model);
      };
    }
    const project::Opened opened =
        project::open_to_view(document, !project::is_project_path(origin.source), job.progress);
    return [=, this] {
      adopt(origin, document, opened.import);
      if (!opened.cache_refusal) return;
      tell("The model keeps its cache as inputs and outputs: " + prose(opened.cache_refusal->what()), Tone::warning);
    };
  });
}

void Workspace::reset() {
  files_.abandon();
  device_.abandon();
  origin_ = {};
  document_ = {};
  project_path_.clear();
  unsaved_ = false;
  import_ = nullptr;
  obstacle_.clear();
  selection_ = {};
  data_path_.clear();
  data_ = nullptr;
  previous_.reset();
  advice_ = {};
  swept_ = {};
  differences_ = nullptr;
  visited_.clear();
  adopt_compilation(nullptr);
  history_.clear();
}

void Workspace::close() {
  reset();
  notify(changed::all);
}

void Workspace::adopt(const Origin& origin, project::Document document, project::ImportPtr import) {
  reset();
  origin_ = origin;
  document_ = std::move(document);
  import_ = std::move(import);
  if (document_.model_hash.empty()) document_.model_hash = import_->model->source().hash;
  if (project::is_project_path(origin.source)) {
    project_path_ = origin.recovered ? origin.project : canonical_path(origin.source);
  }
  unsaved_ = origin.recovered || !origin.model.empty();
  notify(changed::all);
  tell(QString("Opened %1: %2.").arg(to_text(document_.model), count_text(std::ssize(nodes(*import_)), "node")),
       Tone::normal, false);
  for (const auto& key : document_.unknown_keys) tell(prose(key.warning), Tone::warning);
  compile();
}

bool Workspace::save(const std::string& path) {
  if (!attempt("save the project", [&] { project::save_document(document_, path); })) return false;
  project_path_ = canonical_path(path);
  unsaved_ = false;
  history_.setClean();
  notify(changed::document);
  tell("Saved " + to_text(project_path_) + '.', Tone::normal, false);
  return true;
}

void Workspace::edit(const QString& description, Version version) {
  history_.push(new Edit(*this, description, std::move(version)));
}

void Workspace::swap_version(Version& version, const QString& description) {
  // An edit that follows another before that is compiled has no single change to judge.
  previous_.reset();
  if (compilation_ && !compilation_is_stale_) previous_ = {compilation_, document_};
  previous_edit_ = description;
  const bool was_tuning = device_.busy() && device_activity_.tuning;
  const QString interrupted = device_.busy() && !was_tuning ? device_activity_.title : QString();
  const bool was_traced = accuracy_.has_value();
  std::swap(document_.settings, version.settings);
  std::swap(document_.decisions, version.decisions);
  std::swap(import_, version.import);
  const bool has_other_nodes = import_->model != version.import->model;
  if (has_other_nodes) {
    // Another quantisation numbers the nodes differently, so nothing that refers to them can stay.
    selection_ = same_node(selection_, *version.import, *import_);
    visited_.clear();
    differences_ = nullptr;
    adopt_compilation(nullptr);
  }
  project::Decisions but_for_pins = version.decisions;
  but_for_pins.pins = document_.decisions.pins;
  const bool same_settings = version.settings == document_.settings;
  accuracy_.reset();
  tell(description, Tone::normal, false);
  notify(has_other_nodes ? changed::all
                         : changed::document | changed::results | changed::checks |
                               (import_ == version.import ? 0 : changed::model));
  const bool to_judge = same_settings && !already_judged_;
  if (same_settings && but_for_pins == document_.decisions) {
    if (to_judge && !device_.busy()) judge(description);
    return;
  }
  // The verdict's message replaces any other, so it too must say what the edit cut short.
  const bool loses_work = !interrupted.isEmpty() && !follows_an_edit(interrupted);
  const QString said =
      loses_work ? description + " (which stopped " + interrupted[0].toLower() + interrupted.mid(1) + ')' : description;
  if (loses_work) tell(said + '.', Tone::warning);
  if (to_judge && version.decisions.keep_in_float32 != document_.decisions.keep_in_float32) {
    compile();
    after_compiling_ = [=, this] { judge_error(said, was_traced); };
  } else {
    compile(to_judge ? said : QString());
  }
  if (was_tuning)
    tell(description + ": tuning stopped, since the kernels change. What it found is kept.", Tone::warning);
}

void Workspace::change_settings(const QString& description, const project::Settings& settings) {
  if (!import_ || settings == document_.settings) return;
  const auto work = [=, this, old = import_, before = document_.settings](const Jobs::Job& job) -> Jobs::Reply {
    return [=, this, import = project::import_again(*old, before, settings, job.progress)] {
      edit(description, {settings, document_.decisions, import});
    };
  };
  start(files_, description, "change the settings", work);
}

void Workspace::compare_with_model(const std::string& path) {
  const auto work = [this, path, own = import_, settings = document_.settings](const Jobs::Job& job) -> Jobs::Reply {
    const project::ImportPtr other = import_like(*own, settings, project::open_document(path).model);
    return [this, found = std::make_shared<const project::ModelDifferences>(compare_models(other, own, job.progress))] {
      const auto is_removed = [](const Subject& subject) { return subject.kind == Subject::Kind::removed_node; };
      std::erase_if(visited_, is_removed);
      if (is_removed(selection_)) selection_ = {};
      differences_ = found;
      const auto is_node = [](const project::Difference& one) { return one.after >= 0 || one.before >= 0; };
      if (const auto first = std::ranges::find_if(found->differences, is_node); first != found->differences.end()) {
        select(first->after >= 0 ? Subject::node(first->after) : Subject::removed_node(first->before));
      }
      notify(changed::checks | changed::selection);
      tell("Since " + to_text(file_name(found->before->model->path)) + ": " + to_text(describe(*found)), Tone::normal,
           false);
    };
  };
  start(files_, "Comparing the models", "compare the models", work);
}

void Workspace::decide(const QString& description, const std::function<void(project::Decisions&)>& change) {
  project::Decisions decisions = document_.decisions;
  change(decisions);
  if (decisions != document_.decisions) edit(description, {document_.settings, std::move(decisions), import_});
}

void Workspace::split(const std::string& tensor, project::Reach reach) {
  decide("Split at " + short_name(to_text(tensor)),
         [&](project::Decisions& decisions) { project::split_at(*compilation_, tensor, reach, decisions); });
}

void Workspace::fuse(const std::string& tensor, project::Reach reach) {
  decide("Fuse across " + short_name(to_text(tensor)),
         [&](project::Decisions& decisions) { project::fuse_across(*compilation_, tensor, reach, decisions); });
}

void Workspace::reset_fusion(const std::string& tensor, project::Reach reach) {
  decide("Let Weft decide at " + short_name(to_text(tensor)),
         [&](project::Decisions& decisions) { project::reset_fusion(*compilation_, tensor, reach, decisions); });
}

void Workspace::choose(const std::string& kind, const std::string& tensor, std::optional<bool> on,
                       project::Reach reach) {
  const QString what = on ? QString(*on ? "Turn on " : "Turn off ") : "Let Weft decide on ";
  decide(what + to_text(kind) + " at " + short_name(to_text(tensor)), [&](project::Decisions& decisions) {
    if (on) return project::choose(*compilation_, project::choice_text(kind, *on, tensor), reach, decisions);
    project::reset_choice(*compilation_, kind, tensor, reach, decisions);
  });
}

bool Workspace::is_kept_in_float32(fusion::GroupId group) const {
  return project::is_kept_in_float32(*compilation_, group, document_.decisions);
}

void Workspace::keep_in_float32(fusion::GroupId group, bool keep, project::Reach reach) {
  const QString name = to_text(compilation_->partition.groups[group].name);
  decide(QString(keep ? "Keep %1 in float32" : "Release %1 from float32").arg(name),
         [&](project::Decisions& decisions) {
           for (const std::string& tensor : project::tensors_of(*compilation_, group, reach)) {
             decisions.keep_in_float32.erase(tensor);
             if (keep) decisions.keep_in_float32.insert(tensor);
           }
         });
}

void Workspace::pin(project::KernelId id, const std::optional<project::Schedule>& schedule) {
  const project::ModelKernel& kernel = compilation_->kernels[id];
  decide((schedule ? "Pin a schedule for " : "Unpin ") + to_text(kernel.name), [&](project::Decisions& decisions) {
    decisions.pins.erase(kernel.key);
    if (schedule) decisions = project::pin(*compilation_, decisions, id, *schedule);
  });
}

void Workspace::adopt_compilation(project::CompilationPtr compilation) {
  const project::CompilationPtr before = std::exchange(compilation_, std::move(compilation));
  compilation_is_stale_ = false;
  selection_ = carry_over(selection_, before.get(), compilation_.get());
  for (Subject& subject : visited_) subject = carry_over(subject, before.get(), compilation_.get());
  kernel_ = -1;
  candidate_.reset();
  accuracy_.reset();
  update_choices();
  if (!compilation_) return;
  const fusion::GroupId group = group_of(*compilation_, selection_);
  kernel_ = group >= 0 ? compilation_->kernel_of[group] : largest_kernel(*compilation_);
}

void Workspace::update_choices() {
  choices_.clear();
  for (int kernel = 0; compilation_ && kernel < std::ssize(compilation_->kernels); ++kernel) {
    choices_.push_back(project::choice_of(*compilation_, document_, kernel));
  }
  fingerprint_ = compilation_ ? project::fingerprint(*compilation_, document_) : "";
}

std::optional<project::Verification> Workspace::verification() const {
  return compilation_ ? project::verification_of(*compilation_, document_) : std::nullopt;
}

const project::Run* Workspace::current_run() const {
  return compilation_ ? project::current_run(*compilation_, document_) : nullptr;
}

void Workspace::select_previous() {
  if (visited_.empty()) return;
  selection_ = visited_.back();
  visited_.pop_back();
  select(selection_);
}

void Workspace::select(const Subject& subject) {
  constexpr size_t most_visited = 32;
  if (subject != selection_) visited_.push_back(selection_);
  if (visited_.size() > most_visited) visited_.erase(visited_.begin());
  selection_ = subject;
  const fusion::GroupId group = compilation_ ? group_of(*compilation_, selection_) : -1;
  if (group >= 0 && compilation_->kernel_of[group] != kernel_) {
    kernel_ = compilation_->kernel_of[group];
    candidate_.reset();
  }
  notify(changed::selection);
}

void Workspace::select_kernel(project::KernelId kernel) {
  const fusion::GroupId group = group_of(*compilation_, selection_);
  const bool has_it = group >= 0 && compilation_->kernel_of[group] == kernel;
  select(Subject::group(has_it ? group : compilation_->kernels[kernel].groups.front()));
}

void Workspace::select_candidate(const project::Schedule& schedule) {
  candidate_ = schedule;
  notify(changed::selection);
}

const project::Schedule& Workspace::candidate() const { return candidate_ ? *candidate_ : choices_[kernel_].schedule; }

}  // namespace weft::workbench
