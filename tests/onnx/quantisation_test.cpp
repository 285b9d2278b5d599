// Quantised operators, packed codes, and the types of 8 bits and fewer.

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "onnx/writer.h"

namespace weft::onnx {
namespace {

using graph::Array;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();

// ONNX's numbers.
enum : uint8_t { e4m3fn = 17, e4m3fnuz, e5m2, e5m2fnuz, uint4, int4, e2m1, e8m0, uint2, int2, e2m3 };

Array bytes(const Integers& shape, const Reals& values) { return Array::of(DType::u8, shape, values); }

/// An initializer, from its packed bytes.
std::string codes(const std::string& name, int type, const Integers& shape, const std::vector<uint8_t>& packed) {
  std::string tensor = field(8, name) + field(2, type);
  for (const int64_t extent : shape) tensor += field(1, extent);
  return field(5, tensor + field(9, std::string(packed.begin(), packed.end())));
}

void expect_same(const Array& actual, const Reals& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (int64_t i = 0; i < actual.size(); ++i) {
    EXPECT_TRUE(std::isnan(expected[i]) ? std::isnan(actual.real_at(i)) : actual.real_at(i) == expected[i])
        << actual.real_at(i) << " at " << i;
  }
}

TEST(NarrowTypes, CodesHaveTheirValues) {
  const auto expect_values = [](int type, const std::vector<uint8_t>& packed, const Reals& expected) {
    SCOPED_TRACE(type);
    const GraphWriter writer = GraphWriter()
                                   .append(codes("w", type, {std::ssize(expected)}, packed))
                                   .node("y = Cast(w)", attribute("to", 1))
                                   .output("y");
    expect_same(run(writer.model(28), {})[0], expected);
  };
  expect_values(e4m3fn, {0x01, 0x38, 0xFE, 0x7F}, {0x1p-9, 1, -448, nan});
  expect_values(e4m3fnuz, {0x01, 0x40, 0xFF, 0x80}, {0x1p-10, 1, -240, nan});
  expect_values(e5m2, {0x01, 0x7B, 0xFC, 0x7D}, {0x1p-16, 57344, -infinity, nan});
  expect_values(e5m2fnuz, {0x01, 0x7F, 0x80}, {0x1p-17, 57344, nan});
  expect_values(e8m0, {0, 127, 254, 255}, {0x1p-127, 1, 0x1p127, nan});
  expect_values(uint4, {0xF1, 0x08}, {1, 15, 8});
  expect_values(int4, {0xF1, 0x08}, {1, -1, -8});
  expect_values(e2m1, {0xF1, 0x05}, {0.5, -6, 3});
  expect_values(int2, {0xE4, 0x01}, {0, 1, -2, -1, 1});
  expect_values(e2m3, {0xC1, 0x87, 0x02}, {0.125, 7.5, -1});
}

TEST(NarrowTypes, ACastRoundsTiesToEvenAndSaturatesUnlessToldNotTo) {
  const auto through = [](int type, int saturate, const Reals& values) {
    const GraphWriter writer = GraphWriter()
                                   .input("x", {"n"})
                                   .node("q = Cast(x)", attribute("to", type) + attribute("saturate", saturate))
                                   .node("y = Cast(q)", attribute("to", 1))
                                   .output("y");
    return run(writer.model(28), {floats({std::ssize(values)}, values)})[0];
  };
  expect_same(through(e4m3fn, 1, {17, 19, 0x1p-10, 0x3p-10, 1e9, -infinity, nan}), {16, 20, 0, 0x1p-8, 448, -448, nan});
  expect_same(through(e4m3fn, 0, {464, 465}), {448, nan});
  expect_same(through(e5m2, 0, {61439, -61440}), {57344, -infinity});
  expect_same(through(e8m0, 1, {1, 1.01, 0}), {1, 2, 0x1p-127});
}

TEST(NarrowTypes, AZeroPointGivesItsTypeEvenAfterAReshape) {
  GraphWriter writer = GraphWriter()
                           .input("x", {"4"})
                           .weight("scale", floats({}, {0.5}))
                           .append(codes("row", int4, {1}, {1}))
                           .node("zero = Squeeze(row)")
                           .node("q = QuantizeLinear(x, scale, zero)");
  const Array x = floats({4}, {-9, 0.25, 0.75, 9});
  expect_near(run(GraphWriter(writer).node("y = DequantizeLinear(q, scale, zero)").output("y").model(21), {x})[0],
              {-4.5, 0, 1, 3});
  expect_error(ErrorKind::unsupported, {"`q`", "int4"}, [&] { run(GraphWriter(writer).output("q").model(21), {x}); });
  expect_error(ErrorKind::unsupported, {"`q`", "int4"},
               [&] { run(writer.node("y = Add(q, q)").output("y").model(21), {x}); });
}

TEST(NarrowTypes, BlocksOfCodesAreGatheredAlongAnotherAxis) {
  const std::string attributes =
      attribute("block_size", 4) + attribute("quantize_axis", 0) + attribute("gather_axis", 1);
  const GraphWriter writer = GraphWriter()
                                 .input("x", {}, DType::i64)
                                 .append(codes("w", int4, {5, 2}, {0x10, 0x20, 0x30, 0xF0, 0x80}))
                                 .weight("scales", floats({2, 2}, {0, 2, 0, 10}))
                                 .node("y = com.microsoft.GatherBlockQuantized(w, x, scales)", attributes)
                                 .output("y");
  expect_near(run(writer.model(21), {integers({}, {1})})[0], {2, 4, 6, -2, -80});
}

TEST(Quantisation, WeightsOfFourBitsUnpackLowestFirstWithAScaleForEachBlock) {
  const Array packed = Array::of(DType::u8, {1, 2, 2}, {0x98, 0xF0, 0x8A, 0x88});
  const std::vector<Array> inputs = {floats({1, 5}, {1, 10, 100, 1000, 1}), packed, floats({2}, {1, 0.25})};
  const std::string sizes = attribute("K", 5) + attribute("N", 1) + attribute("block_size", 4);
  expect_near(result_of("y = com.microsoft.MatMulNBits(a, b, c)", inputs, sizes), {10 - 800 + 7000 + 0.5});
}

TEST(Quantisation, AQuantisedSumRoundsTiesToEvenAndSaturates) {
  const std::vector<Array> inputs = {bytes({4}, {11, 13, 255, 0}), floats({}, {0.5}), Array::of(DType::u8, {}, {10}),
                                     bytes({4}, {0, 0, 255, 0}), floats({}, {1})};
  expect_near(result_of("y = com.microsoft.QLinearAdd(a, b, c, d, e, , e)", inputs), {0, 2, 255, 0});
}

TEST(Quantisation, BitsandbytesPutsItsFirstCodeInTheHighBits) {
  const std::vector<Array> inputs = {floats({1, 3}, {1, 10, 100}), bytes({3}, {0x35, 0xB7, 0x0F}), floats({2}, {1, 2})};
  const std::string sizes = attribute("K", 3) + attribute("N", 2) + attribute("block_size", 4);
  expect_near(result_of("y = com.microsoft.MatMulBnb4(a, b, c)", inputs, sizes + attribute("quant_type", 0)),
              {-94, -49.75});
  EXPECT_NEAR(result_of("y = com.microsoft.MatMulBnb4(a, b, c)", inputs, sizes + attribute("quant_type", 1)).real_at(1),
              180, 1e-4);
}

TEST(Quantisation, PackAndUnpackCrossWordsAndTakeOtherBases) {
  const Reals digits = {0, 1, 2, 3, 4, 5, 6, 7};
  expect_near(result_of("y = Pack(a)", {bytes({8}, digits)}, attribute("bits", 3), 29), {136, 198, 250});
  expect_near(result_of("y = Unpack(a, b)", {bytes({3}, {136, 198, 250}), integers({}, {8})}, attribute("bits", 3), 29),
              digits);
  const std::string ternary = attribute("radix", 3) + attribute("group_size", 5);
  expect_near(result_of("y = Pack(a)", {bytes({7}, {0, 1, 2, 0, 1, 1, 2})}, ternary, 29), {102, 7});
  expect_near(result_of("y = Unpack(a, b)", {bytes({1}, {102}), integers({}, {5})}, ternary, 29), {0, 1, 2, 0, 1});
}

TEST(Quantisation, SoftmaxDefaultsToTheLastAxisInEveryOpset) {
  const std::vector<Array> inputs = {Array(DType::u8, {1, 2, 2}), floats({}, {1.0 / 256}), bytes({}, {0})};
  const std::string node = "y = com.microsoft.QLinearSoftmax(a, b, c, b, c)";
  expect_near(result_of(node, inputs, attribute("opset", 11)), Reals(4, 128));
  expect_near(result_of(node, inputs, attribute("opset", 11) + attribute("axis", 1)), Reals(4, 64));
}

TEST(Quantisation, APoolThatCountsPaddingCountsItsOverhangToo) {
  const std::string window = attribute("kernel_shape", Integers{3}) + attribute("strides", Integers{2}) +
                             attribute("pads", Integers{1, 1}) + attribute("ceil_mode", 1);
  const std::vector<Array> inputs = {bytes({1, 1, 4}, Reals(4, 60)), floats({}, {1}), bytes({}, {0})};
  const std::string node = "y = com.microsoft.QLinearAveragePool(a, b, c, b, c)";
  expect_near(result_of(node, inputs, window + attribute("count_include_pad", 1)), {40, 60, 20});
  expect_near(result_of(node, inputs, window), {60, 60, 60});
}

TEST(Quantisation, ADynamicLstmRoundsItsInputToBytes) {
  // Beside 255, an input of 1.4 is 1.
  const std::vector<Array> inputs = {floats({1, 2, 1}, {1.4, 255}), Array::of(DType::i8, {1, 1, 4}, Reals(4, 3)),
                                     floats({1}, {0.5}), Array::of(DType::i8, {1}, {1})};
  const double gate = 1 / (1 + std::exp(-1));
  expect_near(result_of("y = com.microsoft.DynamicQuantizeLSTM(a, b, b, , , , , , c, d, c, d)", inputs),
              {gate * std::tanh(gate * std::tanh(1)), std::tanh(1)});
}

}  // namespace
}  // namespace weft::onnx
