// The passes that keep one kernel from costing more than the rest of its model.

#include "passes/graphs.h"

namespace weft::passes {
namespace {

TEST_F(Passes, FoldsUpsamplingIntoATransposedConvolution) {
  const TensorId x = input({2, 8, 5, 4});
  const ir::Shape large = {2, 8, 10, 12};
  const ir::Indices at = ir::axes_of(large);
  const TensorId upsampled = b.index_map("resize", x, large, {at[0], at[1], at[2] / 2, at[3] / 3});
  EXPECT_EQ(optimise({conv(upsampled, weight({6, 8, 3, 3}), 1, 1)}), "conv_transpose");
  EXPECT_EQ(operand("conv_transpose", 1).shape, ir::make_shape({6, 8, 4, 5}));
}

TEST_F(Passes, RejoinsTheSlicesOfATensorInAConcatenation) {
  const TensorId x = relu(input({2, 6}));
  const TensorId left = b.slice(x, 1, 0, 2);
  const TensorId right = b.slice(x, 1, 2, 4);
  optimise({b.concat({left, right, relu(right)}, 1)});
  EXPECT_EQ(find("concat").inputs.size(), 2);
  EXPECT_EQ(operand("concat", 0).shape, ir::make_shape({2, 6}));
}

TEST_F(Passes, LeavesSlicesThatAConcatenationReorders) {
  const TensorId x = input({2, 6});
  EXPECT_EQ(optimise({b.concat({b.slice(x, 1, 2, 4), b.slice(x, 1, 0, 2)}, 1)}), "slice slice concat");
}

TEST_F(Passes, SplitsALongReductionIntoParts) {
  EXPECT_EQ(optimise({b.mean(relu(input({2, 70'001})), {1}, false)}), "relu partial_mean mean");
}

TEST_F(Passes, LeavesShortReductionsWhole) { EXPECT_EQ(optimise({b.mean(input({64, 999}), {1}, false)}), "mean"); }

TEST_F(Passes, SumsTheMomentsOfAGroupNormInParts) {
  // The mean is a thousand deviations from zero, where a difference of plain moments would leave nothing.
  const TensorId image = add(conv(input({1, 1, 523, 521}), weight({4, 1, 1, 1})), scalar(300));
  const TensorId normalised = b.norm(b.reshape(image, {1, 2, 2 * 523 * 521}), {2, 1e-5});
  const std::string labels = optimise({b.reshape(normalised, {1, 4, 523, 521})}, {}, 3e-4);
  EXPECT_NE(labels.find("partial_moments moments"), std::string::npos) << labels;
}

TEST_F(Passes, WidensTheFirstConvolutionOfAVideo) {
  const TensorId y =
      b.convolution(input({1, 3, 4, 9, 8}), weight({4, 3, 3, 5, 5}), {{1, 2, 2}, {1, 1, 1}, {1, 2, 2}, {1, 2, 2}});
  EXPECT_EQ(optimise({y}, {.gpu = true}), "space_to_depth windows conv");
  EXPECT_EQ(operand("conv", 1).shape, ir::make_shape({4, 48, 3, 3, 1}));
}

TEST_F(Passes, FindsTheKeySpansOfAMaskOnceForAllLayers) {
  const TensorId keys = input({1, 1, 400, 2});
  const TensorId mask = input({1, 1, 16, 400});
  const TensorId first = b.attention(input({1, 1, 16, 2}), keys, keys, mask, {});
  EXPECT_EQ(optimise({b.attention(first, keys, keys, mask, {})}), "key_spans attention attention");
}

}  // namespace
}  // namespace weft::passes
