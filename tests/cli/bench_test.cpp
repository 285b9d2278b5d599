#include "weft.h"

namespace weft::cli {
namespace {

TEST_F(Weft, BenchComparesInTurnsAndWritesATimeline) {
  const std::string model = sample("convnet");
  const nlohmann::json result = json({"bench", model, "--target", "cpu", "--against", model, "--timeline", "run.json"});
  const nlohmann::json& comparison = result["comparison"];
  EXPECT_LT(comparison["low"], comparison["ratio"]);
  EXPECT_LT(comparison["ratio"], comparison["high"]);
  EXPECT_EQ(comparison["verdict"], comparison["high"] < 1 ? "faster" : comparison["low"] > 1 ? "slower" : "same");

  const nlohmann::json trace = nlohmann::json::parse(read_file(folder / "run.json"));
  std::map<std::string, double> left;
  for (const nlohmann::json& kernel : result["kernels"]) left[kernel["name"]] += kernel["us"].get<double>();
  for (const nlohmann::json& event : trace["traceEvents"]) {
    if (event["ph"] != "X") continue;
    EXPECT_EQ(event["cat"], "kernel");
    left.at(event["name"]) -= event["dur"].get<double>();
  }
  for (const auto& [name, us] : left) EXPECT_NEAR(us, 0, 1e-6) << name;
  EXPECT_TRUE(refuses({"bench", model, "--timeline", "mine.weftproj"}, 2, "a timeline is a .json file"));
  EXPECT_TRUE(refuses({"bench", model, "--sweep", "depth=1,2"}, 2, "no open dimension 'depth'"));
}

TEST_F(Weft, ExportFirstSaysWhatWouldShip) {
  const ProcessResult result = weft({"export", sample("convnet"), "--target", "cpu", "-o", "out", "--dry-run"});
  EXPECT_TRUE(result.status.ok());
  EXPECT_NE(result.errors.find("Weft guessed batch=1"), std::string::npos) << result.errors;
  EXPECT_NE(result.output.find("untuned"), std::string::npos) << result.output;
  EXPECT_FALSE(exists(folder / "out"));
}

}  // namespace
}  // namespace weft::cli
