#include <gtest/gtest.h>

#include "schedule/harness.h"

namespace weft::schedule::test {
namespace {

using graph::TensorId;
using ir::Op;

void expect_right_by_rule(const graph::Graph& graph) {
  for (const Target& target : {small_hopper(1), host_cpu()}) {
    Trial trial{target, "rule_based"};
    trial.registry = {};
    EXPECT_LT(error_of(graph, trial), 1e-6) << target.name;
  }
}

TEST(RuleBased, RunsEveryKindOfAnchor) {
  Model model;
  graph::Builder& build = model.build;
  const TensorId image = model.input(DType::f32, {2, 12, 9, 7});
  const TensorId features = model.relu(model.convolve(image, model.weight(DType::f32, {12, 1, 3, 3}), 1, 1, 12));
  const TensorId heads = model.convolve(features, model.weight(DType::f32, {20, 12, 3, 3}, 0.1), 2, 1);
  const TensorId mixed = build.attention(heads, heads, heads, model.input(DType::f32, {5, 5}), {0.3, true});
  const TensorId rows = build.matmul(build.norm(mixed, {2, 1e-5}), model.weight(DType::f32, {4, 11}));
  model.output(build.softmax(rows, 1));
  model.output(build.mean(features, {2, 3}, false));
  expect_right_by_rule(model.graph);
}

TEST(RuleBased, ReducesLongRowsInVectors) {
  Model model;
  graph::Builder& build = model.build;
  const TensorId x = model.input(DType::f32, {3, 5, 531});
  model.output(build.reduce(Op::max, x, {2}, false));
  model.output(build.mean(model.input(DType::f32, {4, 3, 37}), {1, 2}, false));
  model.output(build.softmax(x, 2));
  expect_right_by_rule(model.graph);
}

TEST(RuleBased, KeepsAReductionUnderTheConditionThatGuardsIt) {
  Model model;
  const TensorId x = model.input(DType::f32, {5, 16});
  model.output(model.build.compute("shifted_sums", DType::f32, {7, 16}, {x}, [](const auto& in, const ir::Indices& at) {
    const ir::Expr k = ir::range_variable("k", 16);
    return ir::select(at[0] >= 2, ir::reduce(Op::add, k, in[0]({at[0] - 2, k}) * in[0]({0, at[1]})), ir::real(-1));
  }));
  expect_right_by_rule(model.graph);
}

TEST(RuleBased, WritesAnEpilogueThroughTransposesAndIntoSlices) {
  Model model;
  graph::Builder& build = model.build;
  const TensorId x = model.input(DType::f32, {6, 10});
  const TensorId left = build.matmul(x, model.weight(DType::f32, {10, 8}));
  const TensorId right =
      build.transpose(build.reshape(build.matmul(x, model.weight(DType::f32, {10, 4})), {4, 6}), {1, 0});
  model.output(build.softmax(build.concat({model.relu(left), model.relu(right)}, 1), 1));
  model.output(left);
  expect_right_by_rule(model.graph);
}

TEST(Workload, KeyIgnoresNamesAndWeightsButNotSizes) {
  const auto key = [](const std::string& name, int64_t columns, double scale) {
    Model model;
    model.build.set_origin({}, name);
    model.output(model.build.matmul(model.input(DType::f32, {4, 8}), model.weight(DType::f32, {8, columns}, scale)));
    const fusion::Partition partition = fusion::partition(model.graph, host_cpu(), {});
    return extract(model.graph, partition, partition.groups[0]).key;
  };
  EXPECT_EQ(key("first", 16, 1), key("second", 16, 2));
  EXPECT_NE(key("first", 16, 1), key("first", 17, 1));
}

}  // namespace
}  // namespace weft::schedule::test
