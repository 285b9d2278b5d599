#include <gtest/gtest.h>

#include "pipeline/text_model.h"

// For each reason to store a tensor, a model in which the tensor `t` has it: the groups, the reason, and the numbers.

namespace weft::test {
namespace {

struct BoundaryCase {
  std::string name;
  std::string graph;
  std::string groups;
  std::string reason;
  fusion::Overrides overrides;
  passes::Precision precision = passes::Precision::model;
  void (*set_up)(TextModel&) = nullptr;
  std::string tensor = "t";  ///< Empty where the import names it.
};

std::ostream& operator<<(std::ostream& stream, const BoundaryCase& test) { return stream << test.graph; }

std::string square(const std::string& nodes, const std::string& outputs = "float y") {
  return fmt::format(R"((float[8, 8] x, float[8, 8] w, float[8, 8] w2) => ({})
      <int64[1] zero = {{0}}, int64[1] three = {{3}}, int64[3] cube = {{8, 8, 8}}, float step = {{0.05}},
       int64[8] order = {{1, 2, 3, 4, 5, 6, 7, 0}}> {{ {} }})",
                     outputs, nodes);
}

/// `count` links from `from` to `to`, in each of which {0} reads and {1} writes.
std::string links(const std::string& from, int count, const std::string& link, const std::string& to) {
  std::string text;
  for (int i = 0; i < count; ++i) {
    const std::string read = i == 0 ? from : fmt::format("{}{}", to, i);
    text += fmt::format(fmt::runtime(link), read, i + 1 == count ? to : fmt::format("{}{}", to, i + 1)) + " ";
  }
  return text;
}

const std::vector<BoundaryCase> cases = {
    {"AnOutput", square("t = Exp(x) y = Softmax(t)", "float t, float y"), "exp softmax", "is an output of the model"},
    {"TheUsersSplit", square("t = MatMul(x, w) y = Relu(t)"), "matmul relu", "You split", {.split = {"t"}}},
    {"TheTunersChoice",
     square("t = Exp(x) y = Softmax(t)"),
     "exp softmax",
     "Tuning found it faster",
     {.choices = {{"fuse", {{"t", false}}}}}},
    {"FusionTurnedOff", square("t = Exp(x) y = Relu(t)"), "exp relu", "turned off", {.split_all = true}},
    {"AQuantiser", square("h = Abs(x) t = QuantizeLinear(h, step) y = DequantizeLinear(t, step)"),
     "abs_quantise dequantise", "is quantised"},
    {"TwoAnchors", square("t = MatMul(x, w) y = Softmax(t)"), "matmul softmax", "reduces over it"},
    {"ALaterEpilogue", square("t = Softmax(x) a = MatMul(x, w) b = MatMul(a, w2) y = Add(b, t)"),
     "softmax matmul matmul_add", "which finishes later"},
    {"ASliceOfAResult", square("t = MatMul(x, w) s = Slice(t, zero, three) y = Relu(s)"), "matmul relu",
     "neither elementwise nor a one-to-one rearrangement"},
    {"ABroadcastOfAResult", square("t = ReduceMax<axes = [1]>(x) y = Sub(x, t)"), "reduce_max sub", "it broadcasts"},
    {"TwoPlacesOfAResult", square("t = MatMul(x, w) u = Transpose(t) y = Add(t, u)"), "matmul add", "different places"},
    {"WhatIsReadyOnlyLater",
     square("t = MatMul(x, w) u = Relu(t) y = Add(t, u)"),
     "matmul_relu add",
     "is ready only after that kernel",
     {.split = {"u"}}},
    {"ALongEpilogue", square("h = MatMul(x, w) " + links("h", 48, "{1} = Sin({0})", "t") + "y = Cos(t)"),
     "matmul_sin cos", "already has 48 operators"},
    {"APartOfAConcatenation",
     square("t = Softmax(x) u = MatMul(x, w) c = Concat<axis = 0>(t, u) y = Softmax(c) z = ReduceMax(t)",
            "float y, float z"),
     "softmax matmul softmax reduce_max", "written straight into its slice"},
    {"AConcatenationInPlace", square("a = Softmax(x) b = MatMul(x, w) t = Concat<axis = 0>(a, b) y = Softmax(t)"),
     "softmax matmul softmax", "costs no kernel"},
    {"AStridedLoader",
     "(float[256, 1024] x, float[1024, 64] w) => (float y) { t = Abs(x) y = MatMul(t, w) }",
     "abs matmul",
     "with TMA or cp.async",
     {},
     passes::Precision::fp16},
    {"AnOperandOfAMatmul", square("t = Abs(x) y = MatMul(t, w)"), "abs matmul", "reads each element many times"},
    {"SeveralReaders", square("t = Abs(x) y = Softmax(t) z = ReduceMax(t)", "float y, float z"),
     "abs softmax reduce_max", "is read by 2 kernels"},
    {"ACostlyRepeat", square("t = Exp(x) y = Expand(t, cube)"), "exp broadcast", "too costly to repeat"},
    {"ManyCopies", square("t = Abs(x) " + links("t", 6, "f{1} = Transpose({0}) {1} = Sub({0}, f{1})", "y")), "abs sub",
     "would be repeated"},
    {"ADeepPrologue", square("t = Abs(x) " + links("t", 33, "{1} = Sin({0})", "y")), "abs sin", "nested under"},
    {"LargeIndices", square("t = Gather(x, order) " + links("t", 3, "{1} = Gather({0}, order)", "y")), "gather gather",
     "index arithmetic of over"},
    {"AValueThatALoopCarries", R"((float[8] x) => (float y) <int64 count = {100}, bool go = {1}> {
        t = Exp(x)
        y = Loop<body = step (int64 i, bool more, float[8] s) => (bool again, float[8] next) {
          again = Identity(more) next = Sin(s) }>(count, go, t) })",
     "exp sin", "takes it as a carried value or a result"},
    {"AReadInALoop", R"((float[3, 8] x, float[8] h) => (float y) <int64 count = {100}, bool go = {1}> {
        t = Exp(h)
        y = Loop<body = step (int64 i, bool more, float[8] s) => (bool again, float[8] next) {
          again = Identity(more) sum = Add(s, t) next = Sin(sum) }>(count, go, h) })",
     "exp add_sin", "is read in a loop"},
    {"AMaskThatIsSearched", R"((float[1, 1, 16, 8] q, float[1, 1, 8, 384] k, float[1, 1, 384, 8] v,
        float[1, 1, 16, 384] x) => (float y) {
          t = Neg(x) s = MatMul(q, k) masked = Add(s, t) p = Softmax(masked) y = MatMul(p, v) })",
     "neg key_spans attention", "scans this mask for keys to skip"},
    {"AGatheredBias", R"((float[1, 2, 8, 16] q, float[1, 2, 16, 8] k, float[1, 2, 8, 16] v, float[16, 8] w) => (float y)
        <int64[8] order = {1, 2, 3, 4, 5, 6, 7, 0}> {
          relative = MatMul(q, w) t = Gather<axis = 3>(relative, order) s = MatMul(q, k) biased = Add(s, t)
          p = Softmax(biased) y = MatMul(p, v) })",
     "matmul gather attention", "it is gathered"},
    {"AViewThatALoaderCannotTake",
     R"((float[2, 4, 64, 64] x, float[256, 64] w) => (float y) <int64[3] rows = {2, 64, 256}> {
        p = Softmax(x) u = Transpose<perm = [0, 2, 1, 3]>(p) t = Reshape(u, rows) y = MatMul(t, w) })",
     "softmax matmul",
     "is stored in this order",
     {},
     passes::Precision::fp16},
    {"AShapeThatTheHostReads",
     R"((float[8] x) => (float y) <int64 zero = {0}, int64 one = {1}> {
        a = Abs(x) top = ReduceSum<keepdims = 0>(a) t = Cast<to = 7>(top) r = Range(zero, t, one) y = Cast<to = 1>(r) })",
     "sum_cast_clip range_cast",
     "takes it as a shape or a condition",
     {},
     passes::Precision::model,
     nullptr,
     ""},
    {"AConditionThatTheHostReads",
     R"((float[8] x) => (float y) <float zero = {0}> {
        top = ReduceMax<keepdims = 0>(x) t = Greater(top, zero)
        y = If<then_branch = yes () => (float[8] a) { a = Exp(x) }, else_branch = no () => (float[8] b) { b = Sin(x) }>(t) })",
     "reduce_max_less_cast exp sin",
     "takes it as a shape or a condition",
     {},
     passes::Precision::model,
     nullptr,
     "y/If"},
    {"ATokenForTheCache",
     decoder_text(),
     "cast_gather matmul concat_append cached_attention matmul",
     "is written to the key-value cache",
     {},
     passes::Precision::model,
     as_step,
     ""},
    {"LargeIndicesInAnEpilogue",
     R"((float[6, 35] x, float[35, 35] w) => (float y) <int64[2] odd = {10, 21}, int64[2] even = {14, 15}> {
        t = MatMul(x, w) )" +
         links("t", 4,
               "a{1} = Reshape({0}, odd) b{1} = Transpose(a{1}) c{1} = Reshape(b{1}, even) {1} = Transpose(c{1})",
               "u") +
         "y = Relu(u) }",
     "matmul rearrange relu", "its index arithmetic would be too long"},
    {"ManyParameters", square(fmt::format("t = Concat<axis = 0>({} x) y = Sub(t, t)", repeated(63, "x,"))),
     "concat sub", "too many parameters"},
};

class EachBoundary : public testing::TestWithParam<BoundaryCase> {};

TEST_P(EachBoundary, IsExplainedAndKeepsTheNumbers) {
  const BoundaryCase& test = GetParam();
  TextModel model(test.graph, test.precision);
  model.overrides = test.overrides;
  if (test.set_up != nullptr) test.set_up(model);
  EXPECT_EQ(model.groups(), test.groups);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, test.reason,
                      test.tensor.empty() ? model.reasons() : model.reason(test.tensor));
  EXPECT_LT(model.error(), test.precision == passes::Precision::model ? 1e-5 : 2e-3);
}

INSTANTIATE_TEST_SUITE_P(Fusion, EachBoundary, testing::ValuesIn(cases),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace weft::test
