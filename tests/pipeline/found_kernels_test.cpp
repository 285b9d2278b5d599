// What follows an extent from data gets the same templates and precision as what follows a ranged one.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "ir/rewrite.h"
#include "pipeline/text_model.h"

namespace weft::test {
namespace {

using graph::Array;
using passes::Precision;

ir::Kernel kernel_named(const TextModel& model, const std::string& name) {
  const std::vector<ir::Kernel> kernels = model.kernels();
  const auto found = std::ranges::find_if(kernels, [&](const ir::Kernel& k) { return k.name.starts_with(name); });
  return kernels.at(found - kernels.begin());
}

/// Of the two kinds of kernel, only a template keeps tiles in shared memory.
bool is_tiled(const ir::Kernel& kernel) { return kernel.shared_bytes > 2048; }

TEST(FoundKernels, AnImageThatIsScaledByItsShorterSideIsBoundedByTheInputsRanges) {
  TextModel model(R"((float[1, 32, h, v] x, float[32, 32, 3, 3] w) => (float y) {
    sides = Shape<start = 2>(x)
    leading = Shape<end = 2>(x)
    real = Cast<to = 1>(sides)
    shorter = ReduceMin(real)
    wanted = Constant<value_float = 9.0>()
    scale = Div(wanted, shorter)
    scaled = Mul(real, scale)
    whole = Cast<to = 7>(scaled)
    sizes = Concat<axis = 0>(leading, whole)
    image = Resize(x, , , sizes)
    y = Conv<pads = [1, 1, 1, 1]>(image, w) })");
  for (const auto& [height, width] : {std::pair(4, 12), {12, 12}, {7, 4}}) {
    model.ranges = {{"h", {4, 12, height}}, {"v", {4, 12, width}}};
    EXPECT_LT(model.error(), 1e-5);
  }
  const graph::Graph graph = model.optimised();
  const ir::Interval bounds = graph[graph.outputs[0].tensor].shape[3]->bounds;
  EXPECT_GE(bounds.min, 1);
  EXPECT_LE(bounds.max, 29);
  EXPECT_TRUE(is_tiled(kernel_named(model, "conv")));
  EXPECT_FALSE(kernel_named(model, "conv").wide_indices);
}

TEST(FoundKernels, AConvolutionOfTwoUnboundedSidesHasATemplate) {
  for (const Precision precision : {Precision::fp32, Precision::fp16}) {
    TextModel model(R"((float[1, 32, 4, 4] x, int64[2] sides, float[32, 32, 3, 3] w) => (float y) {
      leading = Shape<end = 2>(x)
      sizes = Concat<axis = 0>(leading, sides)
      image = Resize(x, , , sizes)
      y = Conv<pads = [1, 1, 1, 1]>(image, w) })",
                    precision);
    model.values["sides"] = Array::of(DType::i64, {2}, {9, 7});
    EXPECT_TRUE(is_tiled(kernel_named(model, "conv")));
    EXPECT_LT(model.error(), precision == Precision::fp32 ? 1e-5 : 2e-3);
  }
}

TEST(FoundKernels, AttentionTakesMoreSequencesThanAGridHasBlocksAlongZ) {
  for (const Precision precision : {Precision::fp32, Precision::fp16}) {
    TextModel model(R"((float[n, 2, 20, 32] q, float[n, 2, 32, 20] k, float[n, 2, 20, 32] v) => (float y) {
      scores = MatMul(q, k)
      shares = Softmax(scores)
      y = MatMul(shares, v) })",
                    precision);
    model.ranges = {{"n", {1, 100000, 3}}};
    model.deviations["q"] = 0.2;
    const ir::Kernel kernel = kernel_named(model, "attention");
    EXPECT_TRUE(is_tiled(kernel));
    EXPECT_EQ(ir::value_of(kernel.grid[2]), 1);
    EXPECT_LT(model.error(), precision == Precision::fp32 ? 1e-5 : 2e-3);
  }
}

