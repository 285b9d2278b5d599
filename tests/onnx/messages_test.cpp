// Weft reads a model in place, with its own reader. Here ONNX's generated messages read and write the same bytes.

#include <gtest/gtest.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "onnx/writer.h"
#include "support/file.h"

namespace weft::onnx {
namespace {

namespace proto = ::onnx;

template <class Repeated>
auto list_of(const Repeated& field) {
  return std::vector<typename Repeated::value_type>(field.begin(), field.end());
}

void expect_same(const StoredTensor& tensor, const proto::TensorProto& message) {
  EXPECT_EQ(tensor.name, message.name());
  EXPECT_EQ(tensor.element_type, message.data_type());
  EXPECT_EQ(tensor.shape, list_of(message.dims()));
  if (!tensor.values) return;
  const graph::Array& values = *tensor.values;
  const auto expect_bytes = [&](const void* bytes, size_t size) {
    ASSERT_EQ(values.bytes().size(), size);
    EXPECT_TRUE(size == 0 || std::memcmp(values.bytes().data(), bytes, size) == 0) << tensor.name;
  };
  const auto expect_field = [&](const auto& field) {
    std::string bytes;
    for (const auto& element : field) bytes.append(reinterpret_cast<const char*>(&element), size_of(values.type()));
    expect_bytes(bytes.data(), bytes.size());
  };
  if (message.has_raw_data()) return expect_bytes(message.raw_data().data(), message.raw_data().size());
  switch (message.data_type()) {
    case proto::TensorProto::FLOAT: return expect_field(message.float_data());
    case proto::TensorProto::DOUBLE: return expect_field(message.double_data());
    case proto::TensorProto::INT64: return expect_field(message.int64_data());
    case proto::TensorProto::UINT32:
    case proto::TensorProto::UINT64: return expect_field(message.uint64_data());
    default: return expect_field(message.int32_data());
  }
}

void expect_same(const Declaration& declaration, const proto::ValueInfoProto& message) {
  EXPECT_EQ(declaration.name, message.name());
  const proto::TypeProto::Tensor& type = message.type().tensor_type();
  if (type.elem_type() != 0) {
    EXPECT_EQ(declaration.type_text, element_type_text(type.elem_type()));
  }
  ASSERT_EQ(declaration.shape.has_value(), type.has_shape());
  const std::vector<Dimension> shape = declaration.shape.value_or(std::vector<Dimension>());
  ASSERT_EQ(shape.size(), type.shape().dim_size());
  for (size_t i = 0; const proto::TensorShapeProto::Dimension& dimension : type.shape().dim()) {
    EXPECT_EQ(shape[i].size.value_or(-1), dimension.has_dim_value() ? dimension.dim_value() : -1);
    EXPECT_TRUE(dimension.dim_param().empty() || shape[i].name == dimension.dim_param());
    ++i;
  }
}

void expect_same(const Body& body, const proto::GraphProto& message);

void expect_same(const Attribute& attribute, const proto::AttributeProto& message) {
  using Message = proto::AttributeProto;
  EXPECT_EQ(attribute.name, message.name());
  const Attribute::Value& value = attribute.value;
  switch (message.type()) {
    case Message::FLOAT: EXPECT_EQ(std::get<double>(value), message.f()); break;
    case Message::INT: EXPECT_EQ(std::get<int64_t>(value), message.i()); break;
    case Message::STRING: EXPECT_EQ(std::get<std::string>(value), message.s()); break;
    case Message::TENSOR: expect_same(std::get<StoredTensor>(value), message.t()); break;
    case Message::GRAPH: expect_same(*std::get<std::shared_ptr<const Body>>(value), message.g()); break;
    case Message::FLOATS:
      EXPECT_EQ(std::get<Reals>(value), Reals(message.floats().begin(), message.floats().end()));
      break;
    case Message::INTS: EXPECT_EQ(std::get<Integers>(value), list_of(message.ints())); break;
    case Message::STRINGS: EXPECT_EQ(std::get<std::vector<std::string>>(value), list_of(message.strings())); break;
    default: break;
  }
}

template <class Items, class Messages>
void expect_each_same(const Items& items, const Messages& messages);

void expect_same(const Node& node, const proto::NodeProto& message) {
  EXPECT_EQ(node.type, message.op_type());
  EXPECT_EQ(node.domain, message.domain());
  EXPECT_TRUE(message.name().empty() || node.name == message.name());
  EXPECT_EQ(node.inputs, list_of(message.input()));
  EXPECT_EQ(node.outputs, list_of(message.output()));
  expect_each_same(node.attributes, message.attribute());
}

template <class Items, class Messages>
void expect_each_same(const Items& items, const Messages& messages) {
  ASSERT_EQ(items.size(), messages.size());
  for (size_t i = 0; const auto& message : messages) expect_same(items[i++], message);
}

void expect_same(const Body& body, const proto::GraphProto& message) {
  std::set<std::string> stored;
  for (const proto::TensorProto& tensor : message.initializer()) stored.insert(tensor.name());
  std::vector<proto::ValueInfoProto> needed;
  std::vector<proto::ValueInfoProto> optional;
  for (const proto::ValueInfoProto& input : message.input())
    (stored.contains(input.name()) ? optional : needed).push_back(input);
  expect_each_same(body.inputs, needed);
  expect_each_same(body.optional_inputs, optional);
  expect_each_same(body.outputs, message.output());
  expect_each_same(body.initializers, message.initializer());
  expect_each_same(body.nodes, message.node());
}

void expect_read_alike(const std::string& bytes) {
  proto::ModelProto message;
  ASSERT_TRUE(message.ParseFromString(bytes));
  const Model model = parse_model(bytes);
  EXPECT_EQ(model.ir_version, message.ir_version());
  for (const proto::OperatorSetIdProto& opset : message.opset_import())
    EXPECT_EQ(model.opsets.at(opset.domain()), opset.version());
  expect_same(model.graph, message.graph());
}

TEST(Messages, PublishedModelsAreReadAlike) {
  std::vector<std::string> paths = {"resources/samples/transformer.onnx"};
  for (const std::string suite : {"node", "simple", "pytorch-converted", "pytorch-operator"}) {
    const std::string folder = "/usr/share/libonnx-testdata/data/" + suite;
    for (const std::string& name : list_folder(folder)) paths.push_back(join_path(folder, name + "/model.onnx"));
  }
  for (const std::string& path : paths) {
    SCOPED_TRACE(path);
    expect_read_alike(read_file(path));
  }
}

/// A model whose output is one weight, with its values in the typed field.
proto::ModelProto typed_weight(proto::TensorProto::DataType type) {
  proto::ModelProto model;
  model.set_ir_version(8);
  model.add_opset_import()->set_version(17);
  const std::string name = proto::TensorProto::DataType_Name(type);
  model.mutable_graph()->add_output()->set_name(name);
  proto::TensorProto& tensor = *model.mutable_graph()->add_initializer();
  tensor.set_name(name);
  tensor.set_data_type(type);
  tensor.add_dims(3);
  for (const int value : {1, 0, -100}) {
    switch (type) {
      case proto::TensorProto::FLOAT: tensor.add_float_data(static_cast<float>(value) / 3); break;
      case proto::TensorProto::DOUBLE: tensor.add_double_data(value / 3.0); break;
      case proto::TensorProto::INT64: tensor.add_int64_data(value * (int64_t{1} << 50)); break;
      case proto::TensorProto::UINT32:
      case proto::TensorProto::UINT64: tensor.add_uint64_data(static_cast<uint32_t>(value)); break;
      default: tensor.add_int32_data(type == proto::TensorProto::BOOL ? value & 1 : value);
    }
  }
  return model;
}

TEST(Messages, EveryTypedFieldIsReadAlikeAndJoinedFilesMerge) {
  using Tensor = proto::TensorProto;
  std::string joined;
  for (const auto type :
       {Tensor::FLOAT, Tensor::DOUBLE, Tensor::FLOAT16, Tensor::BFLOAT16, Tensor::BOOL, Tensor::INT8, Tensor::INT16,
        Tensor::INT32, Tensor::INT64, Tensor::UINT8, Tensor::UINT16, Tensor::UINT32, Tensor::UINT64}) {
    joined += typed_weight(type).SerializeAsString();
  }
  EXPECT_EQ(parse_model(joined).graph.initializers.size(), 13);
  expect_read_alike(joined);
}

}  // namespace
}  // namespace weft::onnx
