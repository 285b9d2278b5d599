#include "advice/advice.h"

#include <algorithm>

#include "advice/findings.h"
#include "project/models.h"
#include "support/file.h"

namespace weft::project {
namespace {

using advice::Finding;

/// The first proposal of a kind, for a model whose every kernel took 10 µs.
Finding proposal(const Contender& model, const std::string& kind, const advice::Options& options = {}) {
  project::Run run{.median_us = 20};
  run.kernels.assign(model.compilation->kernel_of.size(), {.us = 10});
  for (const std::vector<Finding>& rivals : advice::proposals(model, run, options, host_cpu().processors)) {
    if (rivals.front().kind == kind) return rivals.front();
  }
  return {};
}

Document after(const Finding& finding, Document document) {
  finding.change.edit(document);
  return document;
}

Contender contender(const Document& document, const Target& target = host_cpu()) {
  return {compile_for(perceptron(), document, target), document};
}

TEST(Findings, ProposeToTakeBackSplitsTogether) {
  const Contender model = contender({.decisions = {.split = {"product", "sum"}}});
  const Finding finding = proposal(model, "split");
  EXPECT_EQ(finding.title, "Take back the split at `product` and 1 more");
  EXPECT_TRUE(after(finding, model.document).decisions.split.empty());
}

TEST(Findings, ProposeFloat16OnlyOnAGpuAndOnlyWithACheck) {
  EXPECT_EQ(proposal(contender({}), "precision").title, "");
  const Finding finding = proposal(contender({}, typical_gpu("sm_90")), "precision");
  EXPECT_TRUE(finding.change.narrows);
  EXPECT_EQ(after(finding, {}).settings.precision, passes::Precision::fp16);
}

TEST(Findings, ProposeToDropAnOutputThatForcesAStore) {
  const Contender model = contender({.settings = {.cut = {"product", "y"}}});
  EXPECT_EQ(after(proposal(model, "output"), model.document).settings.cut, std::vector<std::string>{"y"});
}

TEST(Findings, ProposeToTuneARangeWhereTheUsersInputsAre) {
  const Contender model = contender({.settings = {.dimensions = {{"batch", {1, 64}}}}});
  const advice::Options options{Data{.inputs = {{"x", graph::Array(DType::f32, {48, 32})}}}};
  const Finding finding = proposal(model, "tuning_point", options);
  EXPECT_EQ(after(finding, model.document).settings.dimensions.at("batch"), (onnx::Extent{1, 64, 48}));
}

TEST(Advice, ClaimsOnlyMeasuredGainsAndKeepsOnlyWhatIsFaster) {
  const TemporaryFolder folder;
  Session session({.cache = folder / "cache"});
  const Document document{.settings = {.target = "cpu", .dimensions = {{"batch", {256, 256}}}}};
  Contender model = contender(document, session.target_for(document).target);
  const Schedule naive = schedule_of(schedule::reference_candidate(model.compilation->kernels[0].workload, host_cpu()));
  model.document.decisions = pin(*model.compilation, {}, 0, naive);
  // With ceilings, it times no probes.
  model.document.results.ceilings = Ceilings{device_label(model.compilation->target), 1e12, 1e12};

  const advice::Advice found = advice::advise(session, model);
  EXPECT_EQ(found.results.runs.size(), 1);
  EXPECT_TRUE(std::ranges::is_partitioned(found.findings, [](const Finding& one) { return one.gain.has_value(); }));
  for (const Finding& finding : found.findings) {
    if (finding.gain) {
      EXPECT_LT(finding.gain->high, 1);
    }
  }
  const advice::Attempt attempt = try_finding(session, model, proposal(model, "pin"));
  ASSERT_TRUE(attempt.comparison);
  EXPECT_EQ(attempt.kept, attempt.comparison->verdict() == Verdict::faster);
  EXPECT_EQ(model.document.decisions.pins.empty(), attempt.kept);
}

}  // namespace
}  // namespace weft::project
