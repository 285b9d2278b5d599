#include "onnxruntime/graph_copy.h"

#include <algorithm>
#include <map>
#include <protozero/pbf_writer.hpp>
#include <set>

namespace weft::provider {
namespace {

/// The numbers of fields are those of onnx.proto.
class Message {
 public:
  Message& number(int field, int64_t value) {
    protozero::pbf_writer(bytes).add_int64(field, value);
    return *this;
  }
  Message& real(int field, float value) {
    protozero::pbf_writer(bytes).add_float(field, value);
    return *this;
  }
  /// A string, or another message.
  Message& text(int field, std::string_view value) {
    protozero::pbf_writer(bytes).add_bytes(field, value.data(), value.size());
    return *this;
  }

  std::string bytes;
};

Message tensor_heading(const std::string& name, const Ort::ConstValue& tensor) {
  const Ort::TensorTypeAndShapeInfo info = tensor.GetTensorTypeAndShapeInfo();
  if (info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) fail(ErrorKind::unsupported, "it reads strings");
  Message message;
  for (const int64_t extent : info.GetShape()) message.number(1, extent);
  return message.number(2, info.GetElementType()).text(8, name);
}

std::string shape_message(const Ort::ConstTensorTypeAndShapeInfo& info) {
  const std::vector<int64_t> extents = info.GetShape();
  const std::vector<const char*> names = info.GetSymbolicDimensions();
  Message shape;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    Message dimension;
    if (extents[axis] >= 0) {
      dimension.number(1, extents[axis]);
    } else if (*names[axis] != 0) {
      dimension.text(2, names[axis]);
    }
    shape.text(1, dimension.bytes);
  }
  return shape.bytes;
}

ValueCopy declare(const Ort::ConstValueInfo& value) {
  ValueCopy copy{.name = value.GetName(), .is_graph_output = value.IsGraphOutput()};
  copy.declaration = copy.bare_declaration = Message().text(1, copy.name).bytes;
  const OrtTypeInfo* known = nullptr;
  const Ort::Status status(Ort::GetApi().GetValueInfoTypeInfo(value, &known));
  if (!status.IsOK() || known == nullptr || value.TypeInfo().GetONNXType() != ONNX_TYPE_TENSOR) return copy;

  const Ort::ConstTensorTypeAndShapeInfo info = value.TypeInfo().GetTensorTypeAndShapeInfo();
  Message tensor;
  const auto declaration = [&] { return Message().text(1, copy.name).text(2, Message().text(1, tensor.bytes).bytes); };
  tensor.number(1, info.GetElementType());
  copy.bare_declaration = declaration().bytes;
  if (info.HasShape()) tensor.text(2, shape_message(info));
  copy.declaration = declaration().bytes;
  copy.type = port_type(info.GetElementType());
  copy.has_open_shape = !info.HasShape() || std::ranges::count(info.GetShape(), -1) > 0;
  return copy;
}

/// Writes nodes and constants as messages, and large tensors to one file beside the models.
class Writer {
 public:
  explicit Writer(const TemporaryFolder& folder) : weights_(folder / weights_name) {}
  void finish() { weights_.commit(); }

  std::string constant(const Ort::ConstValueInfo& value) {
    Ort::ConstValue tensor{nullptr};
    Ort::ThrowOnError(value.GetInitializer(tensor));
    return stored(value.GetName(), tensor);
  }

  std::string node(const Ort::ConstNode& node, const std::string& name) {
    Message message;
    const auto name_of = [](const Ort::ConstValueInfo& value) { return value == nullptr ? "" : value.GetName(); };
    for (const Ort::ConstValueInfo& input : node.GetInputs()) message.text(1, name_of(input));
    for (const Ort::ConstValueInfo& output : node.GetOutputs()) message.text(2, name_of(output));
    message.text(3, name).text(4, node.GetOperatorType()).text(7, node.GetDomain());
    // ONNX Runtime keeps attributes in a hash table, and the cache knows a model by its bytes.
    std::map<std::string, std::string> attributes;
    for (const Ort::ConstOpAttr& each : node.GetAttributes()) {
      if (each.GetType() != ORT_OP_ATTR_GRAPH) attributes[each.GetName()] = attribute(each).bytes;
    }
    for (const auto& [key, graph] : node.GetSubgraphs())
      attributes[key] = Message().number(20, 5).text(6, body(graph)).bytes;
    for (const auto& [key, rest] : attributes) message.text(5, Message().text(1, key).bytes + rest);
    return message.bytes;
  }

