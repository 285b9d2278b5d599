#include <algorithm>

#include "compiler/earlier_kernels.h"
#include "project/models.h"
#include "project/prepare.h"
#include "support/file.h"

namespace weft::project {
namespace {

// The first release copied the parts of this model's concatenation in a kernel. Now two convolutions write into it,
// which changes their keys.
TEST(Upgrade, CarriesPinsAndChosenSchedulesToKernelsWithNewKeys) {
  Document document = open_document("tests/project/version_1_rejoined.weftproj");
  Session session;
  const ImportPtr import = import_model(open_model(document.model), document.settings);
  const CompilationPtr compilation = prepare(session, import, document, typical_gpu("sm_90")).compilation;
  EXPECT_TRUE(compilation->stale_decisions.empty());

  const Choice pinned = choice_of(*compilation, document, *find_kernel(*compilation, "conv"));
  EXPECT_EQ(pinned.basis, Basis::pinned);
  EXPECT_EQ(to_string(pinned.schedule), "rule_based lanes=1 threads=128");
  const Choice chosen = choice_of(*compilation, document, *find_kernel(*compilation, "conv.2"));
  EXPECT_EQ(chosen.basis, Basis::tuned);
  EXPECT_EQ(to_string(chosen.schedule), "rule_based lanes=2 threads=128");

  const std::vector<std::string> warnings = session.take_warnings();
  ASSERT_EQ(warnings.size(), 1);
  EXPECT_TRUE(mentions(warnings[0], "chose for concat no longer applies"));
  EXPECT_FALSE(compiler::carry_pins(*compilation, document.decisions));
}

// The first release tuned two of this model's kernels. The templates have changed since, and the rule-based kernel's
// time, which is ten times the winner's, still holds.
TEST(Upgrade, KeepsTheWinnersOfAReleasedCache) {
  const TemporaryFolder cache;
  write_file(cache / "results.sqlite", read_file("tests/project/version_1_convnet.sqlite"));
  Session session({.cache = cache.path()});
  Document document{.model = "resources/samples/convnet.onnx", .settings = {.dimensions = {{"batch", {1, 8, 2}}}}};
  const Target measured = {.name = "AMD EPYC",
                           .architecture = "avx2",
                           .processors = 2,
                           .shared_bytes = host_cpu().shared_bytes,
                           .vector_bytes = 32,
                           .l1_bytes = 32 << 10,
                           .l2_bytes = 512 << 10};
  const ImportPtr import = import_model(open_model(document.model), document.settings);
  const CompilationPtr compilation = prepare(session, import, document, measured).compilation;
  const auto choice = [&](const char* name) {
    return choice_of(*compilation, document, *find_kernel(*compilation, name));
  };
  EXPECT_EQ(choice("conv_add_relu.4").basis, Basis::tuned);
  EXPECT_EQ(to_string(choice("conv_add_relu.4").schedule), "convolution_direct vectors=2 down_tile=16 columns=64");
  EXPECT_EQ(to_string(choice("matmul_add").schedule), "rule_based lanes=16");
  EXPECT_EQ(choice("conv_add_relu.5").basis, Basis::untuned);
}

TEST(Upgrade, CarriesAPinToTheMatmulThatHasTakenInItsNorm) {
  ModelFile model = *perceptron();
  onnx::Body& graph = model.onnx.graph;
  graph.nodes[3] = {.name = "norm", .type = "LayerNormalization", .inputs = {"hidden", "gain"}, .outputs = {"same"}};
  graph.initializers.clear();
  for (const auto& [name, shape] : std::map<std::string, std::vector<int64_t>>{
           {"w1", {32, 128}}, {"b", {128}}, {"gain", {128}}, {"w2", {128, 16}}}) {
    graph.initializers.push_back({name, 1, shape, graph::Array::random(DType::f32, shape, 1, 0.2)});
  }
  Document document;
  document.settings = {.precision = passes::Precision::fp16, .dimensions = {{"batch", onnx::Extent::fixed(64)}}};
  const CompilationPtr compilation =
      compile_for(std::make_shared<const ModelFile>(std::move(model)), document, typical_gpu("sm_90"));
  const compiler::EarlierKernel earlier = compiler::earlier_kernels(*compilation, {}).back();
  const script::Choices choices = {{"rows", 64}, {"columns", 32}, {"split", 1}, {"stages", 2}, {"staged", 0}};
  document.decisions.pins[earlier.key] = {earlier.name, {"matmul_wgmma", choices}};

  EXPECT_TRUE(compiler::carry_pins(*compilation, document.decisions));
  EXPECT_EQ(document.decisions.pins.at(compilation->kernels.back().key).schedule, (Schedule{"linear_wgmma", choices}));
}

TEST(Upgrade, CarriesAPinToAKernelThatNowFindsARange) {
  // The two norms were one kernel.
  ModelFile model = *perceptron();
  onnx::Body& graph = model.onnx.graph;
  graph.nodes = {
      {.name = "first", .type = "LayerNormalization", .inputs = {graph.inputs[0].name, "gain"}, .outputs = {"a"}},
      {.name = "quantise", .type = "DynamicQuantizeLinear", .inputs = {"a"}, .outputs = {"q", "s", "z"}},
      {.name = "restore", .type = "DequantizeLinear", .inputs = {"q", "s", "z"}, .outputs = {"b"}},
      {.name = "mix", .type = "Softmax", .inputs = {"b"}, .outputs = {"c"}},
      {.name = "second", .type = "LayerNormalization", .inputs = {"c", "gain"}, .outputs = {"d"}},
      {.name = "out", .type = "MatMul", .inputs = {"d", "w_out"}, .outputs = {graph.outputs[0].name}}};
  graph.initializers = {{"gain", 1, {32}, graph::Array::random(DType::f32, {32}, 1)},
                        {"w_out", 1, {32, 16}, graph::Array::random(DType::f32, {32, 16}, 2)}};
  Document document;
  document.settings = {.dimensions = {{"batch", onnx::Extent::fixed(64)}}};
  const CompilationPtr compilation =
      compile_for(std::make_shared<const ModelFile>(std::move(model)), document, typical_gpu("sm_90"));
  const std::vector<compiler::EarlierKernel> earlier = compiler::earlier_kernels(*compilation, {});
  const auto norms = std::ranges::find(earlier, 2U, [](const auto& kernel) { return kernel.successors.size(); });
  ASSERT_NE(norms, earlier.end());
  document.decisions.pins[norms->key] = {norms->name, {"norm_rows", {{"parts", 1}, {"sharers", 4}, {"rows", 8}}}};

  EXPECT_TRUE(compiler::carry_pins(*compilation, document.decisions));
  EXPECT_EQ(document.decisions.pins.size(), 2);
}

TEST(Upgrade, KeepsAPinnedKernelOutOfItsChain) {
  Document document;
  document.settings = {.precision = passes::Precision::fp16, .dimensions = {{"batch", onnx::Extent::fixed(1000000)}}};
  const Target target = typical_gpu("sm_90");
  const CompilationPtr chained = compile_for(perceptron(), document, target);
  ASSERT_EQ(chained->kernels.back().name, "matmul_matmul");
  const std::vector<compiler::EarlierKernel> earlier = compiler::earlier_kernels(*chained, {});
  const auto first = std::ranges::find(earlier, "matmul_add_relu", &compiler::EarlierKernel::name);
  ASSERT_NE(first, earlier.end());
  const Schedule schedule = {"rule_based", {{"lanes", 2}, {"threads", 128}}};
  document.decisions.pins[first->key] = {first->name, schedule};

  const CompilationPtr pinned = compile_for(perceptron(), document, target);
  EXPECT_TRUE(pinned->stale_decisions.empty());
  EXPECT_EQ(choice_of(*pinned, document, *find_kernel(*pinned, "matmul_add_relu")).schedule, schedule);
}

TEST(Upgrade, KeepsAKernelWithAChosenScheduleOutOfItsChain) {
  Session session;
  Document document;
  document.settings = {.precision = passes::Precision::fp16, .dimensions = {{"batch", onnx::Extent::fixed(1000000)}}};
  const Target target = typical_gpu("sm_90");
  const CompilationPtr chained = compile_for(perceptron(), document, target);
  const std::vector<compiler::EarlierKernel> earlier = compiler::earlier_kernels(*chained, {});
  const auto first = std::ranges::find(earlier, "matmul_add_relu", &compiler::EarlierKernel::name);
  ASSERT_NE(first, earlier.end());
  const Schedule schedule = {"rule_based", {{"lanes", 2}, {"threads", 128}}};
  document.results.chosen[first->key] = schedule;

  const auto [apart, notes] = prepare(session, chained->import, document, target);
  EXPECT_EQ(choice_of(*apart, document, require_kernel(*apart, "matmul_add_relu")).schedule, schedule);
  EXPECT_TRUE(mentions(notes.at(0), "--choose chain=on"));
  EXPECT_TRUE(prepare(session, chained->import, document, target).notes.empty());

  const Prepared again = prepare(session, chained->import, document, target, {.choices = {"chain=on"}});
  EXPECT_EQ(again.compilation->kernels.back().name, "matmul_matmul");
}

/// Two equal layers, of whose result only the first row is read.
ModelPtr classifier() {
  ModelFile model = *perceptron();
  onnx::Body& graph = model.onnx.graph;
  graph.inputs = {{"x", DType::f32, "f32", {{{16, ""}, {32, ""}}}}};
  graph.outputs = {{"y", DType::f32, "f32", {{{32, ""}}}}};
  graph.nodes = {{.name = "first", .type = "Softmax", .inputs = {"x"}, .outputs = {"a"}},
                 {.name = "mix", .type = "MatMul", .inputs = {"w", "a"}, .outputs = {"b"}},
                 {.name = "second", .type = "Softmax", .inputs = {"b"}, .outputs = {"c"}},
                 {.name = "mix_again", .type = "MatMul", .inputs = {"w", "c"}, .outputs = {"d"}},
                 {.name = "take", .type = "Gather", .inputs = {"d", "row"}, .outputs = {"y"}}};
  graph.initializers = {{"w", 1, {16, 16}, graph::Array::random(DType::f32, {16, 16}, 1)},
                        {"row", 7, {}, graph::Array::of(DType::i64, {}, {0})}};
  return std::make_shared<const ModelFile>(std::move(model));
}

TEST(Upgrade, KeepsAllRepeatsOfAPinnedKernelWhole) {
  Session session;
  Document document;
  const CompilationPtr sliced = compile_for(classifier(), document, host_cpu());
  const ModelKernel& first = sliced->kernels[1];
  ASSERT_EQ(first.groups.size(), 1);
  const Schedule schedule = schedule_of(first.candidates.front());
  document.decisions.pins[first.key] = {first.name, schedule};

  const auto [whole, notes] = prepare(session, sliced->import, document, host_cpu());
  EXPECT_EQ(whole->kernels[1].key, first.key);
  EXPECT_EQ(whole->kernels[1].groups.size(), 2);
  EXPECT_TRUE(whole->stale_decisions.empty());
  EXPECT_TRUE(mentions(notes.at(0), "--choose slice_early=on"));

  // The same pin, made today, is of the one repeat that is left.
  document = {};
  prepare(session, sliced->import, document, host_cpu(), {.pins = {{first.name, schedule}}});
  const Prepared reopened = prepare(session, sliced->import, document, host_cpu());
  EXPECT_EQ(reopened.compilation->kernels[1].groups.size(), 1);
  EXPECT_TRUE(reopened.notes.empty());
}

TEST(Upgrade, ListsTheSlicedKernelsThatATunedProjectLacks) {
  Session session;
  Document document;
  const ImportPtr import = import_model(classifier(), document.settings);
  const CompilationPtr whole =
      prepare(session, import, document, host_cpu(), {.choices = {"slice_early=off"}}).compilation;
  document = {};
  for (const ModelKernel& kernel : whole->kernels)
    document.results.chosen[kernel.key] = schedule_of(kernel.candidates.front());
  const CompilationPtr sliced = prepare(session, import, document, host_cpu()).compilation;
  EXPECT_EQ(choice_of(*sliced, document, 0).basis, Basis::tuned);
  EXPECT_EQ(choice_of(*sliced, document, 2).basis, Basis::untuned);
  const std::vector<std::string> warnings = session.take_warnings();
  ASSERT_FALSE(warnings.empty());
  EXPECT_TRUE(mentions(warnings.back(), "in place of " + sliced->kernels.back().name));
}

TEST(Upgrade, CarriesAPinToAllRepeatsWhereOneStaysAsItWas) {
  // The three square matmuls were one kernel. Now the first sums its rows, and the second takes in the norm.
  ModelFile model = *perceptron();
  onnx::Body& graph = model.onnx.graph;
  graph.nodes = {{.name = "in", .type = "MatMul", .inputs = {graph.inputs[0].name, "w_in"}, .outputs = {"a"}},
                 {.name = "first", .type = "MatMul", .inputs = {"a", "w1"}, .outputs = {"b"}},
                 {.name = "norm", .type = "LayerNormalization", .inputs = {"b", "gain"}, .outputs = {"c"}},
                 {.name = "second", .type = "MatMul", .inputs = {"c", "w2"}, .outputs = {"d"}},
                 {.name = "third", .type = "MatMul", .inputs = {"d", "w3"}, .outputs = {"e"}},
                 {.name = "out", .type = "MatMul", .inputs = {"e", "w_out"}, .outputs = {graph.outputs[0].name}}};
  graph.initializers.clear();
  for (const auto& [name, shape] : std::map<std::string, std::vector<int64_t>>{{"w_in", {32, 128}},
                                                                               {"w1", {128, 128}},
                                                                               {"gain", {128}},
                                                                               {"w2", {128, 128}},
                                                                               {"w3", {128, 128}},
                                                                               {"w_out", {128, 16}}}) {
    const auto seed = graph.initializers.size();
    graph.initializers.push_back({name, 1, shape, graph::Array::random(DType::f32, shape, seed, 0.2)});
  }
  Document document;
  document.settings = {.precision = passes::Precision::fp16, .dimensions = {{"batch", onnx::Extent::fixed(64)}}};
  const CompilationPtr compilation =
      compile_for(std::make_shared<const ModelFile>(std::move(model)), document, typical_gpu("sm_90"));
  const std::vector<compiler::EarlierKernel> earlier = compiler::earlier_kernels(*compilation, {});
  const auto repeated = std::ranges::find(earlier, 3U, [](const auto& kernel) { return kernel.successors.size(); });
  ASSERT_NE(repeated, earlier.end());
  const script::Choices choices = {{"rows", 64}, {"columns", 32}, {"split", 1}, {"stages", 2}, {"staged", 0}};
  document.decisions.pins[repeated->key] = {repeated->name, {"matmul_wgmma", choices}};

  EXPECT_TRUE(compiler::carry_pins(*compilation, document.decisions));
  EXPECT_EQ(document.decisions.pins.size(), 3);
}

TEST(Upgrade, CarriesAPinToAConvolutionThatSumsItsImageAndToItsRepeat) {
  ModelFile model = *perceptron();
  onnx::Body& graph = model.onnx.graph;
  graph.inputs = {{"x", DType::f32, "f32", {{{1, ""}, {512, ""}, {128, ""}, {128, ""}}}}};
  graph.outputs = {{"y", DType::f32, "f32", {{{1, ""}, {512, ""}, {1, ""}, {1, ""}}}}};
  graph.nodes = {{.name = "plain", .type = "Conv", .inputs = {"x", "w1"}, .outputs = {"a"}},
                 {.name = "summing", .type = "Conv", .inputs = {"a", "w2"}, .outputs = {"b"}},
                 {.name = "mean", .type = "GlobalAveragePool", .inputs = {"b"}, .outputs = {"y"}}};
  graph.initializers.clear();
  const std::vector<int64_t> shape = {512, 512, 1, 1};
  for (const char* name : {"w1", "w2"}) {
    graph.initializers.push_back(
        {name, 1, shape, graph::Array::random(DType::f32, shape, graph.initializers.size(), 0.1)});
  }
  Document document;
  document.settings.precision = passes::Precision::fp16;
  const CompilationPtr compilation =
      compile_for(std::make_shared<const ModelFile>(std::move(model)), document, typical_gpu("sm_90"));
  const std::vector<compiler::EarlierKernel> earlier = compiler::earlier_kernels(*compilation, {});
  const auto repeated = std::ranges::find(earlier, 2U, [](const auto& kernel) { return kernel.successors.size(); });
  ASSERT_NE(repeated, earlier.end());
  const script::Choices choices = {{"rows", 128}, {"columns", 128}, {"split", 1}, {"stages", 3}, {"staged", 0}};
  document.decisions.pins[repeated->key] = {repeated->name, {"matmul_wgmma", choices}};

  EXPECT_TRUE(compiler::carry_pins(*compilation, document.decisions));
  EXPECT_EQ(document.decisions.pins.size(), 2);
}

}  // namespace
}  // namespace weft::project
