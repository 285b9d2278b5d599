#include <gtest/gtest.h>

#include "pipeline/text_model.h"

// For each kind of choice point, a model that has one at the tensor `t`: the groups and the numbers, on and off.

namespace weft::test {
namespace {

struct ChoiceCase {
  std::string name;
  std::string kind;
  std::string graph;
  std::string groups_on;
  std::string groups_off;
};

std::ostream& operator<<(std::ostream& stream, const ChoiceCase& test) { return stream << test.graph; }

const std::vector<ChoiceCase> cases = {
    {"APrologue", "fuse", "(float[8, 8] x) => (float y) { t = Exp(x) y = Softmax(t) }", "softmax", "exp softmax"},
    {"AnOperand", "fuse", "(float[8, 8] x, float[8, 8] w) => (float y) { t = Abs(x) y = MatMul(t, w) }", "matmul",
     "abs matmul"},
    {"AConcatenation", "concatenate_in_place", R"((float[8, 8] x, float[8, 8] w) => (float y) {
        a = Softmax(x) b = MatMul(x, w) t = Concat<axis = 0>(a, b) y = MatMul(t, w) })",
     "softmax matmul matmul", "softmax matmul concat matmul"},
    {"Siblings", "merge_siblings", R"((float[4, 8] x, float[8, 8] w, float[8, 8] w2) => (float y) {
        t = MatMul(x, w) b = MatMul(x, w2) y = Mul(t, b) })",
     "matmul_mul", "matmul matmul_mul"},
    {"AStem", "widen_convolutions",
     "(float[1, 3, 16, 16] x, float[8, 3, 4, 4] w) => (float t) { t = Conv<strides = [2, 2]>(x, w) }",
     "space_to_depth conv", "conv"},
    {"Upsampling", "fold_upsampling", R"((float[1, 8, 4, 4] x, float[8, 8, 3, 3] w) => (float t)
        <float[4] scales = {1, 1, 2, 2}> {
          u = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, , scales)
          t = Conv<pads = [1, 1, 1, 1]>(u, w) })",
     "conv_transpose", "resize conv"},
    {"ALongMaximum", "split_reductions", "(float[2, 4096] x) => (float t) { t = ReduceMax<axes = [1]>(x) }",
     "partial_reduce_max reduce_max", "reduce_max"},
    {"ALongNorm", "split_reductions",
     R"((float[2, 4096] x) => (float t) <float epsilon = {0.01}> {
        s = Mul(x, x) v = ReduceMean<axes = [-1]>(s) g = Add(v, epsilon) r = Sqrt(g) t = Div(x, r) })",
     "partial_moments moments normalise", "rms_norm"},
};

class EachChoice : public testing::TestWithParam<ChoiceCase> {};

TEST_P(EachChoice, IsRightBothWays) {
  const ChoiceCase& test = GetParam();
  TextModel model(test.graph);
  for (const bool on : {true, false}) {
    model.overrides.choices[test.kind]["t"] = on;
    EXPECT_EQ(model.groups(), on ? test.groups_on : test.groups_off);
    EXPECT_LT(model.error(), 1e-5) << on;
  }
}

INSTANTIATE_TEST_SUITE_P(Choices, EachChoice, testing::ValuesIn(cases),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace weft::test
