#include "fusion/chain.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "schedule/harness.h"
#include "schedule/links.h"

namespace weft::schedule::test {
namespace {

using graph::TensorId;

/// A model in which every tensor that `link` gives is chained.
class Chained : public Model {
 public:
  explicit Chained(DType type = DType::f16) : type_(type) {}

  /// An image that a kernel has stored, and which so is channels-last.
  TensorId image(const ir::Shape& shape) {
    const TensorId x = build.unary(ir::Op::neg, input(type_, shape));
    overrides_.split.insert(build[x].name);
    return x;
  }

  TensorId dense(TensorId x, int64_t outputs, int64_t size = 1, int64_t stride = 1) {
    return convolve(x, weight(type_, {outputs, channels_of(x), size, size}, 0.2), stride, size / 2);
  }

  TensorId depthwise(TensorId x, int64_t size, int64_t stride = 1, int64_t dilation = 1) {
    const int64_t channels = channels_of(x);
    return convolve(x, weight(type_, {channels, 1, size, size}, 0.3), stride, size / 2 * dilation, channels, dilation);
  }

  TensorId biased(TensorId x) { return build.binary(ir::Op::add, x, weight(type_, {channels_of(x), 1, 1})); }

  TensorId link(TensorId x) {
    overrides_.choices[fusion::chain_choice][build[x].name] = true;
    return x;
  }

  TensorId activated(TensorId x) { return link(relu(biased(x))); }

  /// Runs up to `count` candidates of the chain's template, and its rule-based kernel.
  void expect_right(size_t stages, size_t count, const Trial& trial = {}) const {
    const fusion::Partition partition = fusion::partition(graph, trial.target, trial.registry, overrides_);
    const auto size_of_group = [](const fusion::Group& group) { return group.members.size(); };
    const Workload chain = extract(graph, partition, std::ranges::max(partition.groups, {}, size_of_group));
    ASSERT_EQ(stages_of(chain).size(), stages) << partition.boundaries.back().reason;
    std::vector<Candidate> live = candidates(chain, trial.target, trial.registry);
    std::erase_if(live, [](const Candidate& x) { return !x.rejection.empty() || x.schedule != "chain_mma"; });
    ASSERT_FALSE(live.empty());
    std::vector<Candidate> tried = {reference_candidate(chain, trial.target)};
    for (size_t i = 0; i < live.size(); i += (live.size() + count - 1) / count) tried.push_back(live[i]);

    const std::vector<graph::Array> expected = expected_of(graph, trial);
    for (const Candidate& candidate : tried) {
      const auto choose = [&](const Workload& workload) {
        return workload.key == chain.key ? candidate : reference_candidate(workload, trial.target);
      };
      const plan::Build plan = plan::build(graph, partition, trial.target, trial.registry, choose);
      const std::vector<graph::Array> actual = run(graph, plan, trial);
      for (size_t i = 0; i < actual.size(); ++i) {
        EXPECT_LT(graph::relative_error(actual[i], expected[i]), type_ == DType::f16 ? 1e-3 : 8e-3)
            << to_string(candidate);
      }
    }
  }

 private:
  int64_t channels_of(TensorId x) const { return build[x].shape[1].as_integer().value_or(0); }

