#include "cli/weft.h"
#include "runtime/device.h"
#include "runtime/error.h"

namespace weft::cli {
namespace {

class OnGpu : public Weft {
 protected:
  void SetUp() override {
    try {
      runtime::describe_gpu();
    } catch (const runtime::Error& error) {
      GTEST_SKIP() << "this needs a GPU: " << error.what();
    }
  }
};

TEST_F(OnGpu, TheSamplesAreRightInEachPrecision) {
  for (const char* name : {"convnet", "transformer"}) {
    for (const auto& [precision, limit] : {std::pair{"fp32", 1e-5}, {"tf32", 3e-3}, {"fp16", 3e-3}, {"bf16", 3e-2}}) {
      const auto result = json({"verify", sample(name), "--target", "cuda", "--precision", precision, "--dim=batch=3"});
      EXPECT_LT(result["error"].get<double>(), limit) << name << " in " << precision;
    }
  }
}

TEST_F(OnGpu, ATunedProjectExportsARightLibraryAndIsNotMeasuredAgain) {
  const auto tuned = json({"tune", sample("convnet"), "--target", "cuda", "--precision", "fp16", "--cache", "cache",
                           "--save", "p.weftproj"});
  EXPECT_GT(tuned["candidates"].get<int>(), 10);
  EXPECT_EQ(json({"tune", "p.weftproj", "--cache", "cache"})["candidates"], 0);
  EXPECT_LT(json({"export", "p.weftproj", "-o", "out"})["check"]["error"].get<double>(), 3e-3);
}

}  // namespace
}  // namespace weft::cli