TEST(FoundKernels, ExtentsThatDoNotDependOnEachOtherShareAWait) {
  // Two selections from each of two inputs, the second from the result of the first, and all that in a branch.
  TextModel model(R"((float[100] a, float[n] b, bool selects) => (float y) {
    y = If(selects) <then_branch = some() => (float both) {
      low = Constant<value_float = -0.5>()
      high = Constant<value_float = 0.5>()
      a_over = Greater(a, low)
      a1 = Compress(a, a_over)
      a_under = Less(a1, high)
      a2 = Compress(a1, a_under)
      sum = Add(a, b)
      b_over = Greater(sum, low)
      b1 = Compress(sum, b_over)
      b_under = Less(b1, high)
      b2 = Compress(b1, b_under)
      both = Concat<axis = 0>(a2, b2) }, else_branch = all() => (float same) { same = Neg(a) }> })");
  model.ranges = {{"n", {2, 200, 100}}};
  model.values["selects"] = Array::of(DType::boolean, {}, {1});
  const auto is_read = [](const graph::Control& control) { return control.as<graph::Read>() != nullptr; };
  EXPECT_EQ(std::ranges::count_if(model.optimised().controls, is_read), 3);
  EXPECT_EQ(model.error(), 0);
  // What `Add` requires is still checked before it runs, and only in its branch.
  model.ranges = {{"n", {2, 200, 99}}};
  EXPECT_THAT([&] { model.run(); }, testing::ThrowsMessage<std::exception>(testing::HasSubstr("Add")));
  model.values["selects"] = Array::of(DType::boolean, {}, {0});
  EXPECT_EQ(model.error(), 0);
}

TEST(FoundKernels, ThreadsShareAReductionThatMayBeEmpty) {
  TextModel model(R"((float[3000, 4] x, float least) => (float greatest, float sums) {
    first = Constant<value_ints = [0]>()
    column = Constant<value_int = 0>()
    scores = Gather<axis = 1>(x, column)
    passes = Greater(scores, least)
    rows = Compress<axis = 0>(x, passes)
    all = ReduceMax(rows)
    greatest = Relu(all)
    sums = ReduceSum(rows, first) })");
  EXPECT_GT(kernel_named(model, "reduce_max").shared_bytes, 0);
  for (const double least : {-9.0, 3.0, 9.0}) {
    model.values["least"] = Array::of(DType::f32, {}, {least});
    EXPECT_LT(model.error(), 1e-5) << least;
  }
}

TEST(FoundKernels, BoxesStayInFloat32) {
  // Boxes of different classes are moved apart, as `batched_nms` does, by more than float16 holds.
  TextModel model(R"((float[1, 2, 16] x, float[16, 4] w, float[1, 2, 4] anchors, float[1, 1, 2] scores,
                      float[1, 8, 6, 6] image, int64[2] images) => (int64 kept, float pooled) {
    shifts = MatMul(x, w)
    boxes = Add(anchors, shifts)
    most = Constant<value_ints = [2]>()
    overlap = Constant<value_floats = [0.5]>()
    kept = NonMaxSuppression(boxes, scores, most, overlap)
    others = Sub(anchors, shifts)
    regions = Flatten<axis = 2>(others)
    pooled = RoiAlign(image, regions, images) })",
                  Precision::fp16);
  model.deviations["w"] = 0.01;
  model.values = {{"anchors", Array::of(DType::f32, {1, 2, 4}, {7e4, 7e4, 70010, 70010, 70001, 7e4, 70010, 70010})},
                  {"scores", Array::of(DType::f32, {1, 1, 2}, {0.25, 0.5})},
                  {"images", Array::of(DType::i64, {2}, {0, 0})}};
  EXPECT_EQ(model.type_of("boxes"), DType::f32);
  EXPECT_EQ(model.type_of("others"), DType::f32);
  EXPECT_EQ(graph::relative_error(model.run()[0], Array::of(DType::i64, {1, 3}, {0, 0, 1})), 0);
}

}  // namespace
}  // namespace weft::test