  DType type_;
  fusion::Overrides overrides_;
};

TEST(Chain, RunsAnInvertedResidual) {
  Chained m;
  const TensorId x = m.image({2, 24, 13, 11});
  const TensorId filtered = m.activated(m.depthwise(m.activated(m.dense(x, 80)), 3));
  m.output(m.build.binary(ir::Op::add, m.biased(m.dense(filtered, 24)), x));
  m.expect_right(3, 6);
}

TEST(Chain, TakesStridesDilationsAndOddChannels) {
  for (const auto& [size, stride, dilation] : {std::array{3, 2, 1}, {5, 1, 1}, {3, 1, 2}, {2, 3, 1}}) {
    Chained m;
    const TensorId expanded = m.activated(m.dense(m.image({1, 16, 15, 19}), 37));
    m.output(m.dense(m.activated(m.depthwise(expanded, size, stride, dilation)), 35));
    m.expect_right(3, 2);
  }
}

TEST(Chain, EndsWithADepthwiseStage) {
  for (const int64_t channels : {104, 45}) {
    Chained m(DType::bf16);
    m.output(m.biased(m.depthwise(m.activated(m.dense(m.image({1, 40, 9, 10}), channels)), 3)));
    m.expect_right(2, 3);
  }
}

TEST(Chain, StartsWithADepthwiseStage) {
  Chained m;
  m.output(m.dense(m.activated(m.depthwise(m.image({2, 72, 11, 18}), 3, 2)), 16));
  m.expect_right(2, 3);
}

TEST(Chain, RunsABottlenecksTail) {
  for (const int64_t stride : {1, 2}) {
    Chained m;
    const TensorId wide = m.dense(m.activated(m.dense(m.image({1, 24, 11 * stride, 9 * stride}), 40, 3, stride)), 104);
    m.output(m.relu(m.build.binary(ir::Op::add, m.biased(wide), m.input(DType::f16, m.build[wide].shape))));
    m.expect_right(2, 4);
  }
}

TEST(Chain, AddsAResidualBetweenItsStagesAndStoresTheSum) {
  for (const int64_t size : {1, 3}) {
    Chained m;
    const TensorId wide = m.biased(m.dense(m.image({2, 24, 7, 9}), 104, size));
    const TensorId sum = m.link(m.relu(m.build.binary(ir::Op::add, wide, m.image({2, 104, 7, 9}))));
    m.output(m.relu(m.biased(m.dense(sum, 24))));
    m.output(m.build.reduce(ir::Op::add, sum, {1}, false));
    m.expect_right(2, 3);
  }
}

TEST(Chain, RunsAPerceptronOverARangeOfRows) {
  Chained m;
  const TensorId x = m.input(DType::f16, {ir::symbol("rows", {1, 200}, 100), 48});
  const TensorId hidden = m.build.matmul(x, m.weight(DType::f16, {48, 168}, 0.2));
  const TensorId active = m.link(m.relu(m.build.binary(ir::Op::add, hidden, m.weight(DType::f16, {168}))));
  m.output(m.build.binary(ir::Op::add, m.build.matmul(active, m.weight(DType::f16, {168, 48}, 0.2)), x));
  for (const int64_t rows : {1, 131}) m.expect_right(2, 4, {.symbols = {{"rows", rows}}});
}

TEST(Chain, TakesRangesOfImagesOnSm80) {
  Chained m;
  const TensorId x =
      m.image({ir::symbol("n", {1, 4}, 2), 16, ir::symbol("h", {1, 64}, 16), ir::symbol("w", {1, 64}, 16)});
  m.output(m.dense(m.activated(m.depthwise(m.activated(m.dense(x, 64)), 3, 2)), 8));
  const Target target = typical_gpu("sm_80", Backend::sim);
  m.expect_right(3, 2, {.target = target, .symbols = {{"n", 3}, {"h", 1}, {"w", 2}}});
  m.expect_right(3, 2, {.target = target, .symbols = {{"n", 1}, {"h", 19}, {"w", 17}}});
}

TEST(Chain, RunsAlongALine) {
  Chained m;
  const TensorId expanded = m.activated(m.dense(m.image({2, 16, 1, 150}), 48));
  const TensorId filtered =
      m.build.convolution(expanded, m.weight(DType::f16, {48, 1, 1, 7}, 0.3), {{1, 2}, {1, 3}, {0, 9}, {0, 4}, 48});
  m.output(m.dense(m.activated(filtered), 24));
  m.expect_right(3, 4);
}

// The template computes 32 channels where there are 5, and x log |x| makes NaN of the others' zeros.
TEST(Chain, KeepsPaddedChannelsOutOfItsSums) {
  Chained m;
  const auto inverted = [&](TensorId x) {
    return m.link(m.build.elementwise("invert", DType::f16, {x}, [](const std::vector<ir::Expr>& in) {
      return ir::unary(ir::Op::log, ir::unary(ir::Op::abs, in[0])) * in[0];
    }));
  };
  m.output(m.dense(inverted(m.depthwise(inverted(m.dense(m.image({1, 8, 5, 5}), 5)), 3)), 8));
  m.expect_right(3, 1);
}

}  // namespace
}  // namespace weft::schedule::test
