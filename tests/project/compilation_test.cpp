#include <algorithm>

#include "models.h"
#include "project/points.h"
#include "project/report.h"

namespace weft::project {
namespace {

using Names = std::vector<std::string>;

const Target gpu = typical_gpu("sm_90");
const Document half{.settings = {.precision = passes::Precision::fp16, .dimensions = {{"batch", {64, 64}}}}};

TEST(Compilation, LeadsEveryNodeToAKernelOrAChange) {
  const CompilationPtr compilation = compile_for(perceptron(), {}, host_cpu());
  ASSERT_EQ(compilation->partition.groups.size(), 2);
  EXPECT_EQ(node_names(*compilation, 0), (Names{"first", "bias", "relu"}));
  EXPECT_EQ(problem_text(compilation->kernels[0]), "1×48×32");
  for (const Fate& fate : compilation->fates) EXPECT_TRUE(!fate.groups.empty() || !fate.changes.empty());
}

TEST(Compilation, TunesARangeAtPointsThatGrowByEqualFactors) {
  const Document ranged{.settings = {.dimensions = {{"batch", {1, 32}}}}};
  const auto batches = [&](const Target& target) {
    std::vector<int64_t> sizes;
    for (const CompilationPtr& point : other_points(*compile_for(perceptron(), ranged, target), ranged, {})) {
      sizes.push_back(point->graph.symbols.at(0)->value.integer);
    }
    return sizes;
  };
  EXPECT_EQ(batches(gpu), (std::vector<int64_t>{2, 3, 5, 7, 10, 15, 22, 32}));
  EXPECT_EQ(batches(host_cpu()), (std::vector<int64_t>{3, 8}));
}

TEST(Compilation, PacksAWeightAsMostPointsWould) {
  const Document ranged{.settings = {.precision = passes::Precision::fp16, .dimensions = {{"batch", {1, 4}}}}};
  std::vector<CompilationPtr> compilations = {compile_for(perceptron(), ranged, gpu)};
  for (const CompilationPtr& other : other_points(*compilations[0], ranged, {})) compilations.push_back(other);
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

TEST(Compilation, HonoursASplit) {
  const CompilationPtr compilation = compile_for(perceptron(), {.decisions = {.split = {"product"}}}, host_cpu());
  EXPECT_EQ(node_names(*compilation, 0), Names{"first"});
  EXPECT_TRUE(compilation->stale_decisions.empty());
}

TEST(Compilation, ListsAndDropsDecisionsThatNoLongerApply) {
  Document document{.model_hash = "older", .decisions = {.split = {"sum", "gone"}}};
  document.decisions.pins["no such key"] = {"old_kernel", {"rule_based"}};
  const CompilationPtr compilation = compile_for(perceptron(), document, host_cpu());
  ASSERT_EQ(compilation->stale_decisions.size(), 2);
  EXPECT_TRUE(mentions(compilation->stale_decisions[0], "`gone`"));
  EXPECT_TRUE(mentions(compilation->stale_decisions[1], "old_kernel"));

  const Document reconciled = reconcile(*compilation, document);
  EXPECT_EQ(reconciled.decisions, Decisions{.split = {"sum"}});
  EXPECT_EQ(reconciled.model_hash, "hash");
  EXPECT_EQ(reconciled.settings.target, "cpu");
  document.model_hash = "hash";
  EXPECT_EQ(reconcile(*compilation, document).decisions, document.decisions);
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

TEST(Report, FormatsNumbersWithUnits) {
  EXPECT_EQ(format_value(4.214, Unit::microseconds), "4.21 µs");
  EXPECT_EQ(format_value(999.7, Unit::microseconds), "1.00 ms");
  EXPECT_EQ(format_value(-25.04, Unit::microseconds), "-25.0 µs");
  EXPECT_EQ(format_value(226e6, Unit::bytes), "226 MB");
  EXPECT_EQ(format_value(12, Unit::bytes), "12 B");
}

TEST(Report, KeepsNamesAsTextInCsv) {
  const Table table{"t", "", {{"Name"}, {"Change", Unit::microseconds}}, {{"=1+1", -2.5}, {"a,\"b\"", {}}}};
  EXPECT_EQ(to_csv(table), "Name,Change (us)\r\n\"'=1+1\",-2.5\r\n\"a,\"\"b\"\"\",\r\n");
}

TEST(Report, KeepsNamesAsTextInHtml) {
  Model model = *perceptron();
  model.onnx.graph.nodes[0].name = "<b>bold</b>";
  const Document document{.model = "/<i>.onnx"};
  const CompilationPtr compilation = compile_for(std::make_shared<const Model>(model), document, host_cpu());
  const std::string html = html_report(*compilation, document, {.graph_svg = "<svg a=\"#\"/>"});
  EXPECT_TRUE(mentions(html, "&lt;b&gt;bold"));
  EXPECT_TRUE(mentions(html, "%3Csvg a=%22%23%22/%3E"));
  for (const char* markup : {"<b>", "<i>", "<svg"}) EXPECT_FALSE(mentions(html, markup));
}

}  // namespace
}  // namespace weft::project
