#pragma once

#include <array>
#include <bit>

#include "simulator/bytecode.h"
#include "simulator/clock.h"

namespace weft::simulator {

inline constexpr int warp_size = 32;
inline constexpr int warps_in_group = 4;

/// A set of a warp's threads, a bit for each.
using Lanes = uint32_t;
inline constexpr Lanes all_lanes = ~Lanes{0};

constexpr Lanes only(int lane) { return Lanes{1} << lane; }
constexpr int first_of(Lanes lanes) { return std::countr_zero(lanes); }

template <class Body>
void for_lanes(Lanes lanes, const Body& body) {
  if (lanes == all_lanes) {
    for (int lane = 0; lane < warp_size; ++lane) body(lane);
  } else {
    for (; lanes != 0; lanes &= lanes - 1) body(first_of(lanes));
  }
}

/// Reaches epoch 1 when the kernels before this one have ended.
inline constexpr Agent earlier_kernels = 0;
/// Reaches epoch 1 when every block of the cluster is running.
inline constexpr Agent cluster_start = 1;
/// The cluster's threads follow, and then the agents that `Cluster::new_agent` makes.
inline constexpr Agent first_thread = 2;

/// Lanes that are at the same instruction.
struct Strand {
  int32_t next = 0;
  Lanes lanes = 0;
};

/// What is known of a slot that is an element of a tensor in registers.
struct RegisterState {
  Lanes written = 0;
  Epoch wgmma_group = 0;      ///< The last group of wgmmas to use it.
  uint32_t wgmma_fences = 0;  ///< How many the warp had passed when an ordinary instruction last used it.
};

/// One thread's `copy_async`.
struct ThreadCopy {
  int lane = 0;
  int64_t address = 0;
  uint32_t group = 0;
};

struct Block;

struct Warp {
  using Values = std::array<ir::Scalar, warp_size>;

  Block* block = nullptr;
  int number = 0;   ///< In the cluster.
  Lanes lanes = 0;  ///< Those that exist.
  Lanes exited = 0;
  std::vector<Strand> strands;  ///< Each at a different instruction, the earliest first.
  Values* slots = nullptr;
  std::vector<RegisterState> registers;

  Epoch epoch = 1;  ///< Of all its threads. It advances whenever one of them signals.
  std::array<Clock, warp_size> known;

  /// Progress through an instruction at which whole warps meet.
  enum class Meeting : uint8_t { none, waiting, over } meeting = Meeting::none;

  Agent tensor_cores = 0;  ///< Its warpgroup's; an epoch is a committed group of wgmmas.
  Epoch groups_committed = 0;
  Epoch groups_complete = 0;
  uint32_t wgmma_fences = 0;
  int64_t register_limit = 0;

  std::array<std::vector<Epoch>, warp_size> async_fences;  ///< The epoch that each `fence_async` ended.
  std::array<Clock, warp_size> fenced_barriers;            ///< What `fence_barrier_init` lets a relaxed arrival tell.
  std::array<uint32_t, warp_size> cluster_arrivals = {};
  Lanes owes_cluster_wait = 0;
  std::vector<ThreadCopy> copies;
  std::array<uint32_t, warp_size> copy_groups = {};

  Agent agent(int lane) const { return first_thread + number * warp_size + lane; }

  /// Adds to `news` all that these threads know and have done.
  void release(Lanes from, ClockUnion& news) {
    for_lanes(from, [&](int lane) { news.add(known[lane]).add(agent(lane), epoch); });
    ++epoch;
  }

  void acquire(Lanes into, const Clock& news) {
    std::optional<Clock> before;
    Clock after;
    for_lanes(into, [&](int lane) {
      if (!before || !known[lane].is_copy_of(*before)) {
        before = known[lane];
        after = ClockUnion().add(known[lane]).add(news).clock();
      }
      known[lane] = after;
    });
  }

  void acquire(Lanes into, Agent agent, Epoch reached) { acquire(into, ClockUnion().add(agent, reached).clock()); }
};

}  // namespace weft::simulator
