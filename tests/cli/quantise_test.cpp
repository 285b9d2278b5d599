#include "onnx/tensor_file.h"
#include "onnx/writer.h"
#include "weft.h"

namespace weft::cli {
namespace {

using graph::Array;

/// A classifier of two layers, at an old opset. Two channels of its input are 60 times the others.
class Quantising : public Weft {
 protected:
  Quantising() {
    Array first = Array::random(DType::f32, {32, 64}, 1, 0.2);
    for (int64_t i = 0; i < 128; ++i) first.set(i, {.real = first.real_at(i) / 60});
    write_file(folder / "model.onnx", onnx::GraphWriter()
                                          .input("x", {"batch", "32"})
                                          .weight("w1", first)
                                          .weight("w2", Array::random(DType::f32, {64, 10}, 2, 0.2))
                                          .weight("b", Array::random(DType::f32, {10}, 3, 0.2))
                                          .node("first = MatMul(x, w1)")
                                          .node("hidden = Clip(first)", onnx::attribute("min", 0.0))
                                          .node("second = Gemm(hidden, w2, b)")
                                          .output("second")
                                          .model(9));
    Array all = Array::random(DType::f32, {200, 32}, 4);
    Array held_out(DType::f32, {50, 32});
    for (int64_t i = 0; i < all.size(); ++i) {
      const int64_t row = i / 32;
      const int64_t channel = i % 32;
      all.set(i, {.real = all.real_at(i) * (channel < 2 ? 60 : 1)});
      if (row % 4 == 3) held_out.set(row / 4 * 32 + channel, {.real = all.real_at(i)});
    }
    onnx::write_tensor(folder / "data.npy", {"", all});
    onnx::write_tensor(folder / "unseen/x.npy", {"", held_out});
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
    EXPECT_NEAR(relative_error(own, reference) / report["error"].get<double>(), 1, 0.01) << format;
    if (python.empty()) continue;
    const std::string script =
        "import numpy, onnxruntime\n"
        "x = numpy.load('unseen/x.npy')\n"
        "options = onnxruntime.SessionOptions()\n"
        "options.add_session_config_entry('session.x64quantprecision', '1')  # Or sums saturate without VNNI.\n"
        "numpy.save('peer.npy', onnxruntime.InferenceSession('q.onnx', options).run(None, {'x': x})[0])";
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

TEST_F(Quantising, ADetectorIsJudgedBeforeItSelectsRows) {
  write_file(folder / "model.onnx", onnx::GraphWriter()
                                        .input("x", {"64", "32"})
                                        .weight("w", Array::random(DType::f32, {32, 64}, 1, 0.2))
                                        .weight("zero", onnx::floats({}, {0}))
                                        .node("scores = MatMul(x, w)")
                                        .node("turned = Transpose(scores)")
                                        .node("good = Greater(turned, zero)")
                                        .node("places = NonZero(good)")
                                        .node("rows = Transpose(places)")
                                        .node("kept = GatherND(turned, rows)")
                                        .output("kept")
                                        .model());
  onnx::write_tensor(folder / "data.npy", {"", Array::random(DType::f32, {4, 64, 32}, 2)});
  const nlohmann::json report =
      json(command("int8", {"-o", "q.onnx", "--max-error", "0.05", "--dim", "@places/NonZero=0..4096@9"}));
  EXPECT_EQ(report["measured_on"], nlohmann::json({"scores"}));
  EXPECT_GT(report["error"], 0.002);
  EXPECT_LT(report["error"], 0.03);
  EXPECT_NEAR(report["layers"][0]["error"], report["error"], 0.005);
}

TEST_F(Quantising, AShortBudgetMarksTheErrorsThatAreEstimates) {
  onnx::GraphWriter chain;
  chain.input("x0", {"batch", "32"});
  for (int i = 0; i < 12; ++i) {
    chain.weight(fmt::format("w{}", i), Array::random(DType::f32, {32, 32}, i, 0.18));
    chain.node(fmt::format("x{} = MatMul(x{}, w{})", i + 1, i, i));
  }
  write_file(folder / "model.onnx", chain.output("x12").model());
  const nlohmann::json report =
      json(command("int8", {"--survey", "--budget", "0.001ms", "--samples", "4", "--no-smoothing"}));
  int estimates = 0;
  for (const nlohmann::json& layer : report["layers"]) {
    EXPECT_NE(layer["error"].is_null(), layer["estimated_error"].is_null());
    estimates += layer["error"].is_null() ? 1 : 0;
  }
  EXPECT_GE(estimates, 9);
  EXPECT_GT(report["front"].back()["error"], 0.01);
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
