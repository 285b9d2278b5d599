// Quantised models, from the import to kernels that multiply their codes.

#include <gtest/gtest.h>

#include <array>
#include <random>

#include "pipeline/text_model.h"
#include "target/target.h"

namespace weft::test {
namespace {

using graph::Array;

Array random_bytes(DType type, const std::vector<int64_t>& shape) {
  std::mt19937 random(shape.empty() ? 0 : shape.front());
  Array bytes(type, shape);
  for (std::byte& byte : bytes.mutable_bytes()) byte = static_cast<std::byte>(random());
  return bytes;
}

Array single(DType type, double value) { return Array::of(type, {}, {value}); }

/// Powers of two, with which the reference's float arithmetic is exact, and so has the same ties.
Array scales(int64_t count, double least) {
  std::vector<double> values;
  for (int64_t i = 0; i < count; ++i) values.push_back(least * static_cast<double>(1 << i % 3));
  return Array::of(DType::f32, {count}, values);
}

TEST(QuantisedProducts, PadWithTheZeroPoint) {
  // The second image is smaller than the window, which then overhangs both of its ends.
  for (const int64_t side : {9, 2}) {
    TextModel model(fmt::format(
        "(uint8[1, 8, {0}, {0}] x, uint8[6, 4, 3, 3] w, uint8 w_x, uint8[6] w_w) => (int32 y) {{"
        "  y = ConvInteger<group = 2, pads = [2, 1, 3, 2], strides = [2, 1], dilations = [2, 1]>(x, w, w_x, w_w) }}",
        side));
    model.values = {{"x", random_bytes(DType::u8, {1, 8, side, side})},
                    {"w", random_bytes(DType::u8, {6, 4, 3, 3})},
                    {"w_x", single(DType::u8, 77)},
                    {"w_w", random_bytes(DType::u8, {6})}};
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "codes of u8 and i8", model.changes("multiply_codes"));
    EXPECT_EQ(model.error_on_both(), 0);
  }
}

TEST(QuantisedProducts, TakeZeroPointsOfRowsAndColumnsThatAreInputs) {
  TextModel model(
      "(int8[5, 40] a, uint8[40, 9] b, int8[5] rows, uint8[9] columns) => (int32 y) {"
      "  y = MatMulInteger(a, b, rows, columns) }");
  model.values = {{"a", random_bytes(DType::i8, {5, 40})},
                  {"b", random_bytes(DType::u8, {40, 9})},
                  {"rows", random_bytes(DType::i8, {5})},
                  {"columns", random_bytes(DType::u8, {9})}};
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "codes of i8 and i8", model.changes("multiply_codes"));
  EXPECT_EQ(model.error_on_both(), 0);
}

TEST(QuantisedProducts, AResidualBlockKeepsItsTensorsInBytes) {
  for (const double zero : {0, -6, 5}) {
    TextModel model(
        "(int8[1, 16, 6, 6] x, int8[16, 16, 3, 3] w, float[16] w_scales, float[16] w_bias, float w_s, float w_t,"
        " int8 w_z) => (int8 y) {"
        "  real = DequantizeLinear(x, w_s, w_z)  filter = DequantizeLinear<axis = 0>(w, w_scales)"
        "  c = Conv<pads = [1, 1, 1, 1]>(real, filter, w_bias)"
        "  cq = QuantizeLinear(c, w_s, w_z)  cd = DequantizeLinear(cq, w_s, w_z)  sum = Add(cd, real)"
        "  sq = QuantizeLinear(sum, w_t, w_z)  sd = DequantizeLinear(sq, w_t, w_z)  r = Relu(sd)"
        "  rq = QuantizeLinear(r, w_t, w_z)  rd = DequantizeLinear(rq, w_t, w_z)"
        "  p = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(rd)  y = QuantizeLinear(p, w_t, w_z) }");
    model.values = {{"x", random_bytes(DType::i8, {1, 16, 6, 6})},
                    {"w", random_bytes(DType::i8, {16, 16, 3, 3})},
                    {"w_scales", scales(16, 0x1p-12)},
                    {"w_bias", scales(16, 0.25)},
                    {"w_s", single(DType::f32, 0x1p-4)},
                    {"w_t", single(DType::f32, 0x1p-3)},
                    {"w_z", single(DType::i8, zero)}};
    model.target = host_cpu();
    EXPECT_EQ(model.kernels().size(), 2) << model.groups();
    EXPECT_EQ(model.type_of("rq"), DType::i8);
    EXPECT_NE(model.reason("rq"), "");
    EXPECT_EQ(model.error(), 0);
    model.target = TextModel("").target;
    EXPECT_EQ(model.error(), 0);
  }
}

