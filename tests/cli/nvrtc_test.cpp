// What needs NVRTC, and no GPU.

#include "measure/parts.h"
#include "project/project.h"
#include "project/samples.h"
#include "weft.h"

namespace weft::cli {
namespace {

class Nvrtc : public Weft {
 protected:
  void SetUp() override {
    if (!client::Worker({.target = "cuda:sm_90"}).device().toolchain.empty()) return;
    // build.sh installs it in that environment.
    ASSERT_EQ(environment_variable("VIRTUAL_ENV").find("weft-tests"), std::string::npos) << "NVRTC was not found";
    GTEST_SKIP() << "NVRTC is not installed";
  }
};

TEST_F(Nvrtc, CompilesEveryKernelOfTheSamples) {
  using passes::Precision;
  project::Session session;
  for (const project::Sample& sample : project::samples()) {
    for (const auto& [architecture, precision] :
         {std::pair{"sm_90", Precision::fp16}, {"sm_90", Precision::fp32}, {"sm_80", Precision::bf16}}) {
      SCOPED_TRACE(fmt::format("{} for {} in {}", sample.name, architecture, project::name_of(precision)));
      const project::Document document{.settings = {.precision = precision, .dimensions = {{"batch", {1, 4, 2}}}}};
      const Target target = typical_gpu(architecture);
      const project::ModelPtr model = project::open_model(project::sample_path(sample.name));
      const project::CompilationPtr compilation =
          project::compile(project::import_model(model, document.settings), document, target);
      const plan::Build build = measure::build_model(*compilation, document, {});
      const std::vector<std::string> cubins = session.parts().compiler_for(target, {}).binaries(build);
      EXPECT_GT(cubins.size(), 4U);
      for (const std::string& cubin : cubins) EXPECT_TRUE(cubin.starts_with("\177ELF"));
    }
  }
}

TEST_F(Nvrtc, AWorkerAsksItsDriverAboutClusters) {
  const std::string driver = "LD_LIBRARY_PATH=" + join_path(parent_path(executable_path()), "mock");
  EXPECT_EQ(
      client::Worker({.command = quote_command({"env", driver, program(), "worker"})}).device().target.max_cluster, 8);
}

TEST_F(Nvrtc, AnExportIsCheckedOnTheWorkersOwnGpu) {
  // The mock driver has one GPU, which would refuse a real cubin.
  const std::string driver = "LD_LIBRARY_PATH=" + join_path(parent_path(executable_path()), "mock");
  const nlohmann::json exported =
      json({"export", canonical_path("plugins/softmax_warp.onnx"), "--target", "cuda:sm_90", "-o", "out", "--worker",
            quote_command({"env", driver, program(), "worker", "--gpu", "1"})});
  EXPECT_EQ(exported["note"], "not run: there is no GPU number 1: this machine shows 1");
}

}  // namespace
}  // namespace weft::cli
