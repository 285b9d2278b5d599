// Meanings that compilers are known to get wrong, with values worked out from the specification.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "onnx/writer.h"

namespace weft::onnx {
namespace {

using graph::Array;

Array list(const Reals& values) { return integers({std::ssize(values)}, values); }
Array row(const Reals& values) { return floats({1, 1, std::ssize(values)}, values); }

TEST(Operators, IntegerArithmeticKeepsItsSignsAndAllItsBits) {
  const std::vector<Array> operands = {list({-7, 7, -7}), list({2, -2, -2})};
  expect_near(result_of("y = Div(a, b)", operands), {-3, -3, 3});
  expect_near(result_of("y = Mod(a, b)", operands), {1, -1, -1});
  expect_near(result_of("y = Mod(a, b)", operands, attribute("fmod", 1)), {-1, 1, -1});
  EXPECT_EQ(result_of("y = Pow(a, b)", {list({3}), list({39})}).at(0).integer, 4052555153018976267);
}

TEST(Operators, ACastToHalfRoundsEvenIfNothingStoresIt) {
  expect_near(result_of("y = Cast(a)", {row({2049})}, attribute("to", 10)), {2048});
}

TEST(Operators, ShrinkZeroesWhatIsWithinItsThreshold) {
  expect_near(result_of("y = Shrink(a)", {row({-2, 0.5, 1})}, attribute("bias", 0.25)), {-1.75, 0, 0.75});
}

TEST(Operators, ClipTakesEitherBoundAlone) {
  expect_near(result_of("y = Clip(a, , b)", {row({-5, 5}), floats({}, {1})}), {-5, 1});
  expect_near(result_of("y = Clip(a)", {row({-5, 5})}, attribute("min", 1.0), 10), {1, 5});
}

TEST(Operators, AnOmittedBoundOfClipIsTheLargestFiniteValue) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  constexpr double largest = std::numeric_limits<float>::max();
  const Array x = row({infinity, -infinity});
  EXPECT_EQ(values_of(result_of("y = Clip(a)", {x})), (Reals{largest, -largest}));
  EXPECT_EQ(values_of(result_of("y = Clip(a, b)", {x, floats({}, {0})})), (Reals{largest, 0}));
  EXPECT_EQ(values_of(result_of("y = Clip(a)", {x}, attribute("max", 1.0), 10)), (Reals{1, -largest}));
}

Array exactly(const Integers& shape, const Integers& values) {
  Array array(DType::i64, shape);
  for (int64_t i = 0; i < array.size(); ++i) array.set(i, {.integer = values[i]});
  return array;
}

TEST(Operators, RangeIsExactOverAllOfInt64) {
  const auto range = [](int64_t start, int64_t limit, int64_t step) {
    const Array result =
        result_of("y = Range(a, b, c)", {exactly({}, {start}), exactly({}, {limit}), exactly({}, {step})});
    Integers values(result.size());
    for (int64_t i = 0; i < result.size(); ++i) values[i] = result.at(i).integer;
    return values;
  };
  constexpr int64_t now = 1'700'000'000'000'000'001;
  EXPECT_EQ(range(now, now + 5, 2), (Integers{now, now + 2, now + 4}));
  EXPECT_EQ(range(INT64_MIN, INT64_MAX, INT64_MAX), (Integers{INT64_MIN, -1, INT64_MAX - 1}));
  EXPECT_EQ(range(INT64_MAX, INT64_MIN, INT64_MIN), (Integers{INT64_MAX, -1}));
  EXPECT_EQ(range(now, 0, 1), Integers{});

  const std::string bytes = GraphWriter()
                                .input("x", {"n"})
                                .weight("start", exactly({}, {now / 2}))
                                .weight("one", integers({}, {1}))
                                .node("n = Size(x)")
                                .node("limit = Add(start, n)")
                                .node("y = Range(start, limit, one)")
                                .output("y")
                                .model();
  const Array ranged = run(bytes, {Array(DType::f32, {3})}, {.dimensions = {{"n", {1, 9}}}})[0];
  ASSERT_EQ(ranged.size(), 3);
  EXPECT_EQ(ranged.at(2).integer, now / 2 + 2);
}

TEST(Operators, AMeanOfIntegersIsExactWhereTheirSumOverflows) {
  expect_near(result_of("y = ReduceMean(a)", {Array::of(DType::i32, {3}, Reals(3, 1 << 30))}), {1 << 30});
  expect_near(result_of("y = ReduceMean(a)", {Array::of(DType::u8, {2}, {255, 254})}), {254});
  expect_near(result_of("y = ReduceMean(a)", {list({-3, -4, 0})}), {-2});
  EXPECT_EQ(result_of("y = ReduceMean(a)", {exactly({2}, {INT64_MAX, INT64_MAX - 2})}).at(0).integer, INT64_MAX - 1);
}

TEST(Operators, BatchNormTakesAVectorAndInTrainingUsesItsBatch) {
  std::vector<Array> inputs = {floats({3}, {1, 3, 5}), floats({1}, {2}), floats({1}, {1}), floats({1}, {1}),
                               floats({1}, {16})};
  expect_near(result_of("y = BatchNormalization(a, b, c, d, e)", inputs), {1, 2, 3});
  inputs[0] = floats({2, 1}, {0, 6});
  const std::string training = attribute("training_mode", 1);
  expect_near(result_of("y, mean, variance = BatchNormalization(a, b, c, d, e)", inputs, training), {-1, 3});
  expect_near(result_of("x, y, variance = BatchNormalization(a, b, c, d, e)", inputs, training), {1.2});
  expect_near(result_of("x, mean, y = BatchNormalization(a, b, c, d, e)", inputs, "", 9), {15.3});
}

TEST(Operators, TheMaskIndexOfAnEmbeddingCountsOnesWhateverItsType) {
  const std::vector<Array> inputs = {Array(DType::i32, {2, 3}), Array(DType::f32, {3, 2}), floats({2}, {1, 1}),
                                     Array::of(DType::i32, {2, 3}, {1, 0, 1, 0, 1, 2})};
  const std::string node = "x, y = com.microsoft.EmbedLayerNormalization(a, , b, b, , c, c, d)";
  for (const int type : {0, 1}) expect_near(result_of(node, inputs, attribute("mask_index_type", type)), {2, 1});
}

TEST(Operators, FusedNodesAddBeforeTheyActivate) {
  const std::string clip = attribute("activation", "Clip") + attribute("activation_params", Reals{0, 6});
  expect_near(result_of("y = com.microsoft.FusedConv(a, b, c, a)", {row({-1, 1, 2}), row({2}), floats({1}, {1})}, clip),
              {0, 4, 6});
  const std::string leak =
      attribute("activation", "LeakyRelu") + attribute("activation_alpha", 0.5) + attribute("transB", 1);
  expect_near(result_of("y = com.microsoft.FusedGemm(a, b)", {floats({1, 1}, {2}), floats({2, 1}, {-3, 3})}, leak),
              {-3, 6});
}

TEST(Operators, TakesTheExperimentalOnesOfOldConverters) {
  const Array x = floats({1, 2, 2, 3}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
  expect_near(result_of("y = Crop(a)", {x}, attribute("border", Integers{1, 1, 0, 0}), 7), {4, 5, 10, 11});
  expect_near(
      result_of("y = Crop(a)", {x}, attribute("border", Integers{2, 0, 0, 0}) + attribute("scale", Integers{2, 1}), 7),
      {2, 5, 8, 11});
  expect_near(result_of("y = Affine(a)", {row({3})}, attribute("alpha", 2.0) + attribute("beta", 1.0), 7), {7});
  expect_near(result_of("y = ImageScaler(a)", {floats({1, 2, 1, 1}, {2, 4})},
                        attribute("scale", 0.5) + attribute("bias", Reals{10, 20}), 7),
              {11, 22});
}

TEST(Operators, ACropMayReachIntoThePaddingOfTheOtherSide) {
  expect_near(result_of("y = Pad(a, b, c)", {floats({3}, {1, 2, 3}), list({-4, 4}), floats({}, {9})}), {9, 9, 9});
  expect_near(result_of("y = Pad(a, b, c)", {floats({3}, {1, 2, 3}), list({-1, 1}), floats({}, {9})}), {2, 3, 9});
}

TEST(Operators, RegionsArePooledOverWholePixels) {
  const std::vector<Array> inputs = {floats({1, 1, 1, 4}, {-1, -2, -3, -4}),
                                     floats({2, 5}, {0, 1, 0, 6, 0, 0, 6, 0, 13, 0})};
  expect_near(result_of("y = MaxRoiPool(a, b)", inputs,
                        attribute("pooled_shape", Integers{1, 2}) + attribute("spatial_scale", 0.5)),
              {-2, -3, -4, 0});
}

TEST(Operators, TakesWhatOpsets28And29Added) {
  const auto newest = [](const std::string& node, const std::vector<Array>& inputs,
                         const std::string& attributes = "") { return result_of(node, inputs, attributes, 29); };
  expect_near(newest("y = Log1p(a)", {row({1e-8})}), {1e-8}, 1e-14);
  expect_near(newest("y = Expm1(a)", {row({1e-8})}), {1e-8}, 1e-14);
  expect_near(newest("y = SwiGLU(a, b)", {row({4}), row({3})}, attribute("alpha", 0.0)), {6});
  expect_near(newest("y = GeGLU(a, b)", {row({1}), row({10})}), {8.413447});
  expect_near(newest("y = LogCumSumExp(a)", {floats({3}, {0, 0, 500})}), {0, std::log(2), 500});
  expect_near(newest("y = HammingWindow(a)", {integers({}, {2})}), {0.08, 1});
  expect_near(newest("y = Gemm(a, b)", {row({1, 2}), floats({2, 1}, {10, 1})}), {12});
  expect_near(newest("y = GroupedMatMul(a, b, c)",
                     {floats({1, 2}, {1, 2}), floats({2, 2, 1}, {1, 1, 10, 100}), integers({1, 2}, {1, 0})}),
              {210, 3});
  expect_near(newest("y = ScatterElements(a, b, c)", {list({1, -2, 3}), list({0, 1, 0}), list({4, 1, 5})},
                     attribute("reduction", "mean")),
              {3, -1, 3});
  expect_near(newest("y = SpaceToDepth(a)", {floats({1, 2, 2, 2}, {0, 1, 2, 3, 4, 5, 6, 7})},
                     attribute("blocksize", 2) + attribute("mode", "CRD")),
              {0, 1, 2, 3, 4, 5, 6, 7});
  expect_near(newest("y = MeanVarianceNormalization(a)", {row({0, 4})},
                     attribute("axes", Integers{2}) + attribute("epsilon", 2.0)),
              {-0.5, 0.5});
  expect_near(newest("y, state = CausalConvWithState(a, b)", {row({1, 2, 3}), row({10, 1})}, attribute("dilation", 2)),
              {1, 2, 13});
  expect_near(newest("y = BitShift(a, b)", {list({-8, -8}), list({1, 99})}, attribute("direction", "RIGHT")), {-4, -1});
}

TEST(Operators, SliceClampsOpenEndsInBothDirections) {
  const Array x = floats({5}, {0, 1, 2, 3, 4});
  expect_near(result_of("y = Slice(a, b, c, , d)", {x, list({9e18}), list({-9e18}), list({-2})}), {4, 2, 0});
  expect_near(result_of("y = Slice(a, b, c, , d)", {x, list({-4}), list({9e18}), list({9e18})}), {1});
  expect_near(result_of("y = Slice(a, b, c)", {x, list({3}), list({1})}), {});
}

TEST(Operators, ReshapeCopiesAZeroUnlessToldNotTo) {
  EXPECT_EQ(result_of("y = Reshape(a, b)", {Array(DType::f32, {2, 6}), list({0, -1, 2})}).shape(), (Integers{2, 3, 2}));
  EXPECT_EQ(
      result_of("y = Reshape(a, b)", {Array(DType::f32, {2, 0}), list({0, 5})}, attribute("allowzero", 1)).shape(),
      (Integers{0, 5}));
}

TEST(Operators, IndicesCountFromTheEndAndNeverLeaveTheTensor) {
  const Array x = floats({3}, {10, 20, 30});
  expect_near(result_of("y = Gather(a, b)", {x, list({-1, -3, 9e18, -9e18})}), {30, 10, 30, 10});
  const std::vector<Array> scattered = {x, list({-1, 2, 77}), floats({3}, {1, 2, 4})};
  expect_near(result_of("y = ScatterElements(a, b, c)", scattered), {10, 20, 2});
  expect_near(result_of("y = ScatterElements(a, b, c)", scattered, attribute("reduction", "add")), {10, 20, 33});
}

TEST(Operators, SoftmaxSpansTrailingAxesBeforeOpset13) {
  const Array x = Array(DType::f32, {1, 2, 2});
  expect_near(result_of("y = Softmax(a)", {x}, "", 11), {0.25, 0.25, 0.25, 0.25});
  expect_near(result_of("y = Softmax(a)", {x}, "", 13), {0.5, 0.5, 0.5, 0.5});
}

TEST(Operators, SamePaddingPutsItsOddCellOnTheNamedSide) {
  const std::vector<Array> inputs = {row({1, 2, 3, 4}), row({1, 1, 1})};
  const std::string stride = attribute("strides", Integers{2});
  expect_near(result_of("y = Conv(a, b)", inputs, stride + attribute("auto_pad", "SAME_UPPER")), {6, 7});
  expect_near(result_of("y = Conv(a, b)", inputs, stride + attribute("auto_pad", "SAME_LOWER")), {3, 9});
}

TEST(Operators, GroupedTransposedConvolutionExtendsOnlyItsFarEdge) {
  const std::string attributes =
      attribute("group", 2) + attribute("strides", Integers{2}) + attribute("output_padding", Integers{1});
  expect_near(result_of("y = ConvTranspose(a, b)", {floats({1, 2, 2}, {1, 2, 3, 4}), floats({2, 1, 2}, {1, 10, -1, 0})},
                        attributes),
              {1, 10, 2, 20, 0, -3, 0, -4, 0, 0});
}

TEST(Operators, PoolsCountPaddingButNeverTheOverhang) {
  const std::string window = attribute("kernel_shape", Integers{3}) + attribute("strides", Integers{2}) +
                             attribute("pads", Integers{1, 1}) + attribute("ceil_mode", 1);
  expect_near(result_of("y = AveragePool(a)", {row({6, 6, 6, 6})}, window + attribute("count_include_pad", 1)),
              {4, 6, 3});
  expect_near(result_of("y = AveragePool(a)", {row({6, 6, 6, 6})}, window), {6, 6, 6});
  expect_near(result_of("y = MaxPool(a)", {row({-4, -3, -2, -1})}, window), {-3, -1, -1});
}

TEST(Operators, ResizeBreaksTiesAsToldAndAlignsToTheWholeSize) {
  const auto resized = [](double scale, const std::string& attributes) {
    return result_of("y = Resize(a, , b)", {floats({4}, {0, 1, 2, 3}), floats({1}, {scale})}, attributes);
  };
  expect_near(resized(0.5, ""), {0, 2});
  expect_near(resized(0.5, attribute("nearest_mode", "round_prefer_ceil")), {1, 3});
  expect_near(resized(0.6, attribute("mode", "linear") + attribute("coordinate_transformation_mode", "align_corners")),
              {0, 3});
}

TEST(Operators, ALongCumulativeSumTakesSeveralRounds) {
  const Array sums = result_of("y = CumSum(a, b)", {list(Reals(700, 1)), integers({}, {0})},
                               attribute("exclusive", 1) + attribute("reverse", 1));
  for (int64_t i = 0; i < 700; ++i) ASSERT_EQ(sums.at(i).integer, 699 - i);
}

TEST(Operators, TopKIsStableAndRanksNaNHighest) {
  expect_near(result_of("values, y = TopK(a, b)", {row({1, 5, std::nan(""), 5}), list({3})}), {2, 1, 3});
}

TEST(Operators, TopKMergesALongAxisAndStaysStable) {
  // Each value occurs many times, and 1031 leaves the last run short.
  Reals values(1031);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<double>(i * 37 % 101) - 50;
  for (const int largest : {0, 1}) {
    Reals order(values.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](double i) { return values[std::lround(i)] * (largest == 1 ? -1 : 1); });
    order.resize(70);
    expect_near(result_of("values, y = TopK(a, b)", {row(values), list({70})}, attribute("largest", largest)), order);
  }
}

TEST(Operators, ManyUpdatesAreSortedAndTheLastOfEqualOnesWins) {
  Reals targets(600);
  Reals updates(600);
  Reals last = {-1, -1, -1, -1, -1, -1, -1, -1, -1};
  Reals sums = last;
  for (int i = 0; i < 600; ++i) {
    const int target = i * i % 11;  // Never 2, 6, 7 or 8, and 9 is outside.
    targets[i] = i % 2 == 1 && target < 9 ? target - 9 : target;
    updates[i] = i;
    if (target < 9) sums[target] += last[target] = i;
  }
  const std::vector<Array> inputs = {floats({9}, Reals(9, -1)), list(targets), floats({600}, updates)};
  expect_near(result_of("y = ScatterElements(a, b, c)", inputs), last);
  expect_near(result_of("y = ScatterElements(a, b, c)", inputs, attribute("reduction", "add")), sums);
  expect_near(result_of("y = ScatterND(a, b, c)", {inputs[0], integers({600, 1}, targets), inputs[2]}), last);
}

TEST(Operators, ATransposedConvolutionWithSamePaddingSurroundsAShortWindowWithZeros) {
  const std::string attributes = attribute("strides", Integers{4}) + attribute("auto_pad", "SAME_UPPER");
  expect_near(result_of("y = ConvTranspose(a, b)", {row({1, 2}), row({1, 10})}, attributes),
              {0, 1, 10, 0, 0, 2, 20, 0});
}

TEST(Operators, EinsumTakesDiagonalsEllipsesAndThreeOperands) {
  const Array m = floats({2, 2}, {1, 2, 3, 4});
  expect_near(result_of("y = Einsum(a)", {m}, attribute("equation", "ii")), {5});
  expect_near(
      result_of("y = Einsum(a, b, c)", {m, m, floats({2}, {1, -1})}, attribute("equation", "...j, jk, k -> ...")),
      {-3, -7});
}

TEST(Operators, ARecurrentLayerStopsAtEachSequencesLength) {
  const std::vector<Array> inputs = {floats({2, 2, 1}, {1, 1, 2, 2}), row({1}), row({10}),
                                     Array::of(DType::i32, {2}, {2, 1})};
  const std::string attributes =
      attribute("direction", "reverse") + field(5, field(1, "activations") + field(9, "Relu"));
  expect_near(result_of("y = RNN(a, b, c, , d)", inputs, attributes), {21, 1, 2, 0});
}

TEST(Operators, AnEmptySequenceEndsInZerosAndNotInItsInitialState) {
  const Array ones = floats({1, 4, 1}, Reals(4, 1));
  const Array halves = floats({1, 2, 1}, {0.5, 0.5});
  std::vector<Array> inputs = {floats({2, 2, 1}, Reals(4, 1)), ones, ones, Array::of(DType::i32, {2}, {0, 2}), halves};
  const auto state = [&](const std::string& node) { return values_of(result_of(node, inputs)); };
  EXPECT_EQ(state("all, y = LSTM(a, b, c, , d, e, e)")[0], 0);
  EXPECT_NEAR(state("all, y = LSTM(a, b, c, , d, e, e)")[1], 0.7920, 1e-4);
  EXPECT_EQ(state("all, last, y = LSTM(a, b, c, , d, e, e)")[0], 0);
  inputs[0] = Array(DType::f32, {0, 2, 1});
  EXPECT_EQ(state("all, y = LSTM(a, b, c, , , e, e)"), (Reals{0, 0}));
}

TEST(Operators, SkipNormAddsItsBiasBeforeAndItsShiftAfter) {
  const auto pair = [](double first, double second) { return floats({2}, {first, second}); };
  const std::vector<Array> inputs = {row({1, 0}), row({1, 0}), pair(2, 3), pair(10, 20), pair(0, 8)};
  expect_near(result_of("y = com.microsoft.SkipLayerNormalization(a, b, c, d, e)", inputs), {8, 23});
}

}  // namespace
}  // namespace weft::onnx
