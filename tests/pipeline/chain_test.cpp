#include <gtest/gtest.h>

#include <algorithm>

#include "ir/rewrite.h"
#include "pipeline/text_model.h"
#include "support/cancellation.h"
#include "support/error.h"

// Long chains and wide operators. Compile time is linear if no kernel grows with the model, which is what these assert.

namespace weft::test {
namespace {

constexpr const char* constants = R"(<int64[4] order = {1, 2, 3, 0}, int64[4] pads = {0, 1, 0, 1}, int64[1] zero = {0},
    int64[1] one = {1}, int64[1] end = {35}, int64[2] whole = {4, 35}, int64[2] a = {10, 14}, int64[2] b = {7, 20}>)";

TextModel chain(int steps, const std::string& step, const std::string& last = "Identity(t{})") {
  return TextModel(fmt::format("(float[4, 35] x, float[35, 35] w) => (float y) {} {{ {} y = {} }}", constants,
                               repeated(steps, step).insert(0, "t0 = Identity(x) "),
                               fmt::format(fmt::runtime(last), steps)));
}

uint32_t largest_expression(const TextModel& model) {
  uint32_t largest = 0;
  for (const ir::Kernel& kernel : model.kernels()) {
    ir::visit_expressions(kernel.body, [&](const ir::Expr& expr) { largest = std::max(largest, expr->size); });
  }
  return largest;
}

void expect_small_and_right(const TextModel& model) {
  EXPECT_LT(largest_expression(model), 20000);
  EXPECT_LT(model.error(), 1e-5);
}

constexpr const char* shuffle = R"(l{0} = Reshape(t{0}, a) m{0} = Transpose(l{0}) n{0} = Reshape(m{0}, b)
                                   o{0} = Transpose(n{0}) t{1} = Reshape(o{0}, whole))";

TEST(Chains, OfGathers) { expect_small_and_right(chain(60, "t{1} = Gather(t{0}, order)")); }

TEST(Chains, OfGatheredIndices) {
  expect_small_and_right(TextModel(fmt::format("(float[4] x, int64[4] t0) => (float y) {} {{ {} y = Gather(x, t61) }}",
                                               constants, repeated(61, "t{1} = Gather(order, t{0})"))));
}

TEST(Chains, OfPadsAndSlices) {
  for (const std::string mode : {"reflect", "edge", "constant"}) {
    expect_small_and_right(
        chain(40, "p{0} = Pad<mode = \"" + mode + "\">(t{0}, pads) t{1} = Slice(p{0}, zero, end, one)"));
  }
}

TEST(Chains, OfRolls) {
  expect_small_and_right(chain(40, R"(head{0} = Slice(t{0}, zero, one, one) tail{0} = Slice(t{0}, one, end, one)
                                      t{1} = Concat<axis = 1>(tail{0}, head{0}))"));
}

TEST(Chains, OfShuffles) { expect_small_and_right(chain(12, shuffle)); }

TEST(Chains, OfShufflesBeforeAMatmul) { expect_small_and_right(chain(12, shuffle, "MatMul(t{}, w)")); }

TEST(Chains, OfShufflesInAnEpilogue) {
  expect_small_and_right(
      TextModel(fmt::format("(float[4, 35] x, float[35, 35] w) => (float t12) {} {{ t0 = MatMul(x, w) {} }}", constants,
                            repeated(12, R"(l{0} = Reshape(t{0}, a) m{0} = Transpose(l{0}) n{0} = Neg(m{0})
                                            t{1} = Reshape(n{0}, whole))"))));
}

TEST(WideOperators, StayWithinTheLimitOnKernelParameters) {
  constexpr int count = 700;
  for (const char* op : {"Concat<axis = 0>", "Sum"}) {
    const TextModel model(fmt::format("({} float[3] last) => (float y) {{ y = {}({} last) }}",
                                      repeated(count, "float[3] x{0},"), op, repeated(count, "x{0},")));
    for (const ir::Kernel& kernel : model.kernels()) EXPECT_LE(kernel.globals.size() * sizeof(void*), 4096) << op;
    EXPECT_LT(model.error(), 1e-5) << op;
  }
}

TEST(WideOperators, SoDoesATreeOfSums) {
  std::string sums;
  for (int i = 1023; i > 0; --i) sums += fmt::format("t{} = Add(t{}, t{}) ", i, 2 * i, 2 * i + 1);
  std::string leaves;
  for (int i = 1024; i < 2048; ++i) leaves += fmt::format("{}float[3] t{}", i > 1024 ? ", " : "", i);
  const TextModel model(fmt::format("({}) => (float t1) {{ {} }}", leaves, sums));
  const std::vector<ir::Kernel> kernels = model.kernels();
  for (const ir::Kernel& kernel : kernels) EXPECT_LE(kernel.globals.size() * sizeof(void*), 4096);
  EXPECT_LT(model.error(), 1e-5);
}

TEST(Chains, CompilingCanBeCancelled) {
  const graph::Graph graph = chain(2, shuffle).optimised();
  const Progress progress;
  const CancellationScope scope(progress);
  progress.cancel();
  try {
    passes::run(graph, {});
    ADD_FAILURE() << "the passes ran to their end";
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::cancelled);
  }
}

}  // namespace
}  // namespace weft::test
