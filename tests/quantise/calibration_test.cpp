#include <gtest/gtest.h>

#include "onnx/tensor_file.h"
#include "onnx/writer.h"
#include "quantise/calibrate.h"
#include "support/file.h"

namespace weft::quantise {
namespace {

TEST(Calibration, TakesActivationsInPartsIfTheyAreTooLargeForOneRun) {
  const TemporaryFolder folder;
  write_file(folder / "model.onnx", onnx::GraphWriter()
                                        .input("x", {"batch", "2"})
                                        .weight("w1", onnx::floats({2, 2}, {3, 0, 0, 3}))
                                        .weight("w2", onnx::floats({2, 2}, {1, 0, 0, 1}))
                                        .node("hidden = MatMul(x, w1)")
                                        .node("y = MatMul(hidden, w2)")
                                        .output("y")
                                        .model());
  onnx::write_tensor(folder / "x.npy", {"", onnx::floats({4, 2}, {1, 0, 0, -2, 1, 1, 9, 9})});
  Session session({.cache = folder / "cache"});
  const Options options{.data = folder / "x.npy", .ranges = RangeMethod::maximum, .observed_bytes = 8};
  int runs = 0;
  const Progress progress([&](const ProgressReport& report) { runs += report.stage == "Calibrating" ? 1 : 0; });
  Bench bench(session, {.model = folder / "model.onnx", .settings = {.target = "cpu"}}, options, progress);
  Outcome outcome;
  calibrate(bench, options, outcome);
  EXPECT_EQ(runs, 6) << "three samples, and two parts";
  EXPECT_EQ(outcome.calibrated.layers.at("x").limit, 2);
  EXPECT_EQ(outcome.calibrated.layers.at("hidden").limit, 6);
}

}  // namespace
}  // namespace weft::quantise
