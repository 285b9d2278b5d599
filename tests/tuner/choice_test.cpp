#include <algorithm>

#include "compiler/points.h"
#include "project/models.h"
#include "tuner/packing.h"

namespace weft::project {
namespace {

const Target gpu = typical_gpu("sm_90");
const Document half{.settings = {.precision = passes::Precision::fp16, .dimensions = {{"batch", {64, 64}}}}};

TEST(Choice, PacksAWeightAsMostPointsWould) {
  const Document ranged{.settings = {.precision = passes::Precision::fp16, .dimensions = {{"batch", {1, 4}}}}};
  std::vector<CompilationPtr> compilations = {compile_for(perceptron(), ranged, gpu)};
  for (const CompilationPtr& other : other_points(*compilations[0], ranged.settings, {}, {}))
    compilations.push_back(other);
  const KernelId last = compilations[0]->kernel_of.back();
  std::vector<TunedPoint> points;
  for (const CompilationPtr& compilation : compilations) {
    const std::vector<Trial> trials = trials_of(*compilation, ranged, last);
    const std::string wanted = points.empty() ? "matmul_simt" : "matmul_wgmma";
    const auto found = std::ranges::find(trials, wanted, [](const Trial& trial) { return trial.schedule.name; });
    points.push_back({compilation.get(), ranged});
    points.back().document.results.chosen[compilation->kernels[last].key] = found->schedule;
  }
  share_packing(points);
  for (const TunedPoint& point : points)
    EXPECT_EQ(choice_of(*point.compilation, point.document, last).schedule.name, "matmul_wgmma");
}

TEST(Choice, PrefersAPinToTheResultsAndThoseToTheDefault) {
  Document document = half;
  const CompilationPtr compilation = compile_for(perceptron(), document, gpu);
  const std::vector<Trial> trials = trials_of(*compilation, document, 0);
  EXPECT_EQ(choice_of(*compilation, document, 0).schedule, trials[0].schedule);

  const std::string& key = compilation->kernels[0].key;
  document.results.chosen[key] = trials[1].schedule;
  document.results.kernels[key] = std::make_shared<const KernelResults>(
      KernelResults{device_label(gpu), {{trials[1].schedule, Outcome::measured, "", {3, 2, 4}}}});
  EXPECT_EQ(choice_of(*compilation, document, 0).basis, Basis::tuned);
  EXPECT_EQ(choice_of(*compilation, document, 0).time->median, 3);

  document.decisions = pin(*compilation, document.decisions, 0, trials[2].schedule);
  EXPECT_EQ(choice_of(*compilation, document, 0).schedule, trials[2].schedule);
  EXPECT_FALSE(choice_of(*compilation, document, 0).time);
  EXPECT_TRUE(mentions(refusal([&] { pin(*compilation, {}, 0, {"unheard_of"}); }), "unheard_of"));
  Schedule misspelt = trials[0].schedule;
  misspelt.choices.emplace_back("rwos", 64);
  EXPECT_TRUE(mentions(refusal([&] { pin(*compilation, {}, 0, misspelt); }), "no parameter `rwos`"));
}

TEST(Choice, ShowsNoTimeFromAnotherDevice) {
  Document document = half;
  const CompilationPtr compilation = compile_for(perceptron(), document, gpu);
  const Schedule untuned = choice_of(*compilation, document, 0).schedule;
  document.results.kernels[compilation->kernels[0].key] =
      std::make_shared<const KernelResults>(KernelResults{"another GPU", {{untuned, Outcome::measured, "", {3}}}});
  EXPECT_FALSE(choice_of(*compilation, document, 0).time);
}

TEST(Choice, ShowsAGpuCandidateWithoutAGpu) {
  const CompilationPtr compilation = compile_for(perceptron(), half, gpu);
  const Schedule schedule = choice_of(*compilation, half, 1).schedule;
  const CandidateView view = view_candidate(*compilation, 1, schedule);
  EXPECT_TRUE(mentions(view.script, schedule.name));
  EXPECT_TRUE(mentions(view.source, "__global__"));
  EXPECT_TRUE(mentions(view.launch, "threads"));
}

TEST(Runs, MatchKernelsByTheirNodes) {
  const project::Run before{
      .kernels = {{"ab", {"a", "b"}, "", 5}, {"c", {"mask", "c"}, "", 2}, {"d", {"mask", "d"}, "", 1}}};
  const project::Run after{
      .kernels = {{"a", {"a"}, "", 4}, {"b", {"b"}, "", 4}, {"c", {"mask", "c"}, "", 1}, {"d", {"mask", "d"}, "", 1}}};
  const std::vector<MatchedKernels> matches = compare_runs(before, after);
  ASSERT_EQ(matches.size(), 3);
  EXPECT_EQ(matches[0].after, (std::vector<size_t>{0, 1}));
  EXPECT_EQ(matches[0].after_us - matches[0].before_us, 3);
  EXPECT_EQ(matches[1].before, std::vector<size_t>{1});
  EXPECT_EQ(matches[1].after, std::vector<size_t>{2});
}

}  // namespace
}  // namespace weft::project
