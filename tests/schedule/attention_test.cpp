#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "graph/evaluate.h"
#include "schedule/harness.h"

namespace weft::schedule::test {
namespace {

using graph::Array;
using graph::TensorId;

const std::vector<std::string> tensor_core_templates = {"attention_wgmma", "attention_wgmma_loads", "attention_mma",
                                                        "attention_mma_loads"};

struct Problem {
  DType type = DType::f16;
  ir::Expr queries;
  ir::Expr keys;
  int64_t head = 64;
  int64_t value_head = head;
  int64_t heads = 1;
  int64_t key_heads = heads;
  int64_t batch = 1;
  bool has_mask = false;  ///< It is the first input, of f32 and [batch, 1, queries, keys].
  bool zero_masked_rows = false;
  bool rotates = false;
  bool has_spans = false;
};

/// Swaps the halves of each head, and scales them by a table, as rotary embeddings do.
TensorId rotated(Model& model, TensorId x, int64_t head) {
  graph::Builder& build = model.build;
  const TensorId negated = build.unary(ir::Op::neg, build.slice(x, 3, head / 2, head / 2));
  const TensorId swapped = build.concat({negated, build.slice(x, 3, 0, head / 2)}, 3);
  return build.binary(ir::Op::mul, swapped, model.weight(build[x].type, {head}));
}

/// Operands lie as a projection leaves them: positions, then heads.
graph::Graph attention(const Problem& problem) {
  Model model;
  std::optional<TensorId> mask;
  if (problem.has_mask) mask = model.input(DType::f32, {problem.batch, 1, problem.queries, problem.keys});
  const auto operand = [&](const ir::Expr& length, int64_t heads, int64_t size) {
    return model.build.transpose(model.input(problem.type, {problem.batch, length, heads, size}), {0, 2, 1, 3});
  };
  const TensorId q = operand(problem.queries, problem.heads, problem.head);
  const TensorId k = operand(problem.keys, problem.key_heads, problem.head);
  const TensorId v = operand(problem.keys, problem.key_heads, problem.value_head);
  const std::optional<TensorId> spans = problem.has_spans ? std::optional(model.build.key_spans(*mask)) : std::nullopt;
  const TensorId o = model.build.attention(problem.rotates ? rotated(model, q, problem.head) : q, k, v, mask,
                                           {1 / std::sqrt(problem.head), problem.zero_masked_rows});
  if (spans) model.graph.operators.back().inputs.push_back(*spans);
  model.output(model.build.transpose(o, {0, 2, 1, 3}));
  return model.graph;
}

/// Runs `count` candidates of each template, spread over its space.
void expect_right(const Problem& problem, const std::vector<std::string>& templates, size_t count, Trial trial = {}) {
  const double limit = problem.type == DType::f32 ? 1e-6 : problem.type == DType::f16 ? 8e-4 : 7e-3;
  const graph::Graph graph = attention(problem);
  const std::vector<Array> expected = expected_of(graph, trial);
  for (const std::string& schedule : templates) {
    for (const std::string& candidate : spread(live_candidates(graph, trial.target, schedule), count)) {
      trial.wanted = candidate;
      EXPECT_LT(graph::relative_error(run(graph, trial)[0], expected[0]), limit) << candidate;
    }
  }
}

TEST(Attention, IsRightOverSeveralStepsOfKeys) {
  expect_right({.queries = 3, .keys = 333, .head = 32}, tensor_core_templates, 4);
  expect_right({.queries = 133, .keys = 197, .head = 16, .value_head = 8}, tensor_core_templates, 4);
}

TEST(Attention, TakesAnyHeadSize) {
  for (const int64_t head : {40, 64, 80, 128, 160}) {
    expect_right({.type = DType::bf16, .queries = 2, .keys = 21, .head = head}, tensor_core_templates, 1);
  }
  expect_right({.queries = 5, .keys = 9, .head = 21, .value_head = 35},
               {"attention_wgmma_loads", "attention_mma_loads", "attention_fma"}, 2);
}

TEST(Attention, SharesKeysAmongHeadsAndTakesAPrologue) {
  expect_right({.queries = 5, .keys = 19, .head = 32, .heads = 4, .key_heads = 2, .batch = 2}, tensor_core_templates,
               1);
  expect_right({.queries = 7, .keys = 19, .head = 32, .rotates = true},
               {"attention_wgmma_loads", "attention_mma_loads"}, 1);
}

TEST(Attention, IsRightInFloat32) {
  expect_right({.type = DType::f32, .queries = 35, .keys = 70, .head = 12, .value_head = 6}, {"attention_fma"}, 6);
  expect_right({.type = DType::f32, .queries = 2, .keys = 20, .head = 80}, {"attention_fma"}, 1);
}

TEST(Attention, ServesARangeOfLengthsWithOneKernel) {
  const ir::Expr length = ir::symbol("length", {1, 512}, 128);
  for (const int64_t value : {1, 77}) {
    expect_right({.queries = length, .keys = length, .head = 8, .has_mask = true},
                 {"attention_wgmma", "attention_mma", "attention_fma"}, 1, {.symbols = {{"length", value}}});
  }
  expect_right({.queries = 2, .keys = length, .head = 8}, tensor_core_templates, 2, {.symbols = {{"length", 512}}});
}

TEST(Attention, MasksAsTheReferenceDoes) {
  // Rows are masked by -infinity and by the lowest float, wholly and for their first steps.
  constexpr int64_t keys = 150;
  std::vector<double> mask;
  for (const double low : {-std::numeric_limits<double>::infinity(), -3.4e38}) {
    for (const int64_t masked : {keys, keys - 9}) {
      for (int64_t key = 0; key < keys; ++key) mask.push_back(key < masked ? low : std::sin(key));
    }
  }
  for (const bool zero_masked_rows : {false, true}) {
    expect_right({.queries = 4, .keys = keys, .head = 16, .has_mask = true, .zero_masked_rows = zero_masked_rows},
                 {"attention_wgmma", "attention_mma", "attention_fma"}, 3,
                 {.inputs = {Array::of(DType::f32, {1, 1, 4, keys}, mask)}});
  }
}

/// A window of keys around each query, of which those from `length` on are padding.
Array window_mask(int64_t size, int64_t before, int64_t after, int64_t length, double low) {
  std::vector<double> mask;
  for (int64_t query = 0; query < size; ++query) {
    for (int64_t key = 0; key < size; ++key) {
      mask.push_back(key >= query - before && key <= query + after && key < length ? 0 : low);
    }
  }
  return Array::of(DType::f32, {1, 1, size, size}, mask);
}

TEST(Attention, SkipsWhatAMaskHides) {
  constexpr int64_t size = 200;
  constexpr double infinity = std::numeric_limits<double>::infinity();
  Problem problem = {
      .queries = size, .keys = size, .head = 8, .has_mask = true, .zero_masked_rows = true, .has_spans = true};
  // Causal; windows that leave the last queries no key, hidden by -infinity and by a finite value; and a mere bias.
  const std::vector<Array> masks = {window_mask(size, size, 0, size, -1e9), window_mask(size, 20, 20, 90, -infinity),
                                    window_mask(size, 20, 20, 90, -3.4e38), window_mask(size, size, size, 150, -3)};
  for (const Array& mask : masks) {
    expect_right(problem, {"attention_wgmma keys=64", "attention_mma"}, 2, {.inputs = {mask}});
  }
  problem.type = DType::f32;
  expect_right(problem, {"attention_fma"}, 1, {.inputs = {masks[2]}});
  expect_right(problem, {"attention_blocked"}, 1, {.target = host_cpu(), .inputs = {masks[1]}});
}

TEST(Attention, RunsHeadsInSectionsThatFitTheCache) {
  Trial trial{.inputs = {window_mask(70, 70, 0, 70, -1e9)}};
  trial.target.l2_bytes = 1 << 10;
  expect_right({.queries = 70, .keys = 70, .head = 8, .heads = 16, .key_heads = 4, .has_mask = true, .has_spans = true},
               {"attention_wgmma rows=64", "attention_mma"}, 1, trial);
}

TEST(Attention, KeepsUpWithScoresThatRiseOverALongSequence) {
  // Over 64 keys, the rows rise by less than a peak may lag, by more, and by too much for float16's weights.
  constexpr int64_t keys = 600;
  std::vector<double> bias;
  for (const double slope : {0.0, 0.01, 0.05, 0.1, 1.0, -0.1}) {
    for (int64_t key = 0; key < keys; ++key) bias.push_back(slope * static_cast<double>(key));
  }
  for (const bool has_spans : {false, true}) {
    expect_right({.queries = 6, .keys = keys, .head = 8, .has_mask = true, .has_spans = has_spans},
                 {"attention_wgmma keys=64"}, 1, {.inputs = {Array::of(DType::f32, {1, 1, 6, keys}, bias)}});
  }
}

TEST(Attention, TakesARowThatIsHiddenInBothWays) {
  std::vector<double> mask(200, -std::numeric_limits<double>::infinity());
  std::fill_n(mask.begin(), 30, -3.4e38);
  mask.resize(400, 0.5);
  expect_right({.queries = 2, .keys = 200, .head = 8, .has_mask = true, .has_spans = true},
               {"attention_wgmma keys=64", "attention_mma"}, 1,
               {.inputs = {Array::of(DType::f32, {1, 1, 2, 200}, mask)}});
}

TEST(Attention, FindsTheKeySpansOfEachRow) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  graph::Graph graph;
  graph::Builder build(graph);
  const std::vector<double> rows = {-infinity, 0,         0,         -2,        -3e38,      //
                                    -3e38,     -3e38,     -3e38,     -3e38,     -3e38,      //
                                    -infinity, -infinity, -infinity, -infinity, -infinity,  //
                                    -1e4,      1,         0,         0,         0};
  build.output("spans", build.key_spans(build.constant(Array::of(DType::f32, {1, 1, 4, 5}, rows))));
  const Array expected = Array::of(DType::i32, {1, 1, 4, 4}, {1, 1, 1, 2, 0, 0, 5, -1, 5, 5, 5, 0, 0, 0, 2, 0});
  EXPECT_EQ(graph::relative_error(graph::evaluate(graph, {})[0], expected), 0);
}

}  // namespace
}  // namespace weft::schedule::test
