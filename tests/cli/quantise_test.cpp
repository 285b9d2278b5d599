#include "onnx/tensor_file.h"
#include "onnx/writer.h"
#include "weft.h"

namespace weft::cli {
namespace {

using graph::Array;

/// A classifier of two layers, at an old opset. One channel of its input is 60 times the others.
class Quantising : public Weft {
 protected:
  Quantising() {
    Array first = Array::random(DType::f32, {32, 64}, 1, 0.2);
    for (int64_t i = 0; i < 64; ++i) first.set(i, {.real = first.real_at(i) / 60});
    write_file(folder / "model.onnx", onnx::GraphWriter()
                                          .input("x", {"batch", "32"})
                                          .weight("w1", first)
                                          .weight("w2", Array::random(DType::f32, {10, 64}, 2, 0.2))
                                          .weight("b", Array::random(DType::f32, {10}, 3, 0.2))
                                          .node("first = MatMul(x, w1)")
                                          .node("hidden = Clip(first)", onnx::attribute("min", 0.0))
                                          .node("second = Gemm(hidden, w2, b)", onnx::attribute("transB", 1))
                                          .output("second")
                                          .model(9));
    write_samples("data.npy", 200, 4);
    write_samples("unseen/x.npy", 50, 5);
  }

  void write_samples(const std::string& name, int64_t count, uint64_t seed) const {
    Array x = Array::random(DType::f32, {count, 32}, seed);
    for (int64_t i = 0; i < x.size(); i += 32) x.set(i, {.real = x.real_at(i) * 60});
    onnx::write_tensor(folder / name, {"", x});
  }

  /// The simulator measures no times, so the search does not depend on the machine's load.
  static Command command(const std::string& format, const Command& more) {
    Command words = {"quantise", "model.onnx", "--target", "sim", "--calibrate", "data.npy", "--to", format};
    words.insert(words.end(), more.begin(), more.end());
    return words;
  }

  Array outputs_of(const std::string& source) const {
    EXPECT_TRUE(weft({"run", source, "--target", "cpu", "--inputs", "unseen", "--outputs", "out"}).status.ok());
    return onnx::read_tensor(folder / "out/output_0.npy").values;
  }
};

TEST_F(Quantising, TheReportedErrorIsThatOfTheFileAndOnnxRuntimeRunsIt) {
  const Array reference = outputs_of("model.onnx");
  const std::string python = python_with("onnxruntime");
  for (const auto& [format, limit] : {std::pair{"int8", 0.03}, {"fp8", 0.08}, {"int4", 0.16}}) {
    const nlohmann::json report = json(command(format, {"-o", "q.onnx"}));
    EXPECT_EQ(report["held_out_samples"], 50);
    EXPECT_LT(report["error"], limit);
    EXPECT_GE(report["agreement"], 0.75);
    EXPECT_LT(report["bytes"], report["float_bytes"].get<int64_t>() / 2);
    const Array own = outputs_of("q.onnx");
    EXPECT_NEAR(relative_error(own, reference) / report["error"].get<double>(), 1, 0.25) << format;
    if (python.empty()) continue;
    const std::string script =
        "import numpy, onnxruntime\n"
        "x = numpy.load('unseen/x.npy')\n"
        "numpy.save('peer.npy', onnxruntime.InferenceSession('q.onnx').run(None, {'x': x})[0])";
    const ProcessResult peer = run_process({python, "-c", script}, {}, 0, {.folder = folder.path()});
    ASSERT_TRUE(peer.status.ok()) << peer.errors;
    EXPECT_LT(relative_error(onnx::read_tensor(folder / "peer.npy").values, reference), limit) << format;
  }
  EXPECT_GT(json(command("int8", {"-o", "q.onnx", "--no-smoothing"}))["error"], 0.1);
}

TEST_F(Quantising, TheSearchLeavesAFragileLayerInFloatsOrSaysThatNothingFits) {
  const nlohmann::json report =
      json(command("int8", {"-o", "q.onnx", "--no-smoothing", "--max-error", "0.03", "--survey"}));
  EXPECT_EQ(report["layers"][0]["type"], "float");
  EXPECT_EQ(report["layers"][1]["type"], "int8");
  EXPECT_GT(report["layers"][0]["error"], 0.1);
  EXPECT_LT(report["error"], 0.03);
  EXPECT_EQ(report["front"].size(), 3);

  EXPECT_TRUE(
      refuses(command("int8", {"-o", "none.onnx", "--no-smoothing", "--max-error", "1e-5"}), 1, "No mix stays within"));
  EXPECT_FALSE(exists(folder / "none.onnx"));
}

TEST_F(Quantising, AProjectKeepsTheDecisionsWithoutTheData) {
  const nlohmann::json made = json(command("int8", {"-o", "q.onnx", "--save", "m.weftproj"}));
  EXPECT_EQ(json({"quantise", "m.weftproj", "--calibrate", "data.npy"})["error"], made["error"]);
  remove_path(folder / "data.npy");
  EXPECT_EQ(relative_error(outputs_of("m.weftproj"), outputs_of("q.onnx")), 0);
  json({"quantize", "m.weftproj", "-o", "again.onnx"});
  EXPECT_EQ(read_file(folder / "again.onnx"), read_file(folder / "q.onnx"));
  json({"explain", "m.weftproj", "--forget", "quantisation", "--save", "m.weftproj"});
  EXPECT_EQ(relative_error(outputs_of("m.weftproj"), outputs_of("model.onnx")), 0);
}

TEST_F(Quantising, MistakesAreRefusedBeforeAnyWork) {
  EXPECT_TRUE(refuses(command("int8", {"-o", "model.onnx"}), 2, "the float model's"));
  EXPECT_TRUE(refuses(command("int8", {}), 2, "-o FILE.onnx"));
  EXPECT_TRUE(refuses(command("int8", {"-o", "q.onnx", "--keep-float", "third"}), 2, "no layer 'third'"));
  EXPECT_TRUE(refuses(command("int8", {"-o", "q.onnx", "--keep-float", "first", "--keep-float", "hidden"}), 3,
                      "nothing to quantise"));
  onnx::write_tensor(folder / "data.npy", {"", Array::random(DType::f32, {4, 31}, 1)});
  EXPECT_TRUE(refuses(command("int8", {"-o", "q.onnx"}), 2, "data.npy` has the shape [4, 31]"));
}

}  // namespace
}  // namespace weft::cli
