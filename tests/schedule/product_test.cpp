#include <gtest/gtest.h>

#include <utility>

#include "schedule/harness.h"
#include "support/error.h"

namespace weft::schedule::test {
namespace {

using graph::TensorId;
using ir::Op;

/// About twice what rounding the result, and one operand, to the type costs.
double limit_for(DType type) { return type == DType::f32 ? 1e-6 : type == DType::f16 ? 8e-4 : 7e-3; }

/// relu(relu(x) w + bias + residual). The first relu makes the left operand an internal tensor, which may be padded.
graph::Graph dense_layer(DType type, const ir::Expr& rows, int64_t columns, int64_t depth) {
  Model model;
  const TensorId product =
      model.build.matmul(model.relu(model.input(type, {rows, depth})), model.weight(type, {depth, columns}, 0.1));
  const TensorId biased = model.build.binary(Op::add, product, model.weight(type, {columns}));
  model.output(model.relu(model.build.binary(Op::add, biased, model.input(type, {rows, columns}))));
  return model.graph;
}

/// Runs `count` candidates, spread evenly over the template's space.
void expect_right(const graph::Graph& graph, const Target& target, const std::string& schedule, size_t count) {
  for (const std::string& candidate : spread(live_candidates(graph, target, schedule), count)) {
    EXPECT_LT(error_of(graph, {target, candidate}), limit_for(graph[graph.outputs[0].tensor].type)) << candidate;
  }
}

TEST(Matmul, OnTensorCoresIsRightAtOddSizes) {
  expect_right(dense_layer(DType::f16, 77, 123, 531), small_hopper(16), "matmul_wgmma", 14);
  expect_right(dense_layer(DType::bf16, 1, 250, 1029), small_hopper(32), "matmul_wgmma split=8", 2);
  expect_right(dense_layer(DType::f16, 1300, 24, 21), small_hopper(1), "matmul_wgmma", 2);
}

TEST(Matmul, InPersistentBlocksIsRightAtOddSizes) {
  expect_right(dense_layer(DType::f16, 600, 251, 203), small_hopper(2), "matmul_persistent staged=0", 4);
  expect_right(dense_layer(DType::f16, 600, 251, 203), small_hopper(2), "matmul_persistent staged=1", 3);
}

TEST(Matmul, OnACpuAccumulatesItsTileInPlace) {
  const Target target = host_cpu();
  if (target.architecture != "avx2" && target.architecture != "avx512") GTEST_SKIP() << "it needs x86's multiply-add";
  const graph::Graph graph = dense_layer(DType::f32, 64, 96, 300);
  const script::Registry& registry = script::Registry::built_in();
  const auto choose = [&](const Workload& workload) { return candidates(workload, target, registry).front(); };
  const plan::Build build = plan::build(graph, fusion::partition(graph, target, registry), target, registry, choose);
  EXPECT_NE(build.sources.back().text.find("vfmadd231ps"), std::string::npos);
}

TEST(Matmul, StillRunsUnderAPluginThatReplacesAFileWithAnEarlierOne) {
  // The first release's hopper.weft had no `pitched_descriptor`.
  Trial trial{.wanted = "matmul_wgmma"};
  trial.registry.add("hopper.weft", R"(import "fragments.weft"
    fn require_tensor_cores(A, B) { require device.capability == 90, "wgmma needs sm_90" })");
  EXPECT_LT(error_of(dense_layer(DType::f16, 20, 24, 40), trial), limit_for(DType::f16));
}

TEST(Matmul, APluginMayHaveANameThatABuiltInFileHasSinceGained) {
  Trial trial{.wanted = "mine"};
  trial.registry.add("mine.weft", R"(import "matmul.weft"
    fn interleaved(p) { return 7 }
    kernel mine(a: in strided T[B, M, K], b: in U[B, K, N], c: out f32[B, M, N]) for matmul on cuda {
      require interleaved(0) == 7, "the plugin sees its own"
      matmul_on_tensor_cores(T, U, a, b, c, B, M, N, K, single_tiling)
    })");
  EXPECT_LT(error_of(dense_layer(DType::f16, 20, 24, 40), trial), limit_for(DType::f16));
}

TEST(Matmul, InFloat32IsRightAtOddSizes) {
  expect_right(dense_layer(DType::f32, 67, 71, 37), small_hopper(), "matmul_simt", 6);
}

TEST(Matmul, OfFewRowsInFloat32IsRightAtOddSizes) {
  expect_right(dense_layer(DType::f32, 1, 71, 1037), small_hopper(), "matmul_stream_fma", 3);
  expect_right(dense_layer(DType::f32, 19, 24, 264), small_hopper(), "matmul_stream_fma", 3);
  const graph::Graph ranged = dense_layer(DType::f32, ir::symbol("rows", {1, 40}, 4), 16, 256);
  EXPECT_LT(error_of(ranged, {small_hopper(), "matmul_stream_fma", {{"rows", 9}}}), limit_for(DType::f32));
}

TEST(Matmul, TakesBatchesAndAComputedRightOperand) {
  Model model;
  const TensorId right = model.build.transpose(model.input(DType::f16, {3, 50, 72}), {0, 2, 1});
  model.output(model.build.matmul(model.input(DType::f16, {3, 33, 72}), right));
  expect_right(model.graph, small_hopper(), "matmul_wgmma", 2);
  expect_right(model.graph, small_hopper(), "matmul_simt", 1);
}

TEST(Matmul, ServesARangeOfRowsWithOneKernel) {
  const graph::Graph graph = dense_layer(DType::f16, ir::symbol("rows", {1, 1000}, 500), 64, 64);
  for (const char* schedule : {"matmul_wgmma", "matmul_persistent"}) {
    for (const int64_t rows : {1, 65, 700}) {
      EXPECT_LT(error_of(graph, {small_hopper(2), schedule, {{"rows", rows}}}), limit_for(DType::f16))
          << schedule << rows;
    }
  }
}

TEST(Matmul, GatesOneHalfOfItsColumnsByTheOtherInOneKernel) {
  for (const int64_t half : {48, 45}) {
    Model model;
    graph::Builder& build = model.build;
    const TensorId product =
        build.matmul(model.input(DType::f16, {2, 130, 256}), model.weight(DType::f16, {256, 2 * half}, 0.1));
    const TensorId biased = build.binary(Op::add, product, model.weight(DType::f16, {2 * half}));
    const TensorId gate = build.unary(Op::tanh, build.slice(biased, 2, half, half));
    model.output(build.binary(Op::mul, build.slice(biased, 2, 0, half), gate));
    ASSERT_EQ(fusion::partition(model.graph, small_hopper(), script::Registry::built_in()).groups.size(), 1U);
    for (const char* schedule :
         {"matmul_wgmma split=2", "matmul_wgmma staged=0", "matmul_mma", "matmul_simt", "rule_based"}) {
      EXPECT_LT(error_of(model.graph, {small_hopper(16), schedule}), limit_for(DType::f16)) << schedule << half;
    }
  }
}

struct Window {
  int64_t channels, outputs, filter, stride, pad, groups = 1, dilation = 1;
};

graph::Graph convolution_layer(DType type, const Window& window) {
  Model model;
  const TensorId x = model.relu(model.input(type, {2, window.channels, 13, 11}));
  const TensorId filter =
      model.weight(type, {window.outputs, window.channels / window.groups, window.filter, window.filter}, 0.1);
  const TensorId y = model.convolve(x, filter, window.stride, window.pad, window.groups, window.dilation);
  model.output(model.relu(model.build.binary(Op::add, y, model.weight(type, {window.outputs, 1, 1}))));
  return model.graph;
}

TEST(Convolution, OnTensorCoresIsRightWithPaddingStridesAndGroups) {
  for (const Window window :
       {Window{70, 40, 3, 1, 1}, Window{19, 33, 5, 2, 2}, Window{64, 64, 1, 2, 0}, Window{64, 48, 3, 1, 2, 2, 2}}) {
    expect_right(convolution_layer(DType::f16, window), small_hopper(8), "convolution_wgmma", 3);
  }
  expect_right(convolution_layer(DType::f16, {40, 64, 3, 1, 1}), small_hopper(2), "convolution_persistent", 3);
  expect_right(convolution_layer(DType::f16, {40, 24, 1, 1, 0}), small_hopper(), "matmul_wgmma", 1);
}

TEST(Convolution, DepthwiseIsRightWithPaddingStridesAndDilation) {
  for (const Window window : {Window{24, 24, 3, 1, 1, 24}, Window{6, 6, 5, 2, 4, 6, 2}}) {
    expect_right(convolution_layer(DType::f16, window), small_hopper(), "convolution_channelwise", 4);
  }
}

TEST(Convolution, DepthwiseWaitsForAFilterThatIsComputed) {
  Model model;
  const TensorId image = model.input(DType::f16, {1, 8, 6, 6});
  model.output(model.convolve(image, model.input(DType::f16, {8, 1, 3, 3}), 1, 1, 8));
  EXPECT_LT(error_of(model.graph, {.wanted = "convolution_channelwise"}), 2e-3);
}

TEST(Convolution, InFloat32IsRightWithPaddingStridesAndGroups) {
  for (const Window window : {Window{3, 20, 3, 2, 1}, Window{10, 18, 3, 1, 2, 2, 2}}) {
    expect_right(convolution_layer(DType::f32, window), small_hopper(), "convolution_simt", 2);
  }
}

Target small_ampere(int64_t processors) {
  Target target = typical_gpu("sm_86", Backend::sim);
  target.processors = processors;
  return target;
}

/// An input whose last dimension is cut from one of whole chunks, so that every loader takes it as it lies.
TensorId aligned_input(Model& model, DType type, ir::Shape shape) {
  const ir::Expr extent = std::exchange(shape.back(), ir::ceil_div(shape.back(), 8) * 8);
  return model.build.slice(model.input(type, shape), shape.size() - 1, 0, extent);
}

graph::Graph aligned_layer(DType type, int64_t rows, int64_t columns, int64_t depth) {
  Model model;
  const TensorId product =
      model.build.matmul(aligned_input(model, type, {rows, depth}), model.weight(type, {depth, columns}, 0.1));
  const TensorId biased = model.build.binary(Op::add, product, model.weight(type, {columns}));
  model.output(model.build.binary(Op::add, biased, model.input(type, {rows, columns})));
  return model.graph;
}

TEST(Matmul, OnMmaIsRightAtOddSizes) {
  for (const char* schedule : {"matmul_mma", "matmul_mma_loads"}) {
    expect_right(aligned_layer(DType::f16, 77, 139, 131), small_ampere(16), schedule, 8);
    expect_right(aligned_layer(DType::bf16, 1, 9, 700), small_ampere(16), schedule, 2);
  }
}

TEST(Matmul, RoundsFloat32OnlyUnderTf32) {
  graph::Graph graph = aligned_layer(DType::f32, 67, 71, 37);
  EXPECT_LT(error_of(graph, {small_ampere(4)}), limit_for(DType::f32));
  for (graph::Operator& op : graph.operators) op.tf32 = op.as<graph::Matmul>() != nullptr;
  for (const std::string& candidate : spread(live_candidates(graph, small_ampere(4), "matmul_mma"), 3)) {
    const double error = error_of(graph, {small_ampere(4), candidate});
    EXPECT_GT(error, limit_for(DType::f32)) << candidate;
    EXPECT_LT(error, limit_for(DType::f16)) << candidate;
  }
}

TEST(Convolution, OnMmaIsRightWithPaddingStridesAndGroups) {
  for (const Window window : {Window{3, 33, 5, 2, 2}, Window{19, 20, 3, 1, 1}, Window{16, 18, 3, 1, 2, 2, 2}}) {
    Model model;
    const TensorId x =
        model.build.transpose(aligned_input(model, DType::f16, {2, 9, 7, window.channels}), {0, 3, 1, 2});
    const TensorId filter =
        model.weight(DType::f16, {window.outputs, window.channels / window.groups, window.filter, window.filter}, 0.1);
    model.output(model.convolve(x, filter, window.stride, window.pad, window.groups, window.dilation));
    expect_right(model.graph, small_ampere(8), "convolution_mma", 2);
    expect_right(model.graph, small_ampere(8), "convolution_mma_loads", 2);
  }
}

/// Whether the simulator, or the numbers, notice that one piece of a built-in file was replaced.
bool is_caught(const std::string& file, size_t position, size_t length, const std::string& replacement) {
  static const graph::Graph deep = dense_layer(DType::f16, 64, 64, 640);
  static const graph::Graph tall = dense_layer(DType::f16, 384, 64, 832);
  static const graph::Graph normalised = [] {
    Model model;
    const TensorId x = aligned_input(model, DType::f16, {384, 832});
    const graph::Linear folded = {.norm = graph::Norm{1, 1e-5, true}};
    model.output(model.build.linear(
        {.rows = x, .weight = model.weight(DType::f16, {832, 64}, 0.1), .sums = model.build.row_sums(x)}, folded,
        DType::f16));
    return model.graph;
  }();
  Trial trial{small_hopper(2)};
  trial.registry.add(file, std::string(trial.registry.source(file)).replace(position, length, replacement));
  for (const auto& [graph, wanted] : {std::pair{&deep, "matmul_wgmma columns=64 split=2 stages=3"},
                                      std::pair{&tall, "matmul_persistent teams=2 rows=64 pair=2"},
                                      std::pair{&normalised, "linear_persistent teams=2 rows=64"}}) {
    trial.wanted = wanted;
    try {
      if (error_of(*graph, trial) > limit_for(DType::f16)) return true;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::failed) throw;
      return true;
    }
  }
  return false;
}

TEST(Matmul, GoesDownBandsOfRowsWhereTheWeightOutgrowsTheCache) {
  Trial trial{small_hopper(4)};
  trial.target.l2_bytes = 1 << 10;
  for (const char* wanted : {"matmul_wgmma rows=128 columns=64", "matmul_persistent rows=128 columns=64"}) {
    trial.wanted = wanted;
    EXPECT_LT(error_of(dense_layer(DType::f16, 2400, 128, 64), trial), limit_for(DType::f16)) << wanted;
  }
}

TEST(Matmul, FailsInTheSimulatorWithoutAnyOneOfItsWaits) {
  const std::string file = "product_wgmma.weft";
  const std::string& text = script::Registry::built_in().source(file);
  ASSERT_FALSE(is_caught(file, 0, 0, ""));
  for (const std::string wait :
       {"barrier_wait(", "wgmma_wait(", "cluster_wait(", "receive(", "wait_for_inputs(", "sync_threads("}) {
    ASSERT_NE(text.find(wait), std::string::npos);
    for (size_t start = text.find(wait); start != std::string::npos; start = text.find(wait, start + 1)) {
      const size_t end = text.rfind(')', text.find('\n', start)) + 1;
      EXPECT_TRUE(is_caught(file, start, end - start, ""))
          << "line " << 1 + std::count(text.data(), text.data() + start, '\n');
    }
  }
}

TEST(Matmul, FailsInTheSimulatorWithAnotherSwizzle) {
  for (const auto& [file, swizzle] :
       {std::pair{"matmul.weft", "elements], 2 * depth"}, std::pair{"product_wgmma.weft", "elements], 2 * depth"},
        std::pair{"product_wgmma.weft", "0], 2 * depth"}}) {
    const size_t start = script::Registry::built_in().source(file).find(swizzle);
    ASSERT_NE(start, std::string::npos);
    EXPECT_TRUE(is_caught(file, start + std::string_view(swizzle).find('2'), 1, swizzle[0] == '0' ? "1" : "0"))
        << file << swizzle;
  }
}

}  // namespace
}  // namespace weft::schedule::test
