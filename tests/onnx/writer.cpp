#include "onnx/writer.h"

#include <gtest/gtest.h>

#include <protozero/pbf_writer.hpp>
#include <sstream>

#include "graph/evaluate.h"
#include "onnx/wire.h"

namespace weft::onnx {
namespace {

std::string attribute_of(const std::string& name, const std::string& value) { return field(5, field(1, name) + value); }

std::string names_as(uint32_t number, const std::string& list) {
  std::string fields;
  std::istringstream stream(list);
  for (std::string name; std::getline(stream, name, ',');) {
    std::erase(name, ' ');
    fields += field(number, name);
  }
  return fields;
}

std::string each_as(uint32_t number, const std::vector<std::string>& messages) {
  std::string fields;
  for (const std::string& message : messages) fields += field(number, message);
  return fields;
}

std::string tensor_fields(const graph::Array& values) {
  std::string tensor = field(2, element_type_of(values.type()));
  for (const int64_t extent : values.shape()) tensor += field(1, extent);
  return tensor + field(9, std::string(reinterpret_cast<const char*>(values.bytes().data()), values.bytes().size()));
}

}  // namespace

graph::Array floats(const Integers& shape, const Reals& values) { return graph::Array::of(DType::f32, shape, values); }

graph::Array integers(const Integers& shape, const Reals& values) {
  return graph::Array::of(DType::i64, shape, values);
}

Reals values_of(const graph::Array& array) {
  Reals values(array.size());
  for (int64_t i = 0; i < array.size(); ++i) values[i] = array.real_at(i);
  return values;
}

std::string field(uint32_t number, const std::string& bytes) {
  std::string message;
  protozero::pbf_writer(message).add_bytes(number, bytes);
  return message;
}

std::string field(uint32_t number, int64_t value) {
  std::string message;
  protozero::pbf_writer(message).add_int64(number, value);
  return message;
}

std::string attribute(const std::string& name, int value) { return attribute_of(name, field(3, value)); }

std::string attribute(const std::string& name, double value) {
  std::string message;
  protozero::pbf_writer(message).add_float(2, static_cast<float>(value));
  return attribute_of(name, message);
}

std::string attribute(const std::string& name, const char* text) { return attribute_of(name, field(4, text)); }

std::string attribute(const std::string& name, const Integers& values) {
  std::string fields;
  for (const int64_t value : values) fields += field(8, value);
  return attribute_of(name, fields);
}

std::string attribute(const std::string& name, const Reals& values) {
  const std::vector<float> narrow(values.begin(), values.end());
  std::string message;
  protozero::pbf_writer(message).add_packed_float(7, narrow.begin(), narrow.end());
  return attribute_of(name, message);
}

std::string attribute(const std::string& name, const graph::Array& values) {
  return attribute_of(name, field(5, tensor_fields(values)));
}

std::string strings_attribute(const std::string& name, const std::vector<std::string>& values) {
  return attribute_of(name, each_as(9, values));
}

GraphWriter& GraphWriter::input(const std::string& name, const std::vector<std::string>& shape, DType type) {
  std::string dimensions;
  for (const std::string& text : shape) {
    const bool number = text.find_first_not_of("-0123456789") == std::string::npos;
    dimensions += field(1, number ? field(1, std::stoll(text)) : field(2, text));
  }
  return append(field(11, field(1, name) + field(2, field(1, field(1, element_type_of(type)) + field(2, dimensions)))));
}

GraphWriter& GraphWriter::weight(const std::string& name, const graph::Array& values) {
  return append(field(5, field(8, name) + tensor_fields(values)));
}

GraphWriter& GraphWriter::list(const std::string& name, const Reals& values) {
  return weight(name, integers({std::ssize(values)}, values));
}

GraphWriter& GraphWriter::node(const std::string& text, const std::string& attributes) {
  const size_t equals = text.find(" = ");
  const size_t open = text.find('(');
  const std::string type = text.substr(equals + 3, open - equals - 3);
  const size_t dot = type.rfind('.');
  nodes_.push_back(names_as(1, text.substr(open + 1, text.size() - open - 2)) + names_as(2, text.substr(0, equals)) +
                   field(3, text.substr(0, text.find_first_of(", "))) + field(4, type.substr(dot + 1)) +
                   field(7, dot == std::string::npos ? "" : type.substr(0, dot)) + attributes);
  return *this;
}

GraphWriter& GraphWriter::output(const std::string& name) { return append(field(12, field(1, name))); }

GraphWriter& GraphWriter::append(const std::string& fields) {
  fields_ += fields;
  return *this;
}

std::string GraphWriter::as(const std::string& name) const {
  return attribute_of(name, field(6, each_as(1, nodes_) + fields_));
}

std::string GraphWriter::function(const std::string& name) const {
  return field(25, field(1, name) + field(10, "local") + field(4, "a") + field(5, "b") + each_as(7, nodes_));
}

std::string GraphWriter::model(int opset) const {
  return field(1, 8) + field(7, each_as(1, nodes_) + fields_) + field(8, field(2, opset));
}

std::vector<graph::Array> run(const Model& model, const std::vector<graph::Array>& inputs, ImportOptions options) {
  for (size_t i = 0; i < inputs.size(); ++i) options.data[model.graph.inputs.at(i).name] = inputs[i];
  const Imported imported = import_model(model, options);
  require_supported(imported);
  graph::verify(imported.graph);
  return graph::evaluate(imported.graph, inputs);
}

std::vector<graph::Array> run(const std::string& bytes, const std::vector<graph::Array>& inputs,
                              ImportOptions options) {
  return run(parse_model(bytes), inputs, std::move(options));
}

graph::Array result_of(const std::string& node, const std::vector<graph::Array>& inputs, const std::string& attributes,
                       int opset) {
  GraphWriter writer;
  char name = 'a';
  for (const graph::Array& input : inputs) {
    std::vector<std::string> shape;
    for (const int64_t extent : input.shape()) shape.push_back(std::to_string(extent));
    writer.input({name++}, shape, input.type());
  }
  return run(writer.node(node, attributes).output("y").model(opset), inputs)[0];
}

void expect_near(const graph::Array& actual, const Reals& expected, double tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  for (int64_t i = 0; i < actual.size(); ++i) EXPECT_NEAR(actual.real_at(i), expected[i], tolerance) << "at " << i;
}

void expect_error(ErrorKind kind, const std::vector<std::string>& words, const std::function<void()>& action) {
  try {
    action();
    ADD_FAILURE() << "no error, where one about " << words.at(0) << " was expected";
  } catch (const Error& error) {
    const std::string message = error.what();
    EXPECT_EQ(error.kind(), kind) << message;
    for (const std::string& word : words) EXPECT_NE(message.find(word), std::string::npos) << word << " in " << message;
  }
}

}  // namespace weft::onnx
