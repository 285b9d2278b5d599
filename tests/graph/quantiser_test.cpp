#include "graph/quantiser.h"

#include <gtest/gtest.h>

#include "graph/evaluate.h"

namespace weft::graph {
namespace {

TEST(Quantiser, FollowsAnotherRunOnlyAtItsTies) {
  Graph graph;
  Builder builder(graph);
  const TensorId x = builder.input("x", DType::f32, {5});
  const TensorId steps = builder.elementwise("quantise", DType::i8, {x}, [](const std::vector<ir::Expr>& in) {
    return ir::maximum(ir::unary(ir::Op::round, in[0]), -128);
  });
  const Operator quantiser = graph.operators.back();
  ASSERT_TRUE(is_quantiser(graph, quantiser));
  graph.operators.pop_back();

  // Near a tie; far from one; near one, but two steps off; equal; and saturated, which must widen no margin.
  const Array values = Array::of(DType::f32, {5}, {2.49999, 2.45, 2.49999, 7, -3e38});
  const Array other = Array::of(DType::i8, {5}, {3, 3, 4, 7, -127});
  const TensorId changed = append_following(builder, quantiser, other, 1e-4);
  builder.output("steps", steps);
  builder.output("changed", changed);
  const std::vector<Array> outputs = evaluate(graph, {values});
  EXPECT_EQ(relative_error(outputs[0], Array::of(DType::i8, {5}, {3, 2, 2, 7, -128})), 0);
  EXPECT_EQ(outputs[1].at(0).integer, 1);
}

TEST(Quantiser, FollowsARunThatComputedOnlyOnePositionOfEachThree) {
  Graph graph;
  Builder builder(graph);
  const TensorId steps = builder.elementwise("quantise", DType::i8, {builder.input("x", DType::f32, {6})},
                                             [](const auto& in) { return ir::unary(ir::Op::round, in[0]); });
  const Operator quantiser = graph.operators.back();
  graph.operators.pop_back();
  append_following(builder, quantiser, Array::of(DType::i8, {2}, {3, 6}), 1e-4);
  builder.output("steps", steps);
  const Array values = Array::of(DType::f32, {6}, {9, 2.49999, 9, 9, 5.49999, 9});
  EXPECT_EQ(relative_error(evaluate(graph, {values})[0], Array::of(DType::i8, {6}, {9, 3, 9, 9, 6, 9})), 0);
}

}  // namespace
}  // namespace weft::graph
