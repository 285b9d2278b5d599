// Finding the tensors to keep in float32 so that a divergence goes away. Each guess is compiled and run.

#include <algorithm>
#include <unordered_map>

#include "measure/calibration.h"
#include "measure/sketch.h"

namespace weft::measure {
namespace {

using Names = std::set<std::string>;

/// Each is one more run of the model.
constexpr size_t most_to_thin_out = 8;

class Search {
 public:
  Search(Session& session, const Compilation& compilation, const Document& document, const Tensors& inputs,
         const AccuracyTrace& trace, const std::vector<graph::Array>& expected, const Progress& progress)
      : session_(session),
        compilation_(compilation),
        document_(document),
        inputs_(inputs),
        progress_(progress),
        limit_(trace.limit),
        fault_(trace.tensors[*trace.first_divergence]) {
    for (size_t i = 0; i < expected.size(); ++i) expected_[trace.tensors[i].tensor] = &expected[i];
  }

  std::optional<Remedy> run() const {
    Names out_of_range;
    for (const OutOfRange& kept : calibrate(session_, compilation_, document_, inputs_, progress_)) {
      out_of_range.insert(kept.tensor);
    }
    if (auto remedy = attempt(out_of_range)) return remedy;

    // Then precision was lost, as in a cancellation, and the cause lies some kernels before the symptom.
    std::set<fusion::GroupId> groups = {fault_.group};
    for (size_t steps = 1, tried = 0; groups.size() > tried; steps *= 2) {
      tried = groups.size();
      Names names = out_of_range;
      for (const fusion::GroupId group : groups) names.merge(compiler::tensors_of(compilation_, group));
      if (auto remedy = attempt(names)) return thinned_out(std::move(*remedy), out_of_range);
      for (size_t step = 0; step < steps; ++step) groups = with_writers(groups);
    }
    return std::nullopt;
  }

 private:
  std::set<fusion::GroupId> with_writers(const std::set<fusion::GroupId>& groups) const {
    std::set<fusion::GroupId> result = groups;
    for (const fusion::Boundary& boundary : compilation_.partition.boundaries) {
      if (std::ranges::any_of(boundary.readers, [&](fusion::GroupId reader) { return groups.contains(reader); })) {
        result.insert(boundary.writers.begin(), boundary.writers.end());
      }
    }
    return result;
  }

  Remedy thinned_out(Remedy remedy, const Names& needed) const {
    Names optional = remedy.tensors;
    std::erase_if(optional, [&](const std::string& name) { return needed.contains(name); });
    if (optional.size() > most_to_thin_out) return remedy;
    for (const std::string& name : optional) {
      Names fewer = remedy.tensors;
      fewer.erase(name);
      if (auto lighter = attempt(fewer); lighter && lighter->mends_outputs >= remedy.mends_outputs) {
        remedy = std::move(*lighter);
      }
    }
    return remedy;
  }

  /// Nothing unless keeping `names` mends the outputs, or at least the first tensor that diverged.
  std::optional<Remedy> attempt(Names names) const {
    std::erase_if(names, [&](const std::string& name) { return document_.decisions.keep_in_float32.contains(name); });
    if (names.empty()) return std::nullopt;
    Document document = document_;
    document.decisions.keep_in_float32.insert(names.begin(), names.end());
    const CompilationPtr mended = compile(compilation_.import, document, compilation_.target, progress_);

    std::vector<graph::TensorId> tensors;
    for (const graph::Port& port : mended->graph.outputs) tensors.push_back(port.tensor);
    const size_t outputs = tensors.size();
    for (const fusion::Group& group : mended->partition.groups) {
      std::ranges::copy_if(group.outputs, std::back_inserter(tensors),
                           [&](graph::TensorId id) { return mended->graph[id].name == fault_.tensor; });
    }
    const std::vector<graph::Array> actual = probe_for_trace(session_, *mended, document, inputs_, tensors, progress_);
    const auto is_within = [&](size_t i, double limit) {
      const auto expected = expected_.find(mended->graph[tensors[i]].name);
      if (expected == expected_.end()) return true;
      TensorAccuracy accuracy;
      assess(accuracy, actual[i], *expected->second, is_sketched(mended->graph, tensors[i]));
      return accuracy.error <= limit;
    };
    Remedy remedy{std::move(names), true};
    for (size_t i = 0; i < outputs; ++i) remedy.mends_outputs = remedy.mends_outputs && is_within(i, limit_);
    // A tensor that is no longer stored cannot be judged, unless its fault was to overflow as it was stored.
    const bool mends_fault = tensors.size() > outputs ? is_within(outputs, limit_ / 2) : fault_.overflows > 0;
    return remedy.mends_outputs || mends_fault ? std::optional(std::move(remedy)) : std::nullopt;
  }

  Session& session_;
  const Compilation& compilation_;
  const Document& document_;
  const Tensors& inputs_;
  const Progress& progress_;
  double limit_;
  const TensorAccuracy& fault_;
  std::unordered_map<std::string, const graph::Array*> expected_;
};

}  // namespace

std::optional<Remedy> find_remedy(Session& session, const Compilation& compilation, const Document& document,
                                  const Tensors& inputs, const AccuracyTrace& trace,
                                  const std::vector<graph::Array>& expected, const Progress& progress) {
  const graph::Graph& graph = compilation.graph;
  const auto is_narrow = [&](const graph::Operator& op) { return op.tf32 || is_half(graph[op.output].type); };
  const auto is_wrong_output = [&](const TensorAccuracy& tensor) {
    const auto names = [&](const graph::Port& port) { return graph[port.tensor].name == tensor.tensor; };
    return !(tensor.error <= trace.limit) && std::ranges::any_of(graph.outputs, names);
  };
  if (!trace.first_divergence || std::ranges::none_of(graph.operators, is_narrow) ||
      std::ranges::none_of(trace.tensors, is_wrong_output)) {
    return std::nullopt;
  }
  progress.report("Trying float32 for the tensors that diverge");
  return Search(session, compilation, document, inputs, trace, expected, progress).run();
}

}  // namespace weft::measure
