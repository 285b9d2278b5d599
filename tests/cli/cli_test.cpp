#include <csignal>

#include "onnx/tensor_file.h"
#include "weft.h"

namespace weft::cli {
namespace {

using Json = nlohmann::json;

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

TEST_F(Weft, BadUsageAndBadFilesGetStatus2AndTheirCause) {
  const std::string model = sample("transformer");
  write_file(folder / "half.onnx", read_file(model).substr(0, 5000));
  EXPECT_TRUE(refuses({}, 2, "a command is needed"));
  EXPECT_TRUE(refuses({"assemble", model}, 2, "'assemble' is not a command"));
  EXPECT_TRUE(refuses({"export", model}, 2, "--output"));
  EXPECT_TRUE(refuses({"inspect", "absent.onnx"}, 2, "absent.onnx"));
  EXPECT_TRUE(refuses({"inspect", "half.onnx"}, 2, "half.onnx"));
  EXPECT_TRUE(refuses({"explain", model, "--dim", "bach=1"}, 2, "batch"));
  EXPECT_TRUE(refuses({"explain", model, "--target", "tpu"}, 2, "tpu"));
  EXPECT_TRUE(refuses({"explain", model, "--precision", "fp8"}, 2, "fp16"));
  EXPECT_TRUE(refuses({"explain", model, "--split", "nowhere"}, 2, "no tensor 'nowhere'"));
  EXPECT_TRUE(refuses({"tune", model, "--budget", "soon"}, 2, "60s"));
  EXPECT_TRUE(refuses({"bench", model, "--target", "sim"}, 2, "no times"));
  EXPECT_TRUE(refuses({"tune", model, "--save", "model.onnx"}, 2, ".weftproj"));
}

TEST_F(Weft, AnUnsupportedModelGetsStatus3AndCanBeCut) {
  write_file(folder / "odd.onnx", replaced(read_file(sample("convnet")), "GlobalAveragePool", "GlobalUnknownPool"));
  EXPECT_TRUE(refuses({"explain", "odd.onnx"}, 3, "GlobalUnknownPool"));
  const ProcessResult inspected = weft({"inspect", "odd.onnx", "--json"});
  EXPECT_EQ(inspected.status.code, 3);
  const Json report = Json::parse(inspected.output);
  EXPECT_EQ(report["unsupported"][0]["type"], "GlobalUnknownPool");
  EXPECT_GT(json({"explain", "odd.onnx", "--cut", report["suggested_cut"][0]})["groups"].size(), 1);
}

TEST_F(Weft, TakesRangesAsTrtexecDoes) {
  const std::string model = sample("transformer");
  const Json dimensions = json({"inspect", model, "--minShapes", "input_ids:1x2", "--optShapes", "input_ids:2x16",
                                "--maxShapes", "input_ids:4x64"})["dimensions"];
  EXPECT_EQ(dimensions, Json::parse(R"([{"name": "batch", "min": 1, "max": 4, "assumed": false},
                                        {"name": "sequence", "min": 2, "max": 64, "assumed": false}])"));
  EXPECT_TRUE(refuses({"inspect", model, "--minShapes", "input_ids:1x2"}, 2, "in both --minShapes and --maxShapes"));
  EXPECT_TRUE(refuses({"inspect", model, "--minShapes", "input_ids:1", "--maxShapes", "input_ids:4x64"}, 2, "ranks"));
}

TEST_F(Weft, ExplainsAGpuCompilationWithoutAGpu) {
  const Command explain = {"explain", sample("transformer"), "--target", "cuda:sm_90", "--precision", "fp16"};
  const Json explained = json(explain);
  for (const Json& boundary : explained["boundaries"]) EXPECT_GT(boundary["reason"].get<std::string>().size(), 20);
  const auto product = std::ranges::find_if(explained["kernels"], [](const Json& kernel) {
    return kernel["schedule"].get<std::string>().starts_with("matmul");
  });
  ASSERT_NE(product, explained["kernels"].end());
  Command source = explain;
  source.insert(source.end(), {"--kernel", (*product)["name"], "--show", "source"});
  EXPECT_NE(weft(source).output.find("__global__"), std::string::npos);
}

TEST_F(Weft, RunTakesShapesFromTheDataAndVerifyChecksItsOutputs) {
  const std::string model = sample("transformer");
  for (const Json inputs = json({"inspect", model})["inputs"]; const Json& input : inputs) {
    const std::string path = folder / ("data/" + input["name"].get<std::string>() + ".npy");
    onnx::write_tensor(path, {"", graph::Array::of(DType::i32, {1, 3}, {1, 1, 1})});
  }
  const ProcessResult ran = weft({"run", model, "--target", "cpu", "--inputs", "data", "--outputs", "data"});
  ASSERT_TRUE(ran.status.ok()) << ran.errors;
  EXPECT_NE(ran.errors.find("i32"), std::string::npos);
  const graph::Array output = onnx::read_tensor(folder / "data/output_0.npy").values;
  EXPECT_EQ(output.shape()[1], 3);
  EXPECT_EQ(json({"verify", model, "--target", "cpu", "--data", "data"})["error"], 0);

  onnx::write_tensor(folder / "data/output_0.npy", {"", graph::Array::random(DType::f32, output.shape(), 1)});
  EXPECT_EQ(weft({"verify", model, "--target", "cpu", "--data", "data"}).status.code, 1);
  EXPECT_TRUE(refuses({"verify", model, "--data", "data", "--dim", "sequence=4"}, 2, "[1, 3]"));
}

TEST_F(Weft, TracesEveryStoredTensorOfAHalfPrecisionTransformer) {
  const Json verified = json({"verify", sample("transformer"), "--target", "sim", "--precision", "fp16", "--dim",
                              "sequence=8", "--trace", "--reference", "weft"});
  EXPECT_TRUE(verified["first_divergence"].is_null());
  EXPECT_GT(verified["trace"].size(), 10);
  for (const Json& tensor : verified["trace"]) EXPECT_LT(tensor["error"].get<double>(), 5e-3) << tensor;
  EXPECT_EQ(verified["trace"].back()["error"], verified["error"]);
}

TEST_F(Weft, DecisionsAreSavedHonouredComparedAndForgotten) {
  write_file(folder / "m.onnx", read_file(sample("convnet")));
  const Json fused = json({"explain", "m.onnx", "--target", "cpu", "--save", "m.weftproj"});
  const auto group = std::ranges::find_if(fused["groups"], [](const Json& item) { return item["nodes"].size() > 1; });
  const std::string tensor = (*group)["tensors"][0];
  EXPECT_GT(json({"bench", "m.weftproj", "--label", "fused", "--save", "m.weftproj"})["latency_us"]["median"], 0);
  json({"bench", "m.weftproj", "--split", tensor, "--label", "split", "--save", "m.weftproj"});
  const Json split = json({"explain", "m.weftproj"});
  const auto stores_it = [&](const Json& boundary) { return boundary["tensor"] == tensor; };
  EXPECT_TRUE(std::ranges::none_of(fused["boundaries"], stores_it));
  EXPECT_TRUE(std::ranges::any_of(split["boundaries"], stores_it));
  EXPECT_EQ(json({"explain", "m.weftproj", "--forget", tensor})["groups"], fused["groups"]);

  const Json compared = json({"compare", "m.weftproj"});
  EXPECT_EQ(compared["before"]["label"], "fused");
  EXPECT_EQ(std::ranges::count_if(compared["kernels"], [](const Json& match) { return match["after"].size() == 2; }),
            1);
  json({"report", "m.weftproj", "-o", "tables"});
  EXPECT_TRUE(read_file(folder / "tables/comparison.csv").starts_with("Kernels before,"));

  ASSERT_EQ(rename((folder / "m.onnx").c_str(), (folder / "moved.onnx").c_str()), 0);
  EXPECT_TRUE(refuses({"explain", "m.weftproj"}, 2, "--model"));
  EXPECT_EQ(json({"explain", "m.weftproj", "--model", "moved.onnx"})["groups"], split["groups"]);
  EXPECT_TRUE(refuses({"explain", "m.weftproj", "--model", sample("transformer")}, 0, "no longer applies"));
}

TEST_F(Weft, TunesThenExportsTheSameFilesTwice) {
  const Json kernels = json({"explain", sample("transformer"), "--target", "cpu", "--dim", "batch=1", "--dim",
                             "sequence=8", "--cache", "cache", "--save", "t.weftproj"})["kernels"];
  const Json tuned =
      json({"tune", "t.weftproj", "--kernel", kernels[2]["name"], "--cache", "cache", "--save", "t.weftproj"});
  EXPECT_GT(tuned["candidates"], 1);
  // From here on the cache is another, so the schedule comes from the project.
  EXPECT_EQ(json({"explain", "t.weftproj"})["kernels"][2]["schedule"], tuned["kernels"][2]["schedule"]);
  const Json exported = json({"export", "t.weftproj", "-o", "one", "--name", "encoder"});
  EXPECT_LT(exported["check"]["error"], 1e-4);
  json({"export", "t.weftproj", "-o", "two", "--name", "encoder"});
  for (const std::string file : exported["files"]) {
    EXPECT_TRUE(read_file(folder / ("one/" + file)) == read_file(folder / ("two/" + file))) << file;
  }
}

TEST_F(Weft, AnInterruptedTuningSavesWhatItHas) {
  Process tuning({program(), "tune", sample("convnet"), "--target", "cpu", "--budget", "1h", "--cache", "cache",
                  "--save", "c.weftproj"},
                 {.folder = folder.path()});
  // The database appears with the first result.
  while (!exists(folder / "cache/results.sqlite")) ASSERT_FALSE(tuning.wait_for(0.05));
  tuning.kill(SIGINT);
  EXPECT_EQ(tuning.wait().code, 130);
  EXPECT_FALSE(json({"explain", "c.weftproj"})["groups"].empty());
}

}  // namespace
}  // namespace weft::cli