 private:
  static constexpr std::string_view weights_name = "weights.bin";

  std::string stored(const std::string& name, const Ort::ConstValue& tensor) {
    Message message = tensor_heading(name, tensor);
    const std::string_view bytes(static_cast<const char*>(tensor.GetTensorRawData()), tensor.GetTensorSizeInBytes());
    if (bytes.size() < 1024) return message.text(9, bytes).bytes;
    const auto entry = [](std::string_view key, std::string_view value) {
      return Message().text(1, key).text(2, value);
    };
    message.number(14, 1).text(13, entry("location", weights_name).bytes);
    message.text(13, entry("offset", std::to_string(size_)).bytes)
        .text(13, entry("length", std::to_string(bytes.size())).bytes);
    const std::string padding(-bytes.size() % 64, '\0');
    weights_.write(bytes);
    weights_.write(padding);
    size_ += bytes.size() + padding.size();
    return message.bytes;
  }

  template <class T>
  static T value_of(const Ort::ConstOpAttr& attribute) {
    T value = {};
    Ort::ThrowOnError(attribute.GetValue(value));
    return value;
  }

  template <class T>
  static std::vector<T> list_of(const Ort::ConstOpAttr& attribute) {
    std::vector<T> values;
    Ort::ThrowOnError(attribute.GetValueArray(values));
    return values;
  }

  /// Its type and its value.
  Message attribute(const Ort::ConstOpAttr& given) {
    Message message;
    switch (given.GetType()) {
      case ORT_OP_ATTR_FLOAT: return message.number(20, 1).real(2, value_of<float>(given));
      case ORT_OP_ATTR_INT: return message.number(20, 2).number(3, value_of<int64_t>(given));
      case ORT_OP_ATTR_STRING: return message.number(20, 3).text(4, value_of<std::string>(given));
      case ORT_OP_ATTR_TENSOR: {
        Ort::Value tensor;
        Ort::ThrowOnError(given.GetTensorAttributeAsOrtValue(tensor));
        return message.number(20, 4).text(5, stored("", tensor.GetConst()));
      }
      case ORT_OP_ATTR_FLOATS:
        for (const float value : list_of<float>(given)) message.real(7, value);
        return message.number(20, 6);
      case ORT_OP_ATTR_INTS:
        for (const int64_t value : list_of<int64_t>(given)) message.number(8, value);
        return message.number(20, 7);
      case ORT_OP_ATTR_STRINGS:
        for (const std::string& value : list_of<std::string>(given)) message.text(9, value);
        return message.number(20, 8);
      default: fail(ErrorKind::unsupported, "its attribute {} is of a kind that Weft lacks", given.GetName());
    }
  }

  std::string body(const Ort::ConstGraph& graph) {
    Message message = Message().text(2, "body");
    for (const Ort::ConstNode& each : graph.GetNodes()) message.text(1, node(each, each.GetName()));
    std::vector<Ort::ConstValueInfo> constants = graph.GetInitializers();
    std::ranges::sort(constants, {}, [](const Ort::ConstValueInfo& each) { return each.GetName(); });
    for (const Ort::ConstValueInfo& each : constants) message.text(5, constant(each));
    for (const Ort::ConstValueInfo& input : graph.GetInputs()) message.text(11, declare(input).declaration);
    for (const Ort::ConstValueInfo& output : graph.GetOutputs()) message.text(12, declare(output).declaration);
    return message.bytes;
  }

