#include "project/reduce.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "compiler/difference.h"
#include "measure/values.h"
#include "onnx/editor.h"
#include "onnx/tensor_file.h"
#include "project/document.h"
#include "support/error.h"
#include "support/file.h"
#include "support/units.h"

namespace weft::project {
namespace {

using compiler::Compilation;
using compiler::Tensors;
using graph::NodeId;
using Names = std::vector<std::string>;

/// With more nodes than this left, a trial for each would take too long.
constexpr size_t most_single_trials = 24;

/// Some nodes of the model, in its order. What they read from the others becomes an input.
struct Part {
  std::vector<NodeId> nodes;
  Names outputs;
};

/// A part, as a model of its own.
struct Extract {
  tuner::Document document;
  compiler::CompilationPtr compilation;
  std::vector<onnx::NamedArray> inputs;
  Names files;
  Tensors values;  ///< Of `inputs`.
};

Names reads_of(const onnx::Node& node) {
  Names reads = node.inputs;
  reads.insert(reads.end(), node.captures.begin(), node.captures.end());
  std::erase(reads, "");
  return reads;
}

class Reducer {
 public:
  Reducer(measure::Session& session, const Compilation& compilation, const tuner::Document& document,
          const Tensors& inputs, double tolerance, const Progress& progress)
      : session_(session),
        compilation_(compilation),
        import_(*compilation.import),
        nodes_(import_.model->onnx.graph.nodes),
        document_(document),
        inputs_(inputs),
        tolerance_(tolerance),
        progress_(progress),
        editor_(import_.model->path, import_.model->onnx),
        values_(inputs) {
    for (const auto& [name, values] : inputs) varying_.insert(name);
    for (const graph::Port& port : import_.onnx.graph.outputs) best_.outputs.push_back(port.name);
    for (NodeId id = 0; id < std::ssize(nodes_); ++id) {
      const onnx::Node& node = nodes_[id];
      const auto varies = [&](const std::string& name) { return varying_.contains(name); };
      if (is_folded(import_, node) && std::ranges::none_of(reads_of(node), varies)) continue;
      varying_.insert(node.outputs.begin(), node.outputs.end());
      best_.nodes.push_back(id);
    }
    best_ = needed(best_);
  }

  /// Whether the whole model fails, once it is written as the trials are.
  bool start() { return judge(best_); }

  void shrink() {
    const Part whole = best_;
    bisect(whole.nodes.size(), [&](size_t count) { return prefix(whole, count); });
    keep_one_output();
    const Part head = best_;
    bisect(head.nodes.size(), [&](size_t count) {
      return Part{{head.nodes.end() - static_cast<ptrdiff_t>(count), head.nodes.end()}, head.outputs};
    });
    if (best_.nodes.size() > most_single_trials) return;
    const Part last = best_;
    for (const NodeId id : std::views::reverse(last.nodes)) {
      Part without = best_;
      if (id != last.nodes.back() && std::erase(without.nodes, id) > 0) fails(without);
    }
  }

  Reduction save(const std::string& folder) {
    Extract result = extract(best_, join_path(folder, "reduced.onnx"));
    Reduction reduction{.nodes_before = std::ssize(nodes_),
                        .verification = verification_,
                        .trials = trials_,
                        .files = {join_path(folder, "reduced.weftproj"), join_path(folder, "reduced_inputs")}};
    make_folders(reduction.files[1]);
    for (size_t i = 0; i < result.inputs.size(); ++i) {
      onnx::write_tensor(join_path(reduction.files[1], fmt::format("input_{}.pb", i)), result.inputs[i]);
    }
    const auto is_gone = [&](const auto& entry) {
      return std::ranges::count(result.compilation->kernels, entry.first, &compiler::ModelKernel::key) == 0;
    };
    std::erase_if(result.document.results.chosen, is_gone);
    std::erase_if(result.document.decisions.pins, is_gone);
    save_document(reconcile(*result.compilation, result.document), reduction.files[0]);
    reduction.files.insert(reduction.files.end(), result.files.begin(), result.files.end());
    for (const NodeId id : best_.nodes) {
      reduction.nodes.push_back(fmt::format("{} ({})", nodes_[id].name, qualified_type(nodes_[id])));
    }
    return reduction;
  }

