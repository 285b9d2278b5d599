#include "quantise/rewrite.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "onnx/writer.h"
#include "project/project.h"
#include "quantise/layers.h"
#include "quantise/samples.h"
#include "quantise/yardstick.h"
#include "support/file.h"

// These run no kernel: models are evaluated by the reference evaluator.

namespace weft::quantise {
namespace {

using graph::Array;
using onnx::attribute;
using onnx::GraphWriter;

Array random(const std::vector<int64_t>& shape, uint64_t seed, double scale = 0.3, DType type = DType::f32) {
  return Array::random(type, shape, seed, scale);
}

class Rewriting : public ::testing::Test {
 protected:
  void open(const std::string& bytes) {
    write_file(folder / "model.onnx", bytes);
    model = compiler::open_model(folder / "model.onnx");
  }
  ModelPtr apply(const Quantisation& decisions) const {
    return quantised(model, {.quantisation = std::make_shared<const Quantisation>(decisions)});
  }
  double error_of(const ModelPtr& other, const Array& input) const {
    return relative_error(onnx::run(other->onnx, {input})[0], onnx::run(model->onnx, {input})[0]);
  }
  /// The first input of each node of a type.
  static std::multiset<std::string> read_by(const ModelPtr& file, const std::string& type) {
    std::multiset<std::string> names;
    for (const onnx::Node& node : file->onnx.graph.nodes) {
      if (node.type == type) names.insert(node.inputs[0]);
    }
    return names;
  }
  void save(const std::string& name, const Array& values) const { onnx::write_tensor(folder / name, {"", values}); }

