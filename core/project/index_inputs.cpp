#include "project/index_inputs.h"

#include <algorithm>
#include <optional>
#include <set>

namespace weft::project {
namespace {

std::optional<int64_t> rows_of(const onnx::Node& gather, const onnx::Imported& imported) {
  const auto table = imported.tensors.find(gather.inputs[0]);
  if (table == imported.tensors.end() || table->second.shape.empty()) return std::nullopt;
  const auto axis = std::ranges::find(gather.attributes, "axis", &onnx::Attribute::name);
  const int64_t given = axis == gather.attributes.end() ? 0 : std::get<int64_t>(axis->value);
  const ir::Shape& shape = table->second.shape;
  return shape.at(given < 0 ? given + std::ssize(shape) : given).as_integer();
}

}  // namespace

std::map<std::string, int64_t> rows_by_index_input(const onnx::Model& model, const onnx::Imported& imported) {
  const std::set<std::string> keeping = {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"};
  const auto holds_indices = [&](const std::string& name) {
    const auto info = imported.tensors.find(name);
    return info != imported.tensors.end() && (info->second.type == DType::i32 || info->second.type == DType::i64);
  };
  std::map<std::string, std::string> inputs;  // By the tensors that have their values.
  for (const graph::Port& port : imported.graph.inputs) {
    if (holds_indices(port.name)) inputs[port.name] = port.name;
  }
  std::map<std::string, int64_t> found;
  for (const onnx::Node& node : model.graph.nodes) {
    if (node.inputs.empty() || node.outputs.empty() || !imported.tensors.contains(node.outputs[0])) continue;
    const std::string type = qualified_type(node);
    if (keeping.contains(type) && inputs.contains(node.inputs[0]) && holds_indices(node.outputs[0])) {
      inputs[node.outputs[0]] = inputs.at(node.inputs[0]);
    } else if (type == "Gather" && inputs.contains(node.inputs.back())) {
      const std::optional<int64_t> rows = rows_of(node, imported);
      if (!rows) continue;
      int64_t& fewest = found.try_emplace(inputs.at(node.inputs.back()), *rows).first->second;
      fewest = std::min(fewest, *rows);
    }
  }
  return found;
}

}  // namespace weft::project