 private:
  /// Without the nodes that its outputs do not depend on.
  Part needed(const Part& part) const {
    std::unordered_set<std::string> live(part.outputs.begin(), part.outputs.end());
    const auto is_computed = [&](const std::string& name) { return live.contains(name) && !inputs_.contains(name); };
    Part result{.outputs = part.outputs};
    for (const NodeId id : std::views::reverse(part.nodes)) {
      if (std::ranges::none_of(nodes_[id].outputs, is_computed)) continue;
      result.nodes.push_back(id);
      for (const std::string& name : reads_of(nodes_[id])) live.insert(name);
    }
    std::ranges::reverse(result.nodes);
    return result;
  }

  /// Its first nodes. Their outputs are all that the rest would read.
  Part prefix(const Part& part, size_t count) const {
    std::unordered_set<std::string> wanted(part.outputs.begin(), part.outputs.end());
    for (size_t i = count; i < part.nodes.size(); ++i) {
      for (const std::string& name : reads_of(nodes_[part.nodes[i]])) wanted.insert(name);
    }
    Part result{{part.nodes.begin(), part.nodes.begin() + static_cast<ptrdiff_t>(count)}};
    for (const NodeId id : result.nodes) {
      for (const std::string& name : nodes_[id].outputs) {
        if (wanted.contains(name) && import_.onnx.tensors.contains(name)) result.outputs.push_back(name);
      }
    }
    return result;
  }

  /// Finds a count of nodes that fails where one fewer passes. `count` itself fails.
  void bisect(size_t count, const std::function<Part(size_t)>& part_of) {
    for (size_t passes = 0; count > passes + 1;) {
      const size_t middle = (passes + count) / 2;
      (fails(part_of(middle)) ? count : passes) = middle;
    }
  }

  void keep_one_output() {
    if (best_.outputs.size() < 2) return;
    const auto wrong = std::ranges::find(verification_.outputs, false, &tuner::OutputError::passed);
    fails({best_.nodes, {wrong->name}});
  }

  /// What the part's nodes read from the others, with their values from the unoptimised graph.
  Names boundary_of(const Part& part) {
    std::unordered_set<std::string> seen;
    Names boundary;
    const auto read = [&](const std::string& name) {
      if (varying_.contains(name) && seen.insert(name).second) boundary.push_back(name);
    };
    for (const NodeId id : part.nodes) {
      std::ranges::for_each(reads_of(nodes_[id]), read);
      for (const std::string& name : nodes_[id].outputs) {
        if (!inputs_.contains(name)) seen.insert(name);
      }
    }
    std::ranges::for_each(part.outputs, read);
    Names missing = boundary;
    std::erase_if(missing, [&](const std::string& name) { return values_.contains(name); });
    if (!missing.empty()) {
      values_.merge(measure::reference_values(session_, import_, document_.settings, inputs_, missing, progress_));
    }
    return boundary;
  }

  Extract extract(const Part& part, const std::string& path) {
    Extract result;
    onnx::Editor editor = editor_;
    for (const onnx::Declaration& input : import_.model->onnx.graph.inputs) editor.remove_input(input.name);
    for (const std::string& name : boundary_of(part)) {
      const graph::Array& values = values_.at(name);
      const auto info = import_.onnx.tensors.find(name);
      if (!inputs_.contains(name) && info != import_.onnx.tensors.end() &&
          (info->second.constant || info->second.from_shapes)) {
        editor.add_initializer(name, values);
        continue;
      }
      std::vector<onnx::Dimension> shape;
      for (const int64_t size : values.shape()) shape.push_back({size});
      editor.add_input({.name = name, .type = values.type(), .shape = shape});
      result.inputs.push_back({name, values});
      result.values[name] = values;
    }
    std::vector<onnx::Declaration> outputs;
    for (const std::string& name : part.outputs) {
      const auto info = import_.onnx.tensors.find(name);
      if (info == import_.onnx.tensors.end()) fail(ErrorKind::unsupported, "the output `{}` is not a tensor", name);
      // ONNX's checker wants a rank. The dimensions stay open, since the data may decide them.
      outputs.push_back(
          {.name = name, .type = info->second.type, .shape = std::vector<onnx::Dimension>(info->second.shape.size())});
    }
    editor.set_outputs(outputs);
    result.files = editor.write(path);

    const compiler::Settings& settings = document_.settings;
    result.document = {.model = path,
                       .settings = {.target = settings.target,
                                    .threads = settings.threads,
                                    .precision = settings.precision,
                                    .plugins = settings.plugins},
                       .decisions = document_.decisions};
    result.document.decisions.choices = compilation_.choices;
    result.document.results.chosen = document_.results.chosen;
    result.compilation = compile(import_model(compiler::open_model(path), result.document.settings, result.values),
                                 result.document, compilation_.target, progress_);
    return result;
  }