  TemporaryFolder folder;
  ModelPtr model;
};

TEST_F(Rewriting, ErrorsAreMeasuredAfterTheLastLayerAndBeforeTheLastSelection) {
  GraphWriter graph;
  graph.input("x", {"16", "8"}).weight("w", random({8, 8}, 1)).list("four", {4}).list("last", {1});
  graph.node("first = MatMul(x, w)").node("merit = ReduceMax(first, last)", attribute("keepdims", 0));
  graph.node("best, places = TopK(merit, four)");
  const auto yardstick_for = [&](const GraphWriter& ended) {
    open(ended.model());
    return find_yardstick(Topology(model->onnx), onnx::import_model(model->onnx));
  };
  using Names = std::vector<std::string>;
  const Yardstick classifier = yardstick_for(GraphWriter(graph).output("best").output("places"));
  EXPECT_EQ(classifier.tensors, (Names{"best", "places"}));
  EXPECT_EQ(classifier.selection, "");

  graph.node("proposals = Gather(first, places)");
  const Yardstick one_stage = yardstick_for(GraphWriter(graph).output("proposals"));
  EXPECT_EQ(one_stage.tensors, (Names{"merit", "first"}));
  EXPECT_EQ(one_stage.selection, "best");
  EXPECT_TRUE(one_stage.row_axes.empty());

  const Yardstick two_stages =
      yardstick_for(graph.node("second = MatMul(proposals, w)").node("kept = NonZero(second)").output("kept"));
  EXPECT_EQ(two_stages.tensors, Names{"second"});
  EXPECT_EQ(two_stages.selection, "kept");
  EXPECT_EQ(two_stages.row_axes, (RowAxes{{0, 0}}));
}

std::string residual_network() {
  GraphWriter graph;
  graph.input("x", {"1", "3", "8", "8"}).weight("w0", random({8, 3, 1, 1}, 1)).weight("b", random({8}, 2));
  for (const int i : {1, 2, 3, 4}) graph.weight(fmt::format("w{}", i), random({8, 8, 1, 1}, 2 + i));
  return graph.weight("w5", random({4, 16, 1, 1}, 9))
      .node("stem = Conv(x, w0)")
      .node("pooled = MaxPool(stem)", attribute("kernel_shape", onnx::Integers{2, 2}))
      .node("a = Conv(pooled, w1, b)")
      .node("hidden = Relu(a)")
      .node("branch = Conv(hidden, w2, b)")
      .node("sum = Add(branch, pooled)")
      .node("left = Conv(sum, w3)")
      .node("right = Conv(sum, w4)")
      .node("both = Concat(left, right)", attribute("axis", 1))
      .node("y = Conv(both, w5)")
      .output("y")
      .model(11);
}

TEST_F(Rewriting, PairsLieOnlyWhereAKernelCanReadCodes) {
  open(residual_network());
  const Array x = random({1, 3, 8, 8}, 10, 1);
  Quantisation decisions{
      .layers = {{"pooled", {2.5}}, {"hidden", {3, true, {1, 2, 1, 1, 0.5, 1, 1, 1}}}, {"sum", {4}}, {"both", {4}}}};
  const ModelPtr all = apply(decisions);
  EXPECT_EQ(read_by(all, "QuantizeLinear"),
            (std::multiset<std::string>{"stem", "pooled", "hidden", "sum", "left", "right", "both"}));
  EXPECT_EQ(Topology(all->onnx).readers("pooled").size(), 1) << "the residual sum reads the codes";
  EXPECT_TRUE(read_by(all, "Mul").empty()) << "the smoothing is folded into the convolution before it";
  EXPECT_EQ(all->onnx.opsets.at(""), 13);
  EXPECT_LT(error_of(all, x), 0.03);

  decisions.layers.erase("pooled");
  decisions.layers.erase("both");
  const ModelPtr some = apply(decisions);
  EXPECT_EQ(read_by(some, "QuantizeLinear"), (std::multiset<std::string>{"hidden_smoothed", "sum"}));
  EXPECT_LT(error_of(some, x), 0.02);
}

TEST_F(Rewriting, SmoothingComesBeforeAMaxPoolingThatReadsCodes) {
  open(GraphWriter()
           .input("x", {"1", "6", "8", "8"})
           .weight("w", random({4, 6, 1, 1}, 1))
           .node("positive = Relu(x)")
           .node("pooled = MaxPool(positive)", attribute("kernel_shape", onnx::Integers{2, 2}))
           .node("y = Conv(pooled, w)")
           .output("y")
           .model());
  const ModelPtr result = apply({.layers = {{"pooled", {8, true, {1, 4, 1, 0.5, 1, 2}}}}});
  EXPECT_EQ(read_by(result, "QuantizeLinear"), (std::multiset<std::string>{"positive_smoothed", "pooled"}));
  EXPECT_LT(error_of(result, random({1, 6, 8, 8}, 2, 1)), 0.03);
}

TEST_F(Rewriting, EqualConstantNodesBecomeOne) {
  open(GraphWriter()
           .input("x", {"3", "40"})
           .weight("w", random({40, 33}, 1))
           .node("two = Constant()", attribute("value", Array::of(DType::f32, {}, {2})))
           .node("again = Constant()", attribute("value", Array::of(DType::f32, {}, {2})))
           .node("three = Constant()", attribute("value", Array::of(DType::f32, {}, {3})))
           .node("h = MatMul(x, w)")
           .node("a = Mul(h, two)")
           .node("b = Mul(a, again)")
           .node("y = Mul(b, three)")
           .output("y")
           .model());
  const ModelPtr result = apply({.layers = {{"x", {4}}}});
  EXPECT_EQ(std::ranges::count(result->onnx.graph.nodes, "Constant", &onnx::Node::type), 2);
  EXPECT_LT(error_of(result, random({3, 40}, 2, 1)), 0.03);
}

TEST_F(Rewriting, FromOpset21ABatchedMatmulGetsItsBiasAsARow) {
  for (const bool batched : {true, false}) {
    GraphWriter graph;
    batched ? graph.input("x", {"2", "3", "40"}) : graph.input("x", {"40"});
    graph.weight("w", random({40, 33}, 1)).weight("b", random({33}, 2));
    open(graph.node("h = MatMul(x, w)").node("y = Add(h, b)").output("y").model(21));
    const ModelPtr result = apply({.layers = {{"x", {4}}}});
    EXPECT_EQ(Topology(result->onnx).stored(result->onnx.graph.nodes.back().inputs[1])->shape().size(),
              batched ? 2 : 1);
    EXPECT_LT(error_of(result, batched ? random({2, 3, 40}, 3, 1) : random({40}, 3, 1)), 0.03);
  }
}

TEST_F(Rewriting, EachFormatStaysNearTheFloatModel) {
  for (const DType type : {DType::f32, DType::f16}) {
    open(GraphWriter()
             .input("x", {"3", "40"}, type)
             .weight("gain", random({40}, 1, 1, type))
             .weight("w1", random({40, 33}, 2, 0.2, type))
             .weight("b", random({33}, 3, 0.2, type))
             .weight("w2", random({7, 33}, 4, 0.2, type))
             .node("normal = LayerNormalization(x, gain, gain)")
             .node("product = MatMul(normal, w1)")
             .node("sum = Add(b, product)")
             .node("hidden = Tanh(sum)")
             .node("y = Gemm(hidden, w2)", attribute("transB", 1))
             .output("y")
             .model(17));
    std::vector<float> factors(40, 1);
    factors[2] = 2;
    for (const auto& [format, limit] :
         {std::pair{CodeFormat::int8, 0.04}, {CodeFormat::fp8, 0.1}, {CodeFormat::int4, 0.2}}) {
      const ModelPtr result =
          apply({format, 16, {{"normal", {8, false, factors}}, {"hidden", {2, false, std::vector(33, 0.5F)}}}});
      const double error = error_of(result, random({3, 40}, 5, 1, type));
      EXPECT_LT(error, limit) << name_of(format);
      EXPECT_GT(error, limit / 20) << name_of(format);
      EXPECT_EQ(read_by(result, "Mul"), std::multiset<std::string>{"hidden"});
      EXPECT_EQ(read_by(result, "QuantizeLinear").size(), format == CodeFormat::int4 ? 0 : 2);
    }
  }
}

TEST_F(Rewriting, ATiedTableLeavesNoFloatCopy) {
  open(GraphWriter()
           .input("ids", {"5"}, DType::i64)
           .weight("table", random({1024, 64}, 1))
           .node("rows = Gather(table, ids)")
           .node("head = Transpose(table)")
           .node("y = MatMul(rows, head)")
           .output("y")
           .model());
  const ModelPtr result = apply({CodeFormat::int4, 32, {{"table", {}}, {"rows", {}}}});
  EXPECT_LT(file_status(result->path).size, 115'000);
  EXPECT_LT(error_of(result, onnx::integers({5}, {0, 7, 1023, 3, -1})), 0.1);
}

TEST_F(Rewriting, DecisionsForAnotherModelAreRefused) {
  open(residual_network());
  onnx::expect_error(ErrorKind::invalid, {"'gone'", "--forget quantisation"}, [&] {
    apply({.layers = {{"gone", {1}}}});
  });
  onnx::expect_error(ErrorKind::invalid, {"'hidden'", "channels"}, [&] {
    apply({.layers = {{"hidden", {1, false, {1, 2}}}}});
  });
}

TEST_F(Rewriting, TheDecisionsOfAStoredProjectStillApply) {
  const project::Document document = project::open_document("tests/project/version_2.weftproj");
  open(residual_network());
  const ModelPtr result = quantised(model, {.quantisation = document.settings.quantisation});
  EXPECT_EQ(read_by(result, "QuantizeLinear"), (std::multiset<std::string>{"hidden_smoothed", "sum"}));
  EXPECT_LT(error_of(result, random({1, 3, 8, 8}, 10, 1)), 0.02);
}

TEST_F(Rewriting, SamplesAreTheSameInEveryLayout) {
  open(GraphWriter().input("x", {"batch", "2"}).node("y = Relu(x)").output("y").model());
  const onnx::Reals values = {0, 0, 1, 1, 2, 2, 3, 3, 4, 4};
  save("stacked.npy", onnx::floats({5, 2}, values));
  save("extra_axis/x.pb", Array::of(DType::f64, {5, 1, 2}, values));
  for (const double i : {0, 1, 2, 3, 4}) {
    for (const char* pattern : {"files/cat{}.npy", "numbered/input_{}.pb", "sets/test_data_set_{}/input_0.pb"}) {
      save(fmt::format(fmt::runtime(pattern), i), onnx::floats({1, 2}, {i, i}));
    }
  }
  save("sets/test_data_set_0/output_0.pb", onnx::floats({1}, {7}));
  write_file(folder / "files/._cat0.npy", "left by macOS");
  for (const char* name : {"stacked.npy", "extra_axis", "files", "numbered", "sets"}) {
    const Samples samples(model->onnx, folder / name);
    EXPECT_EQ(samples.calibration(), (std::vector<int64_t>{0, 1, 2, 4})) << name;
    EXPECT_EQ(samples.held_out(), std::vector<int64_t>{3}) << name;
    samples.read({1, 4}, [](int64_t number, const Tensors& inputs) {
      onnx::expect_near(inputs.at("x"), {static_cast<double>(number), static_cast<double>(number)});
    });
  }
}

TEST_F(Rewriting, BadSamplesAreNamed) {
  open(GraphWriter()
           .input("x", {"batch", "length"})
           .input("z", {"batch", "length"})
           .node("y = Add(x, z)")
           .output("y")
           .model());
  const auto expect_refusal = [&](const std::string& name, const Array& x, const std::string& words) {
    save(name + "/x.npy", x);
    save(name + "/z.npy", random({2, 3}, 1));
    onnx::expect_error(ErrorKind::invalid, {name, words}, [&] { Samples(model->onnx, folder / name); });
  };
  expect_refusal("nan", onnx::floats({2, 3}, {0, 0, 0, 0, NAN, 0}), "sample 1");
  expect_refusal("flat", random({6}, 1), "x.npy` has the shape [6]");
  expect_refusal("longer", random({2, 4}, 1), "'length'");
  expect_refusal("none", Array(DType::f32, {0, 1, 3}), "x.npy` is empty");
  save("half/x.npy", random({2, 3}, 1));
  onnx::expect_error(ErrorKind::invalid, {"half", "no values for the input 'z'"},
                     [&] { Samples(model->onnx, folder / "half"); });
  make_folders(folder / "nothing");
  onnx::expect_error(ErrorKind::invalid, {"nothing", "is empty"}, [&] { Samples(model->onnx, folder / "nothing"); });
}

}  // namespace
}  // namespace weft::quantise
