#pragma once

#include "graph/builder.h"
#include "plan/build.h"

namespace weft::testing_plan {

/// `layers` times x = tanh(x w), over x[rows, 16], with other weights in each.
inline graph::Graph perceptron(const ir::Expr& rows, int layers) {
  graph::Graph graph;
  graph::Builder builder(graph);
  graph::TensorId x = builder.input("x", DType::f32, {rows, 16});
  if (ir::is_symbol(rows)) graph.symbols = {rows};
  for (int layer = 0; layer < layers; ++layer) {
    const graph::TensorId weight = builder.constant(graph::Array::random(DType::f32, {16, 16}, layer, 0.3));
    x = builder.unary(ir::Op::tanh, builder.matmul(x, weight));
  }
  builder.output("y", x);
  return graph;
}

/// With each group's untuned schedule.
inline plan::Build build_default(const graph::Graph& graph, const Target& target, const script::Registry& registry = {},
                                 const fusion::Overrides& overrides = {}) {
  return plan::build(
      graph, fusion::partition(graph, target, registry, overrides), target, registry,
      [&](const schedule::Workload& workload) { return schedule::candidates(workload, target, registry).at(0); });
}

}  // namespace weft::testing_plan
