// Quantised weights, from the import to generated kernels.

#include <gtest/gtest.h>

#include <map>
#include <random>

#include "ir/rewrite.h"
#include "pipeline/text_model.h"
#include "target/target.h"

namespace weft::test {
namespace {

graph::Array random_bytes(DType type, const std::vector<int64_t>& shape) {
  std::mt19937 random(1);
  graph::Array bytes(type, shape);
  for (std::byte& byte : bytes.mutable_bytes()) byte = static_cast<std::byte>(random());
  return bytes;
}

/// Of the constants that the kernels read.
int64_t weight_bytes(const TextModel& model) {
  const graph::Graph graph = model.optimised();
  int64_t total = 0;
  for (const graph::Operator& op : graph.operators) {
    for (const graph::TensorId input : op.inputs) {
      if (graph[input].constant) total += std::ssize(graph::materialize(*graph[input].constant).bytes());
    }
  }
  return total;
}

TEST(QuantisedWeights, StayCodesInAMatmulWithRaggedEdges) {
  TextModel model(
      "(float[m, 203] x, uint8[131, 7, 16] w, float[131, 7] w_scales, uint8[131, 4] w_zeros) => (float y) {"
      "  y = com.microsoft.MatMulNBits<K = 203, N = 131, block_size = 32>(x, w, w_scales, w_zeros) }");
  model.values = {{"w", random_bytes(DType::u8, {131, 7, 16})}, {"w_zeros", random_bytes(DType::u8, {131, 4})}};
  model.ranges = {{"m", {1, 20, 3}}};
  model.target = host_cpu();
  EXPECT_EQ(weight_bytes(model), 131 * 4 * (26 + 7 + 1));
  EXPECT_EQ(model.kernels().size(), 1);
  EXPECT_LT(model.error(), 1e-5);
}

/// Whole numbers with 127 in each run of 16 or less, which rounding to bytes leaves as they are.
graph::Array whole_activations(int64_t rows, int64_t depth) {
  std::mt19937 random(2);
  std::vector<double> values;
  for (int64_t i = 0; i < rows * depth; ++i) {
    values.push_back(i % depth % 16 == 0 ? 127 : static_cast<double>(random() % 255) - 127);
  }
  return graph::Array::of(DType::f32, {rows, depth}, values);
}

TEST(QuantisedWeights, IntegerDotProductsAreExactForActivationsThatFitInBytes) {
  for (const auto& [bits, block, rows] : {std::tuple(4, 32, 1), std::tuple(4, 128, 7), std::tuple(8, 16, 3)}) {
    const int blocks = (203 + block - 1) / block;
    const int bytes = block * bits / 8;
    const int zeros = (blocks * bits + 7) / 8;
    TextModel model(
        fmt::format("(float[m, 203] x, uint8[45, {0}, {1}] w, float[45, {0}] w_scales, uint8[45, {2}] w_zeros) =>"
                    " (float y) {{ y = com.microsoft.MatMulNBits<K = 203, N = 45, bits = {3}, block_size = {4},"
                    " accuracy_level = 4>(x, w, w_scales, w_zeros) }}",
                    blocks, bytes, zeros, bits, block));
    model.values = {{"x", whole_activations(rows, 203)},
                    {"w", random_bytes(DType::u8, {45, blocks, bytes})},
                    {"w_zeros", random_bytes(DType::u8, {45, zeros})}};
    model.ranges = {{"m", {1, 20, rows}}};
    model.target = host_cpu();
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "integer dot products", model.changes("multiply_blocks"));
    EXPECT_LT(model.error(), 1e-5) << bits << " bits in blocks of " << block;
  }
}

TEST(QuantisedWeights, SiblingsOfOneWidthShareIntegerDotProductsUnlessFloat32IsAskedFor) {
  const auto layer = [](int number, int bits) {
    return fmt::format(
        " h{0} = com.microsoft.MatMulNBits<K = 64, N = 16, bits = {1}, block_size = 32, accuracy_level = 4>"
        "(x, w{0}, w_s{0})",
        number, bits);
  };
  TextModel model(
      "(float[1, m, 64] x, uint8[16, 2, 16] w1, uint8[16, 2, 16] w2, uint8[16, 2, 32] w3, float[16, 2] w_s1,"
      " float[16, 2] w_s2, float[16, 2] w_s3) => (float y) {" +
      layer(1, 4) + layer(2, 4) + layer(3, 8) + " y = Sum(h1, h2, h3) }");
  model.values = {{"w1", random_bytes(DType::u8, {16, 2, 16})},
                  {"w2", random_bytes(DType::u8, {16, 2, 16})},
                  {"w3", random_bytes(DType::u8, {16, 2, 32})}};
  model.target = host_cpu();
  model.ranges = {{"m", {5, 5, 5}}};
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "replaces the 2", model.changes("merge_siblings"));
  EXPECT_EQ(weight_bytes(model), 2 * 512 + 1024 + 3 * 128 + 2);
  EXPECT_LT(model.error(), 1e-4);
  model.options.precision = passes::Precision::fp32;
  EXPECT_EQ(model.changes("multiply_blocks"), "");
  EXPECT_LT(model.error(), 1e-6);
}

