// Norms that are split across the device, in each layout.

#include <gtest/gtest.h>

#include "pipeline/text_model.h"

namespace weft::test {
namespace {

struct LongNorm {
  std::string name;
  std::string graph;
  std::string groups;  ///< The last ones, on a GPU.
};

/// A norm of groups of channels after a pointwise convolution, whose bias makes the mean large.
std::string after_convolution(const std::string& pixels, const std::string& window, int channels, int groups) {
  return fmt::format(
      R"((float[2, 1, {0}] x, float[{2}, 1, {1}] w, float[{2}] w_bias, float[{3}] w_gain, float[{3}] w_shift) => (float y)
         <int64[3] groups = {{2, {3}, -1}}> {{
           h = Conv(x, w, w_bias) g = Reshape(h, groups) n = InstanceNormalization(g, w_gain, w_shift)
           s = Shape(h) y = Reshape(n, s) }})",
      pixels, window, channels, groups);
}

const LongNorm cases[] = {
    {"OddRows", "(float[3, 2111] x, float[2111] w) => (float y) { y = LayerNormalization(x, w) }",
     "partial_moments normalise_mul"},
    {"ARangeOfLengths", "(float[2, n, 8] x, float[8] w) => (float y) { y = LayerNormalization<axis = 1>(x, w) }",
     "partial_moments normalise_mul"},
    {"GroupsThatStraddleVectors", after_convolution("23, 19", "1, 1", 24, 4), "partial_moments normalise_mul_add"},
    {"ManyGroups", after_convolution("67, 31", "1, 1", 40, 20), "partial_moments moments normalise_mul_add"},
    {"ASignal", after_convolution("701", "1", 6, 2), "partial_moments normalise_mul_add"},
    {"AVideo", after_convolution("3, 7, 9", "1, 1, 1", 32, 2), "partial_moments normalise_mul_add"},
    {"ARangeOfImages", after_convolution("n, 9", "1, 1", 16, 2), "partial_moments normalise_mul_add"},
};

void split_the_norm(TextModel& model) {
  const graph::Graph plain = model.optimised();
  for (const graph::Tensor& tensor : plain.tensors) model.overrides.choices["split_reductions"][tensor.name] = true;
}

class EachLongNorm : public testing::TestWithParam<LongNorm> {};

TEST_P(EachLongNorm, IsRightInPartsOnAGpuAndACpu) {
  for (const bool gpu : {true, false}) {
    TextModel model(GetParam().graph);
    if (GetParam().name.starts_with("ARange")) model.ranges["n"] = {1, 1000, 301};
    model.deviations["w_bias"] = 10;
    model.options.capability = gpu ? model.target.capability : 0;
    if (!gpu) model.target = host_cpu();
    split_the_norm(model);
    EXPECT_NE(model.changes("split_reductions"), "");
    EXPECT_TRUE(!gpu || model.groups().ends_with(GetParam().groups)) << model.groups();
    EXPECT_LT(model.error(), 1e-5) << gpu;
  }
}

INSTANTIATE_TEST_SUITE_P(LongNorms, EachLongNorm, testing::ValuesIn(cases),
                         [](const auto& info) { return info.param.name; });

TEST(LongNorms, AreSplitOnlyWhereOneKernelWouldNotFillAGpu) {
  const auto groups = [](int rows, int length) {
    TextModel model(fmt::format(R"((float16[1, {0}, {1}] x, float16[{0}] w_gain, float16[{0}] w_shift) => (float y) {{
        y = InstanceNormalization(x, w_gain, w_shift) }})",
                                rows, length));
    model.options.capability = model.target.capability;
    return model.groups();
  };
  EXPECT_EQ(groups(8, 1'000'000), "partial_moments normalise_mul_add");
  EXPECT_EQ(groups(1, 30'000'000), "partial_moments normalise_mul_add");
  EXPECT_EQ(groups(64, 100'000), "norm_mul_add");
  EXPECT_EQ(groups(32, 1'000'000), "norm_mul_add");
}

TEST(LongNorms, AnInputIsReadInItsOwnOrder) {
  const TextModel model(R"((float[1, 8, 4, 4] x, float[2] w_gain, float[2] w_shift) => (float y)
      <int64[3] groups = {1, 2, 64}> { g = Reshape(x, groups) y = InstanceNormalization(g, w_gain, w_shift) })");
  EXPECT_EQ(model.changes("reorder_group_norms"), "");
  EXPECT_LT(model.error_on_both(), 1e-6);
}

}  // namespace
}  // namespace weft::test
