#include "simulator/meanings.h"

// Barriers of every kind, fences, and the end of a thread.

namespace weft::simulator {
namespace {

void sync_warp(const Step& step) {
  ClockUnion news;
  step.warp.release(step.lanes, news);
  step.warp.acquire(step.lanes, news.clock());
}

void arrive_at_named(const Step& step, int64_t id, int64_t threads, bool waits) {
  Block& block = step.block();
  if (id < 0 || id >= std::ssize(block.named_barriers)) step.fault(step.lanes, "there is no barrier number {}", id);
  if (threads <= 0 || threads % warp_size != 0) step.fault(step.lanes, "{} threads are not whole warps", threads);
  NamedBarrier& barrier = block.named_barriers[id];
  if (barrier.arrived > 0 && barrier.expected != threads) {
    step.fault(step.lanes, "barrier {} is for {} threads here, and for {} elsewhere", id, threads, barrier.expected);
  }
  barrier.expected = threads;
  barrier.arrived += warp_size;
  step.warp.release(step.lanes, barrier.news);
  if (waits) {
    barrier.waiting.push_back(&step.warp);
    step.warp.meeting = Warp::Meeting::waiting;
  }
  if (barrier.arrived < threads) return;
  // The clock holds all that each waiting thread knew, so it can replace theirs.
  const Clock news = barrier.news.clock();
  for (Warp* warp : barrier.waiting) {
    warp->known.fill(news);
    warp->meeting = Warp::Meeting::over;
  }
  barrier = {};
}

Lanes sync_at_named(const Step& step, int64_t id, int64_t threads) {
  if (step.warp.meeting == Warp::Meeting::none) arrive_at_named(step, id, threads, true);
  if (step.warp.meeting == Warp::Meeting::waiting) return 0;
  step.warp.meeting = Warp::Meeting::none;
  return step.lanes;
}

Lanes sync_threads(const Step& step) { return sync_at_named(step, 0, std::ssize(step.block().warps) * warp_size); }
Lanes sync_named(const Step& step) { return sync_at_named(step, step.uniform(0), step.uniform(1)); }
void arrive_named(const Step& step) { arrive_at_named(step, step.uniform(0), step.uniform(1), false); }

void wait_for_inputs(const Step& step) { step.warp.acquire(step.lanes, earlier_kernels, 1); }

/// The most arrivals or bytes that an mbarrier can count.
constexpr int64_t mbarrier_limit = (1 << 20) - 1;

void barrier_init(const Step& step) {
  for_lanes(step.lanes, [&](int lane) {
    const int64_t address = step.address(0, lane);
    const int64_t count = step.integer(1, lane);
    step.block().shared.check_range(step, lane, address, 8, 8);
    if (count < 1 || count > mbarrier_limit) step.fault(only(lane), "a barrier cannot count {} arrivals", count);
    const Mbarrier barrier = {.agent = step.cluster.new_agent(), .count = count, .missing_arrivals = count};
    if (!step.block().mbarriers.emplace(address, barrier).second) {
      step.fault(only(lane), "the barrier {} is initialised twice", step.block().shared.describe(address));
    }
    step.warp.acquire(only(lane), barrier.agent, 1);
  });
}

void arrive_at_mbarrier(const Step& step, int lane, Block& owner, int64_t bytes) {
  const int64_t address = step.address(0, lane);
  Mbarrier& barrier = step.mbarrier(lane, owner, address);
  if (barrier.missing_arrivals == 0) {
    step.fault(only(lane), "the barrier {} already has all {} arrivals of its phase; a wait is missing",
               owner.shared.describe(address), barrier.count);
  }
  if (bytes < 0 || bytes > mbarrier_limit) step.fault(only(lane), "a barrier cannot count {} bytes", bytes);
  if (&owner != &step.block())
    owner.visits[step.warp.agent(lane)] = {step.warp.epoch, step.warp.number, lane, step.site};
  step.warp.release(only(lane), barrier.news);
  barrier.missing_bytes += bytes;
  --barrier.missing_arrivals;
  barrier.advance();
}

void barrier_arrive(const Step& step) {
  for_lanes(step.lanes, [&](int lane) { arrive_at_mbarrier(step, lane, step.block(), 0); });
}

void barrier_expect(const Step& step) {
  for_lanes(step.lanes, [&](int lane) { arrive_at_mbarrier(step, lane, step.block(), step.integer(1, lane)); });
}

void barrier_arrive_remote(const Step& step) {
  for_lanes(step.lanes,
            [&](int lane) { arrive_at_mbarrier(step, lane, step.remote_block(lane, step.integer(1, lane)), 0); });
}

Lanes barrier_wait(const Step& step) {
  Lanes through = 0;
  for (Lanes left = step.lanes; left != 0;) {
    const int leader = first_of(left);
    const int64_t address = step.address(0, leader);
    const int64_t parity = step.integer(1, leader);
    Lanes alike = 0;
    for_lanes(left, [&](int lane) {
      if (step.address(0, lane) == address && step.integer(1, lane) == parity) alike |= only(lane);
    });
    left &= ~alike;
    if (parity != 0 && parity != 1) step.fault(alike, "a parity is 0 or 1, and not {}", parity);
    const Mbarrier& barrier = step.mbarrier(leader, step.block(), address);
    // Phase 0 is open in epoch 1. A wait passes whenever the open phase has the other parity.
    if ((barrier.epoch - 1) % 2 == parity) continue;
    for_lanes(alike, [&](int lane) {
      if (step.warp.known[lane][barrier.agent] == 0) step.mbarrier(lane, step.block(), address);
    });
    step.warp.acquire(alike, barrier.published);
    through |= alike;
  }
  return through;
}

void fence_async(const Step& step) {
  for_lanes(step.lanes, [&](int lane) { step.warp.async_fences[lane].push_back(step.warp.epoch); });
  ++step.warp.epoch;
}

void fence_barrier_init(const Step& step) {
  for_lanes(step.lanes, [&](int lane) {
    ClockUnion initialised;
    for (const auto& [address, barrier] : step.block().mbarriers) {
      if (step.warp.known[lane][barrier.agent] > 0) initialised.add(barrier.agent, 1);
    }
    step.warp.fenced_barriers[lane] = initialised.clock();
  });
}

/// Counts threads that have arrived at the cluster's barrier, or that never will.
void count_at_cluster_barrier(Cluster& cluster, int threads) {
  ClusterBarrier& barrier = cluster.barrier;
  barrier.missing -= threads;
  if (threads == 0 || barrier.missing > 0) return;
  ++barrier.phases;
  barrier.published = barrier.news.add(cluster_start, 1).clock();
  for (const Block& block : cluster.blocks) barrier.missing += block.running;
}

template <bool IsRelaxed>
void cluster_arrive(const Step& step) {
  Warp& warp = step.warp;
  if (const Lanes again = warp.owes_cluster_wait & step.lanes; again != 0) {
    step.fault(again, "a second cluster_arrive, with no cluster_wait since the first");
  }
  warp.owes_cluster_wait |= step.lanes;
  for_lanes(step.lanes, [&](int lane) {
    ++warp.cluster_arrivals[lane];
    step.cluster.barrier.news.add(warp.fenced_barriers[lane]);
  });
  if (!IsRelaxed) warp.release(step.lanes, step.cluster.barrier.news);
  count_at_cluster_barrier(step.cluster, std::popcount(step.lanes));
}

Lanes cluster_wait(const Step& step) {
  Warp& warp = step.warp;
  if (const Lanes absent = step.lanes & ~warp.owes_cluster_wait; absent != 0) {
    step.fault(absent, "deadlock: a cluster_wait with no cluster_arrive before it");
  }
  Lanes through = 0;
  for_lanes(step.lanes, [&](int lane) {
    if (warp.cluster_arrivals[lane] <= step.cluster.barrier.phases) through |= only(lane);
  });
  warp.owes_cluster_wait &= ~through;
  warp.acquire(through, step.cluster.barrier.published);
  return through;
}

/// How many registers each of the warp's threads must take from the block's spare ones to have what the step asks.
int64_t register_change(const Step& step, bool grows) {
  const int64_t wanted = step.uniform(0);
  if (step.cluster.launch.kernel.min_blocks == 0) step.fault(step.lanes, "the launch must state min_blocks");
  if (wanted < 24 || wanted > 256 || wanted % 8 != 0) {
    step.fault(step.lanes, "{} registers are not a multiple of 8 from 24 to 256", wanted);
  }
  const int64_t change = wanted - step.warp.register_limit;
  if (grows ? change < 0 : change > 0) {
    step.fault(step.lanes, "{} registers cannot {} to {}", step.warp.register_limit, grows ? "grow" : "shrink", wanted);
  }
  return change;
}

template <bool Grows>
Lanes set_register_limit(const Step& step) {
  const int64_t change = register_change(step, Grows);
  if (change > step.block().spare_registers) return 0;
  step.block().spare_registers -= change;
  step.warp.register_limit += change;
  return step.lanes;
}

void check_visits_are_over(const Step& step) {
  const Block& block = step.block();
  const Clock known = block.known_at_exit.clock();
  for (const auto& [agent, visit] : block.visits) {
    if (known[agent] >= visit.epoch) continue;
    const auto [x, y, z] = block.position;
    const Step visitor = {step.cluster, step.cluster.warps[visit.warp], only(visit.lane), visit.site};
    visitor.fault(visitor.lanes,
                  "block ({}, {}, {}) may have exited before this reaches its shared memory; it must wait", x, y, z);
  }
}

constexpr std::array meanings = {
    Meaning{"sync_threads", Party::warp, nullptr, sync_threads},
    Meaning{"sync_warp", Party::warp, sync_warp},
    Meaning{"sync_named", Party::warp, nullptr, sync_named},
    Meaning{"arrive_named", Party::warp, arrive_named},
    Meaning{"wait_for_inputs", Party::thread, wait_for_inputs},
    Meaning{"barrier_init", Party::thread, barrier_init},
    Meaning{"barrier_arrive", Party::thread, barrier_arrive},
    Meaning{"barrier_expect", Party::thread, barrier_expect},
    Meaning{"barrier_arrive_remote", Party::thread, barrier_arrive_remote},
    Meaning{"barrier_wait", Party::thread, nullptr, barrier_wait},
    Meaning{"fence_async", Party::thread, fence_async},
    Meaning{"fence_barrier_init", Party::thread, fence_barrier_init},
    Meaning{"cluster_arrive", Party::thread, cluster_arrive<false>},
    Meaning{"cluster_arrive_relaxed", Party::thread, cluster_arrive<true>},
    Meaning{"cluster_wait", Party::thread, nullptr, cluster_wait},
    Meaning{"grow_registers", Party::warp, nullptr, set_register_limit<true>},
    Meaning{"shrink_registers", Party::warp, nullptr, set_register_limit<false>},
};

}  // namespace

std::span<const Meaning> synchronisation_meanings() { return meanings; }

void exit_threads(const Step& step) {
  Block& block = step.block();
  int awaited = 0;
  for_lanes(step.lanes, [&](int lane) {
    if (!block.mbarriers.empty() || step.cluster.blocks.size() > 1) block.known_at_exit.add(step.warp.known[lane]);
    if (step.warp.cluster_arrivals[lane] <= step.cluster.barrier.phases) ++awaited;
  });
  step.warp.exited |= step.lanes;
  block.running -= std::popcount(step.lanes);
  count_at_cluster_barrier(step.cluster, awaited);
  if (block.running == 0) check_visits_are_over(step);
}

}  // namespace weft::simulator
