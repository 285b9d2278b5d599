#include <gtest/gtest.h>

#include <algorithm>

#include "pipeline/text_model.h"

// A GPU kernel's indices have 32 bits, and so do the simulator's. Values that need more must not pass through them.

namespace weft::test {
namespace {

using graph::Array;
using Integers = std::vector<int64_t>;

constexpr int64_t two_to_32 = int64_t{1} << 32;

Array int64s(const Integers& shape, const Integers& values) {
  Array array(DType::i64, shape);
  for (int64_t i = 0; i < array.size(); ++i) array.set(i, {values[i]});
  return array;
}

std::vector<double> elements(const Array& array) {
  std::vector<double> values(array.size());
  for (int64_t i = 0; i < array.size(); ++i) values[i] = array.real_at(i);
  return values;
}

bool has_wide_kernel(const TextModel& model) { return std::ranges::any_of(model.kernels(), &ir::Kernel::wide_indices); }

TextModel range_up_to_millions(int64_t step) {
  TextModel model(fmt::format(R"((float[n] x) => (int64 y)
      <int64 zero = {{0}}, int64 million = {{1000000}}, int64 step = {{{}}}> {{
        n = Size(x)
        limit = Mul(n, million)
        y = Range(zero, limit, step)
      }})",
                              step));
  model.ranges["n"] = {1, 4000};
  return model;
}

TEST(IndexWidth, ARangePasses2To31) {
  const Array y = range_up_to_millions(1000000).run()[0];
  ASSERT_EQ(y.size(), 4000);
  for (int64_t i = 0; i < y.size(); ++i) ASSERT_EQ(y.at(i).integer, i * 1000000);
}

TEST(IndexWidth, AnExtentIsAQuotientOfMoreThan2To31) {
  const Array y = range_up_to_millions(1700003).run()[0];
  ASSERT_EQ(y.size(), 2353);
  for (int64_t i = 0; i < y.size(); ++i) ASSERT_EQ(y.at(i).integer, i * 1700003);
}

TEST(IndexWidth, AProductOfExtentsBecomesAFloat) {
  TextModel model(R"((float[n] x) => (float y) {
      n = Size(x) square = Mul(n, n) cube = Mul(square, n) factor = Cast<to = 1>(cube) y = Mul(x, factor) })");
  model.ranges["n"] = {1, 2048};
  model.values["x"] = Array::of(DType::f32, {2048}, std::vector<double>(2048, 1));
  EXPECT_EQ(model.run()[0].real_at(5), 0x1p33);
}

TEST(IndexWidth, AGatherClampsAllOfAnIndex) {
  for (const std::string op : {"Gather", "GatherElements"}) {
    TextModel model("(float[5] x, int64[4] i) => (float y) { y = " + op + "(x, i) }");
    model.values = {{"x", Array::of(DType::f32, {5}, {10, 11, 12, 13, 14})},
                    {"i", int64s({4}, {two_to_32 + 3, -two_to_32 + 1, -2, two_to_32 / 2})}};
    EXPECT_EQ(elements(model.run()[0]), (std::vector<double>{14, 10, 13, 14})) << op;
    EXPECT_FALSE(has_wide_kernel(model));
  }
}

TEST(IndexWidth, OtherOperatorsOnLargeIndicesAgreeWithTheReference) {
  for (const char* nodes : {"y = ScatterElements(x, i, x)", "y = OneHot(i, depth, levels)",
                            "j = Unsqueeze(i, one) y = GatherND(x, j)", "j = Unsqueeze(i, one) y = ScatterND(x, j, x)",
                            "m = Unsqueeze(x, one) t = Mul(m, x) y = ReverseSequence(t, i)"}) {
    TextModel model(fmt::format(R"((float[4] x, int64[4] i) => (float y)
        <int64 depth = {{4}}, float[2] levels = {{0, 1}}, int64[1] one = {{1}}> {{ {} }})",
                                nodes));
    model.values["i"] = int64s({4}, {0, two_to_32 + 1, 2, -two_to_32 + 2});
    EXPECT_LT(model.error(), 1e-6) << nodes;
  }
}

TEST(IndexWidth, OrdinaryKernelsKeep32Bits) {
  TextModel model(R"((int64[b, s] ids, float[100, 64] w_table, float[64, 64] w) => (float y) {
      e = Gather(w_table, ids) h = MatMul(e, w) y = Softmax(h) })",
                  passes::Precision::fp16);
  model.ranges = {{"b", {1, 256}}, {"s", {1, 8192}}};
  EXPECT_FALSE(has_wide_kernel(model));
}

TEST(Booleans, AnyByteButZeroIsTrue) {
  for (const int64_t count : {3, 64}) {
    TextModel model(fmt::format(R"((bool[{0}] a, bool[{0}] b) => (float number, bool other, bool same) {{
        number = Cast<to = 1>(a) other = Not(a) same = Equal(a, b) }})",
                                count));
    Array a(DType::boolean, {count});
    Array b(DType::boolean, {count});
    std::ranges::fill(a.mutable_bytes(), std::byte{255});
    std::ranges::fill(b.mutable_bytes(), std::byte{2});
    model.values = {{"a", a}, {"b", b}};
    for (const Target& target : {model.target, host_cpu()}) {
      model.target = target;
      const std::vector<Array> outputs = model.run();
      EXPECT_EQ(elements(outputs[0]), std::vector<double>(count, 1));
      EXPECT_EQ(std::ranges::count(outputs[1].bytes(), std::byte{0}), count);
      EXPECT_EQ(std::ranges::count(outputs[2].bytes(), std::byte{1}), count);
    }
  }
}

}  // namespace
}  // namespace weft::test
