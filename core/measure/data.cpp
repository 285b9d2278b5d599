// A model's inputs and expected outputs.

#include <algorithm>

#include "ir/print.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "measure/parts.h"
#include "onnx/tensor_file.h"
#include "support/file.h"

namespace weft::measure {
namespace {

/// The arrays of an archive or a folder, by name. A file is read only when it is asked for.
class Shelf {
 public:
  explicit Shelf(const std::string& path) {
    if (!exists(path)) fail(ErrorKind::invalid, "there is no file or folder '{}'", path);
    if (!is_folder(path)) {
      add_file(path);
      return;
    }
    // ONNX's test layout keeps the data in a folder beside the model.
    const std::string data_set = join_path(path, "test_data_set_0");
    const std::string folder = is_folder(data_set) ? data_set : path;
    for (const std::string& name : list_folder(folder)) add_file(join_path(folder, name));
  }

  std::optional<graph::Array> find(std::initializer_list<std::string> names) const {
    for (const std::string& name : names) {
      if (files_.contains(name)) return onnx::read_tensor(files_.at(name)).values;
      if (arrays_.contains(name)) return arrays_.at(name);
    }
    return std::nullopt;
  }

  bool has_proto(const std::string& name) const { return files_.contains(name) && files_.at(name).ends_with(".pb"); }

  /// The name of its array, if it has exactly one.
  std::string only_name() const {
    if (files_.size() + arrays_.size() != 1) return "";
    return files_.empty() ? arrays_.begin()->first : files_.begin()->first;
  }

 private:
  void add_file(const std::string& path) {
    const std::string extension = file_extension(path);
    if (extension == ".pb" || extension == ".npy") files_[file_stem(path)] = path;
    if (extension != ".npz") return;
    for (onnx::NamedArray& array : onnx::read_archive(path)) arrays_[array.name] = std::move(array.values);
  }

  std::map<std::string, std::string> files_;
  Tensors arrays_;
};

/// A name as a file can have it.
std::string without_slashes(std::string name) {
  std::ranges::replace(name, '/', '_');
  return name;
}

/// With each symbol's range: "[1..32, 128]".
std::string shape_text(const ir::Shape& shape) {
  std::string text;
  for (const ir::Expr& extent : shape)
    text += (text.empty() ? "" : ", ") + compiler::to_string(onnx::Extent{extent->bounds.min, extent->bounds.max});
  return "[" + text + "]";
}

}  // namespace

Data read_data(const ModelFile& model, const std::string& path) {
  const Shelf shelf(path);
  const onnx::Body& graph = model.onnx.graph;
  Data data;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const onnx::Declaration& input = graph.inputs[i];
    const std::string fallback = graph.inputs.size() == 1 && !is_folder(path) ? shelf.only_name() : "";
    // A file of the test layout is numbered by position, even if an input is itself called `input_1`.
    const std::string numbered = fmt::format("input_{}", i);
    const bool by_position = shelf.has_proto(numbered);
    const auto values =
        shelf.find({by_position ? numbered : input.name, without_slashes(input.name), numbered, fallback});
    if (!values) continue;
    data.inputs[input.name] = input.type ? onnx::conform_input(input.name, *values, *input.type, data.notes) : *values;
  }
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const std::string& name = graph.outputs[i].name;
    const auto values =
        shelf.find({fmt::format("output_{}", i), data.inputs.contains(name) ? "" : without_slashes(name)});
    if (!values) break;
    data.expected.push_back(*values);
  }
  if (data.inputs.empty() && !graph.inputs.empty()) {
    fail(ErrorKind::invalid,
         "'{}' has no values for the input '{}': give input_0.pb, {}.npy, or an .npz archive with it", path,
         graph.inputs[0].name, without_slashes(graph.inputs[0].name));
  }
  return data;
}

Data random_data(const Import& import) {
  const graph::Graph& graph = import.onnx.graph;
  Data data;
  uint64_t seed = 0;
  for (const graph::Port& port : graph.inputs) {
    const graph::Tensor& tensor = graph[port.tensor];
    data.inputs[port.name] = port.required ? graph::materialize(*port.required)
                                           : graph::Array::random(tensor.type, ir::values_of(tensor.shape), ++seed);
  }
  return data;
}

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
