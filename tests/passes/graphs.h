#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "graph/builder.h"
#include "graph/evaluate.h"
#include "ir/shape.h"
#include "passes/passes.h"

namespace weft::passes {

using graph::Array;
using graph::Graph;
using graph::TensorId;
using ir::Op;

inline std::vector<Array> random_inputs(const Graph& graph, const ir::SymbolValues& symbols = {}) {
  std::vector<Array> inputs;
  for (const graph::Port& port : graph.inputs) {
    const graph::Tensor& input = graph[port.tensor];
    inputs.push_back(Array::random(input.type, ir::values_of(input.shape, symbols), 100 + inputs.size()));
  }
  return inputs;
}

/// Gives each operator a node of its own, as an import would.
inline void number_nodes(Graph& graph) {
  graph::NodeId node = 0;
  for (graph::Operator& op : graph.operators) op.origins = {node++};
}

/// Checks that no node is lost, and that the outputs keep their types and values.
inline void expect_equivalent(const Graph& before, const Graph& after, double tolerance) {
  std::set<graph::NodeId> nodes;
  for (const graph::Operator& op : after.operators) nodes.insert(op.origins.begin(), op.origins.end());
  for (const graph::Change& change : after.history) nodes.insert(change.nodes.begin(), change.nodes.end());
  EXPECT_EQ(nodes.size(), before.operators.size());

  const std::vector<Array> inputs = random_inputs(before);
  const std::vector<Array> expected = graph::evaluate(before, inputs);
  const std::vector<Array> actual = graph::evaluate(after, inputs);
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    ASSERT_EQ(actual[i].type(), expected[i].type());
    ASSERT_EQ(actual[i].shape(), expected[i].shape());
    EXPECT_LE(graph::relative_error(actual[i], expected[i]), tolerance) << to_string(before) << to_string(after);
  }
}

/// Builds a graph, and then optimises it.
class Passes : public testing::Test {
 public:
  Graph before;
  Graph after;
  graph::Builder b{before};

  TensorId input(ir::Shape shape, DType type = DType::f32) { return b.input("x", type, std::move(shape)); }
  TensorId weight(std::vector<int64_t> shape, DType type = DType::f32) {
    return b.constant(Array::random(type, std::move(shape), before.tensors.size(), 0.3));
  }
  TensorId scalar(double value) { return b.constant(Array::of(DType::f32, {}, {value})); }
  TensorId add(TensorId x, TensorId y) { return b.binary(Op::add, x, y); }
  TensorId mul(TensorId x, TensorId y) { return b.binary(Op::mul, x, y); }
  TensorId relu(TensorId x) {
    return b.elementwise("relu", b[x].type, {x}, [](const auto& e) { return ir::maximum(e[0], 0); });
  }
  TensorId where(TensorId condition, TensorId x, TensorId y) {
    return b.elementwise("where", b[x].type, {condition, x, y},
                         [](const auto& e) { return ir::select(e[0], e[1], e[2]); });
  }
  TensorId conv(TensorId x, TensorId filter, int64_t stride = 1, int64_t pad = 0) {
    return b.convolution(x, filter, {{stride, stride}, {1, 1}, {pad, pad}, {pad, pad}});
  }

  /// Runs the pipeline, checks the numbers, and gives the labels of the operators that are left.
  std::string optimise(const std::vector<TensorId>& outputs, const Options& options = {}, double tolerance = 1e-5) {
    before.outputs.clear();
    for (const TensorId output : outputs) b.output("y" + std::to_string(output), output);
    number_nodes(before);
    after = run(before, options);
    expect_equivalent(before, after, tolerance);
    std::string labels;
    for (const graph::Operator& op : after.operators) labels += (labels.empty() ? "" : " ") + op.label;
    return labels;
  }

  const graph::Operator& find(const std::string& label) const {
    return after.operators.at(std::ranges::find(after.operators, label, &graph::Operator::label) -
                              after.operators.begin());
  }
  const graph::Tensor& operand(const std::string& label, size_t number) const {
    return after[find(label).inputs.at(number)];
  }
};

}  // namespace weft::passes
