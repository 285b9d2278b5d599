// Convolutions beyond the plain two-dimensional one: patches, narrow groups, volumes, and transposed ones.

#include <gtest/gtest.h>

#include "graph/evaluate.h"
#include "ir/shape.h"
#include "schedule/harness.h"

namespace weft::schedule::test {
namespace {

using graph::TensorId;
using ir::Op;

struct Problem {
  DType type = DType::f16;
  ir::Shape image;
  std::vector<int64_t> filter;
  std::vector<int64_t> strides = std::vector<int64_t>(filter.size() - 2, 1);
  std::vector<int64_t> dilations = std::vector<int64_t>(filter.size() - 2, 1);
  std::vector<int64_t> pads = std::vector<int64_t>(filter.size() - 2, 1);
  int64_t groups = 1;
  ir::Shape transposed_to;  ///< The result's extents, if it is a transposed convolution.
};

/// relu(convolution(relu(x)) + bias). The first relu makes the image an internal tensor, which is channels-last.
graph::Graph layer(const Problem& problem) {
  Model model;
  const TensorId x = model.relu(model.input(problem.type, problem.image));
  const TensorId filter = model.weight(problem.type, problem.filter, 0.1);
  const ir::Shape pads = ir::make_shape(problem.pads);
  const TensorId y =
      problem.transposed_to.empty()
          ? model.build.convolution(x, filter, {problem.strides, problem.dilations, pads, pads, problem.groups})
          : model.build.transposed_convolution(x, filter, {problem.strides, problem.dilations, pads, problem.groups},
                                               problem.transposed_to);
  std::vector<int64_t> channels(problem.filter.size() - 1, 1);
  channels[0] = problem.filter[0];
  model.output(model.relu(model.build.binary(Op::add, y, model.weight(problem.type, channels))));
  return model.graph;
}

/// Runs `count` candidates of each schedule, spread evenly over its space.
void expect_right(const Problem& problem, const std::vector<std::string>& schedules, size_t count, Trial trial = {}) {
  const graph::Graph graph = layer(problem);
  const graph::Array expected = expected_of(graph, trial)[0];
  for (const std::string& schedule : schedules) {
    for (const std::string& candidate : spread(live_candidates(graph, trial.target, schedule), count)) {
      trial.wanted = candidate;
      EXPECT_LT(graph::relative_error(run(graph, trial)[0], expected), problem.type == DType::f32 ? 5e-6 : 8e-4)
          << candidate;
    }
  }
}

TEST(ConvolutionOnPatches, IsRightAtOddSizes) {
  expect_right({.image = {2, 40, 13, 15}, .filter = {27, 40, 3, 3}}, {"convolution_patch"}, 8);
  expect_right({.image = {1, 130, 7, 7}, .filter = {32, 130, 3, 3}}, {"convolution_patch split=2"}, 2,
               {small_hopper(16)});
  expect_right({.image = {1, 12, 16, 16}, .filter = {8, 12, 5, 5}, .dilations = {2, 1}, .pads = {4, 2}},
               {"convolution_patch"}, 2);
}

TEST(ConvolutionOnPatches, TakesALongLineInPieces) {
  expect_right({.image = {2, 32, 1, 500}, .filter = {32, 32, 1, 7}, .dilations = {1, 3}, .pads = {0, 9}},
               {"convolution_patch rows=256", "convolution_patch rows=64"}, 2, {small_hopper(1)});
}

TEST(ConvolutionOnPatches, ServesARangeOfSizesWithOneKernel) {
  const ir::Expr side = ir::symbol("side", {1, 64}, 16);
  for (const int64_t value : {1, 19}) {
    expect_right({.image = {1, 16, side, side}, .filter = {16, 16, 3, 3}}, {"convolution_patch"}, 2,
                 {.target = small_hopper(1), .symbols = {{"side", value}}});
  }
}

TEST(Convolution, JoinsNarrowGroups) {
  const Problem narrow = {.image = {2, 64, 16, 16}, .filter = {64, 4, 3, 3}, .groups = 16};
  expect_right(narrow, {"convolution_patch", "convolution_wgmma", "convolution_mma"}, 2);
  expect_right(narrow, {"convolution_patch teams=2"}, 1, {small_hopper(4)});
  expect_right({.image = {1, 96, 5, 5}, .filter = {20, 48, 3, 3}, .strides = {2, 2}, .groups = 2},
               {"convolution_wgmma", "convolution_mma"}, 1);
  expect_right({.type = DType::f32, .image = {1, 36, 6, 7}, .filter = {24, 3, 3, 3}, .groups = 12},
               {"convolution_direct"}, 1, {host_cpu()});
}

TEST(Convolution, KeepsItsWeightsInAPersistentBlock) {
  expect_right({.image = {4, 64, 16, 16}, .filter = {64, 32, 2, 2}, .groups = 2}, {"convolution_persistent pair=1"}, 3,
               {small_hopper(2)});
}

TEST(Convolution, TakesVolumes) {
  Problem problem = {.image = {2, 16, 4, 7, 8}, .filter = {24, 16, 3, 3, 3}};
  expect_right(problem, {"convolution_patch", "convolution_wgmma", "convolution_mma", "convolution_mma_loads"}, 2);
  expect_right(problem, {"convolution_persistent"}, 1, {small_hopper(2)});
  problem.type = DType::f32;
  expect_right(problem, {"convolution_direct", "convolution_winograd"}, 1, {host_cpu()});

  problem = {.image = {2, 8, 7, 6, 6},
             .filter = {8, 8, 2, 3, 1},
             .strides = {2, 2, 1},
             .dilations = {2, 1, 1},
             .pads = {1, 1, 0}};
  expect_right(problem, {"convolution_wgmma", "convolution_mma", "convolution_simt"}, 1);
}

TEST(Convolution, DepthwiseTakesLargeFiltersAndVolumes) {
  expect_right({.image = {1, 8, 9, 15}, .filter = {8, 1, 9, 9}, .pads = {4, 4}, .groups = 8},
               {"convolution_channelwise"}, 3);
  Problem volume = {.image = {2, 6, 3, 5, 8}, .filter = {6, 1, 3, 3, 3}, .strides = {2, 1, 1}, .groups = 6};
  expect_right(volume, {"convolution_channelwise"}, 2);
  volume.type = DType::f32;
  expect_right(volume, {"convolution_depthwise"}, 1, {host_cpu()});
}

TEST(TransposedConvolution, ScattersEachInputThroughTheFilter) {
  graph::Graph graph;
  graph::Builder build(graph);
  const TensorId x = build.constant(graph::Array::of(DType::f32, {1, 1, 1, 3}, {1, 10, 100}));
  const TensorId filter = build.constant(graph::Array::of(DType::f32, {1, 1, 1, 3}, {1, 2, 3}));
  build.output("padded", build.transposed_convolution(x, filter, {{1, 2}, {1, 1}, {0, 1}}, {1, 6}));
  build.output("dilated", build.transposed_convolution(x, filter, {{1, 3}, {1, 2}, {0, 0}}, {1, 11}));
  const std::vector<graph::Array> results = graph::evaluate(graph, {});
  const auto expect_values = [](const graph::Array& actual, const std::vector<double>& values) {
    EXPECT_EQ(graph::relative_error(actual, graph::Array::of(DType::f32, actual.shape(), values)), 0);
  };
  expect_values(results[0], {2, 13, 20, 130, 200, 300});
  expect_values(results[1], {1, 0, 2, 10, 3, 20, 100, 30, 200, 0, 300});
}

TEST(TransposedConvolution, RunsOnTheTemplatesOfAnOrdinaryOne) {
  Problem doubling = {.image = {2, 16, 7, 7}, .filter = {24, 16, 4, 4}, .strides = {2, 2}, .transposed_to = {14, 14}};
  expect_right(doubling, {"convolution_patch", "convolution_wgmma", "convolution_mma", "convolution_simt"}, 1);
  Problem awkward = {.image = {1, 16, 5, 4},
                     .filter = {10, 8, 3, 2},
                     .strides = {3, 1},
                     .dilations = {2, 2},
                     .pads = {4, -1},
                     .groups = 2,
                     .transposed_to = {12, 8}};
  expect_right(awkward, {"convolution_wgmma", "convolution_mma"}, 1);
  expect_right({.image = {1, 8, 3, 3, 3},
                .filter = {8, 8, 3, 2, 2},
                .strides = {2, 2, 2},
                .pads = {1, 0, 0},
                .transposed_to = {6, 6, 6}},
               {"convolution_wgmma"}, 1);
  doubling.type = awkward.type = DType::f32;
  expect_right(doubling, {"convolution_winograd"}, 1, {host_cpu()});
  expect_right(awkward, {"convolution_direct"}, 1, {host_cpu()});
}

}  // namespace
}  // namespace weft::schedule::test