  FileWriter weights_;
  size_t size_ = 0;
};

std::vector<Ort::ConstValueInfo> all_inputs(const Ort::ConstNode& node) {
  std::vector<Ort::ConstValueInfo> implicit = node.GetImplicitInputs();
  std::ranges::sort(implicit, {}, [](const Ort::ConstValueInfo& each) { return each.GetName(); });
  std::vector<Ort::ConstValueInfo> inputs = node.GetInputs();
  inputs.insert(inputs.end(), implicit.begin(), implicit.end());
  return inputs;
}

}  // namespace

std::string tensor_message(const std::string& name, const Ort::ConstValue& tensor, std::string_view bytes) {
  return tensor_heading(name, tensor).text(9, bytes).bytes;
}

GraphCopy::GraphCopy(const Ort::ConstGraph& graph) {
  Message model;
  model.number(1, std::max<int64_t>(4, graph.GetOnnxIRVersion()));
  std::map<std::string, int64_t> opsets;
  for (const auto& [domain, version] : graph.GetOperatorSets()) opsets[domain] = version;
  for (const auto& [domain, version] : opsets) model.text(8, Message().text(1, domain).number(2, version).bytes);
  preamble_ = model.bytes;

  std::map<std::string, int> ids;
  const auto id_of = [&](const Ort::ConstValueInfo& value) {
    const auto [entry, added] = ids.try_emplace(value.GetName(), values.size());
    if (added) values.push_back(declare(value));
    return entry->second;
  };
  Writer writer(*folder);
  std::set<std::string> names;
  for (const Ort::ConstNode& node : graph.GetNodes()) {
    const auto number = static_cast<int>(nodes.size());
    NodeCopy& copy = nodes.emplace_back(NodeCopy{node, node.GetName()});
    while (copy.name.empty() || !names.insert(copy.name).second) copy.name += fmt::format("#{}", number);
    const std::vector<Ort::ConstValueInfo> inputs = all_inputs(node);
    for (const Ort::ConstValueInfo& input : inputs) {
      if (input != nullptr) values[copy.inputs.emplace_back(id_of(input))].consumers.push_back(number);
    }
    for (const Ort::ConstValueInfo& output : node.GetOutputs()) {
      if (output != nullptr) values[copy.outputs.emplace_back(id_of(output))].producer = number;
    }
    try {
      if (!node.GetEpName().empty()) fail(ErrorKind::unsupported, "{} has taken it", node.GetEpName());
      copy.message = writer.node(node, copy.name);
      for (const Ort::ConstValueInfo& input : inputs) {
        if (input == nullptr || !input.IsConstantInitializer()) continue;
        std::string& initializer = values[id_of(input)].initializer;
        if (initializer.empty()) initializer = writer.constant(input);
      }
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::unsupported) throw;
      copy.obstacle = error.what();
    } catch (const Ort::Exception& error) {
      copy.obstacle = error.what();
    }
  }
  writer.finish();
}

Part GraphCopy::part_of(const std::vector<int>& members) const {
  Part part{members};
  const auto outside = [&](int node) { return !std::ranges::binary_search(members, node); };
  std::set<int> seen;
  for (const int node : members) {
    for (const int input : nodes[node].inputs) {
      if (!outside(values[input].producer) || !seen.insert(input).second) continue;
      (values[input].initializer.empty() ? part.inputs : part.constants).push_back(input);
    }
    for (const int output : nodes[node].outputs) {
      const ValueCopy& value = values[output];
      if (value.is_graph_output || std::ranges::any_of(value.consumers, outside)) part.outputs.push_back(output);
    }
  }
  return part;
}

std::string GraphCopy::write(const Part& part, bool with_shapes) {
  Message graph = Message().text(2, "part");
  for (const int node : part.nodes) graph.text(1, nodes[node].message);
  for (const int id : part.constants) graph.text(5, values[id].initializer);
  for (const int id : part.inputs) graph.text(11, with_shapes ? values[id].declaration : values[id].bare_declaration);
  for (const int id : part.outputs) graph.text(12, values[id].bare_declaration);
  std::string path = *folder / fmt::format("part_{}.onnx", ++written_);
  write_file(path, preamble_ + Message().text(7, graph.bytes).bytes);
  return path;
}

}  // namespace weft::provider
