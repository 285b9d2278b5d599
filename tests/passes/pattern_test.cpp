#include <cmath>

#include "graphs.h"
#include "ir/print.h"

namespace weft::passes {
namespace {

const Options gpu = {.gpu = true};

class Patterns : public Passes {
 public:
  TensorId root_of_variance(TensorId deviation, const std::vector<size_t>& axes) {
    const TensorId variance = b.mean(b.binary(Op::pow, deviation, scalar(2)), axes, true);
    return b.unary(Op::sqrt, add(variance, scalar(0.25)));
  }
  TensorId layer_norm(TensorId x, const std::vector<size_t>& mean_axes, const std::vector<size_t>& variance_axes) {
    const TensorId deviation = b.binary(Op::sub, x, b.mean(x, mean_axes, true));
    return b.binary(Op::div, deviation, root_of_variance(deviation, variance_axes));
  }
  /// [2, groups, 5, 4] to [2, groups * 3, 5, 4].
  TensorId repeat_heads(TensorId x) {
    return b.reshape(b.broadcast(b.reshape(x, {2, 2, 1, 5, 4}), {2, 2, 3, 5, 4}), {2, 6, 5, 4});
  }
  TensorId linear(TensorId x, int64_t width) { return add(b.matmul(x, weight({6, width})), weight({width})); }
};

TEST_F(Patterns, FindsALayerNorm) {
  const TensorId y = layer_norm(input({2, ir::symbol("n", {1, 9}, 3), 7}), {1, 2}, {1, 2});
  EXPECT_EQ(optimise({y}), "norm");
  EXPECT_EQ(find("norm").output, y);
  EXPECT_EQ(find("norm").as<graph::Norm>()->axis, 1);
  EXPECT_EQ(find("norm").origins.size(), 7);
}

TEST_F(Patterns, FindsAnRmsNorm) {
  const TensorId x = input({3, 7});
  EXPECT_EQ(optimise({mul(b.binary(Op::div, scalar(1), root_of_variance(x, {1})), x)}), "rms_norm");
}

TEST_F(Patterns, TellsNormsFromTheirLookAlikes) {
  const TensorId x = input({4, 4});
  EXPECT_EQ(optimise({layer_norm(x, {0}, {1})}), "mean sub rms_norm");
  EXPECT_EQ(optimise({layer_norm(x, {0}, {0})}), "transpose norm transpose");
  EXPECT_EQ(optimise({layer_norm(input({3, 4, 5}), {0, 2}, {0, 2})}), "mean sub pow mean add sqrt div");
}

TEST_F(Patterns, FindsGuardedAttentionWithGroupedHeads) {
  const TensorId q = input({2, 6, 3, 4});
  const TensorId k = repeat_heads(input({2, 2, 5, 4}));
  const TensorId v = repeat_heads(input({2, 2, 5, 4}));
  const TensorId transposed = b.reshape(b.transpose(b.reshape(k, {12, 5, 4}), {0, 2, 1}), {2, 6, 4, 5});
  // It masks whole rows, which is what the guard is for.
  const TensorId mask = where(input({2, 1, 3, 1}, DType::boolean), scalar(0), scalar(-INFINITY));
  const TensorId weights = b.softmax(add(b.matmul(mul(q, scalar(0.5)), mul(transposed, scalar(0.5))), mask), 3);
  const TensorId y = b.matmul(where(b.binary(Op::not_equal, weights, weights), scalar(0), weights), v);
  EXPECT_EQ(optimise({y}), "where attention");
  EXPECT_EQ(find("attention").as<graph::Attention>()->scale, 0.25);
  EXPECT_TRUE(find("attention").as<graph::Attention>()->zero_masked_rows);
  EXPECT_EQ(ir::to_string(operand("attention", 1).shape), "[2, 2, 5, 4]");
}

TEST_F(Patterns, FindsAttentionOfRankThreeWithScaledScores) {
  const TensorId scores = b.binary(Op::div, b.matmul(input({3, 5, 4}), input({3, 4, 6})), scalar(2));
  const TensorId y = b.matmul(b.softmax(add(weight({5, 6}), scores), 2), input({1, 6, 7}));
  optimise({y});
  EXPECT_EQ(find("attention").as<graph::Attention>()->scale, 0.5);
  EXPECT_EQ(find("attention").inputs.size(), 4);
}

TEST_F(Patterns, FindsAttentionWhoseScoresAreFilledAndRegrouped) {
  const TensorId scores = b.reshape(b.matmul(input({6, 5, 4}), input({6, 4, 7})), {2, 3, 5, 7});
  const TensorId padding = b.broadcast(input({2, 1, 1, 7}, DType::boolean), {2, 3, 5, 7});
  const TensorId filled = where(padding, scalar(-3e38), add(scores, weight({5, 7})));
  optimise({b.matmul(b.softmax(b.reshape(filled, {6, 5, 7}), 2), input({6, 7, 4}))});
  EXPECT_EQ(find("attention").inputs.size(), 4);
}

TEST_F(Patterns, AttentionWithoutKeysGivesZeros) {
  const auto attend = [&](const ir::Expr& keys) {
    return b.matmul(b.softmax(b.matmul(input({2, 4, 8}), input({2, 8, keys})), 2), input({2, keys, 8}));
  };
  optimise({attend(0), attend(ir::symbol("keys", {0, 5}, 5))});
  EXPECT_EQ(std::ranges::count(after.operators, "attention", &graph::Operator::label), 1);
  for (const Array& y : graph::evaluate(after, random_inputs(after, {{"keys", 0}}))) {
    EXPECT_EQ(graph::relative_error(y, Array(DType::f32, {2, 4, 8})), 0);
  }
}

TEST_F(Patterns, LeavesWhatIsNotAttention) {
  const TensorId scores = b.matmul(input({4, 4}), input({4, 4}));
  const TensorId v = input({4, 4});
  EXPECT_EQ(optimise({b.matmul(b.softmax(scores, 0), v)}), "matmul softmax matmul");
  // Added to the scores, so small a fill would leave them their say.
  const TensorId filled = where(input({4, 4}, DType::boolean), scalar(-3), scores);
  EXPECT_EQ(optimise({b.matmul(b.softmax(filled, 1), v)}), "matmul where softmax matmul");
  const TensorId weights = b.softmax(scores, 1);
  EXPECT_EQ(optimise({b.matmul(weights, v), weights}), "matmul softmax matmul");
}

TEST_F(Patterns, FoldsABatchNormIntoAConvolution) {
  const auto channels = [&] { return weight({5, 1, 1}); };
  TensorId y = add(conv(input({2, 3, 6, 6}), weight({5, 3, 3, 3}), 1, 1), channels());
  y = b.binary(Op::div, b.binary(Op::sub, y, channels()), b.unary(Op::exp, channels()));
  y = add(mul(channels(), y), channels());
  EXPECT_EQ(optimise({y}), "conv add");
  EXPECT_EQ(find("add").output, y);
}

TEST_F(Patterns, FoldsOnlyFiniteScalesOfColumns) {
  const TensorId x = input({4, 4});
  const auto product = [&] { return b.matmul(x, weight({4, 4})); };
  EXPECT_EQ(optimise({mul(product(), weight({4}))}), "matmul");
  EXPECT_EQ(optimise({mul(product(), weight({4, 1}))}), "matmul mul");
  EXPECT_EQ(optimise({b.binary(Op::div, weight({4}), product())}, {}, 1e-3), "matmul div");
  EXPECT_EQ(optimise({b.binary(Op::div, product(), scalar(0))}), "matmul div");
}

TEST_F(Patterns, MergesSiblingMatmulsAndTheirBiases) {
  const TensorId x = input({2, 3, 6});
  const TensorId q = linear(x, 8);
  const TensorId k = b.matmul(x, weight({6, 8}));
  const TensorId v = linear(x, 16);
  EXPECT_EQ(optimise({mul(q, k), b.softmax(v, 2)}), "matmul add slice slice slice mul softmax");
  EXPECT_EQ(operand("matmul", 1).constant->shape, (std::vector<int64_t>{6, 32}));
  EXPECT_EQ(find("matmul").origins, (std::vector<graph::NodeId>{0, 2, 3}));
}

TEST_F(Patterns, MergesPointwiseConvolutionsOfOneActivation) {
  const TensorId x = input({1, 6, 3, 3});
  const auto pointwise = [&] { return add(conv(x, weight({8, 6, 1, 1})), weight({8, 1, 1})); };
  const TensorId first = relu(pointwise());
  const TensorId merged = mul(first, relu(pointwise()));
  const TensorId other = b.unary(Op::tanh, pointwise());
  EXPECT_EQ(optimise({mul(merged, other)}), "conv add relu slice slice mul conv add tanh mul");
}

TEST_F(Patterns, WidensConvolutionsOverFewChannels) {
  const TensorId image = input({2, 3, 17, 16});
  EXPECT_EQ(optimise({conv(image, weight({5, 3, 7, 7}), 2, 3)}, gpu), "space_to_depth windows conv");
  EXPECT_EQ(ir::to_string(operand("conv", 1).shape), "[5, 64, 4, 1]");
  EXPECT_EQ(optimise({conv(image, weight({5, 3, 4, 4}), 4)}, gpu), "space_to_depth conv");
  EXPECT_EQ(ir::to_string(operand("conv", 1).shape), "[5, 48, 1, 1]");
  optimise({b.convolution(image, weight({2, 3, 2, 5}), {{3, 1}, {1, 1}, {0, 2}, {1, 0}})}, gpu);
  optimise({conv(input({1, 1, ir::symbol("h", {5, 30}, 9), 8}), input({2, 1, 3, 3}), 2, 1)}, gpu);
}

}  // namespace
}  // namespace weft::passes
