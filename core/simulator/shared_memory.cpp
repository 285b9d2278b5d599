#include "simulator/shared_memory.h"

#include <cstring>

#include "simulator/machine.h"

namespace weft::simulator {
namespace {

using Kind = Access::Kind;

Access access_by(const Step& step, int lane, Kind kind) {
  return {kind, static_cast<uint16_t>(step.warp.number), only(lane), step.site, step.warp.epoch};
}

/// The lanes of `earlier` that this thread does not know to be done with it.
Lanes unordered_lanes(const Access& earlier, const Warp& warp, int lane) {
  const Clock& known = warp.known[lane];
  if (earlier.epoch == Access::in_flight) return earlier.lanes;
  if (earlier.has_agent()) return known[earlier.agent] >= earlier.epoch ? 0 : earlier.lanes;
  Lanes unordered = 0;
  for_lanes(earlier.warp == warp.number ? earlier.lanes & ~only(lane) : earlier.lanes, [&](int other) {
    if (known[first_thread + earlier.warp * warp_size + other] < earlier.epoch) unordered |= only(other);
  });
  return unordered;
}

void record_read(std::vector<Access>& reads, const Access& read) {
  if (!reads.empty()) {
    Access& last = reads.back();
    if (last.kind == read.kind && last.warp == read.warp && last.epoch == read.epoch && last.site == read.site) {
      last.lanes |= read.lanes;
      return;
    }
  }
  // Whoever comes after a thread's latest read comes after its earlier ones.
  for (Access& earlier : reads) {
    if (earlier.kind == read.kind && earlier.warp == read.warp) earlier.lanes &= ~read.lanes;
  }
  std::erase_if(reads, [](const Access& earlier) { return earlier.lanes == 0; });
  reads.push_back(read);
}

struct Wording {
  std::string_view verb;
  std::string_view noun;
  std::string_view remedy;  ///< For an access that races with an earlier one of this kind.
};

Wording wording(Kind kind) {
  switch (kind) {
    case Kind::load: return {"read of", "read", "a barrier"};
    case Kind::store: return {"write to", "write", "a barrier"};
    case Kind::thread_copy: return {"copy into", "copy", "a copy_wait, and then a barrier for other threads,"};
    case Kind::tensor_copy: return {"copy into", "copy", "a barrier_wait for all of that copy's bytes"};
    default: return {"wgmma on", "wgmma", "a wgmma_wait, and then a barrier for other threads,"};
  }
}

}  // namespace

SharedMemory::SharedMemory(const Bytecode& code) {
  int64_t end = 0;
  for (const Array& array : code.arrays) {
    if (array.buffer->scope != ir::Scope::shared) continue;
    arrays_.push_back(&array);
    part_bytes_ = std::min(part_bytes_, size_of(array.buffer->type));
    end = std::max(end, array.start + array.length * size_of(array.buffer->type));
  }
  chunks_.resize((end + chunk_bytes - 1) / chunk_bytes);
  bytes_.resize(chunks_.size() * chunk_bytes);
}

void SharedMemory::reset() {
  for (Chunk& chunk : chunks_) chunk.restart({});
}

const Array* SharedMemory::array_at(int64_t address) const {
  for (const Array* array : arrays_) {
    if (address >= array->start && address < array->start + array->length * size_of(array->buffer->type)) return array;
  }
  return nullptr;
}

std::string SharedMemory::describe(int64_t address) const {
  const Array* array = array_at(address);
  if (array == nullptr) return fmt::format("byte {} of shared memory", address - shared_base);
  return fmt::format("`{}[{}]`", array->buffer->name, (address - array->start) / size_of(array->buffer->type));
}

void SharedMemory::check_range(const Step& step, int lane, int64_t address, int64_t bytes, int alignment) const {
  const Array* array = array_at(address);
  if (array == nullptr || array != array_at(address + bytes - 1)) {
    step.fault(only(lane), "out of bounds: no shared tensor holds the {} bytes from {}", bytes, describe(address));
  }
  if (address % alignment != 0) {
    step.fault(only(lane), "misaligned: {} is not on a boundary of {} bytes", describe(address), alignment);
  }
}

std::span<SharedMemory::History> SharedMemory::histories(int64_t address, int bytes) {
  Chunk& chunk = chunks_[address / chunk_bytes];
  if (!chunk.is_split) {
    if (bytes == chunk_bytes) return {&chunk.whole, 1};
    chunk.is_split = true;
    chunk.parts.assign(chunk_bytes / part_bytes_, chunk.whole);
  }
  const int shift = std::countr_zero(static_cast<unsigned>(part_bytes_));
  return std::span(chunk.parts).subspan(address % chunk_bytes >> shift, bytes >> shift);
}

void SharedMemory::check_written(const Step& step, int lane, int64_t address, const Access& write) const {
  if (write.kind != Kind::none) return;
  step.fault(only(lane), "read of unwritten shared memory at {}; a write, or a barrier after it, is missing",
             describe(address));
}

void SharedMemory::check_order(const Step& step, int lane, Kind kind, int64_t address, const Access& earlier) const {
  const Lanes unordered = unordered_lanes(earlier, step.warp, lane);
  if (unordered == 0) return;
  const Cluster& cluster = step.cluster;
  step.fault(only(lane), "race: this {} {} is not ordered after the {} at {} by {}; {} must come between them",
             wording(kind).verb, describe(address), wording(earlier.kind).noun, cluster.describe_site(earlier.site),
             cluster.describe_threads(cluster.warps[earlier.warp], unordered), wording(earlier.kind).remedy);
}

const std::byte* SharedMemory::load(const Step& step, int lane, int64_t address, int bytes) {
  const Access read = access_by(step, lane, Kind::load);
  for (History& history : histories(address, bytes)) {
    check_written(step, lane, address, history.write);
    check_order(step, lane, Kind::load, address, history.write);
    record_read(history.reads, read);
  }
  return &bytes_[address];
}

void SharedMemory::store(const Step& step, int lane, int64_t address, const std::byte* data, int bytes) {
  // Threads may store one value together, as they do after a reduction.
  const bool is_same = std::memcmp(&bytes_[address], data, bytes) == 0;
  for (History& history : histories(address, bytes)) {
    if (!is_same || history.write.kind != Kind::store) check_order(step, lane, Kind::store, address, history.write);
    for (const Access& read : history.reads) check_order(step, lane, Kind::store, address, read);
    history.write = access_by(step, lane, Kind::store);
    history.reads.clear();
  }
  std::memcpy(&bytes_[address], data, bytes);
}

void SharedMemory::check_visible_to_wgmma(const Step& step, int64_t address, const Access& write) const {
  check_written(step, 0, address, write);
  const Warp& writer = step.cluster.warps[write.warp];
  const int writer_lane = first_of(write.lanes);
  const std::vector<Epoch>& fences = writer.async_fences[writer_lane];
  const auto fence = std::ranges::lower_bound(fences, write.epoch);
  for (Warp& warp : step.warpgroup()) {
    const Step reader = step.as(warp);
    const Clock* checked = nullptr;
    for (int lane = 0; lane < warp_size; ++lane) {
      const bool is_writer = !write.has_agent() && &warp == &writer && lane == writer_lane;
      if (is_writer || (checked != nullptr && warp.known[lane].is_copy_of(*checked))) continue;
      checked = &warp.known[lane];
      check_order(reader, lane, Kind::wgmma, address, write);
      if (write.has_agent() || (fence != fences.end() && warp.known[lane][writer.agent(writer_lane)] > *fence))
        continue;
      reader.fault(only(lane),
                   "race: this wgmma reads {}, and no fence_async follows its write at {} by {} before the barrier",
                   describe(address), step.cluster.describe_site(write.site),
                   step.cluster.describe_threads(writer, write.lanes));
    }
  }
}

const std::byte* SharedMemory::load_for_wgmma(const Step& step, int64_t address, Access& checked) {
  if (address < shared_base || address >= std::ssize(bytes_)) check_range(step, 0, address, chunk_bytes, chunk_bytes);
  const Warp& warp = step.warpgroup().front();
  const Access read = {Kind::wgmma, static_cast<uint16_t>(warp.number), all_lanes,
                       step.site,   warp.groups_committed + 1,          warp.tensor_cores};
  for (History& history : histories(address, chunk_bytes)) {
    if (history.write != checked || checked.kind == Kind::none) check_visible_to_wgmma(step, address, history.write);
    checked = history.write;
    record_read(history.reads, read);
  }
  return &bytes_[address];
}

std::byte* SharedMemory::begin_copy(const Step& step, int lane, Kind kind, int64_t address, int64_t bytes) {
  Access write = access_by(step, lane, kind);
  write.epoch = Access::in_flight;
  for (int64_t at = address; at < address + bytes; at += chunk_bytes) {
    for (const History& history : histories(at, chunk_bytes)) {
      for (const Access& read : history.reads) check_order(step, lane, kind, at, read);
      check_order(step, lane, kind, at, history.write);
    }
    chunks_[at / chunk_bytes].restart(write);
  }
  return &bytes_[address];
}

void SharedMemory::end_copy(int64_t address, int64_t bytes, Agent agent, Epoch epoch) {
  for (int64_t at = address; at < address + bytes; at += chunk_bytes) {
    Access& write = chunks_[at / chunk_bytes].whole.write;
    write.agent = agent;
    write.epoch = epoch;
  }
}

}  // namespace weft::simulator