  /// If the part fails, it becomes the best.
  bool judge(const Part& part) {
    progress_.checkpoint();
    ++trials_;
    const TemporaryFolder scratch;
    const Extract trial = extract(part, scratch / "part.onnx");
    const tuner::Verification verification =
        measure::verify(session_, *trial.compilation, trial.document, {.inputs = trial.values}, tolerance_, progress_);
    if (verification.passed()) return false;
    best_ = part;
    verification_ = verification;
    return true;
  }

  /// A part that cannot stand alone, as one that begins at a sequence, does not count as failing.
  bool fails(const Part& part) {
    try {
      const Part live = needed(part);
      return !live.nodes.empty() && judge(live);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::invalid && error.kind() != ErrorKind::unsupported) throw;
      return false;
    }
  }

  measure::Session& session_;
  const Compilation& compilation_;
  const compiler::Import& import_;
  const std::vector<onnx::Node>& nodes_;
  const tuner::Document& document_;
  const Tensors& inputs_;
  const double tolerance_;
  const Progress& progress_;
  const onnx::Editor editor_;
  Tensors values_;
  std::unordered_set<std::string> varying_;  ///< The tensors that depend on an input. The others are left as they are.
  Part best_;                                ///< The smallest that is known to fail.
  tuner::Verification verification_;
  int64_t trials_ = 0;
};

}  // namespace

Reduction reduce(measure::Session& session, const Compilation& compilation, const tuner::Document& document,
                 const Tensors& inputs, const std::string& folder, double tolerance, const Progress& progress) {
  if (compilation.import->decoder) {
    fail(ErrorKind::invalid, "a language model is reduced as a plain graph: leave out --context");
  }
  for (const char* name : {"reduced.onnx", "reduced.onnx.data", "reduced.weftproj", "reduced_inputs"}) {
    const std::string path = join_path(folder, name);
    if (exists(path)) fail(ErrorKind::invalid, "'{}' exists: remove it, or choose another folder", path);
  }
  if (!is_writable(join_path(folder, "reduced.onnx"))) fail(ErrorKind::invalid, "cannot write in '{}'", folder);
  const tuner::Verification whole =
      measure::verify(session, compilation, document, {.inputs = inputs}, tolerance, progress);
  if (whole.passed()) {
    fail(ErrorKind::invalid, "the model passes against {}, so there is nothing to reduce", whole.reference);
  }
  Reducer reducer(session, compilation, document, inputs, tolerance, progress);
  if (!reducer.start()) {
    fail(ErrorKind::failed,
         "the model fails as it is compiled, and passes at the fixed shapes of these inputs: the fault is in a kernel "
         "for a range of sizes, which --trace finds");
  }
  reducer.shrink();
  return reducer.save(canonical_path(folder));
}

std::string describe(const Reduction& reduction) {
  constexpr size_t most_named = 6;
  const size_t count = reduction.nodes.size();
  Names named = reduction.nodes;
  named.resize(std::min(count, most_named));
  return fmt::format("Reduced {} nodes to {}, which {} with an error of {}: {}{}.", reduction.nodes_before, count,
                     count == 1 ? "fails" : "fail", format_value(reduction.verification.error(), Unit::error),
                     fmt::join(named, ", "), count > most_named ? " and others" : "");
}

}  // namespace weft::project
