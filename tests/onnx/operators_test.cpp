// Meanings that compilers are known to get wrong, with values worked out from the specification.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "onnx/writer.h"

namespace weft::onnx {
namespace {

using graph::Array;

/// Runs one node whose inputs are `a`, `b`, `c` and so on, and returns its output `y`.
Array result_of(const std::string& node, const std::vector<Array>& inputs, const std::string& attributes = "",
                int opset = 18) {
  GraphWriter writer;
  char name = 'a';
  for (const Array& input : inputs) {
    std::vector<std::string> shape;
    for (const int64_t extent : input.shape()) shape.push_back(std::to_string(extent));
    writer.input({name++}, shape, input.type());
  }
  return run(writer.node(node, attributes).output("y").model(opset), inputs)[0];
}

void expect_near(const Array& actual, const Reals& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (int64_t i = 0; i < actual.size(); ++i) EXPECT_NEAR(actual.real_at(i), expected[i], 1e-5) << "at " << i;
}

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

TEST(Operators, ClipTakesEitherBoundAlone) {
  expect_near(result_of("y = Clip(a, , b)", {row({-5, 5}), floats({}, {1})}), {-5, 1});
  expect_near(result_of("y = Clip(a)", {row({-5, 5})}, attribute("min", 1.0), 10), {1, 5});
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

TEST(Operators, WeightsOfFourBitsUnpackLowestFirstWithAScaleForEachBlock) {
  const Array packed = Array::of(DType::u8, {1, 2, 2}, {0x98, 0xF0, 0x8A, 0x88});
  const std::vector<Array> inputs = {floats({1, 5}, {1, 10, 100, 1000, 1}), packed, floats({2}, {1, 0.25})};
  const std::string sizes = attribute("K", 5) + attribute("N", 1) + attribute("block_size", 4);
  expect_near(result_of("y = com.microsoft.MatMulNBits(a, b, c)", inputs, sizes), {10 - 800 + 7000 + 0.5});
}

TEST(Operators, AQuantisedSumRoundsTiesToEvenAndSaturates) {
  const auto bytes = [](const Reals& values) { return Array::of(DType::u8, {std::ssize(values)}, values); };
  const std::vector<Array> inputs = {bytes({11, 13, 255, 0}), floats({}, {0.5}), Array::of(DType::u8, {}, {10}),
                                     bytes({0, 0, 255, 0}), floats({}, {1})};
  expect_near(result_of("y = com.microsoft.QLinearAdd(a, b, c, d, e, , e)", inputs), {0, 2, 255, 0});
}

TEST(Operators, GroupedQueriesSeeOnlyTheFilledPartOfTheirCache) {
  const Array zero(DType::f32, {1, 1, 1});
  const std::vector<Array> inputs = {Array(DType::f32, {1, 1, 2}),
                                     zero,
                                     floats({1, 1, 1}, {9}),
                                     Array(DType::f32, {1, 1, 4, 1}),
                                     floats({1, 1, 4, 1}, {1, 2, 50, 50}),
                                     Array::of(DType::i32, {1}, {2}),
                                     Array::of(DType::i32, {}, {3})};
  const std::string node = " = com.microsoft.GroupQueryAttention(a, b, c, d, e, f, g)";
  const std::string heads = attribute("num_heads", 2) + attribute("kv_num_heads", 1);
  expect_near(result_of("y, keys, values" + node, inputs, heads), {4, 4});
  expect_near(result_of("y, keys, values" + node, inputs, heads + attribute("local_window_size", 2)), {5.5, 5.5});
  expect_near(result_of("mixed, keys, y" + node, inputs, heads), {1, 2, 9, 0});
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

TEST(Operators, ContributedAttentionMasksKeysAndLooksOnlyBack) {
  const Array zeros(DType::f32, {1, 3, 1});
  const std::vector<Array> inputs = {zeros, zeros, floats({1, 3, 1}, {2, 4, 9}),
                                     Array::of(DType::i32, {1, 3}, {1, 1, 0})};
  const std::string node = "y = com.microsoft.MultiHeadAttention(a, b, c, , d)";
  expect_near(result_of(node, inputs, attribute("num_heads", 1)), {3, 3, 3});
  expect_near(result_of(node, inputs, attribute("num_heads", 1) + attribute("unidirectional", 1)), {2, 3, 3});
  const std::vector<Array> projected = {floats({1, 2, 1}, {2, 4}), floats({1, 3}, {0, 0, 1}), floats({3}, {0, 0, 10})};
  expect_near(result_of("y = com.microsoft.Attention(a, b, c)", projected, attribute("num_heads", 1)), {13, 13});
}

TEST(Operators, SkipNormAddsItsBiasBeforeAndItsShiftAfter) {
  const auto pair = [](double first, double second) { return floats({2}, {first, second}); };
  const std::vector<Array> inputs = {row({1, 0}), row({1, 0}), pair(2, 3), pair(10, 20), pair(0, 8)};
  expect_near(result_of("y = com.microsoft.SkipLayerNormalization(a, b, c, d, e)", inputs), {8, 23});
}

}  // namespace
}  // namespace weft::onnx
