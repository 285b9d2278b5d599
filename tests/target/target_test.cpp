#include "target/target.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <filesystem>
#include <fstream>

#include "runtime/processor.h"
#include "support/error.h"
#include "target/other_cpu.h"

namespace weft {
namespace {

TEST(HostCpu, ObeysAffinity) {
  cpu_set_t before;
  ASSERT_EQ(sched_getaffinity(0, sizeof before, &before), 0);
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
  EXPECT_EQ(host_cpu().processors, 1);
  ASSERT_EQ(sched_setaffinity(0, sizeof before, &before), 0);
}

TEST(HostCpu, OffersNarrowerVectorsAndRefusesOthers) {
  const Target widest = host_cpu();
  EXPECT_EQ(host_cpu(widest.architecture).vector_bytes, widest.vector_bytes);
  EXPECT_EQ(host_cpu(widest.architecture == "neon" ? "neon" : "sse2").vector_bytes, 16);
  EXPECT_THROW(host_cpu("mmx"), Error);
  const bool is_arm = widest.architecture == "neon";
  EXPECT_EQ(cpu_with(is_arm ? "neon" : "avx512").vector_registers, 32);
  EXPECT_THROW(cpu_with(is_arm ? "avx2" : "neon"), Error);
}

TEST(TypicalGpu, DescribesKnownArchitectures) {
  const Target hopper = typical_gpu("sm_90", Backend::sim);
  EXPECT_EQ(hopper.backend, Backend::sim);
  EXPECT_EQ(hopper.capability, 90);
  EXPECT_EQ(hopper.shared_bytes, 232448);
  EXPECT_EQ(typical_gpu("sm_86").shared_bytes, 101376);
  EXPECT_THROW(typical_gpu("sm_75"), Error);
}

class Cgroups : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const std::string& name, const std::string& text) const {
    const std::filesystem::path path = root_ + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text;
  }
  std::optional<int64_t> limit() const { return runtime::cgroup_processor_limit(root_); }

 private:
  std::string root_ = testing::TempDir() + "weft-cgroups-" + std::to_string(getpid());
};

TEST_F(Cgroups, TheTightestAncestorLimits) {
  write("/proc/self/cgroup", "0::/jobs/one\n");
  write("/sys/fs/cgroup/jobs/one/cpu.max", "max 100000\n");
  EXPECT_EQ(limit(), std::nullopt);
  write("/sys/fs/cgroup/jobs/cpu.max", "250000 100000\n");
  write("/sys/fs/cgroup/cpu.max", "800000 100000\n");
  EXPECT_EQ(limit(), 3);
}

TEST_F(Cgroups, ReadsVersionOneInsideAContainer) {
  write("/proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n");
  write("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(limit(), std::nullopt);
  write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000\n");
  EXPECT_EQ(limit(), 2);
}

}  // namespace
}  // namespace weft
