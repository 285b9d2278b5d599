// How data is paired with a model, what it is checked against, and which points of a range are taken.

#include "measure/check_data.h"
#include "onnx/tensor_file.h"
#include "onnx/writer.h"
#include "project/project.h"
#include "weft.h"

namespace weft::cli {
namespace {

using onnx::floats;
using onnx::GraphWriter;
using onnx::Reals;
using onnx::values_of;

class Data : public Weft {
 protected:
  void model(const GraphWriter& graph) const { write_file(folder / "m.onnx", graph.model()); }
  void put(const std::string& file, double value, const std::string& name = "") const {
    onnx::write_tensor(folder / ("data/" + file), {name, floats({1}, {value})});
  }
  project::Data read() const { return project::read_data(*project::open_model(folder / "m.onnx"), folder / "data"); }
  double run_on_data() const {
    json({"run", "m.onnx", "--target", "sim", "--inputs", "data", "--outputs", "out", "--format", "npy"});
    return onnx::read_tensor(folder / "out/output_0.npy").values.real_at(0);
  }
  project::Data drawn(const project::Settings& settings = {}) const {
    return project::random_data(*project::import_model(project::open_model(folder / "m.onnx"), settings));
  }

  static GraphWriter difference(const std::string& a = "a", const std::string& b = "b") {
    return GraphWriter().input(a, {"1"}).input(b, {"1"}).node("y = Sub(" + a + ", " + b + ")").output("y");
  }
  /// Two outputs: -x and 2x.
  static GraphWriter pair(const std::string& first, const std::string& second) {
    return GraphWriter()
        .input("x", {"1"})
        .node(first + " = Neg(x)")
        .node(second + " = Add(x, x)")
        .output(first)
        .output(second);
  }
  const Command verify = {"verify", "m.onnx", "--target", "sim", "--data", "data"};
};

TEST_F(Data, FilesThatCarryNamesArePairedByThem) {
  model(difference());
  put("input_0.pb", 1, "b");
  put("input_1.pb", 5, "a");
  EXPECT_EQ(run_on_data(), 4);
  for (const char* meaningless : {"stale", "a"}) {
    put("input_0.pb", 1, meaningless);
    put("input_1.pb", 5, meaningless);
    EXPECT_EQ(values_of(read().inputs.at("a")), Reals{1}) << meaningless;
  }
}

TEST_F(Data, AValueForAnInputWithAnInitializerIsUsed) {
  model(difference().weight("b", floats({1}, {100})));
  put("input_0.pb", 5);
  EXPECT_EQ(run_on_data(), -95);
  put("input_1.pb", 2, "b");
  EXPECT_EQ(run_on_data(), 3);
}

TEST_F(Data, PortsThatAreCalledLikeNumberedFilesKeepTheirOwn) {
  model(pair("output_1", "output_2"));
  put("x.npy", 3);
  put("output_1.npy", -3);
  put("output_2.npy", 6);
  EXPECT_EQ(json(verify)["reference"], "the expected outputs");
  remove_path(folder / "data/output_2.npy");
  json({"run", "m.onnx", "--target", "sim", "--inputs", "data", "--outputs", "data"});
  EXPECT_EQ(values_of(read().expected.at(1)), Reals{6});

  remove_path(folder / "data");
  model(difference("input_1", "input_2"));
  put("input_0.npy", 5);
  put("input_1.npy", 1);
  EXPECT_EQ(run_on_data(), 4);
}

TEST_F(Data, EachExpectedOutputIsCheckedEvenAlone) {
  model(pair("y", "head/Add:0"));
  put("x.NPY", 3);
  put("head_Add_0.npy", 7);
  EXPECT_EQ(weft(verify).status.code, 1);
  put("head_Add_0.npy", 6);
  EXPECT_TRUE(json(verify)["reference"].get<std::string>().starts_with("the expected outputs, and for the rest"));
}

TEST_F(Data, AnArchiveMayHoldOtherThingsWhichAreNamed) {
  const std::string python = python_with("numpy");
  if (python.empty()) GTEST_SKIP() << "this needs Python with NumPy";
  model(pair("y", "head/Add:0"));
  const char* script =
      "import numpy as n; n.savez(open('d.NPZ', 'wb'), x=n.float32([3]), y=n.float32([-3]), label=n.array(['cat']),"
      "**{'head/Add:0': n.float32([7])})";
  ASSERT_TRUE(run_process({python, "-c", script}, {}, 0, {.folder = folder.path()}).status.ok());
  EXPECT_TRUE(refuses({"verify", "m.onnx", "--target", "sim", "--data", "d.NPZ"}, 1, "them: 'label' in d.NPZ."));
}

TEST_F(Data, BindTakesValuesAndAProjectKeepsThem) {
  const GraphWriter yes = GraphWriter().node("t = Concat(x, x)", onnx::attribute("axis", 0)).output("t");
  const GraphWriter no = GraphWriter().node("e = Neg(x)").output("e");
  model(GraphWriter()
            .input("x", {"3"})
            .input("flag", {}, DType::boolean)
            .input("sizes", {"2"}, DType::i64)
            .node("chosen = If(flag)", yes.as("then_branch") + no.as("else_branch"))
            .node("y = Reshape(chosen, sizes)")
            .output("y"));
  json({"explain", "m.onnx", "--bind", "flag=true", "--bind", "sizes=-1,3", "--save", "sub/p.weftproj"});
  onnx::write_tensor(folder / "data/x.npy", {"", floats({3}, {1, 2, 3})});
  json({"run", "sub/p.weftproj", "--target", "sim", "--inputs", "data", "--outputs", "out"});
  EXPECT_EQ(onnx::read_tensor(folder / "out/output_0.npy").values.shape(), (onnx::Integers{2, 3}));
  EXPECT_TRUE(refuses({"explain", "m.onnx", "--bind", "flag=2"}, 2, "cannot hold 2"));
  EXPECT_TRUE(refuses({"explain", "m.onnx", "--bind", "sizes=1,2,3"}, 2, "gives it 3 values"));
}

TEST_F(Data, DataFixesAConditionThatDeterminesAShape) {
  const GraphWriter yes = GraphWriter().node("t = Concat(x, x)", onnx::attribute("axis", 0)).output("t");
  const GraphWriter no = GraphWriter().node("e = Neg(x)").output("e");
  model(GraphWriter()
            .input("x", {"3"})
            .input("flag", {}, DType::boolean)
            .node("y = If(flag)", yes.as("then_branch") + no.as("else_branch"))
            .output("y"));
  onnx::write_tensor(folder / "data/x.npy", {"", floats({3}, {1, 2, 3})});
  onnx::write_tensor(folder / "data/flag.npy", {"", graph::Array(DType::boolean, {})});
  const auto exported_shape = [&](const Command& options) {
    Command words = {"export", "m.onnx", "--target", "cpu", "-o", "out", "--name", "net"};
    words.insert(words.end(), options.begin(), options.end());
    json(words);
    return nlohmann::json::parse(read_file(folder / "out/net.json"))["outputs"][0]["shape"].dump();
  };
  EXPECT_EQ(exported_shape({"--data", "data"}), "[3]");
  EXPECT_EQ(exported_shape({}), "[null]");
}

TEST_F(Data, RandomIdsMasksPositionsAndLengthsMakeSense) {
  model(GraphWriter()
            .input("input_ids", {"2", "n"}, DType::i64)
            .input("attention_mask", {"2", "total"}, DType::i64)
            .input("position_ids", {"2", "n"}, DType::i64)
            .input("lengths", {"2"}, DType::i32)
            .weight("table", graph::Array::random(DType::f32, {500, 2}, 1))
            .node("narrow = Cast(input_ids)", onnx::attribute("to", 6))
            .node("y = Gather(table, narrow)")
            .output("y"));
  const project::Tensors inputs = drawn({.dimensions = {{"n", {30, 30}}, {"total", {34, 34}}}}).inputs;
  const Reals ids = values_of(inputs.at("input_ids"));
  EXPECT_GE(std::ranges::min(ids), 0);
  EXPECT_LT(std::ranges::max(ids), 500);
  EXPECT_GT(std::set(ids.begin(), ids.end()).size(), 50U);
  EXPECT_EQ(values_of(inputs.at("attention_mask")), Reals(68, 1));
  const Reals positions = values_of(inputs.at("position_ids"));
  EXPECT_EQ((Reals{positions[0], positions[29], positions[30]}), (Reals{4, 33, 4}));
  EXPECT_EQ(values_of(inputs.at("lengths")), Reals(2, 30));
}

TEST_F(Data, ACheckIn16BitsHidesACacheOfNoise) {
  model(GraphWriter()
            .input("attention_mask", {"1", "5"}, DType::i64)
            .input("past_key_values.0.key", {"1", "2", "3", "4"}, DType::f32)
            .node("y = Relu(past_key_values.0.key)")
            .output("y"));
  const auto mask = [&](passes::Precision precision, bool random) {
    const project::Settings settings = {.precision = precision};
    const project::ImportPtr import = project::import_model(project::open_model(folder / "m.onnx"), settings);
    project::Data data = project::random_data(*import);
    data.random = random;
    return values_of(
        project::for_check(data, *project::compile(import, settings, {}, host_cpu())).inputs.at("attention_mask"));
  };
  EXPECT_EQ(mask(passes::Precision::fp16, true), (Reals{0, 0, 0, 1, 1}));
  EXPECT_EQ(mask(passes::Precision::fp32, true), Reals(5, 1));
  EXPECT_EQ(mask(passes::Precision::fp16, false), Reals(5, 1));
}

TEST_F(Data, AFailureOnRandomInputsAdvisesRealOnes) {
  EXPECT_TRUE(refuses({"verify", sample("transformer"), "--target", "cpu", "--dim", "sequence=4", "--precision", "bf16",
                       "--cut", "/encoder/layer.0/attention/query/MatMul_output_0", "--tolerance", "1e-9"},
                      1, "--data"));
}

TEST_F(Data, OnnxRuntimeIsTheReferenceWhereItIsInstalled) {
  model(difference());
  Command words = {"verify", "m.onnx", "--target", "sim", "--python", folder / "no python"};
  EXPECT_EQ(json(words)["reference"], "the unoptimised graph on the CPU");
  words.insert(words.end(), {"--reference", "onnxruntime"});
  EXPECT_TRUE(refuses(words, 1, "pip install onnxruntime"));

  const std::string python = python_with("onnxruntime");
  if (python.empty()) GTEST_SKIP() << "ONNX Runtime is not installed";
  const nlohmann::json verified = json({"verify", sample("convnet"), "--target", "cpu", "--python", python});
  EXPECT_TRUE(verified["reference"].get<std::string>().starts_with("ONNX Runtime 1."));
  EXPECT_LT(verified["error"], 1e-5);
}

TEST_F(Data, AModelThatAmplifiesRoundingGetsAToleranceThatWorks) {
  model(GraphWriter()
            .input("a", {"4", "300"})
            .node("p = Softmax(a)")
            .node("r = Reciprocal(p)")
            .node("square = Mul(r, r)")
            .node("y = Sin(square)")
            .output("y"));
  const ProcessResult result = weft({"verify", "m.onnx", "--target", "sim", "--reference", "weft", "--json"});
  EXPECT_EQ(result.status.code, 1);
  const std::string advice = "To accept that, give --tolerance ";
  const size_t place = result.output.find(advice);
  ASSERT_NE(place, std::string::npos) << result.output;
  const std::string tolerance = std::to_string(std::stod(result.output.substr(place + advice.size())));
  EXPECT_TRUE(
      weft({"verify", "m.onnx", "--target", "sim", "--reference", "weft", "--tolerance", tolerance}).status.ok());
}

TEST_F(Data, TimingTakesTheSizesThatTheDataLeadsToAndKeepsNoBound) {
  model(GraphWriter().input("a", {"n"}).node("y = NonZero(a)").output("y"));
  const auto put_ones = [&](int64_t count) {
    onnx::write_tensor(folder / "data/input_0.pb", {"a", floats({count}, Reals(count, 1))});
  };
  put_ones(300);
  json({"bench", "m.onnx", "--target", "cpu", "--dim", "n=1..400", "--data", "data", "--save", "p.weftproj"});
  EXPECT_EQ(project::open_document(folder / "p.weftproj").settings.dimensions.at("@y/NonZero").typical, 300);

  put_ones(500);
  json({"run", "p.weftproj", "--target", "sim", "--dim", "n=1..600", "--inputs", "data", "--outputs", "out"});
  EXPECT_EQ(onnx::read_tensor(folder / "out/output_0.pb").values.size(), 500);
}

TEST_F(Data, AModelThatDrawsRandomNumbersIsNotHeldToOnnxRuntimes) {
  const std::string python = python_with("onnxruntime");
  if (python.empty()) GTEST_SKIP() << "ONNX Runtime is not installed";
  model(GraphWriter().input("a", {"9"}).node("noise = RandomNormalLike(a)").node("y = Add(a, noise)").output("y"));
  const ProcessResult result = weft({"verify", "m.onnx", "--target", "sim", "--python", python});
  EXPECT_TRUE(result.status.ok()) << result.output;
  EXPECT_NE(result.errors.find("draws random numbers"), std::string::npos) << result.errors;
}

TEST_F(Data, OnlyAToleranceOf1AcceptsOtherIntegers) {
  model(GraphWriter().input("a", {"1"}).node("y = Shape(a)").output("y"));
  put("input_0.pb", 1);
  onnx::write_tensor(folder / "data/output_0.pb", {"y", graph::Array::of(DType::i64, {1}, {2})});
  const auto status_at = [&](const std::string& tolerance) {
    return weft({"verify", "m.onnx", "--target", "sim", "--data", "data", "--tolerance", tolerance}).status.code;
  };
  EXPECT_EQ(status_at("0.9"), 1);
  EXPECT_EQ(status_at("1"), 0);
}

TEST_F(Data, OnlyAToleranceOf1AcceptsAnotherSizeFromData) {
  model(GraphWriter().input("a", {"1"}).node("y = NonZero(a)").output("y"));
  put("input_0.pb", 0);
  onnx::write_tensor(folder / "data/output_0.pb", {"y", graph::Array::of(DType::i64, {1, 1}, {0})});
  const ProcessResult result = weft(verify);
  EXPECT_EQ(result.status.code, 1);
  EXPECT_NE(result.output.find("That size comes from data"), std::string::npos) << result.output;
  EXPECT_TRUE(weft({"verify", "m.onnx", "--target", "sim", "--data", "data", "--tolerance", "1"}).status.ok());
}

TEST_F(Data, AnExportSaysSoIfRandomInputsDoNotSuitTheModel) {
  model(GraphWriter().input("a", {"6"}).input("shape", {"2"}, DType::i64).node("y = Reshape(a, shape)").output("y"));
  EXPECT_EQ(values_of(drawn().inputs.at("shape")), (std::vector<double>{1, 1}));
  const ProcessResult result = weft({"export", "m.onnx", "--target", "cpu", "-o", "out"});
  EXPECT_TRUE(result.status.ok()) << result.errors;
  EXPECT_NE(result.output.find("not run: random inputs do not suit the model"), std::string::npos) << result.output;
}

TEST_F(Data, AModelThatOnnxRuntimeReadsOtherwiseFailsAndSaysWhoAgrees) {
  const std::string python = python_with("onnxruntime");
  if (python.empty()) GTEST_SKIP() << "ONNX Runtime is not installed";
  model(difference());
  write_file(folder / "other.onnx",
             GraphWriter().input("a", {"1"}).input("b", {"1"}).node("y = Add(a, b)").output("y").model());
  FileWriter script(folder / "python", true);
  script.write("#!/bin/sh\nexec " + quote_command({python}) + " \"$1\" other.onnx \"$3\"\n");
  script.commit();
  const ProcessResult result = weft({"verify", "m.onnx", "--target", "sim", "--python", folder / "python"});
  EXPECT_EQ(result.status.code, 1);
  EXPECT_NE(result.output.find("the import or ONNX Runtime is at fault"), std::string::npos) << result.output;

  remove_path(folder / "other.onnx");
  EXPECT_TRUE(refuses({"verify", "m.onnx", "--target", "sim", "--python", folder / "python"}, 0,
                      "ONNX Runtime cannot be the reference"));
}

class Ranges : public Data {
 protected:
  /// An export's dimensions, each with the sizes that it was tuned at.
  nlohmann::json points(const Command& ranges) const {
    Command words = {"export", "m.onnx", "--target", "cpu", "-o", "out", "--name", "net"};
    words.insert(words.end(), ranges.begin(), ranges.end());
    EXPECT_EQ(json(words)["check"]["passed"], true);
    return nlohmann::json::parse(read_file(folder / "out/net.json"))["dimensions"];
  }
};

TEST_F(Ranges, EachPointSuitsAReshape) {
  model(GraphWriter()
            .input("x", {"2", "n"})
            .list("s", {2, -1, 4})
            .node("r = Reshape(x, s)")
            .node("y = Neg(r)")
            .output("y"));
  EXPECT_EQ(drawn({.dimensions = {{"n", {4, 20}}}}).inputs.at("x").shape()[1], 4);
  EXPECT_EQ(drawn({.dimensions = {{"n", {4, 20, 11}}}}).inputs.at("x").shape()[1], 12);

  model(GraphWriter()
            .input("x", {"n"})
            .list("s", {-1, 4})
            .list("t", {-1, 3})
            .node("y = Reshape(x, s)")
            .node("z = Reshape(x, t)")
            .output("y")
            .output("z"));
  EXPECT_EQ(drawn({.dimensions = {{"n", {1, 99}}}}).inputs.at("x").size(), 12);
  EXPECT_TRUE(refuses({"verify", "m.onnx", "--dim", "n=3..11"}, 2, "no sizes in the ranges suit the model"));

  model(GraphWriter().input("x", {"n"}).list("s", {-1, 4}).node("r = Reshape(x, s)").node("y = Neg(r)").output("y"));
  const nlohmann::json tuned = points({"--dim", "n=1..90"})[0]["tuned_at"];
  EXPECT_GT(tuned.size(), 1U);
  for (const nlohmann::json& point : tuned) EXPECT_EQ(point.get<int>() % 4, 0) << tuned;
}

TEST_F(Ranges, ACheckTakesMemoryOnlyForItsOwnPoint) {
  // At the top of the range the product has 4 TB. Fused with its sum it is never stored, so the library needs little.
  model(GraphWriter()
            .input("a", {"n", "1"})
            .input("b", {"n"})
            .list("axes", {1})
            .node("p = Mul(a, b)")
            .node("y = ReduceSum(p, axes)")
            .output("y"));
  EXPECT_EQ(json({"verify", "m.onnx", "--target", "cpu", "--dim", "n=1..1000000@8", "--reference", "weft", "--split",
                  "p", "--trace"})["passed"],
            true);
  points({"--dim", "n=1..1000000@8", "--reference", "weft"});
}

TEST_F(Ranges, TwoThatMustBeEqualMoveTogether) {
  model(GraphWriter().input("a", {"k"}).input("b", {"3", "m"}).node("y = Add(a, b)").output("y"));
  const project::Tensors inputs = drawn({.dimensions = {{"k", {1, 900'000}}, {"m", {70'000, 2'000'000}}}}).inputs;
  EXPECT_EQ(inputs.at("a").shape()[0], inputs.at("b").shape()[1]);
  const nlohmann::json both = points({"--dim", "k=1..64", "--dim", "m=2..40"});
  EXPECT_GT(both[0]["tuned_at"].size(), 1U);
  EXPECT_EQ(both[0]["tuned_at"], both[1]["tuned_at"]);

  model(GraphWriter().input("a", {"n", "3"}).input("b", {"m", "3"}).node("y = Add(a, b)").output("y"));
  for (const char* file : {"data/a.npy", "data/b.npy"}) {
    onnx::write_tensor(folder / file, {"", graph::Array::random(DType::f32, {3, 3}, 1)});
  }
  Command words = verify;
  words.insert(words.end(), {"--dim", "n=1..4", "--dim", "m=1..4"});
  EXPECT_EQ(json(words)["error"], 0);
}

}  // namespace
}  // namespace weft::cli
