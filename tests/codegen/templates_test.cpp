#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "codegen/harness.h"
#include "graph/builder.h"
#include "graph/evaluate.h"
#include "schedule/lower.h"

// The CPU's templates, compiled and run against the reference evaluator.

namespace weft::codegen::test {
namespace {

using graph::Array;
using graph::TensorId;
using ir::Op;

class CpuTemplate : public testing::Test {
 protected:
  CpuTemplate() { target.processors = 2; }

  TensorId input(const ir::Shape& shape, DType type = DType::f32) { return builder.input("x", type, shape); }
  TensorId weight(const std::vector<int64_t>& shape, DType type = DType::f32) {
    return builder.constant(Array::random(type, shape, ++seed_));
  }

  /// Of a channels-last input, to a channels-last output, with a prologue that does not map zero to zero.
  TensorId convolve(const ir::Shape& image, const std::vector<int64_t>& filter, const graph::Convolution& attributes) {
    const TensorId x = builder.transpose(builder.binary(Op::add, input(image), weight({1})), {0, 3, 1, 2});
    const TensorId y = builder.transpose(builder.convolution(x, weight(filter), attributes), {0, 2, 3, 1});
    return builder.binary(Op::add, y, weight({filter[0]}));
  }

  /// Runs the most promising candidate of a template that makes the choices given, once for each set of symbols.
  void check(TensorId result, const std::string& name, const script::Choices& wanted = {},
             const std::vector<ir::SymbolValues>& runs = {{}}) {
    builder.output("y", result);
    const script::Registry& registry = script::Registry::built_in();
    fusion::Overrides overrides;
    for (const graph::Tensor& tensor : model.tensors) overrides.fuse.insert(tensor.name);
    const fusion::Partition partition = fusion::partition(model, target, registry, overrides);
    ASSERT_EQ(partition.groups.size(), 1);
    const schedule::Workload workload = schedule::extract(model, partition, partition.groups[0]);
    const std::vector<schedule::Candidate> candidates = schedule::candidates(workload, target, registry);
    const auto chosen = std::ranges::find_if(candidates, [&](const schedule::Candidate& candidate) {
      const auto makes = [&](const auto& choice) { return std::ranges::count(candidate.choices, choice) > 0; };
      return candidate.schedule == name && candidate.rejection.empty() && std::ranges::all_of(wanted, makes);
    });
    ASSERT_NE(chosen, candidates.end());
    const schedule::Program program = schedule::lower(workload, *chosen, target, registry);
    for (const ir::SymbolValues& symbols : runs) {
      EXPECT_LT(error_of(workload.graph, program, symbols), tolerance) << schedule::to_string(*chosen);
    }
  }

  graph::Graph model;
  graph::Builder builder{model};
  Target target = host_cpu();
  double tolerance = 2e-6;

 private:
  static Array copy_of(const Array& values) {
    Array copy(values.type(), values.shape());
    std::ranges::copy(values.bytes(), copy.mutable_bytes().begin());
    return copy;
  }

  double error_of(const graph::Graph& group, const schedule::Program& program, const ir::SymbolValues& symbols) {
    std::map<TensorId, Array> tensors;
    std::vector<Array> inputs;
    for (const graph::Port& port : group.inputs) {
      const graph::Tensor& tensor = group[port.tensor];
      inputs.push_back(tensor.constant ? graph::materialize(*tensor.constant)
                                       : Array::random(tensor.type, ir::values_of(tensor.shape, symbols), ++seed_));
      tensors[port.tensor] = copy_of(inputs.back());
    }
    const Array expected = graph::evaluate(group, inputs, symbols).at(0);
    Array& found = tensors[group.outputs[0].tensor] = Array(expected.type(), expected.shape());
    std::ranges::fill(found.mutable_bytes(), std::byte{0x7B});

    std::map<ir::Buffer, Array> memory;
    for (const schedule::BufferSource& binding : program.bindings) {
      if (binding.weight) {
        memory[binding.buffer] = copy_of(graph::materialize(*binding.weight));
      } else {
        memory[binding.buffer] = binding.tensor >= 0
                                     ? tensors.at(binding.tensor)
                                     : Array(binding.buffer->type, ir::values_of(binding.buffer->shape, symbols));
      }
    }
    for (const ir::Kernel& kernel : program.kernels) {
      std::vector<std::span<std::byte>> globals;
      globals.reserve(kernel.globals.size());
      for (const ir::GlobalBuffer& global : kernel.globals) globals.push_back(memory.at(global.buffer).mutable_bytes());
      launch(kernel, target, globals, symbols);
    }
    return graph::relative_error(found, expected);
  }

