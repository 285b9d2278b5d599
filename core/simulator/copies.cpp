#include <bit>
#include <cstring>

#include "simulator/meanings.h"

// Instructions that move data into shared memory: TMA, `cp.async`, and stores to another block.

namespace weft::simulator {
namespace {

constexpr int chunk_bytes = SharedMemory::chunk_bytes;
using Coordinates = std::vector<int64_t>;

int element_bytes(const TensorView& view) { return size_of(view.map->source->type); }
int64_t row_bytes(const TensorView& view) { return int64_t{view.map->box.back()} * element_bytes(view); }

/// The rows of a box, one after another and not yet swizzled.
class Tile {
 public:
  Tile(const Step& step, int lane, const TensorView& view) : step_(step), lane_(lane), view_(view) {}

  /// Adds the row that starts at `first`, with zeros for what is outside the tensor.
  void add_row(const Coordinates& first) {
    const size_t start = bytes_.size();
    bytes_.resize(start + row_bytes(view_));
    int64_t offset = view_.offset;
    for (size_t i = 0; i + 1 < first.size(); ++i) {
      if (first[i] < 0 || first[i] >= view_.extents[i]) return;
      offset += first[i] * view_.strides[i];
    }
    const int64_t size = element_bytes(view_);
    const int64_t begin = std::max<int64_t>(first.back(), 0);
    const int64_t length = (std::min(first.back() + view_.map->box.back(), view_.extents.back()) - begin) * size;
    if (length <= 0) return;
    std::memcpy(&bytes_[start + (begin - first.back()) * size],
                step_.global_bytes(lane_, view_.global, (offset + begin) * size, length), length);
  }

  /// Starts the copy into a block, to the address and barrier that are the step's arguments 0 and 2.
  void send_to(Block& block) const {
    const int64_t address = step_.address(0, lane_);
    const int64_t size = std::ssize(bytes_);
    block.shared.check_range(step_, lane_, address, size, 128);
    Mbarrier& barrier = step_.mbarrier(lane_, block, step_.address(2, lane_));
    std::byte* to = block.shared.begin_copy(step_, lane_, Access::Kind::tensor_copy, address, size);
    for (int64_t at = 0; at < size; at += chunk_bytes) {
      std::memcpy(to + (swizzled(address + at, view_.map->swizzle) - address), &bytes_[at], chunk_bytes);
    }
    block.visits[barrier.agent] = {Access::in_flight, step_.warp.number, lane_, step_.site};
    step_.cluster.copies.push_back({&block, &barrier, address, size, step_.warp.known[lane_]});
  }

