#include "fusion/partition.h"

#include <gtest/gtest.h>

#include "graph/builder.h"
#include "ir/print.h"

namespace weft::fusion {
namespace {

using graph::TensorId;
using ir::Op;

class Fusion : public testing::Test {
 protected:
  TensorId input(const ir::Shape& shape) {
    return build.input("x" + std::to_string(graph.inputs.size()), DType::f16, shape);
  }
  TensorId weight(const std::vector<int64_t>& shape) { return build.constant(graph::Array(DType::f16, shape)); }
  TensorId dense(TensorId x, int64_t columns) {
    return build.matmul(x, weight({ir::Expr(build[x].shape.back()).as_integer().value_or(0), columns}));
  }
  TensorId convolve(TensorId x) {
    return build.convolution(x, weight({64, 64, 3, 3}), {{1, 1}, {1, 1}, {1, 1}, {1, 1}});
  }

  TensorId named(const std::string& name, TensorId tensor) {
    build.rename(tensor, name);
    return tensor;
  }

  /// The groups' names, once `result` is the output.
  std::string groups(TensorId result, const Overrides& overrides = {}) {
    if (graph.outputs.empty()) build.output("y", result);
    parts = partition(graph, typical_gpu("sm_90"), script::Registry::built_in(), overrides);
    std::string text;
    for (const Group& group : parts.groups) text += (text.empty() ? "" : " ") + group.name;
    return text;
  }

  Boundary boundary(TensorId tensor) const {
    for (const Boundary& found : parts.boundaries) {
      if (found.tensor == tensor) return found;
    }
    return {};
  }

  void expect_reason(TensorId tensor, const std::string& words) const {
    EXPECT_NE(boundary(tensor).reason.find(words), std::string::npos) << boundary(tensor).reason;
  }

  graph::Graph graph;
  graph::Builder build{graph};
  Partition parts;
};

TEST_F(Fusion, AnAnchorTakesItsConsumersUpToTheNextAnchor) {
  const TensorId hidden =
      named("hidden", build.unary(Op::tanh, build.binary(Op::add, dense(input({512, 256}), 256), weight({256}))));
  const TensorId result = dense(hidden, 64);
  EXPECT_EQ(groups(result), "matmul_add_tanh matmul");
  expect_reason(hidden, "reduces over it");
  EXPECT_FALSE(boundary(hidden).forcible);
}

TEST_F(Fusion, ASignalBetweenConvolutionsIsChannelsLast) {
  const auto convolve_signal = [&](TensorId x) {
    const TensorId row = build.reshape(x, {1, 64, 1, 500});
    return build.reshape(build.convolution(row, weight({64, 64, 1, 3}), {{1, 1}, {1, 1}, {0, 1}, {0, 1}}),
                         {1, 64, 500});
  };
  const TensorId residual = build.unary(Op::tanh, convolve_signal(build.unary(Op::abs, input({1, 64, 500}))));
  EXPECT_EQ(groups(build.binary(Op::add, convolve_signal(residual), residual)), "abs conv_tanh conv_add");
  EXPECT_EQ(ir::to_string(parts.layouts.at(residual).strides), "[32000, 1, 64]");
}

TEST_F(Fusion, TheLongerBranchTakesTheResidualSum) {
  const TensorId x = build.unary(Op::abs, input({1, 64, 28, 28}));
  const TensorId deep = convolve(convolve(x));
  const TensorId shortcut = convolve(x);
  EXPECT_EQ(groups(build.binary(Op::add, deep, shortcut)), "abs conv conv conv_add");
  expect_reason(shortcut, "finishes later");
  EXPECT_EQ(ir::to_string(parts.layouts.at(shortcut).strides), "[50176, 1, 1792, 64]");
}

TEST_F(Fusion, AProducerThatWouldCostTheBestTemplateStaysOutsideUnlessForced) {
  const TensorId x = named("activated", build.unary(Op::abs, input({1024, 1001})));
  const TensorId result = dense(x, 1024);
  EXPECT_EQ(groups(result), "abs matmul");
  expect_reason(x, "loads it with TMA or cp.async");
  EXPECT_TRUE(boundary(x).forcible);
  EXPECT_EQ(ir::to_string(parts.layouts.at(x).strides), "[1008, 1]");
  EXPECT_EQ(groups(result, {.fuse = {"activated"}}), "matmul");
}

TEST_F(Fusion, AValueThatSeveralKernelsReadIsStoredOnce) {
  const TensorId x = named("shared", build.unary(Op::exp, input({64, 64})));
  const TensorId shares = build.softmax(x, 1);
  const TensorId result = build.binary(Op::add, shares, build.norm(x, {1, 1e-5}));
  EXPECT_EQ(groups(result), "exp softmax norm_add");
  expect_reason(x, "read by 2 kernels");
  EXPECT_EQ(boundary(x).readers.size(), 2U);
}

TEST_F(Fusion, TheUserCanSplitAnEpilogue) {
  const TensorId product = named("product", dense(input({64, 64}), 64));
  const TensorId result = build.unary(Op::exp, build.unary(Op::neg, product));
  EXPECT_EQ(groups(result), "matmul_neg_exp");
  EXPECT_EQ(groups(result, {.split = {"product"}}), "matmul neg_exp");
  expect_reason(product, "You split");
  EXPECT_EQ(groups(result, {.split_all = true}), "matmul neg exp");
}

TEST_F(Fusion, AResultIsNeverCombinedWithItsOwnTranspose) {
  const TensorId product = dense(input({64, 64}), 64);
  EXPECT_EQ(groups(build.binary(Op::add, product, build.transpose(product, {1, 0}))), "matmul add");
  expect_reason(product, "different places");
}

TEST_F(Fusion, ProducersWriteIntoAConcatenation) {
  const TensorId x = build.unary(Op::abs, input({1, 64, 28, 28}));
  const TensorId second = convolve(x);
  const TensorId joined = build.concat({convolve(x), second}, 1);
  EXPECT_EQ(groups(build.mean(joined, {2, 3}, false)), "abs conv conv mean");
  EXPECT_EQ(parts.layouts.at(second).storage, joined);
  EXPECT_EQ(parts.layouts.at(second).offset.as_integer(), 64);
  EXPECT_EQ(boundary(joined).writers.size(), 2U);
}

TEST_F(Fusion, AHeadTransposeIsStoredInTheOrderThatTheNextProductReads) {
  const TensorId heads = build.softmax(input({2, 12, 128, 64}), 3);
  const TensorId merged = build.reshape(build.transpose(heads, {0, 2, 1, 3}), {2, 128, 768});
  EXPECT_EQ(groups(dense(merged, 768)), "softmax matmul");
  EXPECT_FALSE(parts.layouts.contains(heads));
}

}  // namespace
}  // namespace weft::fusion