  uint64_t seed_ = 0;
};

TEST_F(CpuTemplate, MatmulWithEdgesOnEverySide) {
  const TensorId a = builder.unary(Op::exp, input({47, 811}));
  const TensorId sum = builder.binary(Op::add, builder.matmul(a, weight({811, 75})), weight({75}));
  check(builder.binary(Op::max, sum, input({47, 75})), "matmul_packed");
}

TEST_F(CpuTemplate, MatmulOfHalvesFromRegisters) {
  tolerance = 5e-4;
  check(builder.matmul(input({31, 40}, DType::f16), weight({40, 48}, DType::f16)), "matmul_packed");
}

TEST_F(CpuTemplate, MatmulOfOneRowOnTheNarrowestVectors) {
  target = host_levels().front();
  check(builder.matmul(input({1, 600}), weight({600, 37})), "matmul_packed");
}

TEST_F(CpuTemplate, MatmulWithTheTilesOfAvx512) {
  // The compiler splits the vectors into those of the lowest level, so any machine runs this.
  target = host_levels().front();
  target.vector_bytes = 64;
  target.vector_registers = 32;
  check(builder.matmul(input({17, 9}), weight({9, 40})), "matmul_packed");
}

TEST_F(CpuTemplate, BatchedMatmulOfSymbolicExtents) {
  const ir::Expr n = ir::symbol("n", {1, 200}, 20);
  model.symbols = {n};
  check(builder.matmul(input({2, n, n}), input({2, n, n})), "matmul_packed", {}, {{{"n", 1}}, {{"n", 101}}});
}

TEST_F(CpuTemplate, ConvolutionOfSeveralChunksOfChannels) {
  check(convolve({2, 9, 7, 101}, {19, 101, 3, 3}, {{1, 1}, {1, 1}, {1, 1}, {1, 1}}), "convolution_direct");
}

TEST_F(CpuTemplate, ConvolutionOfThreeChannelsOnAWideImage) {
  check(convolve({1, 11, 263, 3}, {16, 3, 7, 7}, {{2, 2}, {1, 1}, {3, 3}, {3, 2}}), "convolution_direct");
}

TEST_F(CpuTemplate, GroupedAndDilatedConvolution) {
  check(convolve({2, 12, 13, 15}, {21, 5, 2, 3}, {{1, 2}, {3, 2}, {0, 2}, {1, 0}, 3}), "convolution_direct");
}

TEST_F(CpuTemplate, StridedConvolutionOfOneTapOnASymbolicImage) {
  const ir::Expr side = ir::symbol("side", {1, 200}, 14);
  model.symbols = {side};
  check(convolve({1, side, side, 12}, {24, 12, 1, 1}, {{2, 3}, {1, 1}, {1, 0}, {0, 1}}), "convolution_direct", {},
        {{{"side", 1}}, {{"side", 110}}});
}

TEST_F(CpuTemplate, DepthwiseConvolution) {
  check(convolve({2, 9, 17, 21}, {21, 1, 3, 5}, {{2, 2}, {1, 1}, {1, 2}, {1, 2}, 21}), "convolution_depthwise");
}

TEST_F(CpuTemplate, DepthwiseConvolutionWithAMultiplier) {
  check(convolve({1, 8, 9, 6}, {12, 1, 3, 3}, {{1, 1}, {2, 2}, {2, 2}, {2, 2}, 6}), "convolution_depthwise");
}

TEST_F(CpuTemplate, WinogradOnTilesOfFour) {
  tolerance = 1e-5;
  check(convolve({2, 13, 10, 35}, {27, 35, 3, 3}, {{1, 1}, {1, 1}, {1, 0}, {1, 2}}), "convolution_winograd",
        {{"side", 6}});
}

TEST_F(CpuTemplate, WinogradOnTilesOfTwoAndASymbolicBatch) {
  const ir::Expr batch = ir::symbol("batch", {1, 8}, 1);
  model.symbols = {batch};
  check(convolve({batch, 7, 7, 16}, {32, 16, 3, 3}, {{1, 1}, {1, 1}, {1, 1}, {1, 1}}), "convolution_winograd",
        {{"side", 4}}, {{{"batch", 3}}});
}

TEST_F(CpuTemplate, WinogradAlongARow) {
  tolerance = 1e-5;
  check(convolve({1, 5, 11, 16}, {16, 16, 1, 7}, {{1, 1}, {1, 1}, {1, 3}, {0, 3}}), "convolution_winograd");
}

TEST_F(CpuTemplate, WinogradDownAColumn) {
  tolerance = 1e-5;
  check(convolve({1, 14, 3, 16}, {16, 16, 3, 1}, {{1, 1}, {1, 1}, {1, 0}, {1, 0}}), "convolution_winograd",
        {{"side", 8}});
}

TEST_F(CpuTemplate, WinogradOfAnOblongFilter) {
  tolerance = 1e-5;
  check(convolve({1, 9, 9, 16}, {16, 16, 5, 2}, {{1, 1}, {1, 1}, {2, 0}, {2, 1}}), "convolution_winograd");
}

TEST_F(CpuTemplate, WinogradOfTheLargestFilter) {
  tolerance = 1e-5;
  check(convolve({1, 8, 8, 64}, {16, 64, 7, 7}, {{1, 1}, {1, 1}, {3, 3}, {3, 3}}), "convolution_winograd");
}

TEST_F(CpuTemplate, SoftmaxOfSymbolicRows) {
  const ir::Expr length = ir::symbol("length", {1, 1000}, 300);
  model.symbols = {length};
  check(builder.softmax(input({9, length}), 1), "softmax_cached", {}, {{{"length", 3}}, {{"length", 333}}});
}

TEST_F(CpuTemplate, NormKeepsItsPrecisionUnderALargeMean) {
  tolerance = 1e-4;
  const TensorId x = builder.binary(Op::add, input({5, 301}), builder.constant(Array::of(DType::f32, {1}, {300})));
  check(builder.binary(Op::mul, builder.norm(x, {1, 1e-5}), weight({301})), "norm_cached");
}

TEST_F(CpuTemplate, RootMeanSquareNorm) { check(builder.norm(input({70, 37}), {1, 1e-5, false}), "norm_cached"); }

TEST_F(CpuTemplate, AttentionWithMaskedChunksAndRows) {
  constexpr int64_t keys = 301;
  // Row 0 is all masked, and row 1 until its last chunk.
  std::vector<double> mask(9 * keys, 0.5);
  std::fill_n(mask.begin(), 2 * keys - 5, -HUGE_VAL);
  const TensorId bias = builder.constant(Array::of(DType::f32, {9, keys}, mask));
  check(builder.attention(input({2, 4, 9, 20}), input({2, 2, keys, 20}), input({2, 2, keys, 12}), bias, {0.3, true}),
        "attention_blocked");
}

TEST_F(CpuTemplate, AttentionOfASymbolicSequence) {
  const ir::Expr n = ir::symbol("n", {1, 512}, 32);
  model.symbols = {n};
  check(builder.attention(input({1, 2, n, 16}), input({1, 2, n, 16}), input({1, 2, n, 16}), std::nullopt, {0.25}),
        "attention_blocked", {}, {{{"n", 1}}, {{"n", 77}}});
}

}  // namespace
}  // namespace weft::codegen::test
