// A kernel of any schedule finds the range of its own result.

#include "graph/ranges.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "schedule/harness.h"

namespace weft::schedule::test {
namespace {

using graph::TensorId;

/// Outputs the scale and the unrounded zero point of `x`, and then `x`.
void output_with_range(Model& model, TensorId x) {
  const TensorId kept = model.build.unary(ir::Op::neg, x);
  model.output(graph::range_parameters(model.build, graph::partial_ranges(model.build, x)));
  model.output(kept);
}

void expect_right(const graph::Graph& graph, const Target& target, const std::string& schedule, size_t count) {
  const fusion::Partition partition = fusion::partition(graph, target, script::Registry::built_in());
  ASSERT_EQ(partition.groups.size(), 1);
  const std::vector<std::string> candidates = spread(live_candidates(graph, target, schedule), count);
  ASSERT_FALSE(candidates.empty()) << schedule;
  for (const std::string& candidate : candidates) EXPECT_LT(error_of(graph, {target, candidate}), 1e-3) << candidate;
}

TEST(Range, ComesFromEveryMatmulAtOddSizes) {
  Model model;
  const TensorId x = model.build.matmul(model.input(DType::f16, {277, 136}), model.weight(DType::f16, {136, 139}, 0.1));
  output_with_range(model, model.build.binary(ir::Op::add, x, model.weight(DType::f16, {139})));
  expect_right(model.graph, small_hopper(16), "matmul_wgmma", 4);
  expect_right(model.graph, small_hopper(2), "matmul_persistent", 4);
  for (const char* schedule : {"matmul_mma", "rule_based"}) expect_right(model.graph, small_hopper(), schedule, 2);
}

TEST(Range, ComesFromAttentionAndFromANorm) {
  Model attention;
  const auto heads = [&] { return attention.input(DType::f16, {2, 2, 37, 32}); };
  output_with_range(attention, attention.build.attention(heads(), heads(), heads(), std::nullopt, {.scale = 0.2}));
  for (const char* schedule : {"attention_wgmma", "attention_mma"})
    expect_right(attention.graph, small_hopper(), schedule, 2);

  Model norm;
  output_with_range(norm, norm.build.norm(norm.input(DType::f32, {301, 200}), {.axis = 1}));
  expect_right(norm.graph, small_hopper(), "norm_rows", 4);

  Model long_norm;
  output_with_range(long_norm, long_norm.build.norm(long_norm.input(DType::f32, {3, 2100}), {.axis = 1}));
  for (const char* schedule : {"norm_cluster", "norm_relay"})
    expect_right(long_norm.graph, small_hopper(), schedule, 2);
}

}  // namespace
}  // namespace weft::schedule::test
