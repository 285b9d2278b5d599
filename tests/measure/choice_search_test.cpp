#include "measure/choice_search.h"

#include "project/models.h"
#include "support/file.h"

namespace weft::project {
namespace {

/// Two layers, each the product of two matmuls of one input, and then a softmax of absolute values.
ModelPtr gated_layers() {
  ModelFile model{"/models/gated.onnx", "gated", {.ir_version = 8, .opsets = {{"", 17}}}};
  onnx::Body& graph = model.onnx.graph;
  const auto add = [&](const std::string& type, std::vector<std::string> inputs, const std::string& output) {
    graph.nodes.push_back({.name = output, .type = type, .inputs = std::move(inputs), .outputs = {output}});
  };
  for (const int layer : {0, 1}) {
    const auto name = [&](const char* stem) { return fmt::format("{}{}", stem, layer); };
    for (const char* weight : {"wa", "wb"}) {
      const auto values = graph::Array::random(DType::f32, {16, 16}, graph.initializers.size(), 0.2);
      graph.initializers.push_back({name(weight), 1, {16, 16}, values});
    }
    add("MatMul", {name("x"), name("wa")}, name("a"));
    add("MatMul", {name("x"), name("wb")}, name("b"));
    add("Mul", {name("a"), name("b")}, name("m"));
    add("Softmax", {name("m")}, fmt::format("x{}", layer + 1));
  }
  graph.inputs = {{"x0", DType::f32, "f32", {{{4, ""}, {16, ""}}}}};
  graph.outputs = {{"x2", DType::f32, "f32", {{{4, ""}, {16, ""}}}}};
  return std::make_shared<const ModelFile>(std::move(model));
}

std::string families_text(const Compilation& compilation) {
  std::string text;
  for (const ChoiceFamily& family : choice_families(compilation)) {
    text += family.kind + (family.on ? " on" : " off");
    for (const std::string& tensor : family.tensors) text += " " + tensor;
    text += ";";
  }
  return text;
}

class ChoicePoints : public testing::Test {
 protected:
  /// Gives the merged matmul a time far above any that is measured, so that it is the first to be tried.
  ChoicePoints() {
    Document document{.model = folder / "gated.onnx", .settings = {.target = "cpu"}};
    const CompilationPtr compilation = compile_for(gated_layers(), document, session.target_for(document).target);
    for (const ModelKernel& kernel : compilation->kernels) {
      const Trial trial{
          schedule_of(kernel.candidates.front()), Outcome::measured, "", {kernel.name == "matmul" ? 1e5 : 1}};
      document.results.kernels[kernel.key] =
          std::make_shared<const KernelResults>(KernelResults{device_label(compilation->target), {trial}});
    }
    model = {compilation, document};
  }

  /// Makes one trial, which the judge finds to take `ratio` times as long.
  std::vector<ChoiceTrial> search(double ratio, double seconds = 30) {
    Tuning tuning;
    const auto judge = [&](const Contender&, const Contender&) {
      return Comparison{ratio, ratio - 0.05, ratio + 0.05, 100, 16, true};
    };
    search_choices(session, model, seconds, 1, judge, tuning);
    return choice_trials_of(*model.compilation, model.document);
  }

  std::string recompiled(const Document& document) const {
    return families_text(*compile(model.compilation->import, document, model.compilation->target));
  }

  TemporaryFolder folder;
  Session session{{.cache = folder / "cache"}};
  Contender model;
};

TEST_F(ChoicePoints, RepeatsOfALayerAreOneFamily) {
  EXPECT_EQ(families_text(*model.compilation), "merge_siblings on a0 a1;fuse on m1 m0;");
}

TEST_F(ChoicePoints, AGainIsKeptSavedAndCached) {
  const std::vector<ChoiceTrial> trials = search(0.8);
  ASSERT_EQ(trials.size(), 1U);
  EXPECT_EQ(title_of(trials[0]), "merge_siblings off at `a0` and 1 more");
  EXPECT_TRUE(mentions(outcome_of(trials[0]), "Kept: the model is 1.25× faster"));
  EXPECT_TRUE(mentions(families_text(*model.compilation), "merge_siblings off a0 a1;"));

  save_document(model.document, folder / "gated.weftproj");
  const Document opened = open_document(folder / "gated.weftproj");
  EXPECT_EQ(opened.results.choices, model.document.results.choices);
  EXPECT_TRUE(mentions(recompiled(opened), "merge_siblings off"));

  const Compilation& compilation = *model.compilation;
  Document fresh{.settings = opened.settings};
  fresh.results = recall_choices(session, *compilation.import, fresh, compilation.target);
  EXPECT_EQ(fresh.results.choices, opened.results.choices);

  Document locked{.settings = opened.settings, .results = {.chosen = opened.results.chosen}};
  EXPECT_TRUE(recall_choices(session, *compilation.import, locked, compilation.target).choices.empty());

  Document narrow = opened;
  narrow.settings.precision = passes::Precision::fp16;
  EXPECT_TRUE(mentions(recompiled(narrow), "merge_siblings on")) << "a gain holds only where it was measured";

  Document overruled = opened;
  choose(compilation, "merge_siblings=on", Reach::here, overruled.decisions);
  EXPECT_TRUE(mentions(recompiled(overruled), "merge_siblings on a0 a1;"));
}

TEST_F(ChoicePoints, ATieIsNotKept) {
  const CompilationPtr before = model.compilation;
  const std::vector<ChoiceTrial> trials = search(0.97);
  ASSERT_EQ(trials.size(), 1U);
  EXPECT_TRUE(trials[0].comparison);
  EXPECT_FALSE(trials[0].kept);
  EXPECT_EQ(model.compilation, before);
  EXPECT_EQ(recompiled(model.document), families_text(*before));
}

TEST_F(ChoicePoints, NothingIsTriedWithoutTimeOrAgainstTheUser) {
  EXPECT_TRUE(search(0.5, 0).empty());
  const Decisions none = model.document.decisions;
  choose(*model.compilation, "merge_siblings=on:a1", Reach::here, model.document.decisions);
  EXPECT_TRUE(search(0.5).empty());

  model.document.decisions =
      pin(*model.compilation, none, 0, choice_of(*model.compilation, model.document, 0).schedule);
  EXPECT_TRUE(mentions(outcome_of(search(0.5).at(0)), "Not kept: it would replace matmul, which is pinned"));
}

TEST_F(ChoicePoints, AUserSetsAndForgetsThem) {
  const Compilation& compilation = *model.compilation;
  Decisions& decisions = model.document.decisions;
  choose(compilation, "merge_siblings=off:a1", Reach::here, decisions);
  EXPECT_TRUE(mentions(recompiled(model.document), "merge_siblings on a0;merge_siblings off a1;"));
  EXPECT_EQ(to_arguments(model.document).back(), "merge_siblings=off:a1");
  EXPECT_TRUE(forget(compilation, "a0", Reach::all_repeats, decisions));
  EXPECT_EQ(decisions, Decisions());

  choose(compilation, "fuse=off:m0", Reach::all_repeats, decisions);
  EXPECT_EQ(decisions.split, (Names{"m0", "m1"}));
  EXPECT_TRUE(mentions(refusal([&] { choose(compilation, "fuse", Reach::here, decisions); }), "KIND=on"));
  EXPECT_TRUE(
      mentions(refusal([&] { choose(compilation, "merge=on", Reach::here, decisions); }), "fuse, merge_siblings"));
}

}  // namespace
}  // namespace weft::project
