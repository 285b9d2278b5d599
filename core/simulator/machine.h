#pragma once

#include <deque>
#include <map>

#include "simulator/shared_memory.h"
#include "support/error.h"

// The state of a running cluster.

namespace weft::simulator {

struct Global {
  std::span<std::byte> bytes;
  bool is_writable = false;
  bool needs_wait = false;  ///< Whether an earlier kernel may be using it until `wait_for_inputs`.
};

/// A tensor map whose expressions have their values.
struct TensorView {
  const ir::TensorMap* map = nullptr;
  size_t global = 0;
  int64_t offset = 0;
  std::vector<int64_t> extents;
  std::vector<int64_t> strides;
};

/// What all the clusters share.
struct LaunchState {
  const ir::Kernel& kernel;
  Bytecode code;
  std::vector<Global> globals;
  std::vector<TensorView> views;
};

/// One of a block's numbered barriers.
struct NamedBarrier {
  int64_t expected = 0;
  int64_t arrived = 0;
  ClockUnion news;
  std::vector<Warp*> waiting;
};

struct Mbarrier {
  Agent agent = 0;  ///< Its epoch is 1 once it is initialised, and 1 more for each complete phase.
  int64_t count = 0;
  int64_t missing_arrivals = 0;
  int64_t missing_bytes = 0;
  Epoch epoch = 1;
  ClockUnion news;
  Clock published;  ///< By the last complete phase.

  /// Begins the next phase, if this one lacks nothing.
  void advance();
};

/// Something done to a block's shared memory from outside its threads, which must be over before the block exits.
struct Visit {
  Epoch epoch = 0;
  int warp = 0;
  int lane = 0;
  int32_t site = 0;
};

struct Block {
  explicit Block(SharedMemory& memory) : shared(memory) {}

  std::array<int64_t, 3> position = {};
  std::span<Warp> warps;
  int running = 0;  ///< Threads.
  SharedMemory& shared;
  std::array<NamedBarrier, 16> named_barriers;
  std::map<int64_t, Mbarrier> mbarriers;  ///< By address.
  int64_t spare_registers = 0;            ///< For each lane, summed over warps.
  std::map<Agent, Visit> visits;          ///< Each agent's latest.
  ClockUnion known_at_exit;
};

/// A TMA copy whose bytes have not been counted at its barrier.
struct TensorCopy {
  Block* block = nullptr;
  Mbarrier* barrier = nullptr;
  int64_t address = 0;
  int64_t bytes = 0;
  Clock known;  ///< To the thread that asked for it.
};

struct ClusterBarrier {
  int missing = 0;  ///< Threads that have neither arrived nor exited.
  uint32_t phases = 0;
  ClockUnion news;
  Clock published;
};

struct Cluster {
  const LaunchState& launch;
  std::deque<Block> blocks;
  std::vector<Warp> warps;
  ClusterBarrier barrier;
  std::vector<TensorCopy> copies;  ///< The oldest first.
  Agent agent_count = 0;

  Agent new_agent() { return agent_count++; }

  std::string describe_site(int32_t site) const;
  /// As "threads 0-31, 64 of block (1, 0, 0)". `threads` is sorted.
  std::string describe_threads(const Block& block, const std::vector<int>& threads) const;
  std::string describe_threads(const Warp& warp, Lanes lanes) const;
};

/// One instruction, as some lanes of a warp run it.
struct Step {
  Cluster& cluster;
  Warp& warp;
  Lanes lanes = 0;
  int32_t site = 0;
  const Call* call = nullptr;
  Slot result = 0;

  Block& block() const { return *warp.block; }
  /// The same instruction in another whole warp.
  Step as(Warp& other) const { return {cluster, other, other.lanes, site, call, result}; }
  /// Throws unless the warp is one of four whole ones.
  std::span<Warp> warpgroup() const;

  const Warp::Values& argument(size_t position) const { return warp.slots[call->arguments[position].slot]; }
  int64_t integer(size_t position, int lane) const { return argument(position)[lane].integer; }
  /// A shared address, without its block's window.
  int64_t address(size_t position, int lane) const {
    return integer(position, lane) - warp.slots[cluster.launch.code.window][lane].integer;
  }
  /// An argument on which all the lanes must agree.
  int64_t uniform(size_t position) const;
  const Array& array(size_t position) const { return cluster.launch.code.arrays[call->arguments[position].array]; }

  /// Bytes of a global, once it is checked that this thread may touch them.
  std::byte* global_bytes(int lane, size_t global, int64_t start, int64_t bytes) const;
  /// A block of the cluster, once it is checked that this thread knows it to be running.
  Block& remote_block(int lane, int64_t rank) const;
  /// The barrier at an address, once it is checked that this thread knows it to be initialised.
  Mbarrier& mbarrier(int lane, Block& owner, int64_t address) const;

  /// Throws unless these lanes have written that element of a tensor in registers.
  void check_written(Lanes readers, const Array& array, int64_t index) const;
  /// Notes an ordinary instruction's use of an element of a tensor in registers, and returns the element.
  Warp::Values& read_register(Lanes readers, const Array& array, int64_t index) const;
  Warp::Values& write_register(Lanes writers, const Array& array, int64_t index) const;
  void check_index(Lanes users, const Array& array, int64_t index) const;

  template <class... Args>
  [[noreturn]] void fault(Lanes culprits, fmt::format_string<Args...> format, Args&&... arguments) const {
    throw_fault(culprits, format, fmt::make_format_args(arguments...));
  }
  [[noreturn]] void throw_fault(Lanes culprits, fmt::string_view format, fmt::format_args arguments) const;
};

/// Runs a warp until all its threads wait or have exited. Returns whether anything happened.
bool run_warp(Cluster& cluster, Warp& warp);

/// Ends the step's threads.
void exit_threads(const Step& step);

/// Lands one of the cluster's tensor copies. Returns false if there is none.
bool land_tensor_copy(Cluster& cluster);

/// Throws for a map that the driver would refuse.
void check_tensor_view(const LaunchState& launch, const TensorView& view);

}  // namespace weft::simulator
