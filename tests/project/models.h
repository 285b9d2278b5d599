#pragma once

#include <gtest/gtest.h>

#include "project/project.h"
#include "support/error.h"

namespace weft::project {

/// x[batch, 32] → first → bias → relu → copy → second → y[batch, 16]. `gain` scales the first weights.
inline ModelPtr perceptron(double gain = 1) {
  const auto weight = [](const std::string& name, const std::vector<int64_t>& shape, double scale) {
    return onnx::StoredTensor{name, 1, shape, graph::Array::random(DType::f32, shape, name.size() + shape[0], scale)};
  };
  const auto port = [](const std::string& name, int64_t width) {
    return onnx::Declaration{name, DType::f32, "f32", {{{std::nullopt, "batch"}, {width, ""}}}};
  };
  const auto node = [](const std::string& name, const std::string& type, std::vector<std::string> inputs,
                       const std::string& output) {
    return onnx::Node{.name = name, .type = type, .inputs = std::move(inputs), .outputs = {output}};
  };
  ModelFile model{"/models/perceptron.onnx", "hash", {.ir_version = 8, .opsets = {{"", 17}}}};
  model.onnx.graph = {
      .nodes = {node("first", "MatMul", {"x", "w1"}, "product"), node("bias", "Add", {"product", "b"}, "sum"),
                node("relu", "Relu", {"sum"}, "hidden"), node("copy", "Identity", {"hidden"}, "same"),
                node("second", "MatMul", {"same", "w2"}, "y")},
      .inputs = {port("x", 32)},
      .outputs = {port("y", 16)},
      .initializers = {weight("w1", {32, 48}, 0.2 * gain), weight("b", {48}, 1), weight("w2", {48, 16}, 0.2)}};
  return std::make_shared<const ModelFile>(std::move(model));
}

inline CompilationPtr compile_for(const ModelPtr& model, const Document& document, const Target& target) {
  return compile(import_model(model, document.settings), document, target);
}

/// The message of the error that `action` must throw.
inline std::string refusal(const std::function<void()>& action, ErrorKind kind = ErrorKind::invalid) {
  try {
    action();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), kind) << error.what();
    return error.what();
  }
  ADD_FAILURE() << "nothing was thrown";
  return "";
}

inline ::testing::AssertionResult mentions(const std::string& text, std::string_view part) {
  if (text.find(part) != std::string::npos) return ::testing::AssertionSuccess() << "'" << part << "' is in: " << text;
  return ::testing::AssertionFailure() << "'" << part << "' is not in: " << text;
}

}  // namespace weft::project
