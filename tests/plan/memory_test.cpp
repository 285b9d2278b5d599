#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

#include "plan/arena.h"

namespace weft::plan {
namespace {

using Launches = std::vector<int32_t>;

/// Launches that each write one storage, and read those of their dependencies.
struct Flow {
  explicit Flow(bool serial) : order(serial) {}

  Launches add(const Launches& reads, int64_t bytes) {
    const auto launch = static_cast<int32_t>(storages.size());
    storages.push_back({bytes, {launch}, {launch}});
    for (const int32_t read : reads) storages[read].users.push_back(launch);
    return order.append(reads);
  }

  Order order;
  std::vector<Storage> storages;
};

TEST(Arena, AChainNeedsOnlyTwoTensorsAtATime) {
  Flow flow(false);
  flow.add({}, 1000);
  for (int32_t i = 1; i < 20000; ++i) flow.add({i - 1}, 1000);
  EXPECT_EQ(lay_out(flow.storages, flow.order).bytes, 2048);
}

TEST(Arena, ParallelBranchesShareOnlyOnASerialDevice) {
  for (const bool serial : {false, true}) {
    Flow flow(serial);
    flow.add({}, 1024);
    flow.add({0}, 0);
    flow.add({}, 1024);
    flow.add({2}, 0);
    EXPECT_EQ(lay_out(flow.storages, flow.order).bytes, serial ? 1024 : 2048);
  }
}

TEST(Arena, JoinsFreedNeighboursAndGrowsAtItsEnd) {
  Flow flow(false);
  flow.add({}, 512);
  flow.add({0}, 512);
  flow.add({1}, 0);
  flow.add({2}, 1280);
  const Arena arena = lay_out(flow.storages, flow.order);
  EXPECT_EQ(arena.offsets[3], 0);
  EXPECT_EQ(arena.bytes, 1280);
}

TEST(Order, KeepsADependencyBeyondItsHorizon) {
  Order order(false);
  for (int32_t i = 0; i <= Order::horizon; ++i) order.append({});
  EXPECT_EQ(order.append({0, Order::horizon}), (Launches{0, Order::horizon}));
  EXPECT_FALSE(order.precedes(1, Order::horizon + 1));
}

TEST(Arena, RandomFlowsAgreeWithAPlainClosure) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 30; ++trial) {
    Flow flow(false);
    std::vector<std::set<int32_t>> ancestors;
    for (int32_t launch = 0; launch < 60; ++launch) {
      std::set<int32_t> reads;
      for (auto count = random() % 4; launch > 0 && count > 0; --count) {
        reads.insert(launch - 1 - static_cast<int32_t>(random() % std::min(launch, 7)));
      }
      std::set<int32_t> implied;
      for (const int32_t read : reads) implied.insert(ancestors[read].begin(), ancestors[read].end());
      Launches direct;
      std::ranges::set_difference(reads, implied, std::back_inserter(direct));
      ASSERT_EQ(flow.add({reads.begin(), reads.end()}, static_cast<int64_t>(random() % 3000)), direct);
      implied.insert(reads.begin(), reads.end());
      ancestors.push_back(implied);
    }
    const Arena arena = lay_out(flow.storages, flow.order);
    const auto end_of = [&](int32_t i) { return arena.offsets[i] + flow.storages[i].bytes; };
    int shared = 0;
    for (int32_t later = 0; later < 60; ++later) {
      EXPECT_EQ(arena.offsets[later] % 256, 0);
      EXPECT_LE(end_of(later), arena.bytes);
      for (int32_t earlier = 0; earlier < later; ++earlier) {
        if (std::max(arena.offsets[earlier], arena.offsets[later]) >= std::min(end_of(earlier), end_of(later)))
          continue;
        ++shared;
        for (const int32_t user : flow.storages[earlier].users) ASSERT_TRUE(ancestors[later].contains(user));
      }
    }
    EXPECT_GT(shared, 0);
  }
}

}  // namespace
}  // namespace weft::plan
