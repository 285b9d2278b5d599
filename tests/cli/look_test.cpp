// Looking closely at a model: its tensors, its memory, a kernel, its faults, a part of it, and an earlier export.

#include "onnx/chains.h"
#include "onnx/tensor_file.h"
#include "weft.h"

namespace weft::cli {
namespace {

using Json = nlohmann::json;

class Looking : public Weft {
 protected:
  Looking() {
    write_file(folder / "m.onnx", onnx::chain_model());
    onnx::write_tensor(folder / "data/x.npy", {"", onnx::floats({2, 4}, {1, 0, 0, 0, 0, -1, 0, 0})});
  }

  Json on_cpu(Command arguments) const {
    arguments.insert(arguments.end(), {"--target", "cpu"});
    return json(arguments);
  }
};

TEST_F(Looking, AWeightHasItsRangeAndHistogram) {
  const Json weight = json({"inspect", "m.onnx", "--tensor", "w"});
  EXPECT_EQ(weight["shape"], Json({4, 8}));
  EXPECT_EQ(weight["max"], 31);
  EXPECT_EQ(weight["mean"], 15.5);
  EXPECT_EQ(weight["zeros"], 1);
  EXPECT_NEAR(weight["deviation"], std::sqrt((32 * 32 - 1) / 12.0), 1e-9);
  const std::vector<int> counts = weight["histogram"]["counts"];
  EXPECT_EQ(std::ranges::count(counts, 1), 32);
  EXPECT_EQ(counts.back(), 1);
  EXPECT_TRUE(refuses({"inspect", "m.onnx", "--tensor", "nothing", "--target", "cpu"}, 2, "no tensor `nothing`"));
}

TEST_F(Looking, AnActivationIsShownWhetherItIsStoredOrFused) {
  const Json fused = on_cpu({"inspect", "m.onnx", "--tensor", "a", "--data", "data"});
  EXPECT_EQ(fused["min"], -15);
  EXPECT_EQ(fused["origin"], "from the unoptimised graph on the CPU, on your inputs");
  const Json stored = on_cpu({"inspect", "m.onnx", "--tensor", "b", "--data", "data", "-o", "b.npy"});
  EXPECT_EQ(stored["origin"], "as the kernels store them, on your inputs");
  onnx::expect_near(onnx::read_tensor(folder / "b.npy").values, {0, 1, 2, 3, 4, 5, 6, 7, 0, 0, 0, 0, 0, 0, 0, 0});
}

TEST_F(Looking, TheMemoryShowsWhatIsAliveAtEachLaunch) {
  const Json use = on_cpu({"explain", "m.onnx", "--memory", "--dim", "batch=64"});
  constexpr int b = 64 * 8 * 4;
  constexpr int c = 64 * 16 * 4;
  EXPECT_EQ(use["alive_bytes"], Json({b, b + c, c}));
  EXPECT_EQ(use["peak"], 1);
  EXPECT_EQ(use["arena_bytes"], b + c);
  EXPECT_EQ(use["tensors"][0]["name"], "c");
  EXPECT_EQ(use["port_bytes"], 64 * 4 * 4 + c);
}

TEST_F(Looking, AKernelHasItsParametersMeaningsAndItsAssembly) {
  const Json shown =
      on_cpu({"explain", "m.onnx", "--kernel", "matmul", "--dim", "batch=256", "--show", "assembly"})["shown"];
  EXPECT_NE(shown["listing"].get<std::string>().find(".globl"), std::string::npos);
  ASSERT_FALSE(shown["parameters"].empty());
  EXPECT_EQ(shown["parameters"][0]["meaning"], "Vector registers across a register tile. A wider tile has fewer rows.");
  for (const Json& parameter : shown["parameters"])
    EXPECT_EQ(std::ranges::count(parameter["legal"], parameter["value"]), 1);
  EXPECT_TRUE(
      refuses({"explain", "m.onnx", "--kernel", "matmul", "--target", "cpu", "--show", "ptx"}, 2, "only a GPU"));
}

TEST_F(Looking, AModelStartsAtATensor) {
  onnx::write_tensor(folder / "inner/c.npy", {"", graph::Array(DType::f32, {3, 16})});
  EXPECT_EQ(
      on_cpu({"explain", "m.onnx", "--start", "c", "--dim", "batch=1..4", "--save", "m.weftproj"})["groups"].size(),
      1U);
  on_cpu({"run", "m.weftproj", "--inputs", "inner", "--outputs", "out"});
  onnx::expect_near(onnx::read_tensor(folder / "out/output_0.npy").values, onnx::Reals(48, 1.0 / 16));
  EXPECT_EQ(on_cpu({"verify", "m.onnx", "--start", "a", "--cut", "c"})["passed"], true);
  EXPECT_TRUE(refuses({"explain", "m.onnx", "--start", "c", "--cut", "a"}, 2, "no output depends on it"));
  EXPECT_TRUE(refuses({"explain", "m.onnx", "--start", "w"}, 2, "no node computes"));
  EXPECT_TRUE(refuses({"run", "m.weftproj", "--inputs", "data", "--outputs", "out"}, 2, "no values for 'c'"));
}

TEST_F(Looking, AModelStartsBehindAnUnsupportedNodeAtAGivenShape) {
  write_file(folder / "m.onnx", onnx::chain_model({.activation = "com.example.Mystery"}));
  EXPECT_TRUE(refuses({"explain", "m.onnx", "--start", "b"}, 2, "--shapes"));
  EXPECT_EQ(on_cpu({"verify", "m.onnx", "--start", "b", "--shapes", "b:2x8"})["passed"], true);
}

TEST_F(Looking, AFaultyModelIsListedAndNeverRun) {
  for (const auto& [chain, node, words] : {std::tuple(onnx::Chain{.second_rows = 7}, "c", "node `c`"),
                                           std::tuple(onnx::Chain{.external = true}, "a", "gone.data")}) {
    write_file(folder / "m.onnx", onnx::chain_model(chain));
    const ProcessResult result = weft({"inspect", "m.onnx", "--json"});
    EXPECT_EQ(result.status.code, 2);
    const Json fault = Json::parse(result.output)["unsupported"].at(0);
    EXPECT_EQ(fault["node"], node);
    EXPECT_EQ(fault["fault"], true);
    EXPECT_TRUE(refuses({"verify", "m.onnx"}, 2, words));
    EXPECT_TRUE(refuses({"inspect", "m.onnx", "--tensor", "y", "--target", "cpu"}, 2, words));
  }
  EXPECT_TRUE(refuses({"inspect", "m.onnx", "--tensor", "w"}, 2, "gone.data"));
}

TEST_F(Looking, ModelsAreMatchedWhateverTheirNames) {
  write_file(folder / "renamed.onnx", onnx::chain_model({.prefix = "z"}));
  EXPECT_EQ(json({"diff", "renamed.onnx", "--against", "m.onnx"}), Json({{"same", 4}, {"differences", Json::array()}}));

  write_file(folder / "new.onnx", onnx::chain_model({.prefix = "z", .activation = "Tanh", .gain = 1.5}));
  const Json found = json({"diff", "new.onnx", "--against", "m.onnx"});
  std::vector<std::string> lines;
  for (const Json& each : found["differences"]) {
    lines.push_back(each["change"].get<std::string>() + " " + each["name"].get<std::string>() + each["details"].dump());
  }
  EXPECT_EQ(lines, (std::vector<std::string>{"added zb[]", R"(changed zc["zv: its values differ by 5.0e-01"])",
                                             "removed b[]"}));
  EXPECT_EQ(found["same"], 2);
}

TEST_F(Looking, ASplitReachesRepeatsThatOnlyTheirKernelsTell) {
  write_file(folder / "m.onnx", onnx::overflowing_model());
  const Json explained = on_cpu({"explain", "m.onnx", "--split", "t1", "--repeats"});
  std::vector<std::string> split;
  for (const Json& boundary : explained["boundaries"]) {
    if (boundary["reason"].get<std::string>().starts_with("You split")) split.push_back(boundary["tensor"]);
  }
  EXPECT_EQ(split, (std::vector<std::string>{"t1", "t3"}));
}

TEST_F(Looking, AFailureIsReducedToTheNodesThatCauseIt) {
  write_file(folder / "m.onnx", onnx::overflowing_model());
  const Json reduction = on_cpu({"reduce", "m.onnx", "--precision", "fp16", "--reference", "weft", "-o", "out"});
  EXPECT_EQ(reduction["nodes_before"], 12);
  EXPECT_EQ(reduction["nodes"], Json::array({"u0 (MatMul)"}));
  EXPECT_EQ(onnx::read_tensor(folder / "out/reduced_inputs/input_0.pb").name, "large");
  const Command again = {"verify", "out/reduced.weftproj", "--data", "out/reduced_inputs", "--reference", "weft"};
  EXPECT_NE(weft(again).output.find("FAILED"), std::string::npos);
  EXPECT_TRUE(refuses({"reduce", "m.onnx", "--precision", "fp16", "-o", "out"}, 2, "exists"));
  EXPECT_TRUE(refuses({"reduce", "m.onnx", "--target", "cpu", "--reference", "weft", "-o", "other"}, 2, "passes"));
}

}  // namespace
}  // namespace weft::cli
