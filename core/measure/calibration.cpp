#include "measure/calibration.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_set>

#include "graph/builder.h"
#include "measure/runner.h"
#include "passes/wide_tensors.h"
#include "support/parallel.h"

namespace weft::measure {
namespace {

using graph::TensorId;

/// Other data will reach a little further than the sample did.
constexpr double greatest_peak = passes::largest_f16 / 2;
constexpr size_t most_names = 12;

/// The same graph as `narrow`, with the same tensor ids, but with float32 wherever that has chosen float16.
graph::Graph widened(const Compilation& narrow) {
  passes::Options options{.precision = narrow.precision, .gpu = narrow.target.is_gpu(), .fp8 = narrow.target.has_fp8()};
  for (const graph::Tensor& tensor : narrow.graph.tensors) options.keep_in_float32.insert(tensor.name);
  return passes::run(narrow.import->onnx.graph, options);
}

/// The tensors of `wide` that `narrow` stores in float16, or reads through a float16 copy.
std::vector<TensorId> narrowed_tensors(const graph::Graph& narrow, const graph::Graph& wide) {
  const graph::Uses uses(narrow);
  std::vector<TensorId> tensors;
  std::unordered_set<TensorId> seen;
  const std::vector<bool> visible = visible_at_end(wide);
  const auto add = [&](TensorId in_narrow, TensorId in_wide) {
    // A copy that only `wide` has is of something that the model itself has in 16 bits.
    const bool has_name = in_wide < std::ssize(narrow.tensors) && narrow[in_wide].name == wide[in_wide].name;
    const bool narrowed = narrow[in_narrow].type == DType::f16 && wide[in_wide].type == DType::f32;
    if (has_name && narrowed && visible[in_wide] && seen.insert(in_wide).second) tensors.push_back(in_wide);
  };
  for (const graph::Operator& op : wide.operators) {
    if (op.output >= std::ssize(narrow.tensors) || narrow[op.output].name != wide[op.output].name) continue;
    const graph::OperatorId twin = uses.producer[op.output];
    if (twin < 0 || narrow.operators[twin].inputs.size() != op.inputs.size()) continue;
    for (size_t i = 0; i < op.inputs.size(); ++i) add(narrow.operators[twin].inputs[i], op.inputs[i]);
    add(op.output, op.output);
  }
  return tensors;
}

/// The largest finite magnitude in a tensor.
TensorId append_peak(graph::Builder& builder, TensorId tensor) {
  return builder.compute("peak", DType::f32, {}, {tensor}, [](const std::vector<graph::Source>& in, const auto&) {
    ir::Indices place;
    for (const ir::Expr& extent : in[0].shape) place.push_back(ir::range_variable("r", extent));
    const ir::Expr magnitude = ir::unary(ir::Op::abs, in[0](place));
    const ir::Expr finite = magnitude < ir::real(std::numeric_limits<double>::infinity());
    return ir::reduce(ir::Op::max, place, ir::select(finite, magnitude, ir::real(0)));
  });
}

std::vector<double> measure_peaks(Session& session, graph::Graph graph, const script::Registry& registry,
                                  const std::vector<TensorId>& tensors, const Tensors& inputs,
                                  const Progress& progress) {
  std::vector<double> peaks(tensors.size());
  parallel_for(std::ssize(tensors), [&](int64_t i) {
    progress.checkpoint();
    if (!graph[tensors[i]].constant) return;
    const graph::Array values = graph::materialize(*graph[tensors[i]].constant);
    peaks[i] = passes::peak_of(values, 0, values.size());
  });

  graph::Builder builder(graph);
  size_t output = graph.outputs.size();
  for (const TensorId tensor : tensors) {
    if (graph[tensor].constant) continue;
    const TensorId peak = append_peak(builder, tensor);
    graph.outputs.push_back({graph[peak].name, peak});
  }
  const std::vector<graph::Array> outputs = observer_for(session, graph, registry, progress)(inputs);
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!graph[tensors[i]].constant) peaks[i] = outputs[output++].real_at(0);
  }
  return peaks;
}

}  // namespace

bool stores_float16(const Compilation& compilation) {
  const graph::Graph& graph = compilation.graph;
  const auto is_narrow = [&](TensorId id) { return graph[id].type == DType::f16; };
  return std::ranges::any_of(graph.operators, [&](const graph::Operator& op) {
    return is_narrow(op.output) || std::ranges::any_of(op.inputs, is_narrow);
  });
}

std::vector<OutOfRange> calibrate(Session& session, const Compilation& compilation, const Document& document,
                                  const Tensors& inputs, const Progress& progress) {
  if (!stores_float16(compilation)) return {};
  Settings settings = document.settings;
  settings.dimensions.clear();
  settings.shapes.clear();
  const CompilationPtr narrow = compiler::compile(compiler::import_model(compilation.import->model, settings, inputs),
                                                  settings, document.decisions, compilation.target, progress);
  progress.report("Calibrating");
  const graph::Graph wide = widened(*narrow);
  const std::vector<TensorId> tensors = narrowed_tensors(narrow->graph, wide);
  const std::vector<double> peaks = measure_peaks(session, wide, narrow->registry, tensors, inputs, progress);

  // At other shapes, a pass may make a tensor that the compilation itself lacks.
  std::unordered_set<std::string_view> names;
  for (const graph::Tensor& tensor : compilation.graph.tensors) names.insert(tensor.name);
  std::vector<OutOfRange> kept;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const bool leaves_range = peaks[i] > greatest_peak || (peaks[i] > 0 && peaks[i] < passes::least_peak_f16);
    if (leaves_range && names.contains(wide[tensors[i]].name)) kept.push_back({wide[tensors[i]].name, peaks[i]});
  }
  return kept;
}

std::string describe(const std::vector<OutOfRange>& kept) {
  if (kept.empty()) return "On this data, no float16 tensor leaves the range.";
  std::string text = fmt::format("Calibration keeps {} in float32:",
                                 kept.size() == 1 ? "1 tensor" : fmt::format("{} tensors", kept.size()));
  for (size_t i = 0; i < std::min(kept.size(), most_names); ++i) {
    text += fmt::format("{} '{}' (up to {:.3g})", i == 0 ? "" : ",", kept[i].tensor, kept[i].magnitude);
  }
  return text + (kept.size() > most_names ? fmt::format(" and {} more.", kept.size() - most_names) : ".");
}

std::string overflow_warning(const Compilation& compilation, const std::vector<graph::Array>& outputs) {
  if (!stores_float16(compilation)) return "";
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!is_float(outputs[i].type())) continue;
    int64_t count = 0;
    for (int64_t k = 0; k < outputs[i].size(); ++k) count += std::isfinite(outputs[i].real_at(k)) ? 0 : 1;
    if (count == 0) continue;
    return fmt::format(
        "the output '{}' is not finite in {} of {} elements, perhaps because a float16 tensor overflowed",
        compilation.graph.outputs[i].name, count, outputs[i].size());
  }
  return "";
}

}  // namespace weft::measure
