#include "measure/reference.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>
#include <utility>

#include "graph/kinds/rounding_recurrence.h"
#include "graph/quantiser.h"

namespace weft::measure {
namespace {

/// The tensors that a probe can see, and that a quantiser gives in the import.
std::vector<graph::TensorId> quantised_tensors(const Compilation& compilation) {
  const graph::Graph& imported = compilation.import->onnx.graph;
  std::set<std::string> names;
  for (const graph::Operator& op : imported.operators) {
    if (graph::is_quantiser(imported, op)) names.insert(imported[op.output].name);
  }
  const graph::Graph& graph = compilation.graph;
  const std::vector<bool> visible = visible_at_end(graph);
  std::vector<bool> seen(graph.tensors.size());
  std::vector<graph::TensorId> tensors;
  for (const graph::Operator& op : graph.operators) {
    seen[op.output] = compilation.partition.layouts.contains(op.output) ||
                      (op.traits().view ? seen[op.inputs[0]] : graph::is_quantiser(graph, op));
    if (seen[op.output] && visible[op.output] && names.contains(graph[op.output].name)) tensors.push_back(op.output);
  }
  return tensors;
}

/// For each tensor, the values of the first namesake in `values` that it leads to through elementwise operators. A
/// quantiser that the passes dropped has the codes of the next, wherever that does not clamp them.
std::vector<const graph::Array*> later_values(const graph::Graph& graph, const Tensors& values) {
  std::vector<const graph::Array*> later(graph.tensors.size());
  for (const graph::Operator& op : std::views::reverse(graph.operators)) {
    if (const auto namesake = values.find(graph[op.output].name); namesake != values.end())
      later[op.output] = &namesake->second;
    if (op.traits().elementwise && graph[op.inputs[0]].shape == graph[op.output].shape)
      later[op.inputs[0]] = later[op.output];
  }
  return later;
}

/// Makes the quantisers of `reference` break their ties as their namesakes in `values` did.
/// Each gains an output, which counts the elements that this changes.
void follow_ties(graph::Graph& reference, const Tensors& values, double limit) {
  graph::Builder builder(reference);
  const std::vector<bool> visible = visible_at_end(reference);
  // Of equal quantisers of one tensor, the passes keep only the first.
  std::unordered_map<graph::TensorId, const graph::Array*> by_input;
  const std::vector<const graph::Array*> later = later_values(reference, values);
  for (graph::Operator& op : std::exchange(reference.operators, {})) {
    const graph::Array* other = nullptr;
    if (graph::is_quantiser(reference, op)) {
      const auto namesake = values.find(reference[op.output].name);
      if (namesake != values.end()) by_input[op.inputs[0]] = &namesake->second;
      other = by_input[op.inputs[0]] != nullptr ? by_input[op.inputs[0]] : later[op.output];
    }
    if (other != nullptr && arithmetic_type(other->type()) == reference[op.output].type && visible[op.output] &&
        std::ranges::none_of(reference[op.output].shape,
                             [&](const ir::Expr& extent) { return is_found(reference, extent); })) {
      builder.set_block(op.block);
      const graph::TensorId changed = graph::append_following(builder, std::move(op), *other, limit);
      builder.output(reference[changed].name, changed);
    } else {
      reference.operators.push_back(std::move(op));
    }
  }
}

}  // namespace

double default_tolerance(const Compilation& compilation) {
  const auto stores = [&](DType type) {
    return std::ranges::any_of(compilation.graph.operators,
                               [&](const graph::Operator& op) { return compilation.graph[op.output].type == type; });
  };
  if (stores(DType::bf16) || compilation.precision == passes::Precision::bf16) return 1e-1;
  if (std::ranges::any_of(compilation.graph.operators, graph::rounds_in_blocks)) return 2e-2;
  if (stores(DType::f16) || stores(DType::e4m3) || compilation.precision == passes::Precision::fp16) return 2e-2;
  return compilation.precision == passes::Precision::tf32 ? 1e-2 : 1e-4;
}

bool has_ties(const Compilation& compilation) { return !quantised_tensors(compilation).empty(); }

std::vector<graph::Array> run_reference(Session& session, const ImportPtr& import, const Tensors& inputs,
                                        const Progress& progress) {
  const Document plain{.settings = {.target = "cpu"}};
  const Target cpu = session.target_for(plain, progress).target;
  return run(session, *compile(import, plain, cpu, progress, compiler::Effort::reference), plain, inputs, progress);
}

Expectation expect(Session& session, const Compilation& compilation, const Document& document, Import reference,
                   const Tensors& inputs, double limit, const Progress& progress) {
  const size_t count = reference.onnx.graph.outputs.size();
  const std::vector<graph::TensorId> quantised = quantised_tensors(compilation);
  int64_t elements = 0;
  if (!quantised.empty()) {
    const std::vector<graph::Array> arrays = probe(session, compilation, document, inputs, quantised, progress);
    Tensors values;
    for (size_t i = 0; i < arrays.size(); ++i) {
      values[compilation.graph[quantised[i]].name] = arrays[i];
      elements += arrays[i].size();
    }
    follow_ties(reference.onnx.graph, values, limit);
  }
  Expectation result{run_reference(session, std::make_shared<const Import>(std::move(reference)), inputs, progress),
                     "the unoptimised graph on the CPU"};
  int64_t changed = 0;
  for (size_t i = count; i < result.outputs.size(); ++i) changed += result.outputs[i].at(0).integer;
  result.outputs.resize(count);
  if (changed > 0) {
    result.source +=
        fmt::format(", with ties rounded as the kernels did in {} of {} quantised values", changed, elements);
  }
  return result;
}

}  // namespace weft::measure
