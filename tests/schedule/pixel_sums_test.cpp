#include "graph/pixel_sums.h"

#include <gtest/gtest.h>

#include "schedule/harness.h"

namespace weft::schedule::test {
namespace {

using graph::TensorId;

/// A convolution with a bias and a residual, and the sums of its result.
graph::Graph summed_layer(const ir::Expr& batch, int64_t height, int64_t width, int64_t filter, graph::PixelSums sums) {
  constexpr int64_t channels = 40;
  Model model;
  const TensorId x = model.relu(model.input(DType::f16, {batch, 16, height, width}));
  const TensorId product =
      model.convolve(x, model.weight(DType::f16, {channels, 16, filter, filter}, 0.2), 1, filter / 2);
  const TensorId biased = model.build.binary(ir::Op::add, product, model.weight(DType::f16, {channels, 1, 1}));
  const TensorId image =
      model.build.binary(ir::Op::add, biased, model.input(DType::f16, {batch, channels, height, width}));
  model.output(pixel_sums(model.build, image, sums));
  model.output(image);
  return model.graph;
}

TEST(PixelSums, AreRightForEachWidthOfGroup) {
  for (const int64_t channels : {1, 2, 4, 8}) {
    for (const int64_t powers : {1, 2}) {
      EXPECT_LT(error_of(summed_layer(2, 6, 12, 1, {channels, powers}), {.wanted = "matmul_wgmma"}), 8e-4)
          << channels << " " << powers;
    }
  }
}

TEST(PixelSums, AreTheSameUnderEachTemplate) {
  const graph::Graph graph = summed_layer(2, 22, 24, 3, {4, 2});
  for (const char* schedule : {"convolution_patch", "convolution_wgmma", "convolution_persistent", "rule_based"}) {
    const std::vector<std::string> candidates = live_candidates(graph, small_hopper(), schedule);
    ASSERT_FALSE(candidates.empty()) << schedule;
    for (const std::string& candidate : spread(candidates, 3)) {
      EXPECT_LT(error_of(graph, {.wanted = candidate}), 8e-4) << candidate;
    }
  }
  EXPECT_LT(error_of(summed_layer(1, 8, 8, 3, {2, 2}), {small_hopper(16), "convolution_wgmma split=2"}), 8e-4);
}

TEST(PixelSums, FollowARangeOfBatches) {
  const graph::Graph graph = summed_layer(ir::symbol("batch", {1, 8}, 4), 9, 8, 3, {8, 2});
  EXPECT_LT(error_of(graph, {.wanted = "convolution_wgmma", .symbols = {{"batch", 3}}}), 8e-4);
}

}  // namespace
}  // namespace weft::schedule::test
