// A model's inputs, as its graph takes them.

#include <algorithm>

#include "ir/print.h"
#include "ir/shape.h"
#include "measure/parts.h"
#include "onnx/tensor_file.h"

namespace weft::measure {
namespace {

/// With each symbol's range: "[1..32, 128]".
std::string shape_text(const ir::Shape& shape) {
  std::string text;
  for (const ir::Expr& extent : shape)
    text += (text.empty() ? "" : ", ") + compiler::to_string(onnx::Extent{extent->bounds.min, extent->bounds.max});
  return "[" + text + "]";
}

}  // namespace

std::vector<graph::Array> ordered_inputs(const graph::Graph& graph, const Tensors& inputs) {
  std::vector<graph::Array> ordered;
  std::vector<std::string> notes;
  for (const graph::Port& port : graph.inputs) {
    const graph::Tensor& tensor = graph[port.tensor];
    const auto given = inputs.find(port.name);
    if (given == inputs.end() && !port.required) {
      fail(ErrorKind::invalid, "there are no values for the input '{}', which takes {}{}", port.name,
           name_of(tensor.type), ir::to_string(tensor.shape));
    }
    const graph::Array values = given == inputs.end() ? graph::materialize(*port.required) : given->second;
    const auto fits = [](const ir::Expr& extent, int64_t size) {
      return size >= extent->bounds.min && size <= extent->bounds.max;
    };
    if (!std::ranges::equal(tensor.shape, values.shape(), fits)) {
      fail(ErrorKind::invalid, "the input '{}' takes the shape {}, and was given {}", port.name,
           shape_text(tensor.shape), ir::to_string(ir::make_shape(values.shape())));
    }
    ordered.push_back(onnx::conform_input(port.name, values, tensor.type, notes));
  }
  return ordered;
}

}  // namespace weft::measure
