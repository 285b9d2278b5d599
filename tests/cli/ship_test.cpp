// Libraries for several targets, new weights, Triton's repositories, and the cache of libraries.

#include <cstdlib>

#include "export/library.h"
#include "onnx/tensor_file.h"
#include "onnx/writer.h"
#include "runtime/error.h"
#include "runtime/processor.h"
#include "weft.h"

namespace weft::cli {
namespace {

using onnx::floats;
using onnx::GraphWriter;
using onnx::Reals;

class Ship : public Weft {
 protected:
  /// y = x times the diagonal matrix of `first` and 3.
  void scaling(double first) const {
    model(
        GraphWriter().input("x", {"rows", "2"}).weight("w", floats({2, 2}, {first, 0, 0, 3})).node("y = MatMul(x, w)"));
  }
  void model(GraphWriter graph) const { write_file(folder / "net.onnx", graph.output("y").model()); }
  static Command exporting(const Command& more) {
    Command command = {"export", "net.onnx", "-o", "out", "--dim", "rows=1..4", "--reference", "weft"};
    command.insert(command.end(), more.begin(), more.end());
    return command;
  }
  Reals run_export() const {
    const graph::Array x = floats({1, 2}, {1, 10});
    return onnx::values_of(exporting::run_library(folder / "out/libnet.so", "net", folder / "out/net.weights", {x})[0]);
  }
};

TEST_F(Ship, OneLibraryTakesTheBestTargetThatItsMachineRuns) {
  if (!runtime::processor_runs("avx2")) GTEST_SKIP() << "this needs two levels of vectors";
  scaling(2);
  const Command targets = {"--target", "cpu:sse2", "--target", "cpu:avx2"};
  const nlohmann::json exported = json(exporting(targets)).at("targets");
  EXPECT_EQ(exported.at(0).at("target"), "cpu:avx2");
  EXPECT_EQ(exported.at(1).at("weights"), "net.sse2.weights");
  EXPECT_LT(exported.at(1).at("error"), 1e-6);

  Command again = exporting(targets);
  again.emplace_back("--weights-only");
  scaling(5);
  json(again);
  remove_path(folder / "out/net.sse2.weights");
  EXPECT_EQ(run_export(), (Reals{5, 30}));
  setenv("WEFT_TARGET", "cpu:sse2", 1);
  try {
    run_export();
    ADD_FAILURE() << "it ran without its weights";
  } catch (const runtime::Error& error) {
    EXPECT_NE(std::string(error.what()).find("net.sse2.weights"), std::string::npos) << error.what();
  }
  unsetenv("WEFT_TARGET");
  EXPECT_TRUE(refuses(exporting({"--target", "cpu:avx2", "--target", "cpu:avx2"}), 2, "two of the targets are avx2"));
  EXPECT_TRUE(refuses({"verify", "net.onnx", "--target", "cpu", "--target", "sim"}, 2, "only export"));
}

TEST_F(Ship, NewWeightsGoToTheSameLibraryOnlyIfItsKernelsFit) {
  const Command repack = exporting({"--target", "cpu", "--weights-only"});
  scaling(2);
  EXPECT_TRUE(refuses(repack, 2, "has no library called net"));
  json(exporting({"--target", "cpu"}));
  const std::string library = read_file(folder / "out/libnet.so");
  for (const double first : {7, 8}) {
    scaling(first);
    EXPECT_EQ(json(repack).at("check").at("passed"), true);
    EXPECT_EQ(run_export(), (Reals{first, 30}));
  }
  EXPECT_TRUE(read_file(folder / "out/libnet.so") == library);

  model(GraphWriter().input("x", {"rows", "2"}).weight("w", floats({2}, {1, 2})).node("y = Add(x, w)"));
  EXPECT_TRUE(refuses(repack, 2, "need other kernels"));
  EXPECT_EQ(run_export(), (Reals{8, 30}));
}

TEST_F(Ship, TritonGetsANewVersionAndBatchesOnlyRowsThatAreIndependent) {
  const Command command = exporting({"--target", "cpu", "--triton"});
  const std::string path = folder / "out/net/config.pbtxt";
  const auto has = [&](const std::string& text) { return read_file(path).find(text) != std::string::npos; };
  scaling(2);
  json(command);
  EXPECT_TRUE(has("max_batch_size: 4\ninput { name: \"x\" data_type: TYPE_FP32 dims: [2] }") &&
              has("dynamic_batching"));

  model(GraphWriter().input("x", {"rows", "2"}).node("y = Softmax(x)", onnx::attribute("axis", 0)));
  EXPECT_TRUE(refuses(command, 0, "a row of the output 'y' depends on the other rows"));
  EXPECT_TRUE(has("max_batch_size: 0") && has("dims: [-1, 2]") && !has("dynamic_batching"));

  write_file(path, read_file(path) + "# Mine.\n");
  EXPECT_TRUE(refuses(command, 0, "has been edited, so it is kept"));
  EXPECT_TRUE(has("# Mine."));
  EXPECT_EQ(list_folder(folder / "out/net"), (Command{"1", "2", "3", "config.pbtxt"}));
  EXPECT_EQ(list_folder(folder / "out/net/3"), (Command{"libnet.so", "libtriton_weft.so", "net.json", "net.weights"}));
}

}  // namespace
}  // namespace weft::cli
