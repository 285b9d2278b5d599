#include "graph/evaluate.h"
#include "onnx/formula.h"
#include "script/registry.h"
#include "weft.h"

namespace weft::cli {
namespace {

using graph::Array;

std::string example(const std::string& name) { return canonical_path(join_path("plugins", name)); }

class Plugins : public Weft {
 protected:
  /// What `weft check` says of the kernel example with one piece of it replaced.
  std::string fault_with(const std::string& piece, const std::string& replacement) const {
    std::string source = read_file("tests/cli/released/nearest.weft");
    source.replace(source.find(piece), piece.size(), replacement);
    write_file(folder / "faulty.weft", source);
    const ProcessResult result = weft({"check", "faulty.weft"});
    EXPECT_EQ(result.status.code, 1) << result.errors;
    return result.output;
  }
};

TEST_F(Plugins, AFormulaAddsNoKernelAfterAMatmul) {
  EXPECT_TRUE(refuses({"explain", example("snake.onnx")}, 3, "com.example.Snake"));
  for (const std::string target : {"cpu", "sim"}) {
    const Command options = {
        example("snake.onnx"), "--plugin", example("snake.weft"), "--dim", "batch=1..9@5", "--target", target};
    const auto command = [&](const std::string& name) {
      Command words = options;
      words.insert(words.begin(), name);
      return json(words);
    };
    const nlohmann::json groups = command("explain")["groups"];
    ASSERT_EQ(groups.size(), 1);
    EXPECT_EQ(groups[0]["nodes"], nlohmann::json({"project", "snake"}));
    EXPECT_TRUE(command("verify")["passed"]);
  }
}

TEST_F(Plugins, KernelsCompeteAndGetTheirNeighboursFusedIn) {
  for (const auto& [name, schedule] :
       {std::pair<std::string, std::string>("nearest", "nearest_tiled"), {"softmax_warp", "softmax_warp"}}) {
    Command words = {"explain", example(name + ".onnx"), "--plugin", example(""), "--dim", "batch=37", "--target",
                     "sim"};
    const nlohmann::json groups = json(words)["groups"];
    ASSERT_EQ(groups.size(), 1);
    const std::string kernel = groups[0]["name"];
    words[0] = "verify";
    words.insert(words.end(),
                 {"--pin", kernel + "=" + schedule +
                               (name == "nearest" ? " warps=4 points_each=2 centres_each=4" : " warps=4")});
    EXPECT_TRUE(json(words)["passed"]);
  }
}

TEST_F(Plugins, EditingOneInvalidatesExactlyTheResultsThatDependOnIt) {
  const auto kernel = [](const std::string& name) {
    return "kernel " + name + R"((x: in T[R, C], y: out f32[R, C]) for softmax on cpu {
      launch grid(R)
      var total = 0.0
      for c in range(C) { total += exp(x[block.x, c] - shift) }
      for c in range(C) { y[block.x, c] = exp(x[block.x, c] - shift) / total }
    })";
  };
  write_file(folder / "mine/shift.weft", "let shift = 1.0");
  write_file(folder / "mine/first.weft", "import \"shift.weft\"\n" + kernel("first"));
  write_file(folder / "mine/second.weft", "let shift = 1.0\n" + kernel("second"));
  const Command model = {
      example("softmax_warp.onnx"), "--plugin", "mine", "--dim", "batch=3", "--target", "cpu", "--cache", "cache"};
  const auto command = [&](const std::string& verb, Command words) {
    words.insert(words.begin(), model.begin(), model.end());
    words.insert(words.begin(), verb);
    return json(words);
  };
  const std::string name = command("explain", {})["groups"][0]["name"];
  const std::string built_in =
      json({"explain", model[0], "--dim", "batch=3", "--target", "cpu", "--kernel", name})["schedule"];
  ASSERT_TRUE(built_in.starts_with("softmax_cached"));
  // How many of the three had to be measured, each of which is recalled if it can be.
  const auto measured = [&] {
    std::vector<int> counts;
    for (const std::string& schedule : {built_in, std::string("first"), std::string("second")}) {
      counts.push_back(command("tune", {"--kernel", name, "--schedule", schedule})["candidates"]);
    }
    return counts;
  };
  EXPECT_EQ(measured(), (std::vector{1, 1, 1}));
  EXPECT_EQ(measured(), (std::vector{0, 0, 0}));
  write_file(folder / "mine/second.weft", "let shift = 2.0\n" + kernel("second"));
  EXPECT_EQ(measured(), (std::vector{0, 0, 1}));
  write_file(folder / "mine/shift.weft", "let shift = 2.0");
  EXPECT_EQ(measured(), (std::vector{0, 1, 0}));
  write_file(folder / "mine/shift.weft", "let shift = 1.0");
  EXPECT_EQ(measured(), (std::vector{0, 0, 0}));
}

