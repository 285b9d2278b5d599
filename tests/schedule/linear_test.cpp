#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "passes/pipeline.h"
#include "schedule/harness.h"

namespace weft::schedule::test {
namespace {

using graph::TensorId;
using ir::Op;

struct Layer {
  DType type = DType::f16;
  ir::Expr rows = 1;
  int64_t depth = 328;
  int64_t columns = 84;
  int bits = 0;
  int64_t block = 32;
  bool zeros = false;
  bool fractional = false;  ///< The zero points are floats.
  std::optional<graph::Norm> norm;
  bool gated = false;
  bool after_matmul = false;  ///< The rows come from a matmul with a residual.
  bool post_norm = false;     ///< A second matmul follows, whose residual is the result of the norm.
};

TensorId random_codes(Model& model, const std::vector<int64_t>& shape, int bits) {
  graph::Array bytes(DType::u8, shape);
  std::mt19937 random(model.graph.tensors.size());
  for (int64_t i = 0; i < bytes.size(); ++i) bytes.set(i, {.integer = static_cast<int64_t>(random() % 256)});
  return model.build.elementwise("unpack", DType::u8, {model.build.constant(bytes)}, [&](const auto& in) {
    return ir::cast(DType::u8, binary(Op::bit_and, ir::cast(DType::i32, in[0]), (1 << bits) - 1));
  });
}

TensorId weight_of(Model& model, const Layer& layer) {
  if (layer.bits == 0) return model.weight(layer.type, {layer.depth, layer.columns}, 0.1);
  const std::vector<int64_t> table = {(layer.depth + layer.block - 1) / layer.block, layer.columns};
  const std::vector<TensorId> parts = {random_codes(model, {layer.depth, layer.columns}, layer.bits),
                                       layer.fractional ? model.weight(layer.type, table, 1 << (layer.bits - 1))
                                                        : random_codes(model, table, layer.bits),
                                       model.weight(layer.type, table, 0.2 / (1 << layer.bits))};
  return model.build.compute(
      "dequantise", layer.type, {layer.depth, layer.columns}, parts, [&](const auto& in, const ir::Indices& at) {
        const ir::Indices block = {at[0] / layer.block, at[1]};
        const ir::Expr zero = layer.zeros ? ir::cast(DType::f32, in[1](block)) : ir::real(1 << (layer.bits - 1));
        return (ir::cast(DType::f32, in[0](at)) - zero) * in[2](block);
      });
}

/// A norm with its gain and shift, a matmul or a gated pair of them, and a residual.
graph::Graph graph_of(const Layer& layer) {
  Model model;
  graph::Builder& build = model.build;
  TensorId x = model.relu(model.input(layer.type, {layer.rows, layer.depth}));
  if (layer.after_matmul) {
    const TensorId before = model.relu(model.input(layer.type, {layer.rows, 520}));
    x = build.binary(Op::add, build.matmul(before, model.weight(layer.type, {520, layer.depth}, 0.05)), x);
  }
  if (layer.norm) x = build.binary(Op::mul, build.norm(x, *layer.norm), model.weight(layer.type, {layer.depth}));
  if (layer.norm && layer.norm->centred) x = build.binary(Op::add, x, model.weight(layer.type, {layer.depth}));
  TensorId y = build.matmul(x, weight_of(model, layer));
  if (layer.gated) y = build.binary(Op::mul, y, build.matmul(x, weight_of(model, layer)));
  if (layer.post_norm) {
    y = build.matmul(model.relu(y), model.weight(layer.type, {layer.columns, layer.depth}, 0.05));
    y = build.binary(Op::add, y, model.weight(layer.type, {layer.depth}));
  }
  model.output(build.binary(Op::add, y, layer.post_norm ? x : model.input(layer.type, {layer.rows, layer.columns})));
  return model.graph;
}

graph::Graph optimised(const graph::Graph& graph) { return passes::run(graph, {.gpu = true, .capability = 90}); }

/// Runs `count` candidates, and compares each with the graph as it was
/// before any pass.
void expect_right(const Layer& layer, const std::string& schedule, size_t count, Trial trial = {small_hopper(8)}) {
  const graph::Graph original = graph_of(layer);
  const graph::Graph graph = optimised(original);
  const graph::Array expected = expected_of(original, trial)[0];
  const std::vector<std::string> candidates = live_candidates(graph, trial.target, schedule);
  ASSERT_FALSE(candidates.empty()) << schedule;
  for (const std::string& candidate : spread(candidates, count)) {
    trial.wanted = candidate;
    EXPECT_LT(graph::relative_error(run(graph, trial)[0], expected), layer.type == DType::f16 ? 1e-3 : 8e-3)
        << candidate;
  }
}

constexpr graph::Norm rms_norm = {1, 1e-6, false};
constexpr graph::Norm layer_norm = {1, 1e-5, true};

TEST(StreamedMatmul, IsRightAtOddSizes) {
  expect_right({.depth = 1031, .columns = 75}, "matmul_stream", 6);
  expect_right({.type = DType::bf16, .rows = 19, .depth = 530}, "matmul_stream", 5);
}

TEST(StreamedMatmul, TakesInTheNormBeforeIt) {
  expect_right({.depth = 1100, .norm = rms_norm}, "linear_stream", 4);
  expect_right({.rows = 3, .depth = 523, .norm = layer_norm}, "linear_stream", 4);
  expect_right({.rows = 13, .depth = 520, .columns = 40, .norm = rms_norm, .gated = true}, "linear_stream", 4);
}

TEST(StreamedMatmul, WidensCodesOfEachWidthAndBlock) {
  for (const DType type : {DType::f16, DType::bf16}) {
    for (const int bits : {4, 8}) {
      for (const int64_t block : {8, 16, 32, 128, 1024}) {
        expect_right({.type = type, .rows = 2, .bits = bits, .block = block, .zeros = (block != 32) == (bits == 4)},
                     "linear_stream", 1);
      }
    }
  }
}

TEST(StreamedMatmul, WidensCodesWhoseZeroPointsAreFloats) {
  const auto fractional = [](Layer layer) {
    layer.zeros = layer.fractional = true;
    return layer;
  };
  expect_right(fractional({.columns = 96, .bits = 4, .gated = true}), "linear_stream", 1);
  expect_right(fractional({.bits = 8, .block = 1024}), "linear_stream", 1);
  expect_right(fractional({.type = DType::bf16, .bits = 8, .block = 24}), "linear_stream", 1);
  expect_right(fractional({.rows = 40, .bits = 4, .block = 8}), "linear_tiled", 1);
}

TEST(StreamedMatmul, GatesCodesAfterANorm) {
  expect_right({.depth = 1088, .columns = 48, .bits = 4, .norm = rms_norm, .gated = true}, "linear_stream", 4);
}

TEST(StreamedMatmul, ServesARangeOfRows) {
  for (const int64_t rows : {1, 9, 40}) {
    expect_right({.rows = ir::symbol("rows", {1, 40}, 16), .bits = 4}, "linear_stream", 1,
                 {small_hopper(8), "", {{"rows", rows}}});
  }
}

TEST(TiledLinear, IsRightOnWgmmaAndOnMma) {
  const Layer layer = {.rows = 270, .depth = 331, .columns = 72, .bits = 4, .zeros = true, .gated = true};
  expect_right(layer, "linear_tiled", 3);
  expect_right(layer, "linear_tiled", 2, {typical_gpu("sm_80", Backend::sim)});
  expect_right({.type = DType::bf16, .rows = 257, .bits = 8, .block = 64}, "linear_tiled", 1);
}

Layer folded(ir::Expr rows, int64_t depth, int64_t columns, graph::Norm norm = layer_norm) {
  return {.rows = std::move(rows), .depth = depth, .columns = columns, .norm = norm, .after_matmul = true};
}

TEST(FoldedNorm, SumsTheRowsInEachTilingOfTheMatmulBefore) {
  expect_right(folded(70, 160, 16), "matmul_wgmma", 8, {small_hopper(64)});
  expect_right(folded(300, 96, 16, rms_norm), "matmul_persistent", 3, {small_hopper(2)});
}

TEST(FoldedNorm, ScalesTheRowsInEachTilingOfTheMatmulAfter) {
  expect_right(folded(70, 544, 96), "linear_wgmma", 5, {small_hopper(32)});
  expect_right(folded(600, 288, 131), "linear_persistent", 3, {small_hopper(2)});
  Layer gated = folded(70, 96, 176, rms_norm);
  gated.type = DType::bf16;
  gated.gated = true;
  expect_right(gated, "linear_wgmma", 2);
}

TEST(FoldedNorm, StoresItsMomentsForAResidual) {
  const auto with_residual = [](Layer layer) {
    layer.post_norm = true;
    return layer;
  };
  const graph::Graph graph = optimised(graph_of(with_residual(folded(150, 192, 96))));
  EXPECT_EQ(std::ranges::count(graph.operators, "norm", &graph::Operator::label), 0);
  expect_right(with_residual(folded(150, 256, 96)), "linear_wgmma", 4, {small_hopper(32)});
  expect_right(with_residual(folded(20, 64, 16)), "rule_based", 1);
  expect_right(with_residual(folded(260, 96, 300, rms_norm)), "linear_persistent", 3, {small_hopper(2)});
  for (const int64_t rows : {1, 70}) {
    expect_right(with_residual(folded(ir::symbol("rows", {1, 130}, 64), 96, 84)), "linear_wgmma", 1,
                 {small_hopper(8), "", {{"rows", rows}}});
  }
}

TEST(FoldedNorm, GivesOnlyTheShiftForAConstantRow) {
  Trial trial{small_hopper(8)};
  trial.inputs = {graph::Array::random(DType::f16, {20, 256}, 1), graph::Array(DType::f16, {20, 520}),
                  graph::Array::random(DType::f16, {20, 84}, 2)};
  for (int64_t i = 0; i < 512; ++i) trial.inputs[0].set(i, {.real = i < 256 ? 0 : 37.3});
  expect_right(folded(20, 256, 84, {1, 1e-12, true}), "linear_wgmma", 1, trial);
}

TEST(Linear, TakesTheNormOfManyRowsOnlyOnHopper) {
  const auto norms = [](int64_t rows, int64_t capability) {
    const graph::Graph graph =
        passes::run(graph_of(folded(rows, 320, 84, rms_norm)), {.gpu = true, .capability = capability});
    return std::ranges::count(graph.operators, "rms_norm", &graph::Operator::label);
  };
  EXPECT_EQ(norms(16, 80), 0);
  EXPECT_EQ(norms(17, 80), 1);
  EXPECT_EQ(norms(17, 90), 0);
}

}  // namespace
}  // namespace weft::schedule::test
