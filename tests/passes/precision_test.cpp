#include "graphs.h"

namespace weft::passes {
namespace {

const Options fp16 = {.precision = Precision::fp16};

TEST_F(Passes, NarrowsProductsAndActivationsButNotPortsOrBiases) {
  const TensorId hidden = relu(add(b.matmul(b.transpose(input({8, 3}), {1, 0}), weight({8, 9})), weight({9})));
  const TensorId y = b.matmul(hidden, weight({9, 4}));
  EXPECT_EQ(optimise({y}, fp16, 2e-3), "cast transpose matmul add relu matmul");
  EXPECT_EQ(operand("matmul", 0).type, DType::f16);
  EXPECT_EQ(operand("matmul", 1).constant->type, DType::f16);
  EXPECT_EQ(operand("add", 1).type, DType::f32);
  EXPECT_EQ(after[hidden].type, DType::f16);
  EXPECT_EQ(after[y].type, DType::f32);
}

TEST_F(Passes, KeepsHugeMasksFinite) {
  const TensorId scores = b.matmul(input({6, 8}), weight({8, 5}));
  const TensorId mask = where(input({6, 1}, DType::boolean), scalar(0), scalar(-3.4e38));
  const TensorId masked = add(scores, mask);
  const TensorId weights = b.softmax(masked, 1);
  const TensorId clipped = b.binary(Op::min, weights, scalar(3.4e38));
  const TensorId y = b.matmul(clipped, weight({5, 2}));
  for (const auto& [precision, type] : {std::pair(Precision::fp16, DType::f16), {Precision::bf16, DType::bf16}}) {
    optimise({y}, {.precision = precision}, 2e-2);
    EXPECT_EQ(after[mask].type, DType::f32);
    EXPECT_EQ(after[masked].type, DType::f32);
    EXPECT_EQ(after[clipped].type, type);
  }
}

TEST_F(Passes, LeavesAnglesAndStatisticsWide) {
  const TensorId angle = mul(b.cast(input({3, 1}, DType::i64), DType::f32), weight({64}));
  const TensorId hidden = b.matmul(b.unary(Op::sin, angle), weight({64, 64}));
  const TensorId total = b.reduce(Op::add, hidden, {1}, true);
  optimise({mul(hidden, total)}, fp16, 5e-3);
  EXPECT_EQ(after[angle].type, DType::f32);
  EXPECT_EQ(after[hidden].type, DType::f16);
  EXPECT_EQ(after[total].type, DType::f32);
}

TEST_F(Passes, AKeptTensorIsAlsoReadInFloat32) {
  const TensorId hidden = mul(b.unary(Op::tanh, b.matmul(input({3, 8}), weight({8, 6}))), scalar(6));
  const TensorId doubled = add(hidden, hidden);
  Options options = fp16;
  options.keep_in_float32 = {before[doubled].name};
  optimise({b.matmul(b.reshape(doubled, {2, 9}), weight({9, 2}))}, options, 5e-3);
  EXPECT_EQ(after[hidden].type, DType::f16);
  for (const TensorId operand : after.operators.back().inputs) EXPECT_EQ(after[operand].type, DType::f32);
}

TEST_F(Passes, WidensAHalfModel) {
  const TensorId hidden = b.matmul(input({3, 8}, DType::f16), weight({8, 6}, DType::f16));
  EXPECT_EQ(optimise({relu(hidden)}, {.precision = Precision::fp32}, 2e-3), "cast matmul relu");
  EXPECT_EQ(operand("matmul", 1).type, DType::f32);
  EXPECT_EQ(after[hidden].type, DType::f32);
}

}  // namespace
}  // namespace weft::passes
