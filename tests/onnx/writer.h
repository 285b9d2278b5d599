#pragma once

#include <functional>

#include "onnx/import.h"
#include "support/error.h"

// Writes ONNX files for the tests, and runs them through the reference evaluator.

namespace weft::onnx {

using Reals = std::vector<double>;
using Integers = std::vector<int64_t>;

graph::Array floats(const Integers& shape, const Reals& values);
graph::Array integers(const Integers& shape, const Reals& values);
Reals values_of(const graph::Array& array);

// Pieces of protobuf messages, which join by concatenation.
std::string field(uint32_t number, const std::string& bytes);
std::string field(uint32_t number, int64_t value);
std::string attribute(const std::string& name, int value);
std::string attribute(const std::string& name, double value);
std::string attribute(const std::string& name, const char* text);
std::string attribute(const std::string& name, const Integers& values);
std::string attribute(const std::string& name, const Reals& values);
std::string attribute(const std::string& name, const graph::Array& values);
std::string strings_attribute(const std::string& name, const std::vector<std::string>& values);

class GraphWriter {
 public:
  /// Each dimension is a number or a name.
  GraphWriter& input(const std::string& name, const std::vector<std::string>& shape, DType type = DType::f32);
  GraphWriter& weight(const std::string& name, const graph::Array& values);
  GraphWriter& list(const std::string& name, const Reals& values);
  /// As "y, z = domain.Type(a, , b)". The node is called after its first output.
  GraphWriter& node(const std::string& text, const std::string& attributes = "");
  GraphWriter& output(const std::string& name);
  GraphWriter& append(const std::string& fields);

  /// As a node's attribute.
  std::string as(const std::string& name) const;
  /// As a model's local function `local.NAME(a) -> b`, of the nodes alone.
  std::string function(const std::string& name) const;
  std::string model(int opset = 18) const;

 private:
  std::vector<std::string> nodes_;
  std::string fields_;
};

/// Imports with the inputs as data, and evaluates.
std::vector<graph::Array> run(const Model& model, const std::vector<graph::Array>& inputs, ImportOptions options = {});
std::vector<graph::Array> run(const std::string& bytes, const std::vector<graph::Array>& inputs,
                              ImportOptions options = {});

/// Runs one node whose inputs are `a`, `b`, `c` and so on, and returns its output `y`.
graph::Array result_of(const std::string& node, const std::vector<graph::Array>& inputs,
                       const std::string& attributes = "", int opset = 18);

void expect_near(const graph::Array& actual, const Reals& expected, double tolerance = 1e-5);
/// Expects an error of `kind` whose message holds each of `words`.
void expect_error(ErrorKind kind, const std::vector<std::string>& words, const std::function<void()>& action);

}  // namespace weft::onnx
