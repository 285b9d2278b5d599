// Nothing of the user's is lost, and no failure passes for success.

#include <unistd.h>

#include <filesystem>

#include "onnx/writer.h"
#include "project/project.h"
#include "weft.h"

namespace weft::cli {
namespace {

using Json = nlohmann::json;

class LostWork : public Weft {
 protected:
  LostWork() {
    write_file(folder / "m.onnx", onnx::GraphWriter()
                                      .input("x", {"4", "256"})
                                      .weight("w", graph::Array::random(DType::f32, {256, 64}, 1))
                                      .node("p = MatMul(x, w)")
                                      .node("y = Relu(p)")
                                      .output("y")
                                      .model());
  }
  Json project(const std::string& name = "p.weftproj") const { return Json::parse(read_file(folder / name)); }
  /// Runs `weft ARGUMENTS` inside a script, where it is `"$@"`.
  ProcessResult in_shell(const std::string& script, Command arguments) const {
    arguments.insert(arguments.begin(), {"sh", "-c", script, "sh", program()});
    return run_process(arguments, {}, 0, {.folder = folder.path()});
  }
};

TEST_F(LostWork, AModelThatIsCutShortDuringACommandIsNamed) {
  const std::string whole = read_file(folder / "m.onnx");
  // The worker starts after the model is opened, and before its weights are read.
  const std::string worker = quote_command({"sh", "-c", ": >m.onnx; exec \"$0\" worker", program()});
  for (Command words : {Command{"verify"}, Command{"export", "-o", "out"}}) {
    write_file(folder / "m.onnx", whole);
    words.insert(words.end(), {"m.onnx", "--target", "cpu", "--worker", worker});
    EXPECT_TRUE(refuses(words, 2, "m.onnx changed while Weft was reading it"));
  }
  EXPECT_FALSE(exists(folder / "out/libm.so"));
}

TEST_F(LostWork, AFullDiskFailsEveryOutput) {
  for (const Command& words : {Command{"explain", sample("transformer"), "--json"}, Command{"inspect", "m.onnx"},
                               Command{"--help"}, Command{"--version"}, Command{"sample"}, Command{"cache"}}) {
    const ProcessResult result = in_shell("exec \"$@\" >/dev/full", words);
    EXPECT_EQ(result.status.code, 1) << words[0];
    EXPECT_NE(result.errors.find("cannot write to standard output"), std::string::npos) << result.errors;
  }
}

TEST_F(LostWork, SavingFromAModelKeepsWhatTheProjectHad) {
  json({"bench", "m.onnx", "--target", "cpu", "--split", "p", "--label", "first", "--save", "p.weftproj"});
  EXPECT_TRUE(
      refuses({"bench", "m.onnx", "--target", "cpu", "--threads", "1", "--label", "second", "--save", "p.weftproj"}, 0,
              "its decisions did not apply to this command"));
  const Json saved = project();
  EXPECT_EQ(saved["decisions"]["split"], Json{"p"});
  EXPECT_EQ(saved["settings"]["threads"], 1);
  ASSERT_EQ(saved["runs"].size(), 2U);
  EXPECT_EQ(saved["runs"][0]["label"], "first");
  EXPECT_EQ(saved["runs"][1]["kernels"].size(), 1U);

  write_file(folder / "q.weftproj", read_file(folder / "p.weftproj"));
  json({"explain", "q.weftproj", "--forget", "p", "--save", "p.weftproj"});
  EXPECT_FALSE(project().contains("decisions"));
  EXPECT_EQ(project()["runs"], saved["runs"]);

  const std::string newer = R"({"format": "weft-project", "version": 99})";
  write_file(folder / "p.weftproj", newer);
  EXPECT_TRUE(refuses({"explain", "m.onnx", "--save", "p.weftproj"}, 2, "save under another name"));
  EXPECT_EQ(read_file(folder / "p.weftproj"), newer);
}

TEST_F(LostWork, OtherOutputsReplaceNoProject) {
  const std::string kernel =
      json({"explain", "m.onnx", "--target", "cpu", "--save", "p.weftproj"})["kernels"][0]["name"];
  const Json before = project();
  EXPECT_TRUE(refuses({"cache", "export", "p.weftproj"}, 2, "is not replaced"));
  EXPECT_TRUE(refuses({"explain", "p.weftproj", "--kernel", kernel, "--binary", "p.weftproj"}, 2, "is not replaced"));
  EXPECT_EQ(project(), before);
  for (int round = 0; round < 2; ++round) EXPECT_TRUE(weft({"cache", "export", "results"}).status.ok());
}

TEST_F(LostWork, ASaveGoesThroughASymbolicLink) {
  json({"explain", "m.onnx", "--save", "a/b/real.WEFTPROJ"});
  std::filesystem::create_symlink("a/b/real.WEFTPROJ", folder / "p.weftproj");
  json({"explain", "p.weftproj", "--split", "p", "--save", "p.weftproj"});
  EXPECT_TRUE(std::filesystem::is_symlink(folder / "p.weftproj"));
  EXPECT_EQ(json({"explain", "a/b/real.WEFTPROJ"})["groups"].size(), 2U);
}

TEST_F(LostWork, AMisspeltKeyIsNamedAndKept) {
  write_file(folder / "p.weftproj", R"({"format": "weft-project", "version": 1, "model": "m.onnx", "notes": [1],
      "settings": {"precison": "fp16"}, "runs": [{"label": "a", "a/b": 2}]})");
  EXPECT_TRUE(refuses({"explain", "p.weftproj", "--save", "p.weftproj"}, 0, "`settings/precison` is unknown"));
  EXPECT_EQ(project()["settings"]["precison"], "fp16");
  EXPECT_EQ(project()["notes"], Json{1});
  EXPECT_EQ(project()["runs"][0]["a/b"], 2);
}

TEST_F(LostWork, AReadOnlyCacheIsReadAndNotWritten) {
  const Command tune = {"tune",  "m.onnx", "--target", "cpu",         "--cache",
                        "cache", "--json", "--kernel", "matmul_relu", "--schedule"};
  const auto measure = [&](const Json& schedule) {
    Command words = tune;
    words.push_back(schedule);
    // Root may write anywhere, unless it gives that up.
    return in_shell(geteuid() == 0 ? "exec setpriv --bounding-set -dac_override \"$@\"" : "exec \"$@\"", words);
  };
  const Json candidates = json({"explain", "m.onnx", "--target", "cpu", "--kernel", "matmul_relu"})["candidates"];
  const ProcessResult first = measure(candidates[0]["schedule"]);
  if (first.errors.starts_with("setpriv:")) GTEST_SKIP() << first.errors;
  ASSERT_TRUE(first.status.ok()) << first.errors;
  const std::string stored = read_file(folder / "cache/results.sqlite");
  in_shell("chmod -R a-w cache", {});

  EXPECT_EQ(Json::parse(measure(candidates[0]["schedule"]).output)["candidates"], 0);
  const ProcessResult second = measure("rule_based");
  EXPECT_EQ(Json::parse(second.output)["candidates"], 1) << second.errors;
  EXPECT_NE(second.errors.find("is read-only"), std::string::npos);
  EXPECT_EQ(read_file(folder / "cache/results.sqlite"), stored);
  in_shell("chmod -R u+w cache", {});
}

TEST_F(LostWork, APluginMayEndItsLinesWithCr) {
  std::string source = read_file("plugins/nearest.weft");
  std::ranges::replace(source, '\n', '\r');
  write_file(folder / "plugins/NEAREST.WEFT", source);
  const Json kernels =
      json({"explain", canonical_path("plugins/nearest.onnx"), "--plugin", "plugins", "--target", "sim"})["kernels"];
  EXPECT_TRUE(kernels[0]["schedule"].get<std::string>().starts_with("nearest_tiled"));
}

}  // namespace
}  // namespace weft::cli
