#include "measure/values.h"

#include <algorithm>
#include <cmath>

#include "measure/parts.h"
#include "support/error.h"

namespace weft::measure {
namespace {

const graph::Array* initializer_of(const Import& import, const std::string& name) {
  const auto& all = import.model->onnx.graph.initializers;
  const auto found = std::ranges::find(all, name, &onnx::StoredTensor::name);
  return found != all.end() && found->values ? &*found->values : nullptr;
}

graph::ConstantPtr constant_of(const Import& import, const std::string& name) {
  const auto& tensors = import.onnx.graph.tensors;
  const auto found = std::ranges::find(tensors, name, &graph::Tensor::name);
  return found == tensors.end() ? nullptr : found->constant;
}

TensorValues described(const std::string& name, std::string origin, const graph::Array& values,
                       const Progress& progress) {
  return {name, std::move(origin), values, statistics_of(values, 64, progress)};
}

/// -1 unless a kernel stores it, where it is still there after a run.
graph::TensorId stored_tensor(const Compilation& compilation, const std::string& name) {
  const std::vector<bool> visible = visible_at_end(compilation.graph);
  for (const auto& [tensor, layout] : compilation.partition.layouts) {
    if (compilation.graph[tensor].name != name || !visible[tensor]) continue;
    // The passes keep ids. Of some tensors, the kernels compute only a slice.
    const graph::Graph& imported = compilation.import->onnx.graph;
    const bool is_whole =
        tensor >= std::ssize(imported.tensors) || imported[tensor].shape == compilation.graph[tensor].shape;
    return is_whole ? tensor : -1;
  }
  return -1;
}

/// A language model's entry cannot be imported again with a cut, so its graph gets other outputs.
Tensors entry_values(Session& session, Import entry, const Tensors& inputs, const std::vector<std::string>& names,
                     const Progress& progress) {
  graph::Graph& graph = entry.onnx.graph;
  graph.outputs.clear();
  for (const std::string& name : names) {
    const auto producer =
        std::ranges::find_if(graph.operators, [&](const graph::Operator& op) { return graph[op.output].name == name; });
    if (producer == graph.operators.end())
      fail(ErrorKind::invalid, "the entry '{}' does not compute `{}`", entry.entry, name);
    graph.outputs.push_back({name, producer->output});
  }
  const std::vector<graph::Array> outputs =
      run_reference(session, std::make_shared<const Import>(std::move(entry)), inputs, progress);
  Tensors values;
  for (size_t i = 0; i < names.size(); ++i) values[names[i]] = outputs[i];
  return values;
}

}  // namespace

Statistics statistics_of(const graph::Array& values, int bins, const Progress& progress) {
  constexpr int64_t between_checkpoints = 1 << 20;
  Statistics result{.count = values.size(), .least = HUGE_VAL, .most = -HUGE_VAL};
  const auto for_each = [&](const auto& visit) {
    for (int64_t i = 0; i < result.count; ++i) {
      if (i % between_checkpoints == 0) progress.checkpoint();
      visit(values.real_at(i));
    }
  };
  long double sum = 0;
  for_each([&](double value) {
    if (!std::isfinite(value)) {
      ++(std::isnan(value) ? result.nans : result.infinities);
      return;
    }
    result.zeros += value == 0 ? 1 : 0;
    result.least = std::min(result.least, value);
    result.most = std::max(result.most, value);
    sum += value;
  });
  const int64_t finite = result.count - result.nans - result.infinities;
  if (finite == 0) return {result.count, 0, result.nans, result.infinities};
  result.mean = static_cast<double>(sum / finite);

  const double range = result.most - result.least;
  result.low = result.least;
  result.width = result.most / bins - result.least / bins;
  if (!is_float(values.type()) || result.width == 0) {
    result.width = std::ceil((range + 1) / bins);
    result.low -= 0.5;
    bins = static_cast<int>(std::ceil((range + 1) / result.width));
  }
  result.histogram.resize(bins);
  long double squares = 0;
  for_each([&](double value) {
    if (!std::isfinite(value)) return;
    const long double distance = static_cast<long double>(value) - result.mean;
    squares += distance * distance;
    const double bin = value / result.width - result.low / result.width;
    ++result.histogram[static_cast<size_t>(std::clamp(bin, 0.0, bins - 1.0))];
  });
  result.deviation = static_cast<double>(std::sqrt(squares / finite));
  return result;
}

bool is_weight(const Import& import, const std::string& name) {
  // An initializer may be only the default of an input that is given.
  if (std::ranges::count(import.onnx.graph.inputs, name, &graph::Port::name) > 0) return false;
  return initializer_of(import, name) != nullptr || constant_of(import, name) != nullptr;
}

TensorValues look_at_weight(const Import& import, const std::string& name, const Progress& progress) {
  const auto& missing = import.model->onnx.missing_weights;
  if (missing.contains(name)) throw Error(ErrorKind::invalid, missing.at(name));
  const graph::Array* stored = initializer_of(import, name);
  if (stored == nullptr && !missing.empty()) throw Error(ErrorKind::invalid, missing.begin()->second);
  TensorValues values = stored != nullptr
                            ? described(name, "as the model stores them", *stored, progress)
                            : described(name, "constant", graph::materialize(*constant_of(import, name)), progress);
  import.model->require_unchanged();
  return values;
}

Tensors reference_values(Session& session, const Import& import, Settings settings, const Tensors& inputs,
                         const std::vector<std::string>& names, const Progress& progress) {
  if (import.decoder) return entry_values(session, import, inputs, names, progress);
  settings.cut = names;
  // An import refuses a start that none of its outputs depends on.
  for (const graph::Port& port : import.onnx.graph.outputs) {
    if (settings.start.size() > 1 && std::ranges::count(names, port.name) == 0) settings.cut.push_back(port.name);
  }
  const ImportPtr part = compiler::import_model(import.model, settings, inputs);
  const std::vector<graph::Array> outputs = run_reference(session, part, inputs, progress);
  Tensors values;
  for (size_t i = 0; i < names.size(); ++i) values[names[i]] = outputs[i];
  return values;
}

TensorValues look_at(Session& session, const ImportPtr& import, const Compilation* compilation,
                     const Document& document, const Data& data, const std::string& name, const Progress& progress) {
  if (is_weight(*import, name)) return look_at_weight(*import, name, progress);
  const std::string inputs = data.random ? "random inputs" : "your inputs";
  if (data.inputs.contains(name)) return described(name, "from " + inputs, data.inputs.at(name), progress);
  const graph::TensorId stored = compilation != nullptr ? stored_tensor(*compilation, name) : -1;
  if (stored >= 0 && session.target_for(document, progress).obstacle.empty()) {
    return described(name, "as the kernels store them, on " + inputs,
                     probe(session, *compilation, document, data.inputs, {stored}, progress).at(0), progress);
  }
  const Tensors values = reference_values(session, *import, document.settings, data.inputs, {name}, progress);
  return described(name, "from the unoptimised graph on the CPU, on " + inputs, values.at(name), progress);
}

std::string element_text(const graph::Array& values, int64_t position) {
  if (values.type() == DType::boolean) return values.at(position).integer != 0 ? "true" : "false";
  if (values.type() == DType::u64) return std::to_string(static_cast<uint64_t>(values.at(position).integer));
  if (!is_float(values.type())) return std::to_string(values.at(position).integer);
  return fmt::format("{:.{}g}", values.real_at(position),
                     size_of(values.type()) == 2 ? 4 : 2 * size_of(values.type()) - 1);
}

}  // namespace weft::measure
