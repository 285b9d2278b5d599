#include "workbench/driver/models.h"

#include <fmt/core.h>

#include <random>

#include "support/file.h"

namespace weft::workbench {
namespace {

// Protobuf's encoding, with the field numbers of onnx.proto.

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}

std::string number(int field, int64_t value) { return varint(field << 3) + varint(value); }
std::string nested(int field, const std::string& bytes) {
  return varint(field << 3 | 2) + varint(bytes.size()) + bytes;
}

std::string node(const std::string& name, const std::string& type, const std::vector<std::string>& inputs,
                 const std::string& output) {
  std::string bytes;
  for (const std::string& input : inputs) bytes += nested(1, input);
  return nested(1, bytes + nested(2, output) + nested(3, name) + nested(4, type));
}

std::string weight(const std::string& name, const std::vector<int64_t>& shape, float scale) {
  return nested(5, tensor_file(name, shape, scale));
}

/// Of the shape [batch, width].
std::string port(int field, const std::string& name, int64_t width) {
  const std::string shape = nested(1, nested(2, "batch")) + nested(1, number(1, width));
  return nested(field, nested(1, name) + nested(2, nested(1, number(1, 1) + nested(2, shape))));
}

std::string input(const std::string& name, int64_t width) { return port(11, name, width); }
std::string output(const std::string& name, int64_t width) { return port(12, name, width); }

void write_model(const std::string& path, const std::string& graph) {
  write_file(path, number(1, 8) + nested(7, graph) + nested(8, number(2, 17)));
}

}  // namespace

std::string tensor_file(const std::string& name, const std::vector<int64_t>& shape, float scale) {
  std::string bytes;
  size_t count = 1;
  for (int64_t extent : shape) {
    bytes += number(1, extent);
    count *= extent;
  }
  std::mt19937 random(count);
  std::vector<float> values(count);
  for (float& value : values) value = scale * (static_cast<float>(random() % 2001) / 1000 - 1);
  return bytes + number(2, 1) + nested(8, name) +
         nested(9, {reinterpret_cast<const char*>(values.data()), count * sizeof(float)});
}

void write_perceptron(const std::string& path, const Perceptron& model) {
  write_model(path, node("first", "MatMul", {"x", "w1"}, "product") + node("bias", "Add", {"product", "b"}, "sum") +
                        node(model.name, model.activation, {"sum"}, model.hidden) +
                        node("copy", "Identity", {model.hidden}, "same") +
                        node("second", "MatMul", {"same", "w2"}, "y") + weight("w1", {32, 48}, 0.2F * model.gain) +
                        weight("b", {48}, model.gain) + weight("w2", {48, 16}, 0.2F / model.gain) + input("x", 32) +
                        output("y", 16));
}

void write_fork(const std::string& path) {
  write_model(path, node("exp", "Exp", {"x"}, "shared") + node("softmax", "Softmax", {"shared"}, "y") +
                        node("product", "MatMul", {"shared", "w"}, "z") + weight("w", {64, 16}, 0.1F) + input("x", 64) +
                        output("y", 64) + output("z", 16));
}

void write_scaled(const std::string& path) {
  write_model(path, node("/scale/Abs", "Abs", {"w"}, "size") + node("/scale/Neg", "Neg", {"size"}, "factor") +
                        node("/scale/Mul", "Mul", {"x", "factor"}, "y") + weight("w", {8}, 1) + input("x", 8) +
                        output("y", 8));
}

void write_open_unsqueeze(const std::string& path) {
  const auto declared = [](int field, const std::string& name, const std::string& type) {
    return nested(field, nested(1, name) + nested(2, nested(1, type)));
  };
  write_model(path, node("unsqueeze", "Unsqueeze", {"x", "axes"}, "y") + declared(11, "x", number(1, 1)) +
                        declared(11, "axes", number(1, 7) + nested(2, nested(1, number(1, 2)))) +
                        declared(12, "y", number(1, 1)));
}

std::string list_file(const std::vector<int64_t>& values) {
  return number(1, std::ssize(values)) + number(2, 7) +
         nested(9, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(int64_t)});
}

void write_tower(const std::string& path, int blocks, bool scoped) {
  std::string graph = weight("w", {64, 64}, 0.1F) + weight("b", {64}, 1) + input("x", 64) + input("mask", 64);
  std::string trunk = "x";
  for (int block = 0; block < blocks; ++block) {
    int count = 0;
    const auto add = [&](const std::string& type, const std::vector<std::string>& inputs) {
      std::string name = scoped ? fmt::format("/stage.{}/block.{}/{}_{}", block / 50, block, type, count++)
                                : fmt::format("{}_{}_{}", type, block, count++);
      graph += node(name, type, inputs, name);
      return name;
    };
    const std::string product = add("Add", {add("MatMul", {trunk, "w"}), "mask"});
    const std::string gate = add("Sigmoid", {add("Add", {add("MatMul", {trunk, "w"}), "b"})});
    const std::string gated = add("Mul", {add("Softmax", {product}), gate});
    trunk = add("Relu", {add("Add", {add("MatMul", {gated, "w"}), trunk})});
  }
  write_model(path, graph + output(trunk, 64));
}

}  // namespace weft::workbench