TEST(QuantisedProducts, WriteTheirCodesIntoAConcatenation) {
  TextModel model(
      "(uint8[4, 32] x, int8[32, 16] w1, int8[32, 16] w2, float w_s, float w_t, uint8 w_z) => (float y) {"
      "  real = DequantizeLinear(x, w_s, w_z)  b1 = DequantizeLinear(w1, w_s)  b2 = DequantizeLinear(w2, w_t)"
      "  h1 = MatMul(real, b1)  h2 = MatMul(real, b2)  both = Concat<axis = 1>(h1, h2)"
      "  q = QuantizeLinear(both, w_t, w_z)  d = DequantizeLinear(q, w_t, w_z)  y = Softmax(d) }");
  model.values = {{"x", random_bytes(DType::u8, {4, 32})},   {"w1", random_bytes(DType::i8, {32, 16})},
                  {"w2", random_bytes(DType::i8, {32, 16})}, {"w_s", single(DType::f32, 0x1p-10)},
                  {"w_t", single(DType::f32, 0x1p-9)},       {"w_z", single(DType::u8, 128)}};
  EXPECT_EQ(model.type_of("q"), DType::u8);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "concatenation that costs no kernel", model.reason("q"));
  EXPECT_LT(model.error_on_both(), 1e-6);
}

TEST(QuantisedProducts, DynamicSiblingsShareARangeAndAMatmul) {
  TextModel model(
      "(float[m, 48] x, int8[48, 16] w1, int8[48, 16] w2, float[16] w_s1, float w_s2) => (float y) {"
      "  q, s, z = DynamicQuantizeLinear(x)"
      "  i1 = MatMulInteger(q, w1, z)  f1 = Cast<to = 1>(i1)  s1 = Mul(s, w_s1)  h1 = Mul(f1, s1)"
      "  i2 = MatMulInteger(q, w2, z)  f2 = Cast<to = 1>(i2)  s2 = Mul(s, w_s2)  h2 = Mul(f2, s2)"
      "  t = Transpose(h2)  y = MatMul(h1, t) }");
  model.values = {{"w1", random_bytes(DType::i8, {48, 16})}, {"w2", random_bytes(DType::i8, {48, 16})}};
  model.ranges = {{"m", {1, 500, 7}}};
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "replaces the 2 that read", model.changes("merge_siblings"));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "range scale_zero_point quantise matmul_centre_rescale ", model.groups());
  EXPECT_LT(model.error_on_both(), 1e-5);
}

