#pragma once

#include "onnx/writer.h"

// A small model with variations, for the tests of both front ends.

namespace weft::onnx {

struct Chain {
  std::string prefix;               ///< Of every name inside it.
  std::string activation = "Relu";  ///< Its type.
  double gain = 1;                  ///< Of the second weight.
  int64_t second_rows = 8;          ///< Any other is a shape error.
  bool external = false;            ///< The first weight is in a file that does not exist.
};

/// x[batch, 4] → a (MatMul by w, 0 to 31) → b (the activation) → c (MatMul by v) → y (Softmax).
inline std::string chain_model(const Chain& chain = {}) {
  const auto name = [&](const std::string& text) { return chain.prefix + text; };
  Reals ramp(32);
  for (size_t i = 0; i < ramp.size(); ++i) ramp[i] = static_cast<double>(i);
  GraphWriter graph;
  graph.input("x", {"batch", "4"});
  if (chain.external) {
    graph.append(field(5, field(1, 4) + field(1, 8) + field(2, 1) + field(8, name("w")) +
                              field(13, field(1, "location") + field(2, "gone.data")) + field(14, 1)));
  } else {
    graph.weight(name("w"), floats({4, 8}, ramp));
  }
  graph.weight(name("v"), graph::Array::random(DType::f32, {chain.second_rows, 16}, 1, 0.01 * chain.gain));
  graph.node(name("a") + " = MatMul(x, " + name("w") + ")");
  graph.node(name("b") + " = " + chain.activation + "(" + name("a") + ")");
  graph.node(name("c") + " = MatMul(" + name("b") + ", " + name("v") + ")");
  return graph.node("y = Softmax(" + name("c") + ")").output("y").model();
}

/// x[4, 16] through the loop `steps`, whose body is a matmul and Tanh, and then a softmax.
inline std::string looping_model(int trips) {
  GraphWriter body;
  body.input("i", {}, DType::i64).input("on", {}, DType::boolean).input("p", {"4", "16"});
  body.node("again = Identity(on)")
      .node("product = MatMul(p, w)")
      .node("q = Tanh(product)")
      .output("again")
      .output("q");
  GraphWriter graph;
  graph.input("x", {"4", "16"}).weight("w", graph::Array::random(DType::f32, {16, 16}, 1, 0.25));
  graph.weight("trips", integers({}, {static_cast<double>(trips)})).node("steps = Loop(trips, , x)", body.as("body"));
  return graph.node("y = Softmax(steps)").output("y").model();
}

/// Two matmuls of one input, which the choice point `merge_siblings` makes one.
inline std::string sibling_model() {
  GraphWriter graph;
  graph.input("x", {"8", "64"});
  for (const int i : {1, 2}) {
    graph.weight(fmt::format("w{}", i), graph::Array::random(DType::f32, {64, 64}, i, 0.1));
    graph.node(fmt::format("p{0} = MatMul(x, w{0})", i))
        .node(fmt::format("s{0} = Softmax(p{0})", i))
        .output(fmt::format("s{}", i));
  }
  return graph.model();
}

/// Twelve nodes. Only `large` leaves float16's range, and the matmul `u0` reads it.
inline std::string overflowing_model() {
  GraphWriter graph;
  graph.input("t0", {"8", "16"}).weight("gain", graph::Array::random(DType::f32, {16, 16}, 2, 6e4 / 4));
  graph.weight("w", graph::Array::random(DType::f32, {16, 16}, 1, 0.25));
  graph.weight("wide", graph::Array::random(DType::f32, {16, 16}, 3, 20));
  for (int i = 0; i < 4; ++i) {
    graph.node(
        fmt::format("t{} = {}", i + 1, fmt::format(fmt::runtime(i % 2 == 0 ? "MatMul(t{}, wide)" : "Tanh(t{})"), i)));
  }
  graph.node("spread = MatMul(t4, wide)").node("large = MatMul(spread, gain)").node("u0 = MatMul(large, w)");
  for (int i = 0; i < 5; ++i) graph.node(fmt::format("u{} = {}(u{})", i + 1, i % 2 == 0 ? "Abs" : "Neg", i));
  return graph.output("u5").model();
}

}  // namespace weft::onnx
