#include "onnx/editor.h"

#include <gtest/gtest.h>

#include "onnx/tensor_file.h"
#include "support/file.h"
#include "writer.h"

namespace weft::onnx {
namespace {

using graph::Array;

class Editing : public ::testing::Test {
 protected:
  Editor open(const std::string& bytes) {
    write_file(folder / "in.onnx", bytes);
    model = open_model(folder / "in.onnx");
    return {folder / "in.onnx", model};
  }

  /// Expects the same `y` for `x[1, 4, 6, 6]` at each later opset. Returns the last model.
  Model expect_same_when_raised(int opset, GraphWriter graph, const FactFinder& facts = nullptr) {
    const Array x = Array::random(DType::f32, {1, 4, 6, 6}, 1);
    const Editor original = open(graph.input("x", {"1", "4", "6", "6"}).output("y").model(opset));
    const Array expected = run(model, {x})[0];
    Model raised;
    for (const int64_t later : {13, 21}) {
      Editor editor = original;
      editor.raise_opset(later, facts);
      editor.write(folder / "out.onnx");
      raised = open_model(folder / "out.onnx");
      EXPECT_EQ(raised.opsets.at(""), std::max<int64_t>(later, opset));
      const Array actual = run(raised, {x})[0];
      EXPECT_EQ(actual.shape(), expected.shape()) << model.graph.nodes.back().type;
      EXPECT_LT(relative_error(actual, expected), 1e-6) << model.graph.nodes.back().type << " at " << later;
    }
    return raised;
  }

