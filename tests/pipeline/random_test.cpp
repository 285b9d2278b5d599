#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <sstream>

#include "graph/evaluate.h"
#include "passes/pipeline.h"
#include "pipeline/random_graph.h"
#include "schedule/harness.h"
#include "support/error.h"
#include "support/file.h"

// Random graphs, optimised, fused and scheduled at random, against the reference evaluator on the graph as it was.
// WEFT_SEEDS="FIRST COUNT" runs other seeds.

namespace weft::test {
namespace {

using graph::Array;

/// The worst error of an element, relative to its size or to 1.
double worst_error(const Array& actual, const Array& expected) {
  double worst = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double error = std::abs(actual.real_at(i) - expected.real_at(i)) / (1 + std::abs(expected.real_at(i)));
    if (std::isnan(error)) return error;
    worst = std::max(worst, error);
  }
  return worst;
}

class Trial {
 public:
  Trial(uint32_t seed, Family family) : random_(seed), original_(random_graph(seed, family)) {
    symbols_ = {{"n", 1 + random_() % 11}};
    if (family == Family::ranges) symbols_["m"] = 1 + random_() % 11;
    for (const graph::Port& port : original_.inputs) {
      const graph::Tensor& input = original_[port.tensor];
      inputs_.push_back(Array::random(input.type, ir::values_of(input.shape, symbols_), random_()));
    }
    options_.precision = random_() % 2 == 0 ? passes::Precision::model : passes::Precision::fp16;
    if (family == Family::float16) options_.precision = passes::Precision::fp16;
    options_.optimise = random_() % 8 != 0;
    log_ = fmt::format("seed {}", seed);
    for (const auto& [name, value] : symbols_) log_ += fmt::format(", {} = {}", name, value);
    log_ += "\n";
  }

  void interpret() {
    optimise(random_() % 2 == 0);
    compare(graph::evaluate(optimised_, inputs_));
  }

  void compile_for(const Target& target) {
    optimise(target.is_gpu());
    fusion::Overrides overrides;
    for (const graph::Operator& op : optimised_.operators) {
      const auto draw = random_() % 16;
      if (draw > 1) continue;
      (draw == 0 ? overrides.split : overrides.fuse).insert(optimised_[op.output].name);
      log_ += fmt::format("{} {}\n", draw == 0 ? "split" : "fuse", optimised_[op.output].name);
    }
    const script::Registry& registry = script::Registry::built_in();
    const fusion::Partition partition = fusion::partition(optimised_, target, registry, overrides);
    const auto choose = [&](const schedule::Workload& workload) { return candidate_for(workload, target); };
    const plan::Build build = plan::build(optimised_, partition, target, registry, choose);
    compare(schedule::test::run(optimised_, build, {.target = target, .symbols = symbols_, .inputs = inputs_}));
  }

  const std::string& log() const { return log_; }

 private:
  void optimise(bool gpu) {
    options_.gpu = gpu;
    optimised_ = passes::run(original_, options_);
    log_ += to_string(optimised_);
  }

  schedule::Candidate candidate_for(const schedule::Workload& workload, const Target& target) {
    const script::Registry& registry = script::Registry::built_in();
    std::vector<schedule::Candidate> candidates = schedule::candidates(workload, target, registry);
    std::erase_if(candidates, [](const schedule::Candidate& candidate) { return !candidate.rejection.empty(); });
    schedule::Candidate chosen = candidates.at(random_() % 3 == 0 ? 0 : random_() % candidates.size());
    log_ += fmt::format("{}: {}\n", workload.name, to_string(chosen));
    try {
      schedule::lower(workload, chosen, target, registry);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::unsupported) throw;
      chosen = candidates[0];
      log_ += fmt::format("  but {}, so {}\n", error.what(), to_string(chosen));
    }
    return chosen;
  }

  void compare(const std::vector<Array>& actual) const {
    const std::vector<Array> expected = graph::evaluate(original_, inputs_);
    const double tolerance = options_.precision == passes::Precision::fp16 ? 3e-2 : 1e-4;
    ASSERT_EQ(actual.size(), expected.size()) << log_;
    for (size_t i = 0; i < actual.size(); ++i) {
      ASSERT_EQ(actual[i].shape(), expected[i].shape()) << log_;
      ASSERT_LE(worst_error(actual[i], expected[i]), tolerance) << "output " << i << " of " << log_;
    }
  }

  std::mt19937 random_;
  graph::Graph original_;
  graph::Graph optimised_;
  passes::Options options_;
  ir::SymbolValues symbols_;
  std::vector<Array> inputs_;
  std::string log_;
};

void for_seeds(uint32_t first, uint32_t count, const std::function<void(Trial&)>& check,
               Family family = Family::mixed) {
  if (const std::string seeds = environment_variable("WEFT_SEEDS"); !seeds.empty()) {
    std::istringstream(seeds) >> first >> count;
  }
  for (uint32_t seed = first; seed < first + count; ++seed) {
    Trial trial(seed, family);
    try {
      check(trial);
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what() << "\nin " << trial.log();
    }
  }
}

TEST(RandomGraphs, KeepTheirValuesThroughThePasses) {
  for_seeds(0, 300, [](Trial& trial) { trial.interpret(); });
}

TEST(RandomGraphs, RunOnTheCpu) {
  for_seeds(1000, 12, [](Trial& trial) { trial.compile_for(host_cpu()); });
}

TEST(RandomGraphs, RunOnASimulatedHopper) {
  for_seeds(2000, 60, [](Trial& trial) { trial.compile_for(schedule::test::small_hopper()); });
}

TEST(RandomGraphs, RunOnASimulatedAmpere) {
  for_seeds(3000, 20, [](Trial& trial) { trial.compile_for(typical_gpu("sm_80", Backend::sim)); });
}

class RandomFamilies : public testing::TestWithParam<Family> {};

TEST_P(RandomFamilies, KeepTheirValuesThroughThePasses) {
  for_seeds(
      0, 100, [](Trial& trial) { trial.interpret(); }, GetParam());
}

TEST_P(RandomFamilies, RunOnTheCpu) {
  for_seeds(
      1000, 3, [](Trial& trial) { trial.compile_for(host_cpu()); }, GetParam());
}

TEST_P(RandomFamilies, RunOnASimulatedHopper) {
  for_seeds(
      2000, 30, [](Trial& trial) { trial.compile_for(schedule::test::small_hopper()); }, GetParam());
}

INSTANTIATE_TEST_SUITE_P(Float16, RandomFamilies, testing::Values(Family::float16));
INSTANTIATE_TEST_SUITE_P(Ranges, RandomFamilies, testing::Values(Family::ranges));
INSTANTIATE_TEST_SUITE_P(Chains, RandomFamilies, testing::Values(Family::chain));

}  // namespace
}  // namespace weft::test
