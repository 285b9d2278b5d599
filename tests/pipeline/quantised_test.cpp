// Quantised weights, from the import to generated kernels.

#include <gtest/gtest.h>

#include <random>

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

TEST(QuantisedWeights, SignedBytesWithAScaleForEachColumnStayCodes) {
  TextModel model(
      "(float[2, 150] x, int8[150, 121] w, float[121] w_scales) => (float y) {"
      "  real = DequantizeLinear(w, w_scales)  h = MatMul(x, real)  y = Relu(h) }");
  model.values = {{"w", random_bytes(DType::i8, {150, 121})}};
  model.target = host_cpu();
  EXPECT_EQ(weight_bytes(model), 121 * 4 * (38 + 1));
  EXPECT_LT(model.error(), 1e-5);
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
