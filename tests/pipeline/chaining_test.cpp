#include <gtest/gtest.h>

#include <set>

#include "pipeline/text_model.h"

// Which operators are chained, and why others are not.

namespace weft::test {
namespace {

TextModel chained_at(const std::vector<std::string>& tensors, const std::string& text) {
  TextModel model(text, passes::Precision::fp16);
  model.options.capability = model.target.capability;
  for (const std::string& tensor : tensors) model.overrides.choices["chain"][tensor] = true;
  return model;
}

bool mentions(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

const std::string inverted_residual = R"((float[1, 16, 7, 9] image, float[48, 16, 1, 1] w1, float[48] w1b,
    float[48, 1, 3, 3] w2, float[48] w2b, float[16, 48, 1, 1] w3) => (float y) {
      x = Abs(image) a = Conv(x, w1, w1b) e = HardSwish(a) b = Conv<group = 48, pads = [1, 1, 1, 1]>(e, w2, w2b)
      f = Relu(b) c = Conv(f, w3) y = Add(c, x) })";

TEST(Chaining, TakesEachLinkOrBoth) {
  const std::vector<std::string> groups = {"abs conv_add_hard_swish conv_add_relu conv_add",
                                           "abs conv_conv_add_relu conv_add", "abs conv_add_hard_swish conv_conv_add",
                                           "abs conv_conv_conv_add"};
  for (size_t way = 0; way < groups.size(); ++way) {
    TextModel model = chained_at({}, inverted_residual);
    model.overrides.choices["chain"] = {{"e", way % 2 == 1}, {"f", way / 2 == 1}};
    EXPECT_EQ(model.groups(), groups[way]);
    EXPECT_LT(model.error(), 2e-3) << way;
  }
}

/// An inverted residual of six times the `channels`, with no choice made.
TextModel by_default(const std::string& batch, int channels, int side) {
  return chained_at({},
                    fmt::format(R"((float[{0}, {1}, {3}, {3}] image, float[{2}, {1}, 1, 1] w1, float[{2}, 1, 3, 3] w2,
      float[{1}, {2}, 1, 1] w3) => (float y) {{ x = Abs(image) a = Conv(x, w1) e = Relu(a)
        b = Conv<group = {2}, pads = [1, 1, 1, 1]>(e, w2) f = Relu(b) y = Conv(f, w3) }})",
                                batch, channels, 6 * channels, side));
}

TEST(Chaining, IsTheDefaultOnlyWhereTensorsAreLargeBesideTheWeights) {
  const auto on = [](const char* architecture, TextModel model) {
    model.target = typical_gpu(architecture);
    return model;
  };
  EXPECT_EQ(on("sm_90", by_default("32", 24, 56)).groups(), "abs conv_conv_conv");
  EXPECT_EQ(on("sm_80", by_default("32", 24, 56)).groups(), "abs conv_relu conv_relu conv");
  const TextModel heavy = on("sm_90", by_default("32", 160, 7));
  EXPECT_TRUE(mentions(heavy.reason("f"), "no safe gain: the estimate is")) << heavy.reason("f");
}

TEST(Chaining, DecidesAlikeAtAllPointsOfARange) {
  std::set<std::string> groups;
  for (const int64_t typical : {1, 8, 64}) {
    TextModel model = by_default("n", 64, 14);
    model.target = typical_gpu("sm_90");
    model.ranges["n"] = {1, 64, typical};
    groups.insert(model.groups());
  }
  EXPECT_EQ(groups.size(), 1);
}

TEST(Chaining, StopsAtASplitAndAtAnOutput) {
  TextModel split = chained_at({"e", "f"}, inverted_residual);
  split.overrides.split = {"e"};
  EXPECT_EQ(split.groups(), "abs conv_add_hard_swish conv_conv_add");

  std::string text = inverted_residual;
  const TextModel shown = chained_at({"e", "f"}, text.replace(text.find("(float y)"), 9, "(float y, float f)"));
  EXPECT_FALSE(mentions(shown.groups(), "conv_conv_conv")) << shown.groups();
  EXPECT_LT(shown.error(), 2e-3);
}

// As in SegFormer: tokens become an image for a depthwise convolution, and a norm is folded in at each end.
TEST(Chaining, SeesThroughViewsAndTakesFoldedNorms) {
  const TextModel model = chained_at({"h", "g"}, R"((float[2, 30, 32] x, float[32, 64] w0, float[64] w_gain,
      float[64, 96] w1, float[96] w1b, float[96, 1, 3, 3] w2, float[96, 64] w3, float[64] w_gain2, float[64, 8] w4)
      => (float y) <int64[4] image = {2, 96, 5, 6}, int64[3] tokens = {2, 96, 30}> {
        r = MatMul(x, w0) n = LayerNormalization(r, w_gain) a = MatMul(n, w1) h = Add(a, w1b)
        t = Transpose<perm = [0, 2, 1]>(h) i = Reshape(t, image) d = Conv<group = 96, pads = [1, 1, 1, 1]>(i, w2)
        l = Reshape(d, tokens) u = Transpose<perm = [0, 2, 1]>(l) g = Tanh(u) o = MatMul(g, w3) s = Add(o, r)
        m = LayerNormalization(s, w_gain2) y = MatMul(m, w4) })");
  EXPECT_EQ(model.groups(), "cast matmul norm_matmul_conv_matmul_add norm_matmul_mul") << model.reasons();
  EXPECT_LT(model.error(), 3e-3);
}

TEST(Chaining, LeavesWhatMovesPixelsOrMixesChannels) {
  for (const std::string between : {"h = Transpose(a)", "h = Softmax(a)"}) {
    const TextModel model = chained_at({"a", "h"},
                                       "(float16[32, 32] x, float16[32, 32] w1, float16[32, 32] w2) => "
                                       "(float y) { a = MatMul(x, w1) " +
                                           between + " y = MatMul(h, w2) }");
    EXPECT_FALSE(mentions(model.groups(), "matmul_matmul")) << model.groups();
    EXPECT_LT(model.error(), 2e-3);
  }
}

TEST(Chaining, StoresWhatOthersReadUnlessTheLastStageWaitsForThem) {
  const std::string start =
      "(float16[40, 32] x, float16[32, 32] w1, float16[32, 32] w2) => (float y) { "
      "a = MatMul(x, w1) h = Add(a, x) b = MatMul(h, w2) ";
  const TextModel kept = chained_at({"h"}, start + "s = Softmax(b) y = Add(s, h) }");
  EXPECT_EQ(kept.groups(), "matmul_matmul softmax_add");
  EXPECT_TRUE(mentions(kept.reason("h"), "as well as chained")) << kept.reason("h");
  EXPECT_LT(kept.error(), 2e-3);

  const TextModel waiting = chained_at({"h"}, start + "y = Add(b, h) }");
  EXPECT_EQ(waiting.groups(), "matmul_add matmul_add");
  EXPECT_LT(waiting.error(), 2e-3);
}

TEST(Chaining, SaysWhyATensorDoesNotFit) {
  const TextModel model = chained_at({"h"}, R"((float16[40, 32] x, float16[32, 2048] w1, float16[2048, 32] w2)
      => (float y) { a = MatMul(x, w1) h = Relu(a) y = MatMul(h, w2) })");
  EXPECT_TRUE(mentions(model.reason("h"), "Nor can the two be chained: its sums are too long")) << model.reason("h");
}

}  // namespace
}  // namespace weft::test
