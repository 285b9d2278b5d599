#include "simulator/simulate.h"

#include "ir/rewrite.h"
#include "simulator/meanings.h"
#include "support/parallel.h"

namespace weft::simulator {
namespace {

using Grid = std::array<int64_t, 3>;

int warps_in_block(const ir::Kernel& kernel) { return (kernel.threads + warp_size - 1) / warp_size; }

std::vector<Global> bind_globals(const ir::Kernel& kernel, const std::vector<std::span<std::byte>>& memory,
                                 const ir::SymbolValues& symbols) {
  // A kernel that takes no part in dependent launch starts after the earlier ones have ended.
  const bool starts_early = ir::calls(kernel.body, "wait_for_inputs") || ir::calls(kernel.body, "launch_next");
  std::vector<Global> globals;
  for (size_t i = 0; i < memory.size(); ++i) {
    const auto& [buffer, written, constant, settled] = kernel.globals[i];
    int64_t bytes = size_of(buffer->type);
    for (const int64_t extent : ir::values_of(buffer->shape, symbols)) bytes *= std::max<int64_t>(extent, 0);
    // Its shape may be in a symbol that the kernel does not take, because it equals one that it does.
    const auto is_unknown = [&](const ir::Expr& node) { return ir::is_symbol(node) && !symbols.contains(node->name); };
    for (const ir::Expr& extent : buffer->shape) {
      if (ir::any_of(extent, is_unknown)) bytes = std::ssize(memory[i]);
    }
    globals.push_back(
        {memory[i].first(std::min(bytes, std::ssize(memory[i]))), written, starts_early && !constant && !settled});
  }
  return globals;
}

TensorView bind_view(const ir::Kernel& kernel, const ir::TensorMap& map, const ir::SymbolValues& symbols) {
  const auto source = std::ranges::find(kernel.globals, map.source, &ir::GlobalBuffer::buffer);
  ensure(source != kernel.globals.end(), "the kernel does not take `{}`", map.source->name);
  return {&map, static_cast<size_t>(source - kernel.globals.begin()), ir::value_of(map.offset, symbols),
          ir::values_of(map.extents, symbols), ir::values_of(map.strides, symbols)};
}

void check_launch(const ir::Kernel& kernel, const Grid& grid) {
  const auto refuse_if = [&](bool is_broken, std::string_view rule) {
    if (is_broken) fail(ErrorKind::failed, "kernel `{}` cannot be launched: {}", kernel.name, rule);
  };
  refuse_if(kernel.threads < 1 || kernel.threads > 1024, "a block has from 1 to 1024 threads");
  refuse_if(kernel.cluster < 1 || kernel.cluster > 8, "a cluster has from 1 to 8 blocks");
  refuse_if(grid[0] % kernel.cluster != 0, "the grid's x is not a multiple of the cluster's size");
  refuse_if(grid[0] >= int64_t{1} << 31 || grid[1] > 65535 || grid[2] > 65535,
            "a grid is at most 2147483647 by 65535 by 65535");
}

/// The slots of all a cluster's warps, with those filled that are the same in every cluster.
std::vector<Warp::Values> make_slots(const LaunchState& launch) {
  const Bytecode& code = launch.code;
  const int64_t warps = warps_in_block(launch.kernel);
  std::vector<Warp::Values> slots(warps * launch.kernel.cluster * code.slot_count);
  for (int64_t warp = 0; warp < warps * launch.kernel.cluster; ++warp) {
    Warp::Values* own = &slots[warp * code.slot_count];
    for (const auto& [slot, value] : code.constants) own[slot].fill(value);
    own[code.window].fill({warp / warps * shared_window});
    for (int lane = 0; lane < warp_size; ++lane) own[code.thread][lane].integer = warp % warps * warp_size + lane;
  }
  return slots;
}

/// The memory that one cluster after another runs in.
struct Hardware {
  explicit Hardware(const LaunchState& launch)
      : slots(make_slots(launch)), shared(launch.kernel.cluster, SharedMemory(launch.code)) {}

