#include "project/prepare.h"

#include <algorithm>

#include "compiler/earlier_kernels.h"
#include "measure/found_sizes.h"
#include "project/earlier_choices.h"
#include "support/error.h"
#include "tuner/choice_trials.h"

namespace weft::project {
namespace {

void require_tensor(const Compilation& compilation, const std::string& name) {
  const auto has = [&](const graph::Graph& graph) {
    return std::ranges::count(graph.tensors, name, &graph::Tensor::name) > 0;
  };
  if (!has(compilation.graph) && !has(compilation.import->onnx.graph)) {
    fail(ErrorKind::invalid, "there is no tensor '{}'; 'weft explain' lists those between kernels", name);
  }
}

/// A document, and a compilation that follows its changes.
class Preparation {
 public:
  Preparation(Session& session, Document& document, const Target& target, const Progress& progress)
      : session_(session), document_(document), target_(target), progress_(progress) {}

  const CompilationPtr& compilation() const { return compilation_; }

  void compile_from(ImportPtr import) { compilation_ = compile(std::move(import), document_, target_, progress_); }

  void take_found_sizes(const Tensors& inputs) {
    Settings settings = with_found_sizes(session_, *compilation_, document_, inputs, progress_);
    if (settings == document_.settings) return;
    document_.settings = std::move(settings);
    compile_from(import_model(compilation_->import->model, document_.settings, inputs));
  }

  /// Has `change` edit the decisions, and compiles again if it did.
  void decide(const std::function<void(const Compilation&, Decisions&)>& change) {
    const Decisions before = document_.decisions;
    change(*compilation_, document_.decisions);
    if (document_.decisions != before) compile_from(compilation_->import);
  }

  /// Returns what it did, as a sentence.
  std::string calibrate_on(const Tensors& inputs) {
    if (!stores_float16(*compilation_)) return "--calibrate has no effect, because nothing is stored in float16";
    const std::vector<OutOfRange> kept = calibrate(session_, *compilation_, document_, inputs, progress_);
    decide([&](const Compilation& /*compiled*/, Decisions& decisions) {
      for (const OutOfRange& each : kept) decisions.keep_in_float32.insert(each.tensor);
    });
    return describe(kept);
  }

 private:
  Session& session_;
  Document& document_;
  const Target& target_;
  const Progress& progress_;
  CompilationPtr compilation_;
};

void move_boundaries(const Requests& requests, const Compilation& compilation, Decisions& decisions) {
  for (const std::string& tensor : requests.split) {
    require_tensor(compilation, tensor);
    split_at(compilation, tensor, requests.reach, decisions);
  }
  for (const std::string& tensor : requests.fuse) {
    require_tensor(compilation, tensor);
    fuse_across(compilation, tensor, requests.reach, decisions);
  }
}

void forget_and_widen(const Requests& requests, const Compilation& compilation, Decisions& decisions) {
  for (const std::string& name : requests.forget) {
    if (!forget(compilation, name, requests.reach, decisions) && name != quantisation_decision)
      fail(ErrorKind::invalid, "there is no decision on '{}' to forget", name);
  }
  for (const std::string& name : requests.keep_in_float32) {
    if (!find_kernel(compilation, name)) require_tensor(compilation, name);
    decisions.keep_in_float32.merge(tensors_named(compilation, name, requests.reach));
  }
}

}  // namespace

Prepared prepare(Session& session, ImportPtr import, Document& document, const Target& target, const Requests& requests,
                 const Progress& progress) {
  // A split at one tensor needs no compilation to look at. One for all repeats does: once the tensor is split, its
  // kernel is unlike theirs.
  if (requests.reach == Reach::here) {
    for (const std::string& tensor : requests.split) {
      document.decisions.fuse.erase(tensor);
      document.decisions.split.insert(tensor);
    }
  }
  document.results = recall_choices(session, *import, document, target, progress);
  Preparation preparation(session, document, target, progress);
  preparation.compile_from(std::move(import));
  if (requests.sizes_from) preparation.take_found_sizes(*requests.sizes_from);
  std::vector<std::string> notes;
  for (const auto keep : {keep_pinned_repeats, keep_chosen_kernels}) {
    preparation.decide([&](const Compilation& compilation, Decisions& /*of_document*/) {
      if (std::string note = keep(compilation, document, progress); !note.empty()) notes.push_back(std::move(note));
    });
  }
  carry_pins(*preparation.compilation(), document.decisions);

  preparation.decide([&](const Compilation& compilation, Decisions& decisions) {
    for (const std::string& text : requests.choices) choose(compilation, text, requests.reach, decisions);
  });
  preparation.decide(std::bind_front(move_boundaries, std::cref(requests)));
  preparation.decide(std::bind_front(forget_and_widen, std::cref(requests)));
  notes.reserve(notes.size() + requests.calibration.size());
  for (const Tensors& inputs : requests.calibration) notes.push_back(preparation.calibrate_on(inputs));

  const Compilation& compilation = *preparation.compilation();
  for (const auto& [name, schedule] : requests.pins) {
    document.decisions = pin(compilation, document.decisions, require_kernel(compilation, name), schedule);
  }
  document.results = session.recall(compilation, document, progress);
  return {preparation.compilation(), std::move(notes)};
}

KernelId require_kernel(const Compilation& compilation, const std::string& name) {
  const std::optional<KernelId> id = find_kernel(compilation, name);
  if (!id) fail(ErrorKind::invalid, "there is no kernel '{}'; 'weft explain' lists them", name);
  return *id;
}

}  // namespace weft::project
