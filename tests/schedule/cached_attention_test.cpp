#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "passes/pipeline.h"
#include "schedule/harness.h"

namespace weft::schedule::test {
namespace {

using graph::Array;
using graph::TensorId;

constexpr int64_t slot_count = 3;
constexpr int64_t capacity = 384;
constexpr int64_t key_heads = 2;

struct Problem {
  DType type = DType::f16;
  int64_t queries = 1;
  int64_t heads = 6;
  int64_t head = 64;
  std::vector<double> slots = {2, 0, 1};
  std::vector<double> counts = {203, 1, 384};
  graph::CachedAttention attributes = {.scale = 0.2};
};

/// Random tokens, and NaN wherever a slot holds none.
Array cache_of(const Problem& problem) {
  Array cache = Array::random(problem.type, {slot_count, capacity, key_heads, 2 * problem.head}, 1);
  const int64_t token = key_heads * 2 * problem.head;
  for (size_t row = 0; row < problem.slots.size(); ++row) {
    const int64_t first = static_cast<int64_t>(problem.slots[row]) * capacity * token;
    for (int64_t i = static_cast<int64_t>(problem.counts[row]) * token; i < capacity * token; ++i) {
      cache.set(first + i, {.real = std::numeric_limits<double>::quiet_NaN()});
    }
  }
  return cache;
}

void expect_right(const Problem& problem, const std::string& schedule, size_t count) {
  const int64_t batch = std::ssize(problem.slots);
  Trial trial{small_hopper(64)};
  Model model;
  const auto given = [&](Array values) {
    trial.inputs.push_back(std::move(values));
    return model.input(trial.inputs.back().type(), ir::make_shape(trial.inputs.back().shape()));
  };
  const TensorId q = given(Array::random(problem.type, {batch, problem.heads, problem.queries, problem.head}, 2));
  const graph::CacheView view = {given(cache_of(problem)), given(Array::of(DType::i32, {batch}, problem.slots)),
                                 given(Array::of(DType::i32, {batch}, problem.counts))};
  std::vector<TensorId> extras;
  if (problem.attributes.has_bias) {
    extras.push_back(given(Array::random(DType::f32, {1, problem.heads, problem.queries, capacity}, 3)));
  }
  if (problem.attributes.has_sinks) extras.push_back(given(Array::random(problem.type, {problem.heads}, 4, 3)));
  model.output(model.build.cached_attention(q, view, problem.attributes, extras));

  const Array expected = expected_of(model.graph, trial)[0];
  for (int64_t i = 0; i < expected.size(); ++i) ASSERT_TRUE(std::isfinite(expected.real_at(i)));
  const double limit = problem.type == DType::f32 ? 2e-6 : problem.type == DType::f16 ? 1e-3 : 8e-3;
  const std::vector<std::string> candidates = live_candidates(model.graph, trial.target, schedule);
  ASSERT_FALSE(candidates.empty()) << schedule;
  for (const std::string& candidate : spread(candidates, count)) {
    trial.wanted = candidate;
    EXPECT_LT(graph::relative_error(run(model.graph, trial)[0], expected), limit) << candidate;
  }
}

constexpr graph::CachedAttention every_option = {
    .scale = 0.2, .window = 70, .cap = 2, .has_bias = true, .has_sinks = true};

TEST(CachedAttention, SplitsTheKeysOfAStep) {
  expect_right({}, "cached_attention_split", 5);
  expect_right({.type = DType::bf16, .head = 40, .attributes = every_option}, "cached_attention_split", 3);
}

TEST(CachedAttention, SplitsTheKeysOfAFewNewTokens) {
  expect_right({.queries = 7, .head = 32, .counts = {130, 7, 384}}, "cached_attention_split", 2);
  expect_right({.queries = 2, .head = 32, .counts = {130, 1, 384}, .attributes = {.scale = 0.2, .causal = false}},
               "cached_attention_split", 1);
}

TEST(CachedAttention, TakesAPromptAfterEarlierTokens) {
  for (const char* schedule : {"cached_attention_wgmma", "cached_attention_mma"}) {
    Problem prompt = {.queries = 141, .heads = 2, .head = 32, .slots = {1}, .counts = {203}};
    expect_right(prompt, schedule, 3);
    prompt.attributes = every_option;
    expect_right(prompt, schedule, 2);
  }
}

/// Heads of [B, 1, count, size] from columns of `x`: normalised if there is a gain, and with their halves turned.
TensorId rotated_heads(Model& model, TensorId x, int64_t first, int64_t count, int64_t size, bool normalised) {
  graph::Builder& build = model.build;
  const ir::Shape shape = {build[x].shape[0], 1, count, size};
  TensorId heads = build.reshape(build.slice(x, 1, first, count * size), shape);
  if (normalised)
    heads = build.binary(ir::Op::mul, build.norm(heads, {3, 1e-6, false}), model.weight(DType::f16, {size}));
  return build.compute("rotary", DType::f16, shape, {heads}, [&](const auto& in, const ir::Indices& at) {
    const ir::Expr other = in[0]({at[0], at[1], at[2], (at[3] + size / 2) % size});
    return in[0](at) * ir::real(0.8) + ir::select(at[3] < size / 2, -other, other) * ir::real(0.6);
  });
}

void expect_step_appends(const Problem& problem, bool normalised) {
  const auto [heads, size] = std::pair(problem.heads, problem.head);
  Model model;
  graph::Builder& build = model.build;
  const TensorId x = model.input(DType::f16, {3, (heads + 2 * key_heads) * size});
  const graph::CacheView view = {model.input(DType::f16, {slot_count, capacity, key_heads, 2 * size}),
                                 model.input(DType::i32, {3}), model.input(DType::i32, {3})};
  const TensorId q = build.transpose(rotated_heads(model, x, 0, heads, size, normalised), {0, 2, 1, 3});
  const TensorId values = build.slice(x, 1, (heads + key_heads) * size, key_heads * size);
  const TensorId fresh = build.concat({rotated_heads(model, x, heads * size, key_heads, size, normalised),
                                       build.reshape(values, {3, 1, key_heads, size})},
                                      3);
  model.output(build.cached_attention(q, view, problem.attributes, {build.append(fresh, view)}));
  graph::Graph fused = passes::run(model.graph, {.gpu = true, .capability = 90});
  EXPECT_EQ(std::ranges::count_if(fused.operators, [](const graph::Operator& op) { return !op.injective(); }), 1);

  // A second attention reads back what the first has written.
  for (graph::Graph* graph : {&model.graph, &fused}) {
    graph::Builder more(*graph);
    more.output("again", more.cached_attention(graph->outputs[0].tensor, view, {.scale = 0.2}));
  }
  Trial trial{small_hopper(64)};
  trial.inputs = {Array::random(DType::f16, ir::values_of(build[x].shape), 2, 2), cache_of(problem),
                  Array::of(DType::i32, {3}, problem.slots), Array::of(DType::i32, {3}, problem.counts)};
  model.output(fresh);
  const Array tokens = expected_of(model.graph, trial)[2];
  const auto fill = [&](bool with_tokens) {
    trial.inputs[1] = cache_of(problem);
    const int64_t length = tokens.size() / 3;
    for (int64_t i = 0; i < tokens.size(); ++i) {
      const auto token = static_cast<int64_t>(problem.slots[i / length] * capacity + problem.counts[i / length] - 1);
      trial.inputs[1].set(token * length + i % length, {.real = with_tokens ? tokens.real_at(i) : std::nan("")});
    }
  };
  fill(true);
  const std::vector<Array> expected = expected_of(model.graph, trial);
  const std::vector<std::string> candidates = live_candidates(fused, trial.target, "appending_attention_split");
  ASSERT_FALSE(candidates.empty());
  for (const std::string& candidate : spread(candidates, 3)) {
    fill(false);
    trial.wanted = candidate;
    const std::vector<Array> actual = run(fused, trial);
    for (const size_t i : {0, 1}) EXPECT_LT(graph::relative_error(actual[i], expected[i]), 2e-3) << candidate;
  }
}

TEST(CachedAttention, WritesAStepsTokenItself) {
  expect_step_appends({}, false);
  expect_step_appends({.heads = 12, .head = 40, .attributes = {.scale = 0.2, .window = 70}}, true);
}

// The tuner checks against it. Finding the peak anew for each key would keep this test running for minutes.
TEST(CachedAttention, TheRuleBasedKernelFindsEachPeakOnce) {
  expect_right({DType::f32, 2, 2, 32, {1}, {384}, {.scale = 0.2, .window = 300}}, "rule_based", 1);
}

TEST(CachedAttention, RunsInFloat32) {
  expect_right({.type = DType::f32, .heads = 2, .head = 16}, "cached_attention_fma", 1);
  expect_right({.type = DType::f32, .heads = 2}, "cached_attention_split_fma", 3);
  expect_right({DType::f32, 1, 4, 138, {2, 0}, {131, 1}, every_option}, "cached_attention_split_fma", 3);
  expect_right({DType::f32, 41, 2, 16, {1}, {131}, every_option}, "cached_attention_fma", 2);
}

}  // namespace
}  // namespace weft::schedule::test