  std::vector<Warp::Values> slots;
  std::vector<SharedMemory> shared;
};

/// What the compiler may give each thread, so that `min_blocks` blocks fit in a multiprocessor's 64K registers.
int64_t register_limit(const ir::Kernel& kernel) {
  const int warps = (warps_in_block(kernel) * std::max(kernel.min_blocks, 1) + 3) / 4 * 4;
  return std::min(65536 / (warps * warp_size) / 8 * 8, 256);
}

void add_block(Cluster& cluster, const Grid& position, Hardware& hardware) {
  const ir::Kernel& kernel = cluster.launch.kernel;
  const Bytecode& code = cluster.launch.code;
  const int warps = warps_in_block(kernel);
  const int first = static_cast<int>(cluster.blocks.size()) * warps;
  Block& block = cluster.blocks.emplace_back(hardware.shared[cluster.blocks.size()]);
  block.shared.reset();
  block.position = position;
  block.warps = std::span(cluster.warps).subspan(first, warps);
  block.running = kernel.threads;
  cluster.barrier.missing += kernel.threads;
  for (int i = 0; i < warps; ++i) {
    Warp& warp = block.warps[i];
    warp.block = &block;
    warp.number = first + i;
    warp.lanes = all_lanes >> std::max(0, (i + 1) * warp_size - kernel.threads);
    warp.strands = {{0, warp.lanes}};
    warp.slots = &hardware.slots[static_cast<size_t>(warp.number) * code.slot_count];
    warp.registers.resize(code.slot_count);
    warp.tensor_cores = i % warps_in_group == 0 ? cluster.new_agent() : block.warps[i - 1].tensor_cores;
    warp.register_limit = register_limit(kernel);
    for (size_t axis = 0; axis < 3; ++axis) warp.slots[code.block[axis]].fill({position[axis]});
  }
}

std::string describe_wait(const Cluster& cluster, const Warp& warp, Strand strand) {
  const Bytecode& code = cluster.launch.code;
  const Instruction& instruction = code.instructions[strand.next];
  const Call& call = code.calls[instruction.c];
  std::string text = fmt::format("in {} at {}", call.meaning->name, cluster.describe_site(instruction.site));
  if (call.meaning->name != "barrier_wait") return text;
  const int64_t address = warp.slots[call.arguments[0].slot][first_of(strand.lanes)].integer % shared_window;
  const Mbarrier& barrier = warp.block->mbarriers.at(address);
  return fmt::format("{}, where phase {} of {} lacks {} arrivals and {} bytes", text, barrier.epoch - 1,
                     warp.block->shared.describe(address), barrier.missing_arrivals, barrier.missing_bytes);
}

[[noreturn]] void report_deadlock(const Cluster& cluster) {
  std::optional<int32_t> first_site;
  std::string report;
  for (const Block& block : cluster.blocks) {
    std::map<std::string, std::vector<int>> threads_by_place;
    for (int i = 0; i < std::ssize(block.warps); ++i) {
      const Warp& warp = block.warps[i];
      const auto add = [&](const std::string& place, Lanes lanes) {
        for_lanes(lanes, [&](int lane) { threads_by_place[place].push_back(i * warp_size + lane); });
      };
      for (const Strand strand : warp.strands) {
        if (!first_site) first_site = cluster.launch.code.instructions[strand.next].site;
        add("waiting " + describe_wait(cluster, warp, strand), strand.lanes);
      }
      add("exited", warp.exited);
    }
    for (auto& [place, threads] : threads_by_place) {
      std::ranges::sort(threads);
      report += fmt::format("\n  {}: {}", cluster.describe_threads(block, threads), place);
    }
  }
  fail(ErrorKind::failed, "{}: deadlock: not all threads reach this barrier{}",
       cluster.describe_site(first_site.value_or(0)), report);
}

void run_cluster(const LaunchState& launch, const Grid& first_block, Hardware& hardware) {
  Cluster cluster = {launch};
  cluster.warps.resize(static_cast<size_t>(warps_in_block(launch.kernel)) * launch.kernel.cluster);
  cluster.agent_count = first_thread + cluster.warps.size() * warp_size;
  for (int rank = 0; rank < launch.kernel.cluster; ++rank) {
    add_block(cluster, {first_block[0] + rank, first_block[1], first_block[2]}, hardware);
  }
  // Copies land only when nothing else can happen, which is as late as is legal.
  for (bool has_moved = true; has_moved || land_tensor_copy(cluster);) {
    has_moved = false;
    for (Warp& warp : cluster.warps) {
      const Warp::Meeting before = warp.meeting;
      has_moved |= run_warp(cluster, warp) || warp.meeting != before;
    }
  }
  if (std::ranges::any_of(cluster.blocks, [](const Block& block) { return block.running > 0; })) {
    report_deadlock(cluster);
  }
}

/// Each thread takes consecutive clusters, so the fault that is reported is always the grid's first.
void run_grid(const LaunchState& launch, const Grid& grid) {
  constexpr int64_t least_for_a_thread = 8;
  const int64_t clusters = grid[0] / launch.kernel.cluster * grid[1] * grid[2];
  const int64_t threads = ir::calls(launch.kernel.body, "collect") ? 1 : available_threads();
  const int64_t shares = std::clamp<int64_t>(clusters / least_for_a_thread, 1, threads);
  parallel_for(shares, [&](int64_t share) {
    Hardware hardware(launch);
    for (int64_t i = clusters * share / shares; i < clusters * (share + 1) / shares; ++i) {
      const int64_t block = i * launch.kernel.cluster;
      run_cluster(launch, {block % grid[0], block / grid[0] % grid[1], block / grid[0] / grid[1]}, hardware);
    }
  });
}

}  // namespace

void simulate(const ir::Kernel& kernel, const std::vector<std::span<std::byte>>& globals,
              const std::vector<int64_t>& symbols) {
  ensure(globals.size() == kernel.globals.size() && symbols.size() == kernel.symbols.size(),
         "kernel `{}` is launched with the wrong number of arguments", kernel.name);
  ir::SymbolValues values;
  for (size_t i = 0; i < symbols.size(); ++i) values[kernel.symbols[i]->name] = symbols[i];
  Grid grid = {};
  for (size_t axis = 0; axis < 3; ++axis) grid[axis] = ir::value_of(kernel.grid[axis], values);
  if (std::ranges::min(grid) < 1) return;
  check_launch(kernel, grid);

  LaunchState launch = {kernel, compile(kernel, symbols), bind_globals(kernel, globals, values)};
  for (const ir::TensorMap& map : kernel.tensor_maps) {
    check_tensor_view(launch, launch.views.emplace_back(bind_view(kernel, map, values)));
  }
  run_grid(launch, grid);
}

}  // namespace weft::simulator
