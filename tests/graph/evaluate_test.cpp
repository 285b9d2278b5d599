#include "graph/evaluate.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "graph/builder.h"
#include "ir/shape.h"
#include "support/error.h"

namespace weft::graph {
namespace {

using ir::Op;
using Reals = std::vector<double>;
constexpr double infinity = std::numeric_limits<double>::infinity();

Reals values_of(const Array& array) {
  Reals values(array.size());
  for (int64_t i = 0; i < array.size(); ++i) values[i] = array.real_at(i);
  return values;
}

Reals softmax(Reals row) {
  double total = 0;
  for (double& value : row) total += value = std::exp(value);
  for (double& value : row) value /= total;
  return row;
}

class Evaluate : public testing::Test {
 protected:
  TensorId given(const Array& values) {
    inputs.push_back(values);
    return build.input("x", values.type(), ir::make_shape(values.shape()));
  }
  TensorId random(std::vector<int64_t> shape) {
    return given(Array::random(DType::f32, std::move(shape), inputs.size()));
  }
  double at(size_t input, int64_t position) const { return inputs[input].real_at(position); }

  /// Checks the whole tensor, and its ends and middle computed alone.
  void expect(TensorId tensor, const Reals& expected) {
    graph.outputs = {{"y", tensor}};
    verify(graph);
    const Array whole = evaluate(graph, inputs)[0];
    EXPECT_LT(relative_error(whole, Array::of(DType::f64, whole.shape(), expected)), 1e-6);
    const std::vector<int64_t> positions = {whole.size() - 1, 0, whole.size() / 2};
    const Reals samples = evaluate_at(graph, inputs, tensor, positions);
    for (size_t i = 0; i < positions.size(); ++i) EXPECT_NEAR(samples[i], expected[positions[i]], 1e-5);
  }

