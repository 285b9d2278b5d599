#include <gtest/gtest.h>

#include <cmath>

#include "pipeline/text_model.h"

// Models whose values float16 cannot hold everywhere. Each is also run with every tensor stored, since a fused one is
// never rounded.

namespace weft::test {
namespace {

using graph::Array;
constexpr auto fp16 = passes::Precision::fp16;

void expect_accurate(TextModel model, double limit = 3e-3) {
  EXPECT_LT(model.error_on_both(), limit);
  model.overrides.split_all = true;
  EXPECT_LT(model.error(), limit);
}

Array filled(DType type, const std::vector<int64_t>& shape, const std::function<double(int64_t)>& element) {
  Array array(type, shape);
  for (int64_t i = 0; i < array.size(); ++i) array.set(i, {.real = element(i)});
  return array;
}

/// `deviation` makes the tensor of that name from `variance` and `epsilon`.
TextModel norm_over_channels(const std::string& deviation) {
  TextModel model(R"((float[1, 8, 4, 4] x, float[32, 8, 1, 1] w, float[8, 32, 1, 1] w2) => (float y)
      <float two = {2}, float epsilon = {1e-6}> {
        h = Conv(x, w)
        mean = ReduceMean<axes = [1]>(h)
        centred = Sub(h, mean)
        squares = Pow(centred, two)
        variance = ReduceMean<axes = [1]>(squares) )" +
                      deviation + R"(
        normed = Div(centred, deviation)
        y = Conv(normed, w2)
      })",
                  fp16);
  model.deviations["x"] = 800;
  return model;
}

TEST(Float16, SquaresUnderANormOverChannels) {
  expect_accurate(norm_over_channels("guarded = Add(variance, epsilon) deviation = Sqrt(guarded)"));
  // With its guard outside the root it is no layer norm, so only the rules of precision protect it.
  const TextModel model = norm_over_channels("root = Sqrt(variance) deviation = Add(root, epsilon)");
  expect_accurate(model);
  for (const char* tensor : {"h", "centred", "normed"}) EXPECT_EQ(model.type_of(tensor), DType::f16) << tensor;
  EXPECT_NE(model.changes("assign_precision").find("are squares"), std::string::npos);
}

TEST(Float16, SquaresThatAMatmulSums) {
  TextModel model(R"((float[4, 16] x, float[16, 32] w, float[32, 32] w2) => (float y) <float one = {1}> {
      h = MatMul(x, w) squares = Mul(h, h) sums = MatMul(squares, w2) raised = Add(sums, one) root = Sqrt(raised)
      y = Div(h, root) })",
                  fp16);
  model.deviations["x"] = 500;
  model.values["w2"] = filled(DType::f32, {32, 32}, [](int64_t i) { return 0.1 + 0.1 * std::sin(i); });
  expect_accurate(model);
}

TEST(Float16, TheDotProductOfACosineSimilarity) {
  TextModel model(R"((float[4, 16] x, float[4, 16] z, float[16, 32] w) => (float y) <int64[1] axis = {1}> {
      a = MatMul(x, w) b = MatMul(z, w) terms = Mul(a, b) dot = ReduceSum(terms, axis)
      first = ReduceL2<axes = [1]>(a) second = ReduceL2<axes = [1]>(b) both = Mul(first, second) y = Div(dot, both) })",
                  fp16);
  model.deviations = {{"x", 500}, {"z", 500}};
  expect_accurate(model);
}

TEST(Float16, AGuardKeepsRowsOfZerosFinite) {
  TextModel model(R"((float[4, 16] x, float[16, 32] w) => (float y) <float tiny = {1e-12}, int64[2] shape = {4, 32}> {
        h = MatMul(x, w)
        length = ReduceL2<axes = [1]>(h)
        guarded = Clip(length, tiny)
        spread = Expand(guarded, shape)
        y = Div(h, spread)
      })",
                  fp16);
  model.values["x"] = filled(DType::f32, {4, 16}, [](int64_t i) { return i < 32 ? std::sin(i) : 0; });
  expect_accurate(model);
}