 private:
  const Step& step_;
  int lane_;
  const TensorView& view_;
  std::vector<std::byte> bytes_;
};

const TensorView& view_of(const Step& step, size_t position, bool is_im2col) {
  const TensorView& view = step.cluster.launch.views[step.array(position).start];
  if (view.map->im2col.has_value() != is_im2col) {
    step.fault(step.lanes, "this instruction needs a map made by {}", is_im2col ? "im2col_map" : "tiled_map");
  }
  return view;
}

/// The arguments from `first` to below `end`.
Coordinates coordinates_of(const Step& step, int lane, const TensorView& view, size_t first, size_t end) {
  if (end - first != view.extents.size()) {
    step.fault(only(lane), "{} coordinates for a map of {} dimensions", end - first, view.extents.size());
  }
  Coordinates coordinates;
  for (size_t i = first; i < end; ++i) coordinates.push_back(step.integer(i, lane));
  if (coordinates.back() * element_bytes(view) % chunk_bytes != 0) {
    step.fault(only(lane), "misaligned: the last coordinate, {}, is not on a boundary of 16 bytes", coordinates.back());
  }
  return coordinates;
}

Tile read_box(const Step& step, int lane, size_t first_coordinate) {
  const TensorView& view = view_of(step, 1, false);
  const Coordinates corner = coordinates_of(step, lane, view, first_coordinate, step.call->arguments.size());
  Tile tile(step, lane, view);
  Coordinates at = corner;
  for (bool is_more = true; is_more;) {
    tile.add_row(at);
    is_more = false;
    for (size_t i = at.size() - 1; !is_more && i-- > 0;) {
      is_more = ++at[i] < corner[i] + view.map->box[i];
      if (!is_more) at[i] = corner[i];
    }
  }
  return tile;
}

void tma_load(const Step& step) {
  for_lanes(step.lanes, [&](int lane) { read_box(step, lane, 3).send_to(step.block()); });
}

void tma_load_multicast(const Step& step) {
  for_lanes(step.lanes, [&](int lane) {
    const Tile tile = read_box(step, lane, 4);
    const auto ranks = static_cast<uint16_t>(step.integer(3, lane));
    for_lanes(ranks, [&](int rank) { tile.send_to(step.remote_block(lane, rank)); });
  });
}

/// The window's corner walks along a row of its bounding box, then down the rows, then on to the next image.
void load_im2col(const Step& step, int lane) {
  const TensorView& view = view_of(step, 1, true);
  const auto [lower, upper, stride] = view.map->im2col.value_or(ir::Im2col{});
  Coordinates at = coordinates_of(step, lane, view, 3, 7);
  const std::array<int64_t, 2> offset = {step.integer(7, lane), step.integer(8, lane)};
  const std::array<int64_t, 2> end = {view.extents[1] + upper[0], view.extents[2] + upper[1]};
  for (size_t i = 0; i < 2; ++i) {
    if (at[i + 1] < lower[i] || at[i + 1] >= end[i]) {
      step.fault(only(lane), "out of bounds: the window at ({}, {}) is outside the map's corners", at[1], at[2]);
    }
    if (offset[i] < 0 || offset[i] > 255) step.fault(only(lane), "the offset {} is not from 0 to 255", offset[i]);
  }
  Tile tile(step, lane, view);
  for (int pixel = 0; pixel < view.map->box[0]; ++pixel) {
    tile.add_row({at[0], at[1] + offset[0], at[2] + offset[1], at[3]});
    at[2] += stride[1];
    if (at[2] < end[1]) continue;
    at[2] = lower[1];
    at[1] += stride[0];
    if (at[1] < end[0]) continue;
    at[1] = lower[0];
    ++at[0];
  }
  tile.send_to(step.block());
}

void tma_load_im2col(const Step& step) {
  for_lanes(step.lanes, [&](int lane) { load_im2col(step, lane); });
}

void tma_prefetch(const Step& step) {
  const TensorView& view = view_of(step, 0, false);
  for_lanes(step.lanes, [&](int lane) { coordinates_of(step, lane, view, 1, step.call->arguments.size()); });
}

void prefetch_bytes(const Step& step) {
  const Array& source = step.array(0);
  for_lanes(step.lanes, [&](int lane) {
    const int64_t start = step.integer(0, lane) * size_of(source.buffer->type);
    const int64_t bytes = step.integer(1, lane);
    if (start % chunk_bytes != 0 || bytes % chunk_bytes != 0 || bytes <= 0) {
      step.fault(only(lane), "misaligned: a prefetch of `{}` must take whole chunks of 16 bytes", source.buffer->name);
    }
    step.global_bytes(lane, source.start, start, bytes);
  });
}

/// Stores the four floats that follow the argument `rank` into that block, which it returns.
Block& store_four(const Step& step, int lane, size_t rank) {
  const int64_t address = step.address(0, lane);
  Block& block = step.remote_block(lane, step.integer(rank, lane));
  block.shared.check_range(step, lane, address, chunk_bytes, chunk_bytes);
  std::array<float, 4> values = {};
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(step.argument(rank + 1 + i)[lane].real);
  block.shared.store(step, lane, address, std::as_bytes(std::span(values)).data(), chunk_bytes);
  if (&block != &step.block())
    block.visits[step.warp.agent(lane)] = {step.warp.epoch, step.warp.number, lane, step.site};
  return block;
}

void store_remote(const Step& step) {
  for_lanes(step.lanes, [&](int lane) { store_four(step, lane, 1); });
}

void send_remote(const Step& step) {
  for_lanes(step.lanes, [&](int lane) {
    Mbarrier& barrier = step.mbarrier(lane, store_four(step, lane, 2), step.address(1, lane));
    step.warp.release(only(lane), barrier.news);
    barrier.missing_bytes -= chunk_bytes;
    barrier.advance();
  });
}

/// The byte at which a lane's second argument, a chunk in global memory, starts.
int64_t chunk_start(const Step& step, int lane) {
  const ir::Buffer& source = step.array(1).buffer;
  const int64_t start = step.integer(1, lane) * size_of(source->type);
  if (start % chunk_bytes != 0) {
    step.fault(only(lane), "misaligned: `{}[{}]` is not on a boundary of 16 bytes", source->name,
               step.integer(1, lane));
  }
  return start;
}

constexpr uint64_t posted_bit = uint64_t{1} << 32;

std::byte* mailbox(const Step& step, size_t argument, int lane) {
  const Array& array = step.array(argument);
  if (array.buffer->type != DType::u64) step.fault(only(lane), "`{}` must be a pack of u64", array.buffer->name);
  constexpr int64_t size = sizeof(uint64_t);
  return step.global_bytes(lane, array.start, step.integer(argument, lane) * size, size);
}

void post(const Step& step) {
  for_lanes(step.lanes, [&](int lane) {
    const std::array pair = {static_cast<float>(step.argument(1)[lane].real),
                             static_cast<float>(step.argument(2)[lane].real)};
    const uint64_t word = std::bit_cast<uint64_t>(pair) | posted_bit;
    std::memcpy(mailbox(step, 0, lane), &word, sizeof word);
  });
}

/// Sets the `count` registers that the first argument names to `value(lane, number)`.
template <class Value>
void fill_registers(const Step& step, int64_t count, const Value& value) {
  const Array& registers = step.array(0);
  for (int64_t i = 0; i < count; ++i) {
    step.check_index(step.lanes, registers, step.uniform(0) + i);
    Warp::Values& values = step.write_register(step.lanes, registers, step.uniform(0) + i);
    for_lanes(step.lanes, [&](int lane) { values[lane] = value(lane, i); });
  }
}

/// The blocks of such a kernel run in order, so what is not there by now would never come.
void collect(const Step& step) {
  fill_registers(step, 2, [&](int lane, int64_t i) {
    uint64_t word = 0;
    std::memcpy(&word, mailbox(step, 1, lane), sizeof word);
    if (word == 0) {
      step.fault(only(lane), "deadlock: no earlier block has posted to `{}[{}]`", step.array(1).buffer->name,
                 step.integer(1, lane));
    }
    return ir::Scalar{.real = std::bit_cast<std::array<float, 2>>(word ^ posted_bit)[i]};
  });
}

void load_words(const Step& step) {
  fill_registers(step, 4, [&](int lane, int64_t i) {
    uint32_t word = 0;
    const int64_t start = chunk_start(step, lane) + 4 * i;
    std::memcpy(&word, step.global_bytes(lane, step.array(1).start, start, sizeof word), sizeof word);
    return ir::Scalar{.integer = word};
  });
}

void copy_async(const Step& step) {
  const Array& source = step.array(1);
  SharedMemory& shared = step.block().shared;
  for_lanes(step.lanes, [&](int lane) {
    const int64_t address = step.address(0, lane);
    const int64_t start = chunk_start(step, lane);
    const int64_t bytes = step.integer(2, lane);
    if (bytes < 0 || bytes > chunk_bytes) step.fault(only(lane), "a copy reads from 0 to 16 bytes, and not {}", bytes);
    shared.check_range(step, lane, address, chunk_bytes, chunk_bytes);
    std::byte* to = shared.begin_copy(step, lane, Access::Kind::thread_copy, address, chunk_bytes);
    std::memset(to, 0, chunk_bytes);
    if (bytes > 0) std::memcpy(to, step.global_bytes(lane, source.start, start, bytes), bytes);
    step.warp.copies.push_back({lane, address, step.warp.copy_groups[lane] + 1});
  });
}

void copy_commit(const Step& step) {
  for_lanes(step.lanes, [&](int lane) { ++step.warp.copy_groups[lane]; });
}

/// A copy that has been waited for counts as a store that its thread makes now.
void copy_wait(const Step& step) {
  Warp& warp = step.warp;
  const int64_t pending = step.uniform(0);
  const auto lands = [&](const ThreadCopy& copy) {
    return (step.lanes & only(copy.lane)) != 0 && copy.group + pending <= warp.copy_groups[copy.lane];
  };
  for (const ThreadCopy& copy : warp.copies) {
    if (lands(copy)) step.block().shared.end_copy(copy.address, chunk_bytes, 0, warp.epoch);
  }
  std::erase_if(warp.copies, lands);
}

constexpr std::array meanings = {
    Meaning{"tma_load", Party::thread, tma_load},
    Meaning{"tma_load_multicast", Party::thread, tma_load_multicast},
    Meaning{"tma_load_im2col", Party::thread, tma_load_im2col},
    Meaning{"tma_prefetch", Party::thread, tma_prefetch},
    Meaning{"prefetch_bytes", Party::thread, prefetch_bytes},
    Meaning{"store_remote", Party::thread, store_remote},
    Meaning{"send_remote", Party::thread, send_remote},
    Meaning{"load_words", Party::thread, load_words},
    Meaning{"post", Party::thread, post},
    Meaning{"collect", Party::thread, collect},
    Meaning{"copy_async", Party::thread, copy_async},
    Meaning{"copy_commit", Party::thread, copy_commit},
    Meaning{"copy_wait", Party::thread, copy_wait},
};

/// The rule of im2col mode that a map breaks, or nothing.
std::string_view broken_im2col_rule(const TensorView& view, const ir::Im2col& walk) {
  const std::vector<int>& box = view.map->box;
  if (view.extents.size() != 4 || box.size() != 2) return "im2col mode needs four dimensions";
  if (box[0] < 1 || box[0] > 1024 || box[1] < 1 || box[1] > 256) return "a box has up to 1024 pixels of 256 channels";
  for (size_t i = 0; i < 2; ++i) {
    if (std::min(walk.lower[i], walk.upper[i]) < -128 || std::max(walk.lower[i], walk.upper[i]) > 127) {
      return "corners must be from -128 to 127";
    }
    if (view.extents[i + 1] + walk.upper[i] <= walk.lower[i]) return "the corners must enclose a pixel";
    if (walk.stride[i] < 1 || walk.stride[i] > 8) return "a window's stride must be from 1 to 8";
  }
  return {};
}

std::string_view broken_box_rule(const TensorView& view) {
  if (view.map->box.size() != view.extents.size()) return "the box must have the tensor's dimensions";
  const bool fits = std::ranges::all_of(view.map->box, [](int side) { return side >= 1 && side <= 256; });
  return fits ? "" : "each side of the box must be from 1 to 256";
}

std::string_view broken_rule(const TensorView& view) {
  const ir::TensorMap& map = *view.map;
  if (view.extents.empty() || view.extents.size() > 5) return "it must have from 1 to 5 dimensions";
  const std::string_view box_rule = map.im2col ? broken_im2col_rule(view, *map.im2col) : broken_box_rule(view);
  if (!box_rule.empty()) return box_rule;
  if (view.offset * element_bytes(view) % chunk_bytes != 0) return "it must start on a boundary of 16 bytes";
  for (size_t i = 0; i < view.extents.size(); ++i) {
    if (view.extents[i] < 1 || view.extents[i] > int64_t{1} << 32) return "extents must be from 1 to 2^32";
    if (i + 1 == view.extents.size()) break;
    const int64_t stride = view.strides[i] * element_bytes(view);
    if (stride < 0 || stride >= int64_t{1} << 40 || stride % chunk_bytes != 0) {
      return "strides must be multiples of 16 bytes, below 2^40";
    }
  }
  if (row_bytes(view) % chunk_bytes != 0) return "a row of the box must be a multiple of 16 bytes";
  if (map.swizzle == 0) return {};
  if (map.swizzle != 32 && map.swizzle != 64 && map.swizzle != 128) return "a swizzle is 0, 32, 64 or 128 bytes";
  // The driver takes narrower rows too, but how they then lie in shared memory is not documented.
  return row_bytes(view) == map.swizzle ? "" : "a row of the box must be as wide as the swizzle";
}

}  // namespace

std::span<const Meaning> copy_meanings() { return meanings; }

void check_tensor_view(const LaunchState& launch, const TensorView& view) {
  const std::string_view rule = broken_rule(view);
  if (rule.empty()) return;
  fail(ErrorKind::failed, "kernel `{}`: the tensor map over `{}` is invalid: {}", launch.kernel.name,
       view.map->source->name, rule);
}

bool land_tensor_copy(Cluster& cluster) {
  if (cluster.copies.empty()) return false;
  // A copy whose barrier still lacks arrivals holds nobody up, so it stays in flight while another does.
  auto copy =
      std::ranges::find_if(cluster.copies, [](const TensorCopy& c) { return c.barrier->missing_arrivals == 0; });
  if (copy == cluster.copies.end()) copy = cluster.copies.begin();
  Block& block = *copy->block;
  Mbarrier& barrier = *copy->barrier;
  block.shared.end_copy(copy->address, copy->bytes, barrier.agent, barrier.epoch + 1);
  barrier.news.add(copy->known);
  barrier.missing_bytes -= copy->bytes;
  cluster.copies.erase(copy);
  if (std::ranges::find(cluster.copies, &barrier, &TensorCopy::barrier) == cluster.copies.end()) {
    block.visits[barrier.agent].epoch = barrier.epoch + 1;
  }
  barrier.advance();
  return true;
}

}  // namespace weft::simulator
