#include "compiler/summary.h"

#include "ir/print.h"

namespace weft::compiler {
namespace {

PortSummary found_port(const std::string& name, const onnx::Imported& imported) {
  const auto found = imported.tensors.find(name);
  if (found == imported.tensors.end()) return {name};
  PortSummary port{name, std::string(name_of(found->second.type)), std::vector<onnx::Dimension>()};
  for (const ir::Expr& extent : found->second.shape)
    port.shape->push_back({extent.as_integer(), ir::to_string(extent)});
  return port;
}

std::vector<PortSummary> summarize(const std::vector<onnx::Declaration>& declarations, const onnx::Imported& imported) {
  std::vector<PortSummary> ports;
  for (const onnx::Declaration& declared : declarations) {
    PortSummary& port = ports.emplace_back(found_port(declared.name, imported));
    if (!declared.type_text.empty()) port.type = declared.type_text;
    if (declared.shape) port.shape = declared.shape;
  }
  return ports;
}

}  // namespace

std::string type_text(const PortSummary& port) {
  if (!port.shape) return port.type;
  std::string extents;
  for (const onnx::Dimension& dimension : *port.shape) {
    extents += (extents.empty() ? "" : ", ") + (dimension.size ? std::to_string(*dimension.size) : dimension.name);
  }
  return port.type + "[" + extents + "]";
}

ModelSummary summarize(const Import& import) {
  const onnx::Body& body = import.model->onnx.graph;
  ModelSummary summary{summarize(body.inputs, import.onnx), summarize(body.outputs, import.onnx)};
  const auto count_weight = [&](const onnx::StoredTensor& weight) {
    if (!weight.values) return;
    summary.parameters += weight.values->size();
    summary.weight_bytes += std::ssize(weight.values->bytes());
  };
  for (const onnx::StoredTensor& weight : body.initializers) count_weight(weight);
  for (const onnx::Node& node : body.nodes) {
    ++summary.operators[onnx::qualified_type(node)];
    for (const onnx::Attribute& attribute : node.attributes) {
      if (const auto* weight = std::get_if<onnx::StoredTensor>(&attribute.value)) count_weight(*weight);
    }
  }
  for (const graph::Operator& op : import.onnx.graph.operators) summary.flops += graph::flops(import.onnx.graph, op);
  return summary;
}

}  // namespace weft::compiler
