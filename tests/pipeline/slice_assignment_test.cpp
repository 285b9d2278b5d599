#include <gtest/gtest.h>

#include <numeric>

#include "pipeline/text_model.h"

namespace weft::test {
namespace {

std::vector<double> counting(int64_t count, double first) {
  std::vector<double> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

std::vector<double> result_of(const TextModel& model) {
  const graph::Array result = model.run()[0];
  std::vector<double> values(result.size());
  for (int64_t i = 0; i < result.size(); ++i) values[i] = result.real_at(i);
  return values;
}

/// Scatters 10, 11, 12 and 13 into a matrix of 2 by 4 that counts from 0.
TextModel scatter_of_four(const std::string& indices) {
  TextModel model(fmt::format(
      "(float[2, 4] x, float[2, 2] u) => (float y) <int64[2, 2, 2] at = {{{}}}> {{ y = ScatterND(x, at, u) }}",
      indices));
  model.values = {{"x", graph::Array::of(DType::f32, {2, 4}, counting(8, 0))},
                  {"u", graph::Array::of(DType::f32, {2, 2}, counting(4, 10))}};
  return model;
}

struct GridCase {
  std::string indices;
  bool is_grid;
  std::vector<double> result;
};

TEST(SliceAssignment, TakesOnlyIndicesThatFormAGrid) {
  const std::vector<GridCase> cases = {
      {"0,1, 0,2, 1,1, 1,2", true, {0, 10, 11, 3, 4, 12, 13, 7}},
      {"0,0, 0,3, 1,0, 1,3", true, {10, 1, 2, 11, 12, 5, 6, 13}},
      {"0,1, 1,1, 0,2, 1,2", true, {0, 10, 12, 3, 4, 11, 13, 7}},     // transposed
      {"1,0, 1,1, 1,0, 1,1", true, {0, 1, 2, 3, 12, 13, 6, 7}},       // the last of equal indices wins
      {"0,3, 0,4, 1,3, 1,4", true, {0, 1, 2, 10, 4, 5, 6, 12}},       // past the end
      {"0,-1, 0,0, 1,-1, 1,0", false, {11, 1, 2, 10, 13, 5, 6, 12}},  // from both ends
      {"-1,-3, -1,-2, -1,-3, -1,-2", true, {0, 1, 2, 3, 4, 12, 13, 7}},
      {"0,0, 0,1, 1,1, 1,2", false, {10, 11, 2, 3, 4, 12, 13, 7}},  // sheared
      {"0,2, 0,1, 1,2, 1,1", false, {0, 11, 10, 3, 4, 13, 12, 7}},  // backwards
      {"0,0, 0,1, 1,0, 1,3", false, {10, 11, 2, 3, 12, 5, 6, 13}},
  };
  for (const GridCase& test : cases) {
    const TextModel model = scatter_of_four(test.indices);
    EXPECT_EQ(model.groups() == "assign", test.is_grid) << test.indices;
    EXPECT_EQ(result_of(model), test.result) << test.indices;
  }
}

TEST(SliceAssignment, FollowsARangeOfLengthsAndFuses) {
  // x[1::2] = -x[1::2], and then a ReLU.
  TextModel model(R"((float[n, 2] x) => (float y)
      <int64 zero = {0}, int64 unit = {1}, int64[1] one = {1}, int64[1] two = {2}, int64[1] first = {0}, int64[1] end = {9999}> {
        shape = Shape(x) length = Gather(shape, zero) all = Range(zero, length, unit) odd = Slice(all, one, end, first, two)
        at = Unsqueeze(odd, one) rows = Slice(x, one, end, first, two) u = Neg(rows) s = ScatterND(x, at, u) y = Relu(s) })");
  model.ranges["n"] = {1, 100, 5};
  EXPECT_EQ(model.groups(), "neg_assign_relu");
  model.values = {{"x", graph::Array::of(DType::f32, {5, 2}, counting(10, -5))}};
  EXPECT_EQ(result_of(model), (std::vector<double>{0, 0, 3, 2, 0, 0, 0, 0, 3, 4}));
}

}  // namespace
}  // namespace weft::test