TEST(Float16, ProbabilitiesUnderALogarithm) {
  TextModel model("(float[4, 16] x, float[16, 8] w) => (float y) { h = MatMul(x, w) p = Softmax(h) y = Log(p) }", fp16);
  model.deviations["x"] = 10;
  expect_accurate(model);
}

TEST(Float16, ExponentialsOfASoftmaxThatIsSpelledOut) {
  TextModel model(R"((float[4, 16] x, float[16, 8] w) => (float y) <int64[1] axis = {1}> {
      h = MatMul(x, w) e = Exp(h) total = ReduceSum(e, axis) y = Div(e, total) })",
                  fp16);
  model.deviations["x"] = 10;
  expect_accurate(model, 1e-2);
}

TEST(Float16, APhaseFromARunningSum) {
  TextModel model(R"((float[1, 2, 600] x, float[1, 2, 1] w) => (float y) <float rate = {0.0625}, int64 axis = {2}> {
      pitch = Conv(x, w) turns = Mul(pitch, rate) phase = CumSum(turns, axis) y = Sin(phase) })",
                  fp16);
  model.values = {{"x", filled(DType::f32, {1, 2, 600}, [](int64_t i) { return 100 + i % 97; })},
                  {"w", Array::of(DType::f32, {1, 2, 1}, {2, 3})}};
  expect_accurate(model);
}

TEST(Float16, DifferencesOfARunningSum) {
  TextModel model(R"((float[1, 1, 600] x, float[1, 1, 1] w) => (float y) <int64 axis = {2}> {
      h = Conv(x, w) after = CumSum(h, axis) before = CumSum<exclusive = 1>(h, axis) y = Sub(after, before) })",
                  fp16);
  model.values["x"] = filled(DType::f32, {1, 1, 600}, [](int64_t i) { return 2 + std::sin(i); });
  expect_accurate(model);
}

TEST(Float16, TheCoordinatesOfAWarp) {
  TextModel model(R"((float[1, 1, 1, 1920] image, float[2, 1, 1, 1] w, float[1, 2, 1, 1920] w_grid) => (float y) {
        flow = Conv(image, w)
        moved = Add(flow, w_grid)
        points = Transpose<perm = [0, 2, 3, 1]>(moved)
        y = GridSample<align_corners = 1, padding_mode = "border">(image, points)
      })",
                  fp16);
  model.deviations["w"] = 1e-3;
  model.values["w_grid"] = filled(DType::f32, {1, 2, 1, 1920}, [](double i) { return i < 1920 ? i / 960 - 1 : 0; });
  expect_accurate(model);
}

TEST(Float16, FourierFeaturesOfCoordinates) {
  TextModel model("(float[16, 3] x, float[3, 16] w) => (float y) { angle = MatMul(x, w) y = Cos(angle) }", fp16);
  model.deviations["w"] = 200;
  expect_accurate(model);
}

TEST(Float16, ScalesThatWouldTakeWeightsOutOfRangeAreNotFolded) {
  for (const auto& [scale, deviation, folded] :
       {std::tuple("1e-6", 1e3, false), {"1e6", 1e-3, false}, {"0.5", 1, true}}) {
    TextModel model(fmt::format(R"((float[4, 16] x, float[16, 8] w) => (float y) <float scale = {{{}}}> {{
        h = MatMul(x, w) y = Mul(h, scale) }})",
                                scale),
                    fp16);
    model.deviations["x"] = deviation;
    expect_accurate(model);
    EXPECT_EQ(model.groups().ends_with("matmul"), folded) << scale;
    model.options.precision = passes::Precision::fp32;
    EXPECT_EQ(model.groups(), "matmul");
  }
}

TEST(Float16, WeightsBeyondTheRangeStayWide) {
  for (const double deviation : {1e-7, 1e5}) {
    TextModel model("(float[4, 16] x, float[16, 8] w) => (float y) { y = MatMul(x, w) }", fp16);
    model.deviations["w"] = deviation;
    EXPECT_LT(model.error(), 1e-6);
  }
}