  TemporaryFolder folder;
  Model model;
};

TEST_F(Editing, AttributesThatBecameInputsMoveThere) {
  const auto list = [](const std::string& name, const Integers& values) { return attribute(name, values); };
  GraphWriter graph;
  graph.node("a = Clip(x)", attribute("min", -0.5) + attribute("max", 1.0))
      .node("b = Pad(a)", list("pads", {0, 0, 1, 0, 0, 0, 0, 2}) + attribute("value", 3.0))
      .node("c = Slice(b)", list("starts", {1}) + list("ends", {6}) + list("axes", {2}))
      .node("d, e = Split(c)", attribute("axis", 1) + list("split", {3, 1}))
      .node("f, g = Split(d)", attribute("axis", 3))
      .node("h = ReduceSum(g)", list("axes", {1}))
      .node("i = Squeeze(h)", list("axes", {1}))
      .node("j, k = TopK(i)", attribute("k", 3))
      .node("l = Dropout(j)", attribute("ratio", 0.3))
      .node("m = Unsqueeze(l)", list("axes", {3}))
      .node("y = ReduceMean(m)", list("axes", {1}));
  const Model raised = expect_same_when_raised(9, graph);
  EXPECT_EQ(raised.ir_version, 10);
  const std::set<std::string> gone = {"min", "max", "pads", "starts", "ends", "axes", "split", "k", "ratio"};
  for (const Node& node : raised.graph.nodes) {
    for (const Attribute& each : node.attributes) EXPECT_FALSE(gone.contains(each.name)) << node.type;
  }
}

TEST_F(Editing, NodesWhoseMeaningChangedKeepTheOldOne) {
  expect_same_when_raised(11, GraphWriter().node("y = Softmax(x)"));
  expect_same_when_raised(11, GraphWriter().node("y = LogSoftmax(x)", attribute("axis", 2)));
  expect_same_when_raised(7, GraphWriter().node("y = Upsample(x)", attribute("scales", Reals{1, 1, 1.5, 2})));
  for (const char* mode : {"nearest", "linear"}) {
    expect_same_when_raised(
        10, GraphWriter().weight("s", floats({4}, {1, 1, 0.6, 1.5})).node("y = Resize(x, s)", attribute("mode", mode)));
  }
  expect_same_when_raised(18, GraphWriter()
                                  .weight("s", floats({2}, {2, -1}))
                                  .node("y = GroupNormalization(x, s, s)", attribute("num_groups", 2)));
  expect_same_when_raised(16, GraphWriter()
                                  .weight("g", Array::random(DType::f32, {1, 3, 3, 2}, 2))
                                  .node("y = GridSample(x, g)", attribute("mode", "bicubic")));
  expect_same_when_raised(
      10, GraphWriter()
              .weight("r", floats({1, 4}, {0.5, 1, 4, 5}))
              .list("b", {0})
              .node("y = RoiAlign(x, r, b)", attribute("output_height", 2) + attribute("sampling_ratio", 2)));
}

TEST_F(Editing, ASoftmaxOverTheLastAxisStaysOneNode) {
  const auto facts = [](const std::string& /*tensor*/) { return std::optional(TensorFacts{DType::f32, 4}); };
  EXPECT_EQ(
      expect_same_when_raised(11, GraphWriter().node("y = Softmax(x)", attribute("axis", 3)), facts).graph.nodes.size(),
      1);
}

TEST_F(Editing, SubgraphsAreRaisedToo) {
  const auto branch = [](const std::string& name) {
    return GraphWriter().node(name + " = Softmax(x)").output(name).as(name + "_branch");
  };
  expect_same_when_raised(
      11,
      GraphWriter().weight("c", Array::of(DType::boolean, {}, {1})).node("y = If(c)", branch("then") + branch("else")));
}

TEST_F(Editing, WhatALaterOpsetCannotSayIsRefusedAndNothingIsWritten) {
  Editor editor =
      open(GraphWriter()
               .input("x", {"2"})
               .node("y = Resize(x, x, x)", attribute("coordinate_transformation_mode", "tf_half_pixel_for_nn"))
               .output("y")
               .model(11));
  editor.raise_opset(13, nullptr);
  expect_error(ErrorKind::unsupported, {"opset 11 to 13", "tf_half_pixel_for_nn"},
               [&] { editor.write(folder / "out.onnx"); });
  EXPECT_FALSE(exists(folder / "out.onnx"));
}

TEST_F(Editing, LargeModelsKeepTheirWeightsBesideThemAndDeadOnesAreDropped) {
  const Array weight = Array::random(DType::f32, {40, 40}, 1);
  const Array x = Array::random(DType::f32, {1, 40}, 2);
  const std::string unknown_field = field(99, "from a later ONNX");
  Editor editor =
      open(GraphWriter().input("x", {"1", "40"}).weight("old", weight).node("y = MatMul(x, old)").output("y").model() +
           unknown_field);
  const Array expected = run(model, {x})[0];
  editor.insert_before(0);
  const std::string negated = editor.add_node("Neg", {"x"}, editor.fresh_name("y"));
  editor.set_inputs(0, {negated, editor.add_node("Neg", {editor.add_initializer("new", weight)}, "minus")});

  EXPECT_EQ(editor.write(folder / "small.onnx").size(), 1);
  EXPECT_EQ(editor.write(folder / "a/large.onnx", 5000).back(), folder / "a/large.onnx.data");
  EXPECT_LT(file_status(folder / "a/large.onnx").size, 1000);
  EXPECT_EQ(file_status(folder / "a/large.onnx.data").size, 6400);
  // An external weight is copied, so the result does not depend on the source's files.
  Editor(folder / "a/large.onnx", open_model(folder / "a/large.onnx")).write(folder / "b/again.onnx");
  remove_path(folder / "a");
  for (const char* name : {"small.onnx", "b/again.onnx"}) {
    EXPECT_EQ(relative_error(run(open_model(folder / name), {x})[0], expected), 0);
    EXPECT_NE(read_file(folder / name).find(unknown_field), std::string::npos);
  }
}

TEST_F(Editing, RowsOfAnArrayAreReadInTurn) {
  const Array all = floats({3, 2}, {1, 2, 3, 4, 5, 6});
  for (const char* name : {"a.npy", "a.pb"}) {
    write_tensor(folder / name, {"", all});
    RowReader reader({"a", folder / name});
    EXPECT_EQ(reader.shape(), all.shape());
    expect_near(reader.next({2}), {1, 2});
    expect_near(reader.next({2, 2}), {3, 4, 5, 6});
    expect_error(ErrorKind::invalid, {name, "truncated"}, [&] { reader.next({2}); });
  }
}

}  // namespace
}  // namespace weft::onnx
