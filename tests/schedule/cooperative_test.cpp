#include <gtest/gtest.h>

#include <cmath>

#include "schedule/harness.h"

namespace weft::schedule::test {
namespace {

using graph::Array;
using graph::TensorId;
using ir::Op;

/// Runs every rule-based candidate that has `word` in its choices.
void expect_right(const graph::Graph& graph, const std::string& word, double limit, Trial trial = {}) {
  std::vector<std::string> candidates = live_candidates(graph, trial.target, "rule_based");
  EXPECT_NE(candidates.front().find(word), std::string::npos) << "the default is " << candidates.front();
  std::erase_if(candidates, [&](const std::string& text) { return text.find(word) == std::string::npos; });
  for (const std::string& candidate : candidates) {
    trial.wanted = candidate;
    EXPECT_LE(error_of(graph, trial), limit) << candidate;
  }
}

TEST(Cooperative, ReducesRowsAndColumns) {
  for (const size_t axis : {0, 1}) {
    for (const int64_t other : {3, 24}) {
      Model model;
      const TensorId x = model.input(DType::f32, axis == 0 ? ir::Shape{777, other} : ir::Shape{other, 1000});
      model.output(model.relu(model.build.mean(model.relu(x), {axis}, false)));
      expect_right(model.graph, "sharers", 1e-6);
    }
  }
}

TEST(Cooperative, SharesLongRowsThatSeveralResultsRead) {
  Model model;
  const std::vector inputs = {model.input(DType::f32, {20, 512}), model.input(DType::f32, {16})};
  model.output(model.build.compute("count", DType::f32, {16, 20}, inputs, [](const auto& in, const ir::Indices& at) {
    const ir::Expr k = ir::range_variable("k", 512);
    return ir::reduce(Op::add, k, ir::select(in[0]({at[1], k}) < in[1]({at[0]}), ir::real(1), ir::real(0)));
  }));
  expect_right(model.graph, "sharers", 0);
}

TEST(Cooperative, TakesAnyTypeAndCombination) {
  for (const auto& [type, combine] : {std::pair(DType::i64, Op::add), {DType::u8, Op::max}, {DType::f64, Op::min}}) {
    Model model;
    model.output(model.build.reduce(combine, model.input(type, {2, 15, 40}), {1, 2}, true));
    expect_right(model.graph, "sharers", 0);
  }
}

TEST(Cooperative, GivesOneReductionToTheNext) {
  Model model;
  model.output(model.build.norm(model.build.softmax(model.input(DType::f64, {3, 300}), 1), {1, 1e-9}));
  expect_right(model.graph, "sharers", 1e-12);
}

TEST(Cooperative, ServesARangeOfLengthsWithOneKernel) {
  Model model;
  model.output(model.build.mean(model.input(DType::f16, {5, ir::symbol("length", {1, 5000}, 512)}), {1}, false));
  for (const int64_t length : {1, 3001}) expect_right(model.graph, "sharers", 8e-4, {.symbols = {{"length", length}}});
}

TEST(Cooperative, KeepsALongSumAccurate) {
  constexpr int64_t length = 300'000;
  Model model;
  model.output(model.build.mean(model.input(DType::f32, {length}), {0}, true));
  const Array tenths = Array::of(DType::f32, {length}, std::vector<double>(length, 0.1));
  EXPECT_NEAR(run(model.graph, {.inputs = {tenths}})[0].real_at(0), 0.1, 1e-6);
}

TEST(RuleBased, TransposesInTiles) {
  Model model;
  model.output(model.build.transpose(model.input(DType::f16, {2, 40, 21}), {0, 2, 1}));
  expect_right(model.graph, "tiled", 0);
}

TEST(RuleBased, TransposesInTilesThroughATableOfPositions) {
  Model model;
  std::vector<double> halves(40);
  for (size_t i = 0; i < halves.size(); ++i) halves[i] = std::floor(static_cast<double>(i) / 2);
  const std::vector inputs = {model.input(DType::f16, {20, 24}),
                              model.build.constant(Array::of(DType::i32, {40}, halves))};
  model.output(model.build.compute("resize", DType::f16, {24, 40}, inputs, [](const auto& in, const ir::Indices& at) {
    return in[0]({ir::maximum(ir::minimum(ir::cast(DType::index, in[1]({at[1]})), 19), 0), at[0]});
  }));
  expect_right(model.graph, "tiled", 0);
}

}  // namespace
}  // namespace weft::schedule::test
