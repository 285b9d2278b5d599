#include "decoder/rotary_switch.h"

#include <algorithm>
#include <set>

#include "ir/print.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "support/error.h"

namespace weft::decoder {
namespace {

using graph::Array;

constexpr int64_t shortest_context = 4;
constexpr int onnx_boolean = 9;

/// The constants that hold one number, by name.
std::map<std::string, double> numbers_of(const onnx::Body& graph) {
  std::map<std::string, double> numbers;
  const auto add = [&](const std::string& name, const onnx::StoredTensor& tensor) {
    if (tensor.values && tensor.values->size() == 1) numbers[name] = tensor.values->real_at(0);
  };
  for (const onnx::StoredTensor& tensor : graph.initializers) add(tensor.name, tensor);
  for (const onnx::Node& node : graph.nodes) {
    if (qualified_type(node) != "Constant" || node.attributes.size() != 1 || node.outputs.size() != 1) continue;
    const onnx::Attribute::Value& value = node.attributes[0].value;
    if (const auto* tensor = std::get_if<onnx::StoredTensor>(&value)) add(node.outputs[0], *tensor);
    if (const auto* integer = std::get_if<int64_t>(&value)) numbers[node.outputs[0]] = static_cast<double>(*integer);
  }
  return numbers;
}

/// Weights are told apart by their names. What a switch has chosen or an import has folded may share a name.
std::string describe(const graph::Tensor& tensor) {
  constexpr int64_t most_compared = 4096;
  if (!tensor.constant) return tensor.name;
  if (ir::value_of(ir::element_count(tensor.shape)) > most_compared) return tensor.name;
  const Array values = graph::materialize(*tensor.constant);
  return {reinterpret_cast<const char*>(values.bytes().data()), values.bytes().size()};
}

/// As sequences of up to `length` tokens see it.
std::string describe(const Layer& layer, int64_t length) {
  const int64_t window = layer.attributes.window;
  std::string text = fmt::format("{} {}", layer.attributes.scale, window < length ? window : 0);
  for (int64_t i = 0; layer.bias && i < layer.bias->shape[0] * length; ++i) {
    const double bias = layer.bias->stored.real_at(i / length * layer.bias->shape[1] + i % length);
    if (bias != 0) text += fmt::format(" {}:{:.3}", i, bias);
  }
  return text;
}

/// What the entries compute outside their tables, by the results' names.
std::map<std::string, std::vector<std::string>> computations_of(const Decoder& decoder, int64_t length) {
  const graph::Graph& graph = decoder.imported.graph;
  std::map<std::string, std::vector<std::string>> computations;
  std::set<TensorId> needed = {graph.outputs[0].tensor};
  for (auto op = graph.operators.rbegin(); op != graph.operators.rend(); ++op) {
    if (!needed.contains(op->output)) continue;
    std::vector<std::string>& parts = computations[graph[op->output].name];
    if (const auto layer = decoder.layers.find(op->output); layer != decoder.layers.end()) {
      parts.push_back(describe(layer->second, length));
    } else if (!decoder.tables.contains(op->output)) {
      parts.push_back(ir::to_string(op->body));
    }
    for (const TensorId input : inputs_of(decoder, *op)) {
      needed.insert(input);
      parts.push_back(describe(graph[input]));
    }
  }
  return computations;
}

/// Both along `axis`, or only the first if the second is its start.
Array joined(const Array& first, const Array& second, size_t axis) {
  std::vector<int64_t> shape = first.shape();
  int64_t rows = 1;
  for (size_t i = 0; i < axis; ++i) rows *= shape[i];
  const auto row_of = [&](const Array& part, int64_t row) {
    const size_t bytes = part.bytes().size() / rows;
    return part.bytes().subspan(row * bytes, bytes);
  };
  shape[axis] += second.shape()[axis];
  Array both(first.type(), shape);
  auto end = both.mutable_bytes().begin();
  bool differ = false;
  for (int64_t row = 0; row < rows; ++row) {
    const std::span<const std::byte> added = row_of(second, row);
    differ = differ || !std::ranges::equal(added, row_of(first, row).first(added.size()));
    end = std::ranges::copy(added, std::ranges::copy(row_of(first, row), end).out).out;
  }
  return differ ? both : first;
}

}  // namespace

std::map<size_t, int64_t> comparisons_with_lengths(const onnx::Model& model, int64_t context) {
  const std::set<std::string> comparisons = {"Greater", "GreaterOrEqual", "Less", "LessOrEqual"};
  const std::map<std::string, double> numbers = numbers_of(model.graph);
  std::map<size_t, int64_t> found;
  for (size_t i = 0; i < model.graph.nodes.size(); ++i) {
    const onnx::Node& node = model.graph.nodes[i];
    if (!comparisons.contains(qualified_type(node)) || node.outputs.size() != 1) continue;
    for (const std::string& input : node.inputs) {
      const auto number = numbers.find(input);
      if (number == numbers.end()) continue;
      if (number->second > shortest_context && number->second <= static_cast<double>(context)) {
        found[i] = static_cast<int64_t>(number->second);
      }
    }
  }
  return found;
}

onnx::Model with_switch_decided(onnx::Model model, const RotarySwitch& found, bool is_long) {
  for (const auto& [position, when_short] : found.tests) {
    const bool holds = (when_short.real_at(0) != 0) != is_long;
    const onnx::StoredTensor answer = {.element_type = onnx_boolean,
                                       .shape = when_short.shape(),
                                       .values = Array::of(DType::boolean, when_short.shape(), {holds ? 1.0 : 0.0})};
    onnx::Node& node = model.graph.nodes[position];
    node.type = "Constant";
    node.inputs.clear();
    node.attributes = {{"value", answer}};
  }
  return model;
}

void add_short_tables(Decoder& decoder, const Decoder& short_one) {
  const int64_t length = short_one.generation.context;
  const auto ours = computations_of(decoder, length);
  const auto theirs = computations_of(short_one, length);
  if (ours != theirs) {
    const auto [left, right] = std::ranges::mismatch(ours, theirs);
    fail(ErrorKind::unsupported,
         "`{}` is computed in another way once a sequence passes {} tokens, and is no table of positions. A context "
         "of at most that avoids it",
         (left != ours.end() ? left : right)->first, length);
  }
  std::map<std::string, const PositionTable*> short_tables;
  for (const auto& [tensor, table] : short_one.tables) short_tables[short_one.imported.graph[tensor].name] = &table;
  for (auto& [tensor, table] : decoder.tables) {
    const PositionTable& other = *short_tables.at(decoder.imported.graph[tensor].name);
    table.values = graph::make_constant(joined(table.values->stored, other.values->stored, table.axis));
    if (table.values->shape[table.axis] > decoder.generation.context) decoder.generation.rotary_switch = length;
  }
}

}  // namespace weft::decoder
