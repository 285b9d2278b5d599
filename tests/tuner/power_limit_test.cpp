#include "tuner/power_limit.h"

#include <gtest/gtest.h>

namespace weft::tuner {
namespace {

/// A kernel of 30 µs at that many TFLOP/s.
Load at_rate(double teraflops, double weight) { return {teraflops * 30e6, 30, weight}; }

TEST(PowerLimit, TheFourHeaviestLargeMatmulsAreSustained) {
  const std::vector<Load> loads = {at_rate(500, 100), at_rate(100, 300), at_rate(600, 400), at_rate(500, 20),
                                   at_rate(450, 200), at_rate(400, 150), at_rate(400, 90)};
  EXPECT_EQ(worth_sustaining(loads, typical_gpu("sm_90")), (std::vector<size_t>{2, 4, 5, 0}));
  EXPECT_EQ(worth_sustaining({at_rate(600, 400), at_rate(500, 20)}, typical_gpu("sm_90")), std::vector<size_t>{0});
  EXPECT_TRUE(worth_sustaining(loads, host_cpu()).empty());
}

TEST(PowerLimit, AModelThatMostlyWaitsForMemoryNeverReachesIt) {
  EXPECT_TRUE(worth_sustaining({at_rate(600, 400), at_rate(50, 450)}, typical_gpu("sm_90")).empty());
  EXPECT_TRUE(worth_sustaining({at_rate(600, 400), {1e12, 0, 450}}, typical_gpu("sm_90")).empty());
}

}  // namespace
}  // namespace weft::tuner
