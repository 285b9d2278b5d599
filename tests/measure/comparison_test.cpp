#include "measure/comparison.h"

#include <algorithm>
#include <random>

#include "project/models.h"
#include "support/file.h"

namespace weft::project {
namespace {

/// A machine whose speed jumps between 1 and a third for stretches of turns, with jitter and rare long stalls.
class BusyMachine {
 public:
  Timer timer(double us) {
    return [this, us](double /*seconds*/) {
      if (chance(0.1)) load_ = chance(0.5) ? 3 : 1;
      return us * load_ * std::exp(std::normal_distribution(0.0, 0.05)(random_)) * (chance(0.05) ? 10 : 1);
    };
  }

 private:
  bool chance(double probability) { return std::bernoulli_distribution(probability)(random_); }

  std::mt19937 random_{7};
  double load_ = 1;
};

int count_verdicts(double us, Verdict wanted, double bias) {
  BusyMachine machine;
  int count = 0;
  for (int trial = 0; trial < 40; ++trial) {
    count += compare(machine.timer(us), machine.timer(100), {600, bias}).verdict() == wanted ? 1 : 0;
  }
  return count;
}

TEST(Comparison, IsRightOnABusyMachine) {
  EXPECT_GE(count_verdicts(100, Verdict::same, 0.03), 38);
  EXPECT_GE(count_verdicts(115, Verdict::slower, 0.03), 38);
  EXPECT_GE(count_verdicts(87, Verdict::faster, 0.03), 38);
}

TEST(Comparison, SaysHowFarItHasCome) {
  std::vector<ProgressReport> reports;
  const Progress progress([&](const ProgressReport& report) { reports.push_back(report); });
  const Timer steady = [](double /*seconds*/) { return 100.0; };
  EXPECT_EQ(compare(steady, steady, {.seconds = 0}, progress).pairs, 6);
  ASSERT_EQ(reports.size(), 6);
  for (int pairs = 1; pairs < 6; ++pairs) EXPECT_NEAR(reports[pairs].fraction, pairs / 6.0, 1e-9);
}

TEST(Comparison, TakesItsIntervalFromTheSignTest) {
  std::vector<std::pair<double, double>> pairs;
  for (int i = 1; i <= 20; ++i) pairs.emplace_back(100 + i, 100);
  // Of 20 fair coins, at most 2 fall one way with a chance of 0.0004, and at most 3 with one of 0.0026.
  const Comparison result = compare_pairs(pairs, 0);
  EXPECT_DOUBLE_EQ(result.low, 1.03);
  EXPECT_DOUBLE_EQ(result.high, 1.18);
  EXPECT_DOUBLE_EQ(result.ratio, 1.105);
  EXPECT_EQ(result.verdict(), Verdict::slower);
  EXPECT_EQ(compare_pairs(pairs, 0.05).verdict(), Verdict::same);
  EXPECT_FALSE(compare_pairs(pairs, 0.05).decided);
}

TEST(Comparison, ResolvesTwoPercentOnAQuietGpuAndSaysSo) {
  const double bias = bias_of(typical_gpu("sm_90"));
  const Comparison result = compare([](double) { return 100.0; }, [](double) { return 102.0; }, {600, bias});
  EXPECT_EQ(describe(result), "1.02× faster (1.01 to 1.03): 100 µs against 102 µs");
  EXPECT_EQ(result.pairs, 16);
}

TEST(Timeline, CountsSharedTimeOnceAndLeavesGapsOut) {
  // The second launch starts early and waits for the first. The fourth runs beside the third, after a gap.
  const std::vector<Span> timeline = {{0, 0, 10}, {1, 2, 15}, {2, 20, 40}, {3, 25, 30}};
  EXPECT_EQ(contributions(timeline), (std::vector<double>{10, 5, 15, 5}));
  EXPECT_EQ(lanes_of(timeline), (std::vector<int>{0, 1, 0, 1}));
  EXPECT_EQ(length_of(timeline), 40);
}

TEST(Timeline, TheFlameGraphAddsUpToTheRun) {
  ModelFile model = *perceptron();
  model.onnx.graph.nodes[0].scope = {"net", "first"};
  model.onnx.graph.nodes[4].scope = {"net"};
  const CompilationPtr compilation = compile_for(std::make_shared<const ModelFile>(model), {}, host_cpu());
  const project::Run run{.kernels = {{.name = "a", .us = 10}, {.name = "b", .us = 4}},
                         .timeline = {{0, 0, 10}, {1, 11, 15}}};
  const Frame root = flame_graph(*compilation, run);
  EXPECT_EQ(root.us, 15);
  ASSERT_EQ(root.children.size(), 2);
  EXPECT_EQ(root.children[0].us, 14);
  EXPECT_EQ(root.children[0].children.at(0).children.at(0).name, "a");
  EXPECT_EQ(root.children[0].children.at(1).group, 1);
  EXPECT_EQ(root.children[1].name, "between kernels");

  const Frame late = flame_graph(*compilation, {.kernels = run.kernels, .timeline = {{0, 3, 13}, {1, 13, 17}}});
  EXPECT_EQ(late.us, 17);
  ASSERT_EQ(late.children.size(), 2);
  EXPECT_EQ(late.children[0].name, "launch overhead");
  EXPECT_EQ(late.children[0].us, 3);
}

TEST(Roofline, RisesAboveEveryKernelThatIsMeasured) {
  Document document;
  const CompilationPtr compilation = compile_for(perceptron(), document, host_cpu());
  const ModelKernel& kernel = compilation->kernels[0];
  const Schedule schedule = choice_of(*compilation, document, 0).schedule;
  const std::string device = device_label(compilation->target);
  document.results.ceilings = Ceilings{device, 1e6, 1e6, 1e6, 1e6};
  document.results.kernels[kernel.key] = std::make_shared<const KernelResults>(
      KernelResults{device, {{schedule, Outcome::measured, "", {2}}}, {{"roofline", 5000.0, true}}});
  raise_ceilings(*compilation, document.results);
  const double bound = baselines_of(*compilation, document, 0).at(0).us.value_or(0);
  EXPECT_LE(bound, 2);
  EXPECT_NEAR(bound, 2, 1e-4);
  EXPECT_EQ(document.results.ceilings->bytes_per_second, 1e6) << "a kernel in the cache says nothing of memory";
}

TEST(Verdicts, TimingAKernelDoesNotTuneItAndMeasuringIsAfresh) {
  const TemporaryFolder folder;
  Session session({.cache = folder / "cache"});
  Document document{.settings = {.target = "cpu", .dimensions = {{"batch", {64, 64}}}}};
  const CompilationPtr compilation = compile_for(perceptron(), document, session.target_for(document).target);
  document.results = tune(session, *compilation, document, {.kernels = {0}, .chosen_only = true}).results;
  document.results = session.recall(*compilation, document);
  const Choice choice = choice_of(*compilation, document, 0);
  EXPECT_EQ(choice.basis, Basis::untuned);

  int measured = 0;
  tune(session, *compilation, document,
       {.kernels = {0}, .schedule = choice.schedule, .listener = [&](const TuneEvent&) { ++measured; }});
  EXPECT_EQ(measured, 1);
}

TEST(Sweep, TakesPowersOfTwoAcrossARange) {
  EXPECT_EQ(parse_sizes("3..20,100"), (std::vector<int64_t>{3, 4, 8, 16, 20, 100}));
  EXPECT_EQ(sweep_sizes(onnx::Extent::fixed(1)), (std::vector<int64_t>{1, 2, 4, 8}));
  EXPECT_TRUE(mentions(refusal([] { parse_sizes("1,0"); }), "at least 1"));
}

}  // namespace
}  // namespace weft::project