TEST(QuantisedWeights, SignedBytesWithAScaleForEachColumnStayCodes) {
  TextModel model(
      "(float[2, 150] x, int8[150, 121] w, float[121] w_scales) => (float y) {"
      "  real = DequantizeLinear(w, w_scales)  h = MatMul(x, real)  y = Relu(h) }");
  model.values = {{"w", random_bytes(DType::i8, {150, 121})}};
  model.target = host_cpu();
  EXPECT_EQ(weight_bytes(model), 121 * 4 * (38 + 1));
  EXPECT_LT(model.error(), 1e-5);
}

/// Of the weights in the model's plan.
int64_t stored_bytes(const TextModel& model) {
  std::map<ir::Buffer, int64_t> weights;
  for (const ir::Kernel& kernel : model.kernels()) {
    for (const ir::GlobalBuffer& global : kernel.globals) {
      if (global.constant)
        weights[global.buffer] = ir::value_of(global.buffer->shape[0]) * size_of(global.buffer->type);
    }
  }
  int64_t total = 0;
  for (const auto& [buffer, bytes] : weights) total += bytes;
  return total;
}

TEST(QuantisedWeights, FiltersStayCodesOnEveryTarget) {
  constexpr int64_t elements = int64_t{48} * 48 * 9;
  for (const auto& [type, axis] : {std::pair("Conv", 0), std::pair("ConvTranspose", 1)}) {
    TextModel model(fmt::format(
        "(float[1, 48, 4, 5] x, uint8[48, 48, 3, 3] w, float[48] w_scales, uint8[48] w_zeros) => (float y) {{"
        "  filter = DequantizeLinear<axis = {}>(w, w_scales, w_zeros)  y = {}<strides = [1, 2]>(x, filter) }}",
        axis, type));
    model.values = {{"w", random_bytes(DType::u8, {48, 48, 3, 3})}, {"w_zeros", random_bytes(DType::u8, {48})}};
    model.options.precision = passes::Precision::fp16;
    EXPECT_LT(stored_bytes(model), elements * 1.05) << type;
    EXPECT_LT(model.error(), 2e-3) << type;
    model.options.precision = passes::Precision::model;
    model.target = host_cpu();
    EXPECT_LT(stored_bytes(model), elements * 1.05) << type;
    EXPECT_LT(model.error(), 1e-5) << type;
    model.overrides.choices["keep_codes"]["y"] = false;
    EXPECT_GE(stored_bytes(model), 4 * elements) << type;
  }
}

TEST(QuantisedWeights, MergedPointwiseFiltersStayCodes) {
  TextModel model(
      "(float[1, 128, 3, 3] x, int8[64, 128, 1, 1] w1, int8[64, 128, 1, 1] w2, float[64] w_s1, float w_s2)"
      " => (float y) { f1 = DequantizeLinear<axis = 0>(w1, w_s1)  f2 = DequantizeLinear(w2, w_s2)"
      "  a = Conv(x, f1)  b = Conv(x, f2)  y = Sub(a, b) }");
  model.values = {{"w1", random_bytes(DType::i8, {64, 128, 1, 1})}, {"w2", random_bytes(DType::i8, {64, 128, 1, 1})}};
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "replaces the 2", model.changes("merge_siblings"));
  EXPECT_EQ(stored_bytes(model), 128 * (128 + 4));
  EXPECT_LT(model.error_on_both(), 1e-5);
}

TEST(QuantisedWeights, AnEmbeddingTableKeepsTheFilesBytesOnEveryTarget) {
  TextModel model(
      "(int64[3] ids, uint8[500, 32] w, float[500, 2] w_scales) => (float y) {"
      "  y = com.microsoft.GatherBlockQuantized<block_size = 32>(w, ids, w_scales) }");
  model.values = {{"w", random_bytes(DType::u8, {500, 32})}, {"ids", graph::Array::of(DType::i64, {3}, {7, -1, 300})}};
  EXPECT_EQ(weight_bytes(model), 500 * (32 + 2 * 4));
  EXPECT_EQ(model.kernels().size(), 1);
  EXPECT_LT(model.error_on_both(), 1e-6);
}

}  // namespace
}  // namespace weft::test
