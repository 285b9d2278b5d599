// Running a quantised file: what `explain`, `verify` and `tune` make of it.

#include "onnx/writer.h"
#include "tuner/client/worker.h"
#include "weft.h"

namespace weft::cli {
namespace {

using graph::Array;
using onnx::attribute;

constexpr int int8 = 3;
constexpr int e4m3 = 17;

class Codes : public Weft {
 protected:
  /// Adds a Q/DQ pair, whose result is `NAME_real`.
  static void pair(onnx::GraphWriter& graph, const std::string& name, double scale, int type) {
    graph.weight(name + "_scale", onnx::floats({}, {scale}))
        .node(fmt::format("{0}_codes = QuantizeLinear({0}, {0}_scale)", name), attribute("output_dtype", type))
        .node(fmt::format("{0}_real = DequantizeLinear({0}_codes, {0}_scale)", name));
  }

  /// A stem and a residual layer, with pairs on their weights too, as quantisation-aware training leaves them.
  void write_model(int type) const {
    onnx::GraphWriter graph;
    graph.input("x", {"1", "3", "12", "12"})
        .weight("w1", Array::random(DType::f32, {32, 3, 3, 3}, 1, 0.2))
        .weight("w2", Array::random(DType::f32, {32, 32, 1, 1}, 2, 0.2));
    pair(graph, "x", 0.03, type);
    pair(graph, "w1", 0.007, type);
    pair(graph, "w2", 0.007, type);
    graph.node("stem = Conv(x_real, w1_real)", attribute("strides", onnx::Integers{2, 2})).node("first = Relu(stem)");
    pair(graph, "first", 0.03, type);
    graph.node("second = Conv(first_real, w2_real)");
    pair(graph, "second", 0.03, type);
    graph.node("sum = Add(second_real, first_real)").node("shares = Softmax(sum)");
    pair(graph, "shares", 0.008, type);
    write_file(folder / "m.onnx", graph.output("shares_real").model(21));
  }
};

TEST_F(Codes, ExplainNamesOnlyThePairThatNothingMultiplies) {
  write_model(int8);
  const std::string text = weft({"explain", "m.onnx", "--target", "sim"}).output;
  const size_t named = text.find("The Q/DQ pair at `shares_codes` costs more than it saves");
  EXPECT_NE(named, std::string::npos) << text;
  EXPECT_EQ(text.find("The Q/DQ pair"), text.rfind("The Q/DQ pair")) << text;
}

TEST_F(Codes, VerifyFollowsTiesThatNoKernelStores) {
  for (const int type : {int8, e4m3}) {
    write_model(type);
    if (type == int8) {
      const nlohmann::json groups = json({"explain", "m.onnx", "--target", "sim"})["groups"];
      EXPECT_EQ(groups[0]["name"], "quantise_space_to_depth");
    }
    for (const char* target : {"sim", "cpu"}) {
      EXPECT_LT(json({"verify", "m.onnx", "--target", target, "--reference", "weft"})["error"], 1e-5) << target;
    }
  }
}

TEST_F(Codes, TheTunerFindsNoFaultInALayerOfSevenBits) {
  write_model(int8);
  const nlohmann::json kernels = json({"explain", "m.onnx", "--target", "cpu"})["kernels"];
  const auto layer = std::ranges::find_if(kernels, [](const nlohmann::json& kernel) {
    return kernel["schedule"].get<std::string>().starts_with("matmul_");
  });
  ASSERT_NE(layer, kernels.end());
  const nlohmann::json tuned =
      json({"tune", "m.onnx", "--target", "cpu", "--kernel", (*layer)["name"], "--cache", "cache"});
  EXPECT_GT(tuned["candidates"], 1);
  EXPECT_TRUE(tuned["faults"].empty()) << tuned["faults"];
}

TEST_F(Codes, NvrtcCompilesThemForEachTensorCore) {
  if (client::Worker({.target = "cuda:sm_90"}).device().toolchain.empty()) GTEST_SKIP() << "NVRTC is not installed";
  for (const auto& [type, target, instruction] :
       {std::tuple(int8, "cuda:sm_80", "m16n8k32.row.col.s32.s8.s8"),
        std::tuple(e4m3, "cuda:sm_89", "m16n8k32.row.col.f32.e4m3.e4m3"),
        std::tuple(int8, "cuda:sm_90", "k32.s32.s8.s8"), std::tuple(e4m3, "cuda:sm_90", "k32.f32.e4m3.e4m3")}) {
    write_model(type);
    const std::string kernel = json({"explain", "m.onnx", "--target", target})["groups"][1]["name"];
    const ProcessResult shown =
        weft({"explain", "m.onnx", "--target", target, "--kernel", kernel, "--show", "ptx", "--cubin", "k.cubin"});
    EXPECT_PRED_FORMAT2(testing::IsSubstring, instruction, shown.output + shown.errors);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "\n\t.reg ", shown.output);
    EXPECT_TRUE(read_file(folder / "k.cubin").starts_with("\177ELF"));
  }
}

}  // namespace
}  // namespace weft::cli