TEST(DynamicRanges, ComeFromTheKernelThatMakesTheTensor) {
  // Each has edges that its tiles overhang. The last takes its columns in pairs.
  const std::vector<std::array<std::string, 3>> cases = {
      {"float[m, 72] x, float[72] w", "t = LayerNormalization(x, w)", "norm_mul"},
      {"float[m, 40] x, float[40, 72] w", "h = MatMul(x, w)  t = Tanh(h)", "matmul_tanh"},
      {"float[m, 8, 5, 5] x, float[24, 8, 3, 3] w", "t = Conv(x, w)", "conv"},
      {"float[m, 3, 6, 6] x", "t = MaxPool<kernel_shape = [2, 2]>(x)", "max_pool"},
      {"float[m, 40] x, float[40, 64] w", "h = MatMul(x, w)  a, b = Split<axis = 1, num_outputs = 2>(h)  t = Mul(a, b)",
       "matmul_mul"}};
  for (const auto& [inputs, nodes, group] : cases) {
    for (const passes::Precision precision : {passes::Precision::model, passes::Precision::fp16}) {
      TextModel model(fmt::format("({}) => (float s, float real) {{ {}  q, s, z = DynamicQuantizeLinear(t)"
                                  "  real = DequantizeLinear(q, s, z) }}",
                                  inputs, nodes),
                      precision);
      model.ranges = {{"m", {1, 300, 37}}};
      EXPECT_PRED_FORMAT2(testing::IsSubstring, group + " ", model.groups());
      EXPECT_EQ(model.groups().find("range"), std::string::npos) << model.groups();
      const std::vector<Array> fused = model.run();
      model.overrides.split = {"s_ranges_1"};
      ASSERT_NE(model.groups().find("range scale_zero_point"), std::string::npos) << model.groups();
      const std::vector<Array> apart = model.run();
      // In float16, the range is taken before the tensor is rounded, and some codes then move by one.
      const bool exact = precision == passes::Precision::model;
      EXPECT_LE(graph::relative_error(fused[0], apart[0]), exact ? 0 : 1e-3) << nodes;
      EXPECT_LE(graph::relative_error(fused[1], apart[1]), exact ? 0 : 2e-2) << nodes;
    }
  }
}

TEST(QuantisedProducts, WeightsOfSevenBitsAreNoticedAndNothingSaturates) {
  // Two products of 255 and -65 would not fit in 16 bits.
  for (const double least : {-64, -65}) {
    TextModel model("(int8[7, 10] a, int8[10, 16] w) => (int32 y) { y = MatMulInteger(a, w) }");
    std::vector<double> weights(160, least);
    std::fill_n(weights.begin(), 40, 63);
    model.values = {{"a", Array::of(DType::i8, {7, 10}, std::vector<double>(70, 127))},
                    {"w", Array::of(DType::i8, {10, 16}, weights)}};
    model.target = host_cpu();
    EXPECT_EQ(model.changes("bound_codes").empty(), least < -64);
    EXPECT_EQ(model.run()[0].real_at(15), 127 * (2 * 63 + 8 * least));
  }
}

TEST(QuantisedProducts, OnlySymmetricCodesHaveSevenBitsAfterARelu) {
  for (const double zero : {0, -128}) {
    TextModel model(
        "(float[1, 12, 5, 5] x, int8[16, 12, 3, 3] w, float w_s, int8 w_z) => (int32 y) {"
        "  r = Relu(x)  q = QuantizeLinear(r, w_s, w_z)  y = ConvInteger<pads = [1, 1, 1, 1]>(q, w, w_z) }");
    model.values = {{"w", random_bytes(DType::i8, {16, 12, 3, 3})},
                    {"w_s", single(DType::f32, 0x1p-9)},
                    {"w_z", single(DType::i8, zero)}};
    model.target = host_cpu();
    EXPECT_EQ(model.changes("bound_codes").empty(), zero != 0);
    EXPECT_EQ(model.error(), 0);
  }
}

TEST(QuantisedProducts, AScaleAlongTheSumLeavesTheProductInFloats) {
  TextModel model(
      "(int8[3, 20] x, int8[20, 8] w, float w_s, float[20] w_scales) => (float y) {"
      "  a = DequantizeLinear(x, w_s)  b = DequantizeLinear<axis = 0>(w, w_scales)  y = MatMul(a, b) }");
  model.values = {{"x", random_bytes(DType::i8, {3, 20})}, {"w", random_bytes(DType::i8, {20, 8})}};
  EXPECT_EQ(model.changes("multiply_codes"), "");
  EXPECT_LT(model.error(), 1e-6);
}

TEST(QuantisedProducts, APairThatNoProductReadsIsNoted) {
  TextModel model(
      "(float[4, 8] x, float w_s) => (float y) { q = QuantizeLinear(x, w_s)  d = DequantizeLinear(q, w_s)"
      "  y = Softmax(d) }");
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "`q` costs more than it saves", model.changes("note_stray_quantisers"));
}

}  // namespace
}  // namespace weft::test