  Graph graph;
  Builder build{graph};
  std::vector<Array> inputs;
};

TEST_F(Evaluate, MatmulBroadcastsItsBatch) {
  const TensorId a = random({2, 3, 5});
  const TensorId b = random({1, 5, 300});
  Reals expected(1800);
  for (int64_t i = 0; i < 1800; ++i) {
    for (int64_t k = 0; k < 5; ++k) expected[i] += at(0, i / 300 * 5 + k) * at(1, k * 300 + i % 300);
  }
  expect(build.matmul(a, b), expected);
  EXPECT_EQ(flops(graph, graph.operators[0]), 2 * 1800 * 5);
}

TEST_F(Evaluate, ConvolutionWithGroupsStrideDilationAndPadding) {
  const TensorId x = given(Array::of(DType::f32, {1, 2, 1, 5}, {1, 2, 3, 4, 5, 10, 20, 30, 40, 50}));
  const TensorId weight = given(Array::of(DType::f32, {2, 1, 1, 2}, {1, 10, 1, -1}));
  expect(build.convolution(x, weight, {{1, 2}, {1, 2}, {0, 1}, {0, 1}, 2}), {20, 42, 4, -20, -20, 40});
}

TEST_F(Evaluate, SoftmaxAlongAnOuterAxis) {
  const TensorId x = random({3, 400});
  Reals expected(1200);
  for (int64_t i = 0; i < 1200; ++i)
    expected[i] = softmax({at(0, i % 400), at(0, 400 + i % 400), at(0, 800 + i % 400)})[i / 400];
  expect(build.softmax(x, 0), expected);
}

TEST_F(Evaluate, NormsOfRowsWithALargeMean) {
  const TensorId x = given(Array::of(DType::f32, {2, 2}, {9999, 10001, 1, 7}));
  expect(build.norm(x, {1, 0, true}), {-1, 1, -1, 1});
  expect(build.norm(build.slice(x, 0, 1, 1), {1, 0, false}), {0.2, 1.4});
}

TEST_F(Evaluate, AttentionSharesKeysAndZeroesAMaskedRow) {
  const TensorId q = random({1, 2, 2, 1});
  const TensorId k = random({1, 1, 3, 1});
  const TensorId v = random({1, 1, 3, 1});
  const TensorId bias = given(Array::of(DType::f32, {2, 3}, {0, 1, -infinity, -infinity, -infinity, -infinity}));
  Reals expected(4);
  for (const int64_t row : {0, 2}) {
    const Reals weights = softmax({0.5 * at(0, row) * at(1, 0), 0.5 * at(0, row) * at(1, 1) + 1});
    expected[row] = weights[0] * at(2, 0) + weights[1] * at(2, 1);
  }
  expect(build.attention(q, k, v, bias, {0.5, true}), expected);
}

TEST_F(Evaluate, AReductionThatARowSharesIsCountedOnce) {
  build.compute("share", DType::f32, {3, 100}, {random({3, 100})},
                [](const std::vector<Source>& in, const ir::Indices& at) {
                  const ir::Expr column = ir::range_variable("j", 100);
                  return in[0](at) / ir::reduce(Op::add, column, in[0]({at[0], column}));
                });
  EXPECT_EQ(flops(graph, graph.operators[0]), 300);
}

TEST_F(Evaluate, SumsInFloat64) {
  expect(build.reduce(Op::add, given(Array::of(DType::f32, {3}, {1e9, 1, -1e9})), {0}, false), {1});
}

TEST_F(Evaluate, ConcatenatesSlicesAndSkipsEmptyParts) {
  const TensorId x = given(Array::of(DType::i32, {4}, {1, 2, 3, 4}));
  expect(build.concat({build.slice(x, 0, 3, 2, -2), build.slice(x, 0, 0, 0), x}, 0), {4, 2, 1, 2, 3, 4});
}

TEST_F(Evaluate, TakesSymbolsFromTheInputsAndChecksRequirements) {
  const ir::Expr n = ir::symbol("n", {1, 8}, 4);
  build.output("y", build.mean(build.reshape(build.input("x", DType::f32, {n}), {n / 2, 2}), {0}, false));
  EXPECT_EQ(values_of(evaluate(graph, {Array::of(DType::f32, {6}, {1, 2, 3, 4, 5, 6})})[0]), (Reals{3, 4}));
  EXPECT_THROW(evaluate(graph, {Array(DType::f32, {3})}), Error);
}

TEST_F(Evaluate, ReportsAReadOutsideATensor) {
  build.output("y", build.slice(random({4}), 0, 1, 4));
  EXPECT_THROW(evaluate(graph, inputs), Error);
}

TEST_F(Evaluate, ALongChainNeedsNoDeepStack) {
  TensorId x = given(Array::of(DType::f32, {1}, {3}));
  for (int i = 0; i < 20001; ++i) x = build.unary(Op::neg, x);
  expect(x, {-3});
}

TEST_F(Evaluate, AReshapeAndItsInverseAgree) {
  const std::vector<std::vector<int64_t>> shapes = {{24}, {2, 3, 4}, {4, 1, 6}, {1, 8, 3, 1}, {3, 2, 2, 2}};
  for (const auto& from : shapes) {
    for (const auto& to : shapes) {
      if (from == to) continue;
      const TensorId x = random(from);
      const TensorId y = build.reshape(x, ir::make_shape(to));
      const ir::Indices inverse = graph.operators.back().as<IndexMap>()->inverse.value_or(ir::Indices());
      expect(y, values_of(inputs.back()));
      expect(build.index_map("back", y, ir::make_shape(from), inverse), values_of(inputs.back()));
    }
  }
}

TEST_F(Evaluate, TheBuilderRefusesShapesThatDisagree) {
  const TensorId x = random({2, 3});
  EXPECT_THROW(build.matmul(x, x), Error);
  EXPECT_THROW(build.binary(Op::add, x, random({2})), Error);
  EXPECT_THROW(build.reshape(x, {4}), Error);
  EXPECT_THROW(build.broadcast(x, {1, 3}), Error);
  EXPECT_THROW(build.transpose(x, {0, 0}), Error);
  EXPECT_EQ(build[1].name, "x_1");
}

TEST(Materialize, PacksATransposedCastWeight) {
  constexpr int64_t rows = 300;
  constexpr int64_t columns = 37;
  const Array weight = Array::random(DType::f32, {columns, rows}, 1);
  const ir::Indices plain = ir::axes_of({rows, columns});
  const ConstantPtr turned = derive_constant(DType::f16, {rows, columns},
                                             ir::operand(0, DType::f32, {plain[1], plain[0]}), {make_constant(weight)});
  const ir::Indices at = ir::axes_of({3, rows, 16});
  const ir::Expr column = at[0] * 16 + at[2];
  const ir::Expr body = ir::select(column < columns, ir::operand(0, DType::f16, {at[1], column}), 0);
  const Array packed = materialize(*derive_constant(DType::f16, {3, rows, 16}, body, {turned}));
  for (int64_t i = 0; i < packed.size(); ++i) {
    const int64_t source = i / (rows * 16) * 16 + i % 16;
    const ir::Scalar expected = source < columns ? weight.at(source * rows + i / 16 % rows) : ir::Scalar{.real = 0};
    ASSERT_EQ(packed.real_at(i), ir::convert(expected, DType::f32, DType::f16).real) << i;
  }
}

TEST(Materialize, KeepsFiniteValuesFinite) {
  const ConstantPtr mask = make_constant(Array::of(DType::f32, {3}, {-3.4e38, -infinity, 0.5}));
  const ir::Expr body = ir::operand(0, DType::f32, ir::axes_of({3}));
  EXPECT_EQ(values_of(materialize(*derive_constant(DType::f16, {3}, body, {mask}))), (Reals{-65504, -infinity, 0.5}));
}

TEST(Materialize, RecipesMayBeChainedWithoutLimit) {
  ConstantPtr value = make_constant(Array(DType::i64, {}));
  for (int i = 0; i < 50000; ++i) value = derive_constant(DType::i64, {}, ir::operand(0, DType::i64, {}) + 1, {value});
  EXPECT_EQ(materialize(*value).at(0).integer, 50000);
}

TEST(RelativeError, TreatsAgreeingNaNsAsEqualAndOthersAsInfinite) {
  const double nan = std::nan("");
  const Array expected = Array::of(DType::f32, {3}, {nan, 3, 4});
  EXPECT_DOUBLE_EQ(relative_error(Array::of(DType::f32, {3}, {nan, 3, 5}), expected), 0.2);
  EXPECT_EQ(relative_error(Array::of(DType::f32, {3}, {0, 3, 4}), expected), infinity);
}

TEST(Recipes, IntegersWrapAsSingleValuesDoInEveryRow) {
  // The lanes run along the middle axis, in a whole tile and a ragged one.
  const std::vector<int64_t> shape = {2, 300, 3};
  const ir::Indices at = ir::axes_of(ir::make_shape(shape));
  Array bits(DType::i64, {2, 300});
  for (int64_t i = 0; i < bits.size(); ++i) bits.set(i, {.integer = static_cast<int64_t>(i * 0x9E3779B97F4A7C15U)});
  for (const DType type : {DType::i8, DType::u8, DType::i32, DType::u32, DType::i64, DType::u64}) {
    for (const Op op : {Op::add, Op::mul, Op::bit_and, Op::bit_or, Op::shift_left, Op::shift_right}) {
      const ir::Expr left = ir::cast(type, ir::operand(0, DType::i64, {at[0], at[1]}));
      const ir::Expr body = ir::binary(op, left, ir::cast(type, at[2] * 29 + 5));
      const Array result = materialize(*derive_constant(type, shape, body, {make_constant(bits)}));
      for (int64_t i = 0; i < result.size(); ++i) {
        const ir::Scalar x = ir::convert(bits.at(i / 3), DType::i64, type);
        ASSERT_EQ(result.at(i).integer, ir::apply(op, type, x, {.integer = i % 3 * 29 + 5}).integer)
            << name_of(op) << " of " << name_of(type) << " at " << i;
      }
    }
  }
}

}  // namespace
}  // namespace weft::graph
