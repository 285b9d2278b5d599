#include "compiler/points.h"
#include "project/models.h"

namespace weft::project {
namespace {

using Names = std::vector<std::string>;

const Target gpu = typical_gpu("sm_90");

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
    for (const CompilationPtr& point :
         other_points(*compile_for(perceptron(), ranged, target), ranged.settings, {}, {})) {
      sizes.push_back(point->graph.symbols.at(0)->value.integer);
    }
    return sizes;
  };
  EXPECT_EQ(batches(gpu), (std::vector<int64_t>{2, 3, 5, 7, 10, 15, 22, 32}));
  EXPECT_EQ(batches(host_cpu()), (std::vector<int64_t>{3, 8}));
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

}  // namespace
}  // namespace weft::project
