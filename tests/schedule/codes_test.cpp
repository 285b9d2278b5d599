// Matmuls and convolutions of 8-bit operands, under every template. Integer results must be exact.

#include <gtest/gtest.h>

#include <random>

#include "schedule/harness.h"

namespace weft::schedule::test {
namespace {

using graph::TensorId;

/// All codes occur, but for those of NaN.
graph::Array random_codes(DType type, const std::vector<int64_t>& shape) {
  if (is_float(type)) return graph::Array::random(type, shape, 1, 20);
  std::mt19937 random(shape.back());
  graph::Array codes(type, shape);
  for (std::byte& byte : codes.mutable_bytes()) byte = static_cast<std::byte>(random());
  return codes;
}

struct Product {
  graph::Graph graph;
  graph::Array input;
};

/// A convolution if `stride` is given. The copy makes the left operand an internal tensor, which may be laid out.
Product product_of(DType type, const std::vector<int64_t>& left, const std::vector<int64_t>& right, int64_t stride = 0,
                   int64_t groups = 1) {
  Model model;
  const TensorId x = model.build.elementwise("copy", type, {model.input(type, {left.begin(), left.end()})},
                                             [](const auto& in) { return in[0]; });
  const TensorId weight = model.build.constant(random_codes(type == DType::u8 ? DType::i8 : type, right));
  model.output(stride == 0 ? model.build.matmul(x, weight) : model.convolve(x, weight, stride, 1, groups));
  return {model.graph, random_codes(type, left)};
}

void expect_right(const Product& product, const Target& target, const std::string& schedule, size_t count) {
  const std::vector<std::string> candidates = spread(live_candidates(product.graph, target, schedule), count);
  EXPECT_FALSE(candidates.empty()) << schedule;
  for (const std::string& candidate : candidates) {
    EXPECT_LE(error_of(product.graph, {.target = target, .wanted = candidate, .inputs = {product.input}}),
              is_float(product.input.type()) ? 1e-6 : 0)
        << candidate << " on " << name_of(product.input.type()) << " for " << target.architecture;
  }
}

Target small_gpu(const std::string& architecture) {
  Target target = typical_gpu(architecture, Backend::sim);
  target.processors = 4;
  return target;
}

TEST(Codes, AMatmulOnTensorCoresIsRightAtOddSizes) {
  for (const DType type : {DType::i8, DType::u8, DType::e4m3}) {
    const Product small = product_of(type, {77, 531}, {531, 59});
    expect_right(small, small_hopper(16), "matmul_wgmma", 2);
    expect_right(small, small_hopper(16), "matmul_wgmma split=2", 1);
    expect_right(small, small_gpu(type == DType::e4m3 ? "sm_89" : "sm_80"), "matmul_mma", 2);
    expect_right(product_of(type, {400, 150}, {150, 120}), small_hopper(1), "matmul_persistent", 1);
  }
}

TEST(Codes, APersistentKernelAddsAResidualOfBytesUpToItsEdges) {
  Model model;
  const TensorId x = model.input(DType::i8, {400, 144});
  const TensorId sums = model.build.matmul(x, model.build.constant(random_codes(DType::i8, {144, 144})));
  model.output(model.build.elementwise("add", DType::i32, {sums, x},
                                       [](const auto& in) { return in[0] + ir::cast(DType::i32, in[1]); }));
  const Product product{model.graph, random_codes(DType::i8, {400, 144})};
  expect_right(product, small_hopper(1), "matmul_persistent teams=1", 1);
  expect_right(product, small_hopper(1), "matmul_persistent teams=2", 1);
}

TEST(Codes, AMatmulThatNarrowsATensorBeyondL2IsRightFromItsLastRows) {
  Target target = small_hopper(2);
  target.l2_bytes = 64 << 10;
  const Product product = product_of(DType::i8, {700, 520}, {520, 120});
  for (const char* schedule : {"matmul_persistent pair=1", "matmul_persistent pair=2", "matmul_wgmma"}) {
    expect_right(product, target, schedule, 1);
  }
}

TEST(Codes, AConvolutionOnTensorCoresIsRight) {
  for (const DType type : {DType::u8, DType::e4m3}) {
    expect_right(product_of(type, {2, 40, 9, 11}, {27, 40, 3, 3}, 2), small_hopper(), "convolution_wgmma", 1);
    expect_right(product_of(type, {1, 64, 16, 15}, {32, 64, 3, 3}, 1), small_hopper(), "convolution_patch", 2);
  }
  expect_right(product_of(DType::i8, {2, 32, 7, 6}, {24, 8, 3, 3}, 1, 4), small_gpu("sm_80"), "convolution_mma", 2);
  expect_right(product_of(DType::u8, {1, 24, 7, 9}, {24, 1, 3, 3}, 2, 24), small_hopper(), "convolution_channelwise",
               2);
}

TEST(Codes, TheCpuNeverSaturates) {
  std::vector<Target> targets = {host_cpu()};
  if (targets[0].architecture == "avx512") targets.push_back(host_cpu("avx2"));
  if (targets[0].vnni != 0) targets.push_back(host_cpu("avx512"));
  if (targets[0].architecture.starts_with("avx")) targets.push_back(host_cpu("sse2"));
  for (const Target& target : targets) {
    expect_right(product_of(DType::u8, {7, 1101}, {1101, 37}), target, "matmul_packed", 1);
    expect_right(product_of(DType::i8, {1, 3, 9, 8}, {19, 3, 5, 5}, 2), target, "convolution_direct", 1);
    expect_right(product_of(DType::i8, {1, 20, 5, 9}, {20, 1, 3, 3}, 1, 20), target, "convolution_depthwise", 1);
  }
  expect_right(product_of(DType::i8, {5, 70}, {70, 16}), targets[0], "matmul_packed", 1);
  expect_right(product_of(DType::u8, {1, 48, 4, 5}, {12, 12, 3, 3}, 1, 4), targets[0], "convolution_direct", 1);
}

TEST(Codes, SumsOfFourProductsInSixteenBitsAreExactForAnyCodes) {
  std::vector<Target> targets = {host_cpu()};
  if (targets[0].architecture == "avx512") targets.push_back(host_cpu("avx2"));
  for (const Target& target : targets) {
    for (const DType type : {DType::u8, DType::i8}) {
      // Rows at both ends of the codes, rows just around the outliers' limit, and noise, by weights at both ends.
      constexpr int64_t depth = 1500;
      Model model;
      graph::Array weight = random_codes(DType::i8, {depth, 37});
      for (int64_t k = 0; k < depth; ++k) {
        weight.set(k * 37, {.integer = 127});
        weight.set(k * 37 + 1, {.integer = -128});
      }
      model.output(model.build.matmul(model.input(type, {70, depth}), model.build.constant(weight)));
      graph::Array codes = random_codes(type, {70, depth});
      const int64_t least = type == DType::u8 ? 0 : -128;
      for (int64_t i = 0; i < 60 * depth; ++i) {
        const int64_t row = i / depth;
        const int64_t usual = i % depth < 500 ? 0 : i % depth < 1000 ? 255 : 128;
        const int64_t code = row == 1                       ? 255 - usual
                             : row % 4 == 3 && usual == 128 ? 98 - row / 8 + row % 8 / 4 * 66
                                                            : usual;
        codes.set(i, {.integer = least + code});
      }
      expect_right({model.graph, codes}, target, "matmul_centred", type == DType::u8 ? 2 : 1);
    }
    expect_right(product_of(DType::u8, {2, 160, 9, 7}, {42, 80, 3, 3}, 2, 2), target, "convolution_centred", 1);
  }
}

}  // namespace
}  // namespace weft::schedule::test
