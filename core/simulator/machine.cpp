#include "simulator/machine.h"

namespace weft::simulator {
namespace {

RegisterState& use_register(const Step& step, Lanes users, const Array& array, int64_t index) {
  step.check_index(users, array, index);
  RegisterState& state = step.warp.registers[array.start + index];
  if (state.wgmma_group > step.warp.groups_complete) {
    step.fault(users, "race: a wgmma may still be using `{}[{}]`; wgmma_commit and wgmma_wait must come first",
               array.buffer->name, index);
  }
  state.wgmma_fences = step.warp.wgmma_fences;
  return state;
}

}  // namespace

void Mbarrier::advance() {
  if (missing_arrivals != 0 || missing_bytes != 0) return;
  missing_arrivals = count;
  published = news.add(agent, ++epoch).clock();
}

std::string Cluster::describe_site(int32_t site) const {
  const ir::SourceLine& source = launch.code.sites[site];
  if (!source.file) return fmt::format("kernel `{}`", launch.kernel.name);
  return fmt::format("{}:{}", *source.file, source.line);
}

std::string Cluster::describe_threads(const Block& block, const std::vector<int>& threads) const {
  std::string list;
  for (size_t first = 0, last = 0; first < threads.size(); first = ++last) {
    while (last + 1 < threads.size() && threads[last + 1] == threads[last] + 1) ++last;
    list += fmt::format("{}{}", first == 0 ? "" : ", ", threads[first]);
    if (last > first) list += fmt::format("-{}", threads[last]);
  }
  const auto [x, y, z] = block.position;
  return fmt::format("{} {} of block ({}, {}, {})", threads.size() == 1 ? "thread" : "threads", list, x, y, z);
}

std::string Cluster::describe_threads(const Warp& warp, Lanes lanes) const {
  std::vector<int> threads;
  for_lanes(lanes,
            [&](int lane) { threads.push_back(static_cast<int>(warp.slots[launch.code.thread][lane].integer)); });
  return describe_threads(*warp.block, threads);
}

void Step::throw_fault(Lanes culprits, fmt::string_view format, fmt::format_args arguments) const {
  fail(ErrorKind::failed, "{}: {}: {}", cluster.describe_site(site), cluster.describe_threads(warp, culprits),
       fmt::vformat(format, arguments));
}

std::span<Warp> Step::warpgroup() const {
  const std::span<Warp> warps = block().warps;
  const size_t first = (&warp - warps.data()) / warps_in_group * warps_in_group;
  if (first + warps_in_group > warps.size() || warps[first + warps_in_group - 1].lanes != all_lanes) {
    fault(lanes, "this instruction needs a whole warpgroup of 128 threads");
  }
  return warps.subspan(first, warps_in_group);
}

int64_t Step::uniform(size_t position) const {
  const int64_t value = integer(position, first_of(lanes));
  Lanes others = 0;
  for_lanes(lanes, [&](int lane) { others |= integer(position, lane) != value ? only(lane) : 0; });
  if (others != 0) fault(others, "argument {} must be the same for all the threads of a warp", position + 1);
  return value;
}

std::byte* Step::global_bytes(int lane, size_t global, int64_t start, int64_t bytes) const {
  const Global& memory = cluster.launch.globals[global];
  const ir::BufferInfo& buffer = *cluster.launch.kernel.globals[global].buffer;
  if (start < 0 || start + bytes > std::ssize(memory.bytes)) {
    const int64_t size = size_of(buffer.type);
    fault(only(lane), "out of bounds: `{}` has {} elements, and no element {}", buffer.name,
          std::ssize(memory.bytes) / size, (start < 0 ? start : start + bytes - 1) / size);
  }
  if (memory.needs_wait && warp.known[lane][earlier_kernels] == 0) {
    fault(only(lane), "race: `{}` is touched before wait_for_inputs, while an earlier kernel may be using it",
          buffer.name);
  }
  return memory.bytes.data() + start;
}

Block& Step::remote_block(int lane, int64_t rank) const {
  if (rank < 0 || rank >= std::ssize(cluster.blocks)) {
    fault(only(lane), "out of bounds: a cluster of {} has no block of rank {}", cluster.blocks.size(), rank);
  }
  Block& other = cluster.blocks[rank];
  if (&other == warp.block) return other;
  if (warp.known[lane][cluster_start] == 0) {
    fault(only(lane), "the block of rank {} may not have started; cluster_arrive and cluster_wait must come first",
          rank);
  }
  if (other.running == 0) fault(only(lane), "the block of rank {} has exited, and its shared memory is gone", rank);
  return other;
}

Mbarrier& Step::mbarrier(int lane, Block& owner, int64_t address) const {
  const auto found = owner.mbarriers.find(address);
  if (found == owner.mbarriers.end() || warp.known[lane][found->second.agent] == 0) {
    fault(only(lane), "the barrier {} may not be initialised; barrier_init, and then a barrier, must come first",
          owner.shared.describe(address));
  }
  return found->second;
}

void Step::check_index(Lanes users, const Array& array, int64_t index) const {
  if (index >= 0 && index < array.length) return;
  fault(users, "out of bounds: `{}` has {} elements, and no element {}", array.buffer->name, array.length, index);
}

void Step::check_written(Lanes readers, const Array& array, int64_t index) const {
  const Lanes unwritten = readers & ~warp.registers[array.start + index].written;
  if (unwritten != 0) fault(unwritten, "read of the unwritten register `{}[{}]`", array.buffer->name, index);
}

Warp::Values& Step::read_register(Lanes readers, const Array& array, int64_t index) const {
  use_register(*this, readers, array, index);
  check_written(readers, array, index);
  return warp.slots[array.start + index];
}

Warp::Values& Step::write_register(Lanes writers, const Array& array, int64_t index) const {
  use_register(*this, writers, array, index).written |= writers;
  return warp.slots[array.start + index];
}

}  // namespace weft::simulator
