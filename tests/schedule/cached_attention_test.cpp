#include <gtest/gtest.h>

#include <cmath>
#include <limits>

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

TEST(CachedAttention, RunsInFloat32) {
  expect_right({.type = DType::f32, .heads = 2, .head = 16}, "cached_attention_fma", 1);
  expect_right({DType::f32, 41, 2, 16, {1}, {131}, every_option}, "cached_attention_fma", 2);
}

}  // namespace
}  // namespace weft::schedule::test
