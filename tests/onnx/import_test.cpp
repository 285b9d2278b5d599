// Options, shapes, refusals and control flow.

#include <gtest/gtest.h>

#include <set>

#include "graph/evaluate.h"
#include "ir/print.h"
#include "onnx/refusals.h"
#include "onnx/registry.h"
#include "onnx/writer.h"
#include "support/file.h"

namespace weft::onnx {
namespace {

using graph::Array;

ImportOptions range_of(const std::string& dimension, int64_t min, int64_t max) {
  return {.dimensions = {{dimension, {min, max}}}};
}

Array truth(bool value) { return Array::of(DType::boolean, {}, {value ? 1.0 : 0.0}); }

TEST(Import, ShapeArithmeticBecomesExpressionsAndEveryNodeIsAccountedFor) {
  const Model model = open_model("resources/samples/transformer.onnx");
  const Imported imported = import_model(model, {.dimensions = {{"batch", {1, 4}}, {"sequence", {1, 64}}}});
  graph::verify(imported.graph);
  EXPECT_EQ(ir::to_string(imported.tensors.at("hidden").shape), "[batch, sequence, 128]");
  EXPECT_TRUE(imported.graph.requirements.empty());
  std::set<graph::NodeId> seen;
  for (const graph::Operator& op : imported.graph.operators) {
    EXPECT_NE(op.label, "shape");
    seen.insert(op.origins.begin(), op.origins.end());
  }
  for (const graph::Change& change : imported.graph.history) {
    for (const graph::NodeId node : change.nodes) EXPECT_TRUE(seen.insert(node).second);
  }
  EXPECT_EQ(seen.size(), model.graph.nodes.size());

  const std::vector<Array> inputs = {integers({2, 3}, {1, 2, 3, 4, 5, 6}), integers({2, 3}, {1, 1, 1, 1, 1, 0})};
  EXPECT_EQ(values_of(graph::evaluate(imported.graph, inputs)[0]), values_of(run(model, inputs)[0]));
}

TEST(Import, ExtentsMayPassThroughFloatsAndProducts) {
  const Model model = parse_model(GraphWriter()
                                      .input("x", {"n", "3"})
                                      .weight("half", floats({}, {0.5}))
                                      .node("shape = Shape(x)")
                                      .node("count = ReduceProd(shape)")
                                      .node("real = Cast(count)", attribute("to", 1))
                                      .node("scaled = Mul(real, half)")
                                      .node("rounded = Ceil(scaled)")
                                      .node("size = Cast(rounded)", attribute("to", 7))
                                      .node("y = ConstantOfShape(size)")
                                      .output("y")
                                      .output("count")
                                      .model());
  const std::vector<Array> outputs = run(model, {Array(DType::f32, {5, 3})}, range_of("n", 1, 9));
  EXPECT_EQ(outputs[0].shape(), Integers{8});
  EXPECT_EQ(values_of(outputs[1]), Reals{15});
}

TEST(Import, NamesAndAssumesOpenDimensions) {
  const Model model = parse_model(GraphWriter().input("x", {"-1", "3", "?", "width"}).output("x").model());
  const Imported imported = import_model(model, range_of("width", 7, 7));
  EXPECT_EQ(ir::to_string(imported.tensors.at("x").shape), "[1, 3, 224, 7]");
  EXPECT_EQ(imported.dimensions[1].name, "x[2]");
  EXPECT_TRUE(imported.dimensions[1].assumed);
  EXPECT_FALSE(imported.dimensions[2].assumed);
}

TEST(Import, TriesOtherSizesBeforeItBlamesAGuess) {
  const auto filtering = [](int64_t taps) {
    return parse_model(GraphWriter()
                           .input("x", {"1", "1", "time"})
                           .weight("w", Array(DType::f32, {1, 1, taps}))
                           .node("y = Conv(x, w)")
                           .output("y")
                           .model());
  };
  EXPECT_EQ(import_model(filtering(400)).dimensions[0].extent.min, 512);
  expect_error(ErrorKind::invalid, {"`y` (Conv)", "--dim time=128"}, [&] { import_model(filtering(600)); });
}

TEST(Import, AWrongOptionIsNamedWithWhatWasExpected) {
  const Model model = parse_model(GraphWriter().input("a", {"n", "3"}).input("b", {"n"}).output("a").model());
  const auto expect_refusal = [&](const ImportOptions& options, const std::vector<std::string>& words) {
    expect_error(ErrorKind::invalid, words, [&] { import_model(model, options); });
  };
  expect_refusal(range_of("m", 1, 1), {"`m`", "it has n"});
  expect_refusal({.shapes = {{"c", {}}}}, {"`c`", "a, b"});
  expect_refusal({.data = {{"a", Array(DType::f32, {2, 4})}}}, {"`a`", "f32[n, 3]", "[2, 4]"});
  expect_refusal({.dimensions = {{"n", Extent::fixed(2)}}, .data = {{"b", Array(DType::f32, {5})}}},
                 {"`b`", "n = 2", "[5]"});
  expect_refusal({.cut = {"nowhere"}}, {"nowhere"});
}

TEST(Import, BindsOnlyTheInputsThatDetermineAShape) {
  const Model model = parse_model(GraphWriter()
                                      .input("x", {"4"})
                                      .input("shape", {"2"}, DType::i64)
                                      .node("y = Reshape(x, shape)")
                                      .output("y")
                                      .model());
  const graph::Graph open = import_model(model).graph;
  EXPECT_EQ(graph::evaluate(open, {Array(DType::f32, {4}), integers({2}, {-1, 1})})[0].shape(), (Integers{4, 1}));
  const Imported imported =
      import_model(model, {.data = {{"x", Array(DType::f32, {4})}, {"shape", integers({2}, {-1, 2})}}});
  EXPECT_EQ(ir::to_string(imported.tensors.at("y").shape), "[2, 2]");
  EXPECT_EQ(imported.graph.inputs[0].required, nullptr);
  EXPECT_EQ(values_of(imported.graph.inputs[1].required->stored), (Reals{-1, 2}));
}

TEST(Import, ListsAllThatIsMissingAndSuggestsACutThatWorks) {
  const Model model = parse_model(GraphWriter()
                                      .input("x", {"2"})
                                      .node("scores = Relu(x)")
                                      .node("found = StringNormalizer(scores)")
                                      .node("y = com.example.Wobble(found)")
                                      .node("z = Abs(x)", attribute("novel", 1))
                                      .node("unused = StringSplit(x)")
                                      .output("y")
                                      .output("z")
                                      .model());
  const Imported imported = import_model(model);
  EXPECT_EQ(imported.unsupported.size(), 3);
  expect_error(ErrorKind::unsupported, {"`found` (StringNormalizer)", "com.example.Wobble", "`novel`", "--cut scores"},
               [&] { require_supported(imported); });
  EXPECT_EQ(values_of(run(model, {floats({2}, {-1, 2})}, {.cut = imported.suggested_cut})[0]), (Reals{0, 2}));
}

TEST(Import, OneNameMayStandForDimensionsThatDiffer) {
  const Model model = parse_model(GraphWriter().input("x", {"n", "n"}).node("y = Transpose(x)").output("y").model());
  const Array x = floats({1, 2}, {3, 4});
  EXPECT_EQ(run(model, {x})[0].shape(), (Integers{2, 1}));
  EXPECT_EQ(run(model, {x}, range_of("n", 1, 4))[0].shape(), (Integers{2, 1}));
  const auto shape_with = [&](const ImportOptions& options) {
    return ir::to_string(import_model(model, options).tensors.at("y").shape);
  };
  EXPECT_EQ(shape_with({.shapes = {{"x", {Extent::fixed(5), {1, 9}}}}}), "[x[1], 5]");
  EXPECT_EQ(shape_with({.dimensions = {{"n", Extent::fixed(5)}, {"x[1]", Extent::fixed(7)}}}), "[7, 5]");

  const std::string sum = GraphWriter().input("a", {"n"}).input("b", {"n"}).node("y = Add(a, b)").output("y").model();
  expect_error(ErrorKind::invalid, {"`b`", "n = 2", "[5]"}, [&] {
    run(sum, {Array(DType::f32, {2}), Array(DType::f32, {5})});
  });
}

TEST(Import, AnInitializerIsOnlyTheDefaultOfItsInput) {
  const Model model = parse_model(GraphWriter()
                                      .input("b", {"2"})
                                      .input("x", {"2"})
                                      .weight("b", floats({2}, {1, 2}))
                                      .node("y = Sub(x, b)")
                                      .output("y")
                                      .model());
  const Array x = floats({2}, {10, 10});
  const Array b = floats({2}, {3, 5});
  EXPECT_EQ(values_of(run(model, {x})[0]), (Reals{9, 8}));
  for (const ImportOptions& options :
       {ImportOptions{.data = {{"b", b}}}, ImportOptions{.shapes = {{"b", {Extent::fixed(2)}}}}}) {
    EXPECT_EQ(values_of(graph::evaluate(import_model(model, options).graph, {x, b})[0]), (Reals{7, 5}));
  }
}

TEST(Import, ArithmeticOnExtentsWrapsAsItsTypeDoes) {
  const auto hashed = [](DType type, const std::string& last) {
    const std::string bytes = GraphWriter()
                                  .input("x", {"n"})
                                  .weight("k", Array::of(type, {}, {1103515245}))
                                  .weight("m", Array::of(type, {}, {1000}))
                                  .node("shape = Shape(x)")
                                  .node("n = Cast(shape)", attribute("to", type == DType::i32 ? 6 : 7))
                                  .node("once = Mul(n, k)")
                                  .node("twice = Mul(once, k)")
                                  .node("thrice = Mul(twice, k)")
                                  .node("y = " + last)
                                  .output("y")
                                  .model();
    return run(bytes, {Array(DType::f32, {7})}, range_of("n", 1, 20))[0].at(0).integer;
  };
  const auto once = static_cast<int32_t>(7 * 1103515245LL);
  EXPECT_EQ(hashed(DType::i32, "Div(once, m)"), once / 1000);
  EXPECT_EQ(hashed(DType::i32, "Mod(once, m)"), once % 1000 + 1000);
  EXPECT_EQ(hashed(DType::i32, "Less(once, m)"), 1);
  EXPECT_EQ(hashed(DType::i32, "Max(twice, twice)"), static_cast<int32_t>(once * 1103515245LL));
  EXPECT_EQ(hashed(DType::i64, "Div(thrice, m)"),
            static_cast<int64_t>(7ULL * 1103515245 * 1103515245 * 1103515245) / 1000);
}

TEST(Import, ADimensionNamedAsASumIsThatSum) {
  const Model model = parse_model(GraphWriter()
                                      .input("mask", {"past + new"})
                                      .input("cache", {"past"})
                                      .input("x", {"new"})
                                      .node("all = Concat(cache, x)", attribute("axis", 0))
                                      .node("y = Mul(all, mask)")
                                      .output("y")
                                      .model());
  ImportOptions options{.dimensions = {{"past", {0, 8}}, {"new", {1, 4}}}};
  const Imported imported = import_model(model, options);
  EXPECT_EQ(imported.dimensions.size(), 2);
  EXPECT_TRUE(imported.graph.requirements.empty());
  EXPECT_EQ(values_of(run(model, {floats({3}, {1, 0, 1}), floats({1}, {2}), floats({2}, {3, 4})}, options)[0]),
            (Reals{2, 0, 4}));
  options.dimensions["past + new"] = {1, 12};
  EXPECT_EQ(import_model(model, options).dimensions.size(), 3);
}

TEST(Import, TypicalValuesFromDataMeetTheRequirements) {
  const Model model = parse_model(GraphWriter()
                                      .input("x", {"6", "7"})
                                      .input("shape", {"3"}, DType::i64)
                                      .node("y = Reshape(x, shape)")
                                      .output("y")
                                      .model());
  const std::vector<int64_t> shape = ir::values_of(import_model(model).tensors.at("y").shape);
  EXPECT_EQ(shape[0] * shape[1] * shape[2], 42);
}

TEST(Import, AsksForValuesOnlyIfTheyWouldGiveTheShape) {
  const auto refusal = [](const std::string& length) {
    const Model model = parse_model(GraphWriter()
                                        .input("durations", {length}, DType::i64)
                                        .input("speed", {"1"}, DType::i64)
                                        .node("total = ReduceSum(durations)")
                                        .node("frames = Div(total, speed)")
                                        .node("y = Unsqueeze(speed, frames)")
                                        .output("y")
                                        .model());
    const Imported imported = import_model(model);
    return imported.unsupported.empty() ? "" : imported.unsupported[0].reason;
  };
  EXPECT_TRUE(refusal("4").ends_with("--bind durations=FILE --bind speed=FILE")) << refusal("4");
  EXPECT_EQ(refusal("500").find("--bind"), std::string::npos);
}

TEST(Import, GivesEachCauseOfRefusalOnce) {
  GraphWriter writer = GraphWriter().input("x", {"2"});
  for (const std::string name : {"a", "b", "c", "d", "e"}) {
    writer.node(name + " = com.example.Wobble(x)").output(name);
    writer.node(name + "2 = Abs(x)", attribute(name < "c" ? "novel" : "other", 1)).output(name + "2");
  }
  const Imported imported = import_model(parse_model(writer.model()));
  EXPECT_EQ(reasons_by_cause(imported.unsupported),
            (std::vector<std::string>{
                "node `a` (com.example.Wobble): Weft has no such operator (and likewise `b`, `c` and 2 more)",
                "node `a2` (Abs): Weft does not know its attribute `novel` (and likewise `b2`)",
                "node `c2` (Abs): Weft does not know its attribute `other` (and likewise `d2`, `e2`)"}));
}

TEST(Import, TakesAChainOfAHundredThousandNodes) {
  GraphWriter chain = GraphWriter().input("t0", {"2"}).output("t100000");
  for (int i = 0; i < 100000; ++i) chain.node(fmt::format("t{} = Neg(t{})", i + 1, i));
  EXPECT_EQ(import_model(parse_model(chain.model())).graph.operators.size(), 100000);
}

TEST(Functions, EachCallHasItsOwnAttributesAndNames) {
  const std::string slope = field(5, field(1, "alpha") + field(21, "slope"));
  const std::string leak = GraphWriter().node("x = LeakyRelu(a)", slope).node("b = Identity(x)").function("Leak");
  const GraphWriter caller = GraphWriter()
                                 .input("x", {"2"})
                                 .node("a = local.Leak(x)", attribute("slope", 0.5))
                                 .node("b = local.Leak(a)", attribute("slope", 0.25))
                                 .node("y = Add(b, x)")
                                 .output("y");
  EXPECT_EQ(values_of(run(caller.model() + leak, {floats({2}, {-8, 1})})[0]), (Reals{-9, 2}));
}

std::string branching(const std::string& otherwise) {
  const std::string sides = GraphWriter().node("a = Neg(x)").output("a").as("then_branch") +
                            GraphWriter().node("b = " + otherwise).output("b").as("else_branch");
  return GraphWriter().input("c", {}, DType::boolean).input("x", {"2"}).node("y = If(c)", sides).output("y").model();
}

TEST(ControlFlow, AConditionReachesTheGraphWhenTheBranchesAgreeInRank) {
  const Array x = floats({2}, {1, 2});
  const Imported imported = import_model(parse_model(branching("Add(x, x)")), {.data = {{"c", truth(true)}}});
  EXPECT_EQ(imported.graph.inputs[0].required, nullptr);
  EXPECT_EQ(values_of(graph::evaluate(imported.graph, {truth(true), x})[0]), (Reals{-1, -2}));
  EXPECT_EQ(values_of(graph::evaluate(imported.graph, {truth(false), x})[0]), (Reals{2, 4}));

  EXPECT_EQ(values_of(run(branching("ReduceSum(x)"), {truth(false), x})[0]), Reals{3});
  EXPECT_EQ(import_model(parse_model(branching("Flatten(x)"))).unsupported.size(), 1);
}

TEST(ControlFlow, ASideThatDoesNotSuitTheShapesMattersOnlyIfItIsTaken) {
  const std::string bytes = branching("Gemm(x, x)");
  EXPECT_EQ(values_of(run(bytes, {truth(true), floats({2}, {1, 2})})[0]), (Reals{-1, -2}));
  expect_error(ErrorKind::invalid, {"`b` (Gemm)"}, [&] { run(bytes, {truth(false), floats({2}, {1, 2})}); });
}

/// Doubles a value while it is below 10.
GraphWriter doubling_body() {
  return GraphWriter()
      .input("i", {}, DType::i64)
      .input("go", {}, DType::boolean)
      .input("value", {})
      .weight("ten", floats({}, {10}))
      .node("twice = Add(value, value)")
      .node("again = Less(twice, ten)")
      .output("again")
      .output("twice");
}

TEST(ControlFlow, ALoopStopsAtARunTimeCondition) {
  const GraphWriter writer = GraphWriter().input("x", {}).weight("n", integers({}, {4})).weight("yes", truth(true));
  const std::string bytes =
      GraphWriter(writer).node("y = Loop(n, yes, x)", doubling_body().as("body")).output("y").model();
  const graph::Graph graph = import_model(parse_model(bytes)).graph;
  EXPECT_EQ(values_of(graph::evaluate(graph, {floats({}, {3})})[0]), Reals{12});
  EXPECT_EQ(values_of(graph::evaluate(graph, {floats({}, {0.25})})[0]), Reals{4});
}

TEST(ControlFlow, AWhileLoopStacksAsManySlicesAsItRuns) {
  const auto counting_from = [](double start) {
    return GraphWriter()
        .weight("x", floats({}, {start}))
        .weight("yes", truth(true))
        .node("y, steps = Loop(, yes, x)", doubling_body().output("i").as("body"))
        .output("steps")
        .model();
  };
  EXPECT_EQ(values_of(run(counting_from(2), {})[0]), (Reals{0, 1, 2}));
}

TEST(ControlFlow, AScanRunsBackwardsOverARangeOfLengths) {
  const GraphWriter body =
      GraphWriter().input("sum", {}).input("item", {}).node("next = Add(sum, item)").output("next").output("next");
  const std::string attributes = body.as("body") + attribute("num_scan_inputs", 1) +
                                 attribute("scan_input_directions", Integers{1}) +
                                 attribute("scan_output_directions", Integers{1});
  const std::string bytes = GraphWriter()
                                .input("x", {"n"})
                                .weight("zero", floats({}, {0}))
                                .node("total, sums = Scan(zero, x)", attributes)
                                .output("total")
                                .output("sums")
                                .model();
  const std::vector<Array> outputs = run(bytes, {floats({3}, {1, 2, 4})}, range_of("n", 0, 6));
  EXPECT_EQ(values_of(outputs[0]), Reals{7});
  EXPECT_EQ(values_of(outputs[1]), (Reals{7, 6, 4}));
  EXPECT_EQ(values_of(run(bytes, {floats({0}, {})}, range_of("n", 0, 6))[0]), Reals{0});
}

TEST(Manual, IsGeneratedFromTheRegistry) {
  if (!environment_variable("WEFT_UPDATE_DOCS").empty()) write_file("docs/operators.md", operators_manual());
  EXPECT_TRUE(read_file("docs/operators.md") == operators_manual()) << "Run this test with WEFT_UPDATE_DOCS=1.";
}

}  // namespace
}  // namespace weft::onnx
