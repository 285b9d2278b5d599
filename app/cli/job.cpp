#include "job.h"

#include <algorithm>
#include <utility>

#include "console.h"
#include "project/fit.h"
#include "project/importing.h"
#include "project/prepare.h"
#include "settings.h"
#include "support/error.h"
#include "support/file.h"

namespace weft::cli {
namespace {

using project::Compilation;
using project::KernelId;

/// The commands that only look at a model show what they can of a faulty one.
onnx::Faults faults_for(const Arguments& arguments) {
  return arguments.command == "inspect" || arguments.command == "diff" ? onnx::Faults::mark : onnx::Faults::refuse;
}

project::Reach reach_of(const Arguments& arguments) {
  return arguments.repeats ? project::Reach::all_repeats : project::Reach::here;
}

/// The decisions that the command line names, but for `--calibrate`.
project::Requests requests_of(const Arguments& arguments) {
  project::Requests requests{.reach = reach_of(arguments),
                             .choices = arguments.choices,
                             .split = arguments.split,
                             .fuse = arguments.fuse,
                             .forget = arguments.forget,
                             .keep_in_float32 = arguments.keep_in_float32};
  for (const std::string& text : arguments.pins) {
    const auto [name, schedule] = split_at(text, text.find('='), "--pin KERNEL=SCHEDULE");
    requests.pins.emplace_back(name, project::parse_schedule(schedule));
  }
  return requests;
}

}  // namespace

Job::Job(const Arguments& arguments, Progress progress, std::shared_ptr<project::Session> shared)
    : arguments(arguments),
      progress(std::move(progress)),
      document(project::open_document(arguments.source)),
      shared_session(shared ? std::move(shared) : std::make_shared<project::Session>(environment_of(arguments))) {
  for (const auto& key : document.unknown_keys) print_message("warning", key.warning);
  open_model();
  check_destinations();
  apply_settings(arguments, model_->onnx, document.settings);
  if (std::ranges::count(arguments.forget, project::quantisation_decision) > 0) set_quantisation(nullptr);
  if (arguments.part) {
    for (const std::string& name : project::drop_foreign_settings(model_->onnx, document.settings)) {
      print_message("warning",
                    fmt::format("this part of the model has no '{}', so the setting for it is ignored", name));
    }
  }
  if (!arguments.data.empty()) read_data();
}

Job::~Job() {
  clear_progress();
  for (const std::string& warning : session.take_warnings()) print_message("warning", warning);
}

void Job::open_model() {
  const bool is_project = project::is_project_path(arguments.source);
  if (!arguments.model.empty()) {
    if (!is_project) fail(ErrorKind::invalid, "--model is for a project, and '{}' is a model", arguments.source);
    document.model = project::open_document(arguments.model).model;
  } else if (is_project && !exists(document.model)) {
    fail(ErrorKind::invalid, "the project's model '{}' is missing; say where it is now with --model FILE",
         document.model);
  }
  model_ = project::open_model(document.model, faults_for(arguments));
  if (!document.model_hash.empty() && document.model_hash != model_->hash) {
    print_message("note", "the model has changed since the project was saved; the decisions that still apply are kept");
    if (document.settings.quantisation && arguments.quantise.format.empty()) {
      print_message("warning", "its quantisation was calibrated on the old weights; run 'weft quantise' on it again");
    }
  }
}

void Job::read_data() {
  data_ = project::read_data(*model_, document.settings, arguments.data);
  for (const std::string& note : data_->notes) print_message("note", note);
  if (document.settings.cut.empty() || (data_->expected.empty() && data_->partly_expected.empty())) return;
  print_message("note", "the data's expected outputs are not used, since the model is cut");
  data_->expected.clear();
  data_->partly_expected.clear();
}

void Job::check_destinations() const {
  if (!arguments.save.empty() && !project::is_project_path(arguments.save)) {
    fail(ErrorKind::invalid, "a project's name ends in {}, and '{}' does not", project::project_extension,
         arguments.save);
  }
  earlier_project();
  const std::string& binary = arguments.binary;
  if (exists(binary) && (project::is_project_path(binary) || file_extension(binary) == ".onnx")) {
    fail(ErrorKind::invalid, "'{}' is a project or a model, so it is not replaced with machine code", binary);
  }
}

std::optional<project::Document> Job::earlier_project() const {
  const std::string& path = arguments.save;
  if (file_status(path).size <= 0 || canonical_path(path) == canonical_path(arguments.source)) return std::nullopt;
  try {
    return project::open_document(path);
  } catch (const Error& error) {
    fail(error.kind(), "{}\nSaving would lose what it holds: remove it, or save under another name.", error.what());
  }
}

const project::ImportPtr& Job::import() {
  if (import_) return import_;
  return import_ = project::import_quantised(model_, document.settings, data_ ? data_->inputs : project::Tensors(),
                                             faults_for(arguments), progress);
}

void Job::decide_in_floats() {
  set_quantisation(nullptr);
  for (const auto* given :
       {&arguments.split, &arguments.fuse, &arguments.keep_in_float32, &arguments.pins, &arguments.forget}) {
    if (!given->empty()) compilation();
  }
}

void Job::set_quantisation(std::shared_ptr<const project::Quantisation> quantisation) {
  document.settings.quantisation = std::move(quantisation);
  import_ = nullptr;
  compilation_ = nullptr;
}

std::vector<project::Tensors> Job::read_calibration() const {
  std::vector<project::Tensors> samples;
  if (arguments.command == "quantise") return samples;  // There, the option names the data to quantise with.
  for (const std::string& path : arguments.calibration) {
    project::Data sample = project::read_data(*model_, document.settings, path);
    for (const std::string& note : sample.notes) print_message("note", note);
    samples.push_back(std::move(sample.inputs));
  }
  return samples;
}

void Job::print_assumptions() {
  for (const graph::Port& port : import()->onnx.graph.inputs) {
    if (!document.settings.bindings.contains(port.name)) continue;
    if (data_ && data_->inputs.contains(port.name)) {
      print_message("note", fmt::format("the data's values for '{}' are used, not those of --bind", port.name));
    } else if (!port.required) {
      print_message(
          "note",
          fmt::format("no shape depends on '{}', so --bind does not fix it: each run gives its values", port.name));
    }
  }
  for (const onnx::BoundDimension& dimension : import()->onnx.dimensions) {
    if (!dimension.assumed) continue;
    print_message("note", fmt::format("assuming --dim {}={}", dimension.name, project::to_string(dimension.extent)));
  }
}

const Compilation& Job::compilation() {
  if (compilation_) return *compilation_;
  onnx::require_supported(import()->onnx);
  print_assumptions();
  project::Requests requests;
  if (!std::exchange(decided_, true)) {
    requests = requests_of(arguments);
    requests.calibration = read_calibration();
  }
  const bool wants_speed = arguments.command == "tune" || arguments.command == "bench" || arguments.command == "export";
  if (data_ && wants_speed && !arguments.dry_run) requests.sizes_from = data_->inputs;

  const Target target = session.target_for(document, progress).target;
  const project::Prepared prepared = project::prepare(session, import(), document, target, requests, progress);
  compilation_ = prepared.compilation;
  import_ = compilation_->import;
  for (const std::string& note : prepared.notes) print_message("note", note);
  for (const std::string& sentence : compilation_->stale_decisions) print_message("warning", sentence);
  for (const fusion::Boundary& boundary : compilation_->partition.boundaries) {
    const std::string& tensor = compilation_->graph[boundary.tensor].name;
    if (!document.decisions.fuse.contains(tensor)) continue;
    print_message("warning", fmt::format("cannot fuse across '{}': {}", tensor, boundary.reason));
  }
  return *compilation_;
}

std::vector<KernelId> Job::named_kernels() {
  std::vector<KernelId> kernels;
  for (const std::string& name : arguments.kernels) kernels.push_back(project::require_kernel(compilation(), name));
  return kernels;
}

project::Data Job::data() { return data_ ? *data_ : project::random_data(*import()); }

void Job::save() {
  if (arguments.save.empty()) return;
  const Compilation& compiled = compilation();
  project::Document saved = project::reconcile(compiled, document);
  if (std::optional<project::Document> earlier = earlier_project()) {
    for (const std::string& name : arguments.forget) forget(compiled, name, reach_of(arguments), earlier->decisions);
    const project::Decisions own = saved.decisions;
    saved = project::keep_earlier_work(std::move(saved), *earlier, arguments.command == "tune");
    print_message("note", fmt::format("'{}' keeps the runs, decisions and measurements that it had", arguments.save));
    if (saved.decisions != own) {
      print_message("warning",
                    "its decisions did not apply to this command; to use them, give the project as the source");
    }
  }
  project::save_document(saved, arguments.save);
  print_message("note", fmt::format("saved '{}'", arguments.save));
}

}  // namespace weft::cli