TEST_F(Plugins, TheExamplesAndThoseOfTheFirstReleasePassTheirCheck) {
  for (const std::string& plugins : {example(""), canonical_path("tests/cli/released")}) {
    const nlohmann::json result = json({"check", plugins, "--candidates", "2"});
    EXPECT_EQ(result["operators"].size(), 2);
    ASSERT_EQ(result["kernels"].size(), 2);
    EXPECT_EQ(result["kernels"][0]["candidates"], 12);
  }
}

// The window draws who owns what from a kernel's task mappings, and cannot see such arithmetic.
TEST_F(Plugins, NoBuiltInKernelOrExampleDividesThreadByHand) {
  for (const std::string place : {"resources/kernels", "plugins", "plugins/tutorial"}) {
    for (const auto& [name, path] : script::scripts_in(place)) {
      const std::string source = name == "lanes.weft" ? "" : read_file(path);
      EXPECT_TRUE(source.find("thread /") == std::string::npos && source.find("thread %") == std::string::npos)
          << name << " should use `task_of`, or `lane_id`, `warp_id` and `leads` of lanes.weft";
    }
  }
}

TEST_F(Plugins, EveryBuiltInTemplatePassesTheCheck) {
  const nlohmann::json result = json({"check", canonical_path("resources/kernels"), "--candidates", "1"});
  ASSERT_EQ(result["kernels"].size(), script::Registry::built_in().templates().size());
  for (const nlohmann::json& kernel : result["kernels"]) EXPECT_GT(kernel["candidates"].get<int>(), 0) << kernel;
}

TEST_F(Plugins, CheckNamesEachKindOfFaultWithItsLine) {
  const auto says = [](const std::string& text, const std::string& place, const std::string& cause) {
    EXPECT_NE(text.find(place), std::string::npos) << text;
    EXPECT_NE(text.find(cause), std::string::npos) << text;
  };
  says(fault_with("centre_tile[j, d]", "centre_tile[j + 1, d + 2]"),
       "faulty.weft:46: ", "thread 127 of block (0, 0, 0): out of bounds");
  says(fault_with("centre_tile[j, d]", "centre_tile[j, d + 1]"), "faulty.weft:46: ", "read of unwritten shared memory");
  says(fault_with("      sync_threads()\n", "\n"), "faulty.weft:46: ", "race: this read of `point_tile");
  says(fault_with("wait_for_inputs()", "wait_for_inputs(); if thread < 64 { sync_named(1, 128) }"), "faulty.weft:37",
       "not all threads reach this barrier");
  says(fault_with("[16, 8, 4, 2, 1]", "[8, 4, 2, 1]"), "nearest_tiled", "differs from the definition");
  write_file(folder / "typo.weft", "operator F(x: in T[N], y: out T[N]) {\n  y[i] = z[i]\n}");
  EXPECT_TRUE(refuses({"check", "typo.weft"}, 2, "typo.weft:2:10: `z` is not defined"));
}

/// Applies the only formula of `source` to constant values, and gives the kind of its operator and its result.
std::pair<graph::Kind, std::vector<double>> computed(const std::string& source, const std::vector<Array>& values) {
  script::Registry registry;
  registry.add("f.weft", source);
  graph::Graph graph;
  graph::Builder builder(graph);
  std::vector<graph::TensorId> inputs;
  inputs.reserve(values.size());
  for (const Array& array : values) inputs.push_back(builder.constant(array));
  builder.output("y", onnx::build_formula(builder, registry.formulas().at(0), inputs, {}).at(0));
  const Array result = graph::evaluate(graph, {}).at(0);
  std::vector<double> elements(result.size());
  for (int64_t i = 0; i < result.size(); ++i) elements[i] = result.real_at(i);
  return {graph.operators.back().kind, elements};
}

TEST(Formulas, AreElementwiseOnlyWhereEachInputBroadcasts) {
  const Array x = Array::of(DType::f32, {2, 2}, {1, 2, 3, 4});
  const Array v = Array::of(DType::f32, {2}, {10, 20});
  const auto expect = [&](const std::string& element, bool elementwise, const std::vector<double>& values) {
    const auto [kind, result] =
        computed("operator F(x: in T[N, N], v: in T[N], y: out T[N, N]) { y[i, j] = " + element + " }", {x, v});
    EXPECT_EQ(std::holds_alternative<graph::Elementwise>(kind), elementwise) << element;
    EXPECT_EQ(result, values) << element;
  };
  expect("x[i, j] * v[i] + v[j]", true, {20, 40, 70, 100});
  expect("x[j, i]", false, {1, 3, 2, 4});
  expect("x[i, i]", false, {1, 1, 4, 4});
  expect("v[j]", false, {10, 20, 10, 20});
  expect("x[i, j] + f32(i)", false, {1, 2, 4, 5});
  expect("sum(k: N, k <= j ? x[i, k] : 0)", false, {1, 3, 3, 7});
  expect("v[index(x[i, j]) - 2]", false, {10, 10, 20, 20});
}

}  // namespace
}  // namespace weft::cli
