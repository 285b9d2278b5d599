#include "compiler/decisions.h"

#include "compiler/memo.h"
#include "compiler/points.h"
#include "project/models.h"

namespace weft::project {
namespace {

/// Layers of a matmul and a ReLU, one for each width after the first.
ModelPtr stack(const std::vector<int64_t>& widths, const std::vector<std::string>& stages = {}) {
  ModelFile model = *perceptron();
  auto& graph = model.onnx.graph;
  graph.nodes.clear();
  graph.initializers.clear();
  std::string last = "x";
  for (size_t i = 1; i < widths.size(); ++i) {
    const std::string layer = (stages.empty() ? "" : stages.at(i - 1)) + "/layer." + std::to_string(i) + "/";
    const std::vector<int64_t> shape = {widths[i - 1], widths[i]};
    graph.initializers.push_back({layer + "w", 1, shape, graph::Array::random(DType::f32, shape, i)});
    graph.nodes.push_back(
        {.name = layer + "a", .type = "MatMul", .inputs = {last, layer + "w"}, .outputs = {layer + "p"}});
    graph.nodes.push_back({.name = layer + "b", .type = "Relu", .inputs = {layer + "p"}, .outputs = {layer + "r"}});
    last = layer + "r";
  }
  graph.outputs = {{last, DType::f32, "f32"}};
  return std::make_shared<const ModelFile>(std::move(model));
}

TEST(Decisions, ReachAllRepeatsOrOne) {
  const CompilationPtr compilation = compile_for(stack({32, 32, 32, 48}), {}, host_cpu());
  Decisions decisions;
  split_at(*compilation, "/layer.1/p", Reach::all_repeats, decisions);
  EXPECT_EQ(decisions.split, (Names{"/layer.1/p", "/layer.2/p"}));
  EXPECT_EQ(reset_fusion(*compilation, "/layer.2/p", Reach::here, decisions), 1);
  EXPECT_EQ(decisions.split, Names{"/layer.1/p"});
}

TEST(Decisions, LeaveTheNamesOfOtherKernelsAlone) {
  const ModelPtr model = stack({32, 16, 48, 64});
  const CompilationPtr before = compile_for(model, {}, host_cpu());
  const CompilationPtr after = compile_for(model, {.decisions = {.split = {"/layer.1/p"}}}, host_cpu());
  EXPECT_EQ(before->kernels.back().name, "matmul_relu.3");
  EXPECT_EQ(after->kernels.back().key, before->kernels.back().key);
  EXPECT_EQ(after->kernels.back().name, "matmul_relu.3");
}

TEST(Decisions, ReachTheRepeatsInOtherStages) {
  const ModelPtr model = stack({32, 32, 32, 32}, {"/down.0", "/down.0", "/up.3"});
  EXPECT_EQ(repeats_of(*compile_for(model, {}, host_cpu()), "/down.0/layer.1/p"),
            (Names{"/down.0/layer.1/p", "/down.0/layer.2/p", "/up.3/layer.3/p"}));
}

TEST(Decisions, FuseAWholeChainAndTakeItBack) {
  // Two kernels read the end of a chain, whose links fusion would otherwise store one after another.
  ModelFile model = *perceptron();
  const auto node = [](const std::string& type, std::vector<std::string> inputs, const std::string& output) {
    return onnx::Node{.name = output, .type = type, .inputs = std::move(inputs), .outputs = {output}};
  };
  model.onnx.graph.nodes = {node("Neg", {"x"}, "u"), node("Abs", {"u"}, "v"), node("MatMul", {"v", "w1"}, "y"),
                            node("ReduceMax", {"v"}, "z")};
  model.onnx.graph.outputs = {{"y", DType::f32, "f32"}, {"z", DType::f32, "f32"}};
  const ModelPtr file = std::make_shared<const ModelFile>(model);
  const CompilationPtr before = compile_for(file, {}, host_cpu());
  Document document;
  fuse_across(*before, "v", Reach::here, document.decisions);
  EXPECT_EQ(document.decisions.fuse, (Names{"u", "v"}));
  const CompilationPtr after = compile_for(file, document, host_cpu());
  EXPECT_EQ(after->partition.groups.size(), before->partition.groups.size() - 1);
  EXPECT_EQ(reset_fusion(*after, "v", Reach::here, document.decisions), 2);
}

TEST(Stages, RunAgainOnlyIfTheirInputsChange) {
  const Document ranged{.settings = {.dimensions = {{"batch", {1, 8}}}}};
  const CompilationPtr first = compile_for(perceptron(), ranged, host_cpu());
  const Decisions split{.split = {"product"}};
  const CompilationPtr point = other_points(*first, ranged.settings, {}, {}).at(0);
  const CompilationPtr split_point = other_points(*first, ranged.settings, split, {}).at(0);
  EXPECT_EQ(split_point->import, point->import);
  EXPECT_NE(split_point->kernels[0].key, point->kernels[0].key);

  Memo<int, int> memo(2);
  int computed = 0;
  for (const int key : {1, 2, 1, 3, 1, 2}) memo.get(key, [&] { return ++computed; });
  EXPECT_EQ(computed, 4);
}

}  // namespace
}  // namespace weft::project
