#include "onnx/tensor_file.h"
#include "weft.h"

namespace weft::cli {
namespace {

TEST_F(Weft, AnOverflowIsReportedAndCalibrationIsSavedWithTheProject) {
  onnx::write_tensor(folder / "data/image.npy", {"", graph::Array::random(DType::f32, {1, 3, 64, 64}, 1, 1e5)});
  const auto run = [&](Command command) {
    command.insert(command.end(), {"--target", "cpu", "--precision", "fp16", "--inputs", "data", "--outputs", "out"});
    const ProcessResult result = weft(command);
    EXPECT_TRUE(result.status.ok()) << result.errors;
    return result.errors;
  };
  EXPECT_NE(run({"run", sample("convnet")}).find("is not finite"), std::string::npos);

  const std::string said = run({"run", sample("convnet"), "--calibrate", "data", "--save", "m.weftproj"});
  EXPECT_NE(said.find("in float32: 'image'"), std::string::npos) << said;
  EXPECT_EQ(run({"run", "m.weftproj"}), "");
  EXPECT_LT(json({"verify", "m.weftproj", "--data", "data"})["error"], 2e-3);
}

}  // namespace
}  // namespace weft::cli
