#include <gtest/gtest.h>
#include <sys/time.h>
#include <unistd.h>

#include "support/hash.h"
#include "worker/benchmark.h"
#include "worker/models.h"
#include "worker/nvrtc.h"
#include "worker/store.h"
#include "worker/timing.h"

namespace weft::worker::test {
namespace {

TEST(Timing, GivesTheMedianOfOneRun) {
  const std::vector<double> chains = {400, 100, 120, 9000, 110, 130};
  size_t calls = 0;
  const Timing timing = time_runs([&](int) { return chains.at(calls++); }, 10, {5, 1000});
  EXPECT_DOUBLE_EQ(timing.median, 12);
  EXPECT_DOUBLE_EQ(timing.spread, 2);
  calls = 0;
  EXPECT_DOUBLE_EQ(time_runs([&](int) { return chains.at(calls++); }, 10, {5, 1000, 5}).median, 10);
  EXPECT_EQ(calls, 2U) << "a hopeless candidate gets no samples";
}

using Spans = std::vector<std::pair<double, double>>;

Spans spans_of(const std::vector<Stamp>& stamps, double run_us) {
  Spans spans;
  for (const Span& span : timeline_of(stamps, run_us)) spans.emplace_back(span.start, span.end);
  return spans;
}

TEST(Stamps, WhatTheyDoNotCoverOfARunComesBeforeTheFirstLaunch) {
  const std::vector<Stamp> stamps = {{0, 1000, 1000, 6000}, {1, 2000, 2000, 9000}};
  EXPECT_EQ(spans_of(stamps, 11), (Spans{{3, 8}, {4, 11}}));
  EXPECT_EQ(spans_of(stamps, 7.5), (Spans{{0, 5}, {1, 8}})) << "no launch is shortened to fit";
}

TEST(Stamps, ALoopsLaunchesShareItsTimeByTheirCounts) {
  // Ten iterations of 1 µs and 3 µs take from 6 to 56 µs, between two launches that run once.
  const std::vector<Stamp> stamps = {
      {0, 1000, 1000, 6000}, {1, 7000, 52000, 53000, 10}, {2, 8000, 54000, 57000, 10}, {3, 56000, 56000, 60000}};
  EXPECT_EQ(spans_of(stamps, 59), (Spans{{0, 5}, {6, 16}, {26, 56}, {55, 59}}));
}

TEST(Stamps, ALaunchInALoopIsNotChargedForWaiting) {
  // Ten iterations of 9 µs and 1 µs, in which each launch starts early and waits for the one before it.
  EXPECT_EQ(spans_of({{0, 1000, 82000, 100000, 10}, {1, 2000, 91000, 101000, 10}}, 100), (Spans{{0, 90}, {90, 100}}));
}

TEST(Occupancy, IsLimitedByRegistersSharedMemoryOrWarps) {
  const Target hopper = typical_gpu("sm_90");
  EXPECT_EQ(with_occupancy({168, 1024}, 384, hopper).blocks, 1);
  EXPECT_EQ(with_occupancy({32, 100 << 10}, 128, hopper).blocks, 2);
  EXPECT_EQ(with_occupancy({32, 0}, 256, hopper).occupancy, 1);
  EXPECT_EQ(with_occupancy({32, 0}, 1024, typical_gpu("sm_86")).blocks, 1);
}

TEST(Store, ForgetsADamagedFile) {
  const TemporaryFolder folder;
  const Store store(folder.path());
  store.put("ab", "content");
  EXPECT_EQ(store.find("ab"), "content");
  write_file(folder / "ab", read_file(folder / "ab") + "!");
  EXPECT_EQ(store.find("ab"), std::nullopt);
  EXPECT_FALSE(store.has("ab"));
  EXPECT_CONTAINS(message_of([&] { store.put("../ab", ""); }), "is no digest");
}

TEST(Store, PrunesTheLeastRecentlyUsed) {
  const TemporaryFolder folder;
  const Store store(folder / "binaries");
  for (const int number : {1, 2, 3}) {
    store.put(std::to_string(number), std::string(992, 'x'));
    const std::array<timeval, 2> times = {{{number, 0}, {number, 0}}};
    utimes((folder / ("binaries/" + std::to_string(number))).c_str(), times.data());
  }
  store.has("1");
  set_size_limit(folder.path(), 2500);
  enforce_limit(folder.path());
  EXPECT_EQ(list_folder(folder / "binaries"), (std::vector<std::string>{"1", "3"}));
}

}  // namespace
}  // namespace weft::worker::test
