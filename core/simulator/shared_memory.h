#pragma once

#include <cstddef>

#include "simulator/warp.h"

namespace weft::simulator {

struct Step;

/// A past use of shared memory.
struct Access {
  enum class Kind : uint8_t { none, load, store, thread_copy, tensor_copy, wgmma };
  /// The epoch of a copy that has not landed.
  static constexpr Epoch in_flight = ~Epoch{0};

  Kind kind = Kind::none;
  uint16_t warp = 0;  ///< With `lanes`, the threads that ran the instruction.
  Lanes lanes = 0;
  int32_t site = 0;
  Epoch epoch = 0;  ///< Of `agent`, or else of those threads.
  Agent agent = 0;  ///< Of a tensor copy, its barrier; of a wgmma, the tensor cores.

  bool has_agent() const { return kind == Kind::tensor_copy || kind == Kind::wgmma; }
  bool operator==(const Access&) const = default;
};

/// A block's shared memory. It remembers the last write of each byte and the reads since, and throws when an access
/// is not ordered after those that it conflicts with.
class SharedMemory {
 public:
  /// Copies and tensor cores move aligned chunks of this many bytes.
  static constexpr int chunk_bytes = 16;

  explicit SharedMemory(const Bytecode& code);

  /// Makes it all unwritten, for another block.
  void reset();

  /// An ordinary read by one thread, of an element or a chunk.
  const std::byte* load(const Step& step, int lane, int64_t address, int bytes);
  void store(const Step& step, int lane, int64_t address, const std::byte* data, int bytes);

  /// A read of one chunk by the tensor cores of the step's warpgroup. `checked` is a write that this wgmma is
  /// already known to follow.
  const std::byte* load_for_wgmma(const Step& step, int64_t address, Access& checked);

  /// Returns the chunks for the caller to fill. They may not be touched until `end_copy`, and then only by those
  /// who know of that epoch.
  std::byte* begin_copy(const Step& step, int lane, Access::Kind kind, int64_t address, int64_t bytes);
  void end_copy(int64_t address, int64_t bytes, Agent agent, Epoch epoch);

  /// Throws unless the range is aligned, and lies within one tensor.
  void check_range(const Step& step, int lane, int64_t address, int64_t bytes, int alignment) const;
  /// As `tile[5]`, in backquotes.
  std::string describe(int64_t address) const;

 private:
  struct History {
    Access write;
    std::vector<Access> reads;
  };
  /// Its history is kept whole until an access covers only a part of it.
  struct Chunk {
    History whole;
    std::vector<History> parts;
    bool is_split = false;

    void restart(const Access& write) {
      is_split = false;
      whole.write = write;
      whole.reads.clear();
    }
  };

  const Array* array_at(int64_t address) const;
  std::span<History> histories(int64_t address, int bytes);
  void check_written(const Step& step, int lane, int64_t address, const Access& write) const;
  void check_order(const Step& step, int lane, Access::Kind kind, int64_t address, const Access& earlier) const;
  void check_visible_to_wgmma(const Step& step, int64_t address, const Access& write) const;

  std::vector<const Array*> arrays_;
  int part_bytes_ = chunk_bytes / 2;  ///< The size of the smallest element.
  std::vector<std::byte> bytes_;
  std::vector<Chunk> chunks_;
};

/// Where the byte at `address` lies under a swizzle of 32, 64 or 128 bytes; 0 is none.
constexpr int64_t swizzled(int64_t address, int swizzle) {
  return swizzle == 0 ? address : address ^ (address >> 3 & (swizzle - SharedMemory::chunk_bytes));
}

}  // namespace weft::simulator