TEST(Float16, OrdinaryLayersStayNarrow) {
  const TextModel model(R"((float[8, 64] x, float[64, 64] w, float[64, 64] w2, float[64, 64] w3) => (float y)
      <float three = {3}, float c = {0.044715}, float one = {1}> {
        h = MatMul(x, w)
        cube = Pow(h, three) bent = Mul(cube, c) inner = Add(h, bent) step = Tanh(inner) raised = Add(step, one)
        gelu = Mul(h, raised)
        g = MatMul(gelu, w2) gate = Sigmoid(g) silu = Mul(g, gate) gated = Mul(silu, h)
        stream = Add(gated, h)
        active = Relu(stream) squared = Mul(active, active)
        y = MatMul(squared, w3)
      })",
                        fp16);
  for (const char* tensor : {"h", "cube", "gelu", "gate", "gated", "stream", "squared"}) {
    EXPECT_EQ(model.type_of(tensor), DType::f16) << tensor;
  }
}

TEST(Float16, AGatedActivationStaysNarrowUnderAPooling) {
  const TextModel model(R"((float[1, 8, 4, 4] x, float[8, 8, 1, 1] w) => (float y) {
      h = Conv(x, w) gate = HardSigmoid(h) active = Mul(h, gate) mean = GlobalAveragePool(active)
      y = Mul(active, mean) })",
                        fp16);
  EXPECT_EQ(model.type_of("active"), DType::f16);
}

TEST(HalfModel, KeepsTheSquaresOfANormWide) {
  TextModel model(R"((float16[2, 16, 4] x) => (float16 y) {
      squares = Mul(x, x) mean = ReduceMean<axes = [1]>(squares) root = Sqrt(mean) y = Div(x, root) })");
  model.deviations["x"] = 500;
  expect_accurate(model);
}

TEST(HalfModel, ABatchNormSubtractsALargeMeanExactly) {
  for (const std::string before : {"h = Identity(x)", "h = MatMul(x, w)"}) {
    TextModel model(R"((float16[16, 4] x, float16[4, 4] w, float16[4] w_scale, float16[4] w_bias, float16[4] w_mean,
                        float16[4] w_variance) => (float16 y) { )" +
                    before + " y = BatchNormalization(h, w_scale, w_bias, w_mean, w_variance) }");
    model.values = {{"x", filled(DType::f16, {16, 4}, [](int64_t i) { return 1000 + 3 * std::sin(i); })},
                    {"w", filled(DType::f16, {4, 4}, [](int64_t i) { return i % 5 == 0; })},
                    {"w_scale", Array::of(DType::f16, {4}, {1, 1, 1, 1})},
                    {"w_mean", Array::of(DType::f16, {4}, {999, 1000, 1001, 1000})},
                    {"w_variance", Array::of(DType::f16, {4}, {5, 6, 7, 11})}};
    for (const Target& target : {model.target, host_cpu()}) {
      model.target = target;
      const Array y = model.run()[0];
      const auto standardised = [&](int64_t i) {
        return (model.values["x"].real_at(i) - model.values["w_mean"].real_at(i % 4)) /
               std::sqrt(model.values["w_variance"].real_at(i % 4) + 1e-5);
      };
      // The bias is what the first row has left over.
      for (int64_t i = 4; i < y.size(); ++i) {
        ASSERT_NEAR(y.real_at(i) - standardised(i), y.real_at(i % 4) - standardised(i % 4), 4e-3) << before;
      }
      EXPECT_LT(model.error(), 2e-3) << before;
    }
  }
}

TEST(HalfModel, AScaleDoesNotOverflowItsWeights) {
  for (const auto precision : {passes::Precision::model, passes::Precision::fp32}) {
    TextModel model(
        "(float16[4, 64] x, float16[64, 8] w, float16[1] ws) => (float16 y) { h = MatMul(x, w) y = Mul(h, ws) }",
        precision);
    model.deviations = {{"x", 1e-3}, {"w", 100}};
    model.values["ws"] = Array::of(DType::f16, {1}, {1000});
    expect_accurate(model);
  }
}

}  // namespace
}  // namespace weft::test
