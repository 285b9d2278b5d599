#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/device.h"

namespace weft::runtime {

/// A slot's capacity is a multiple of this many tokens, and kernels may load up to the end of such a tile.
inline constexpr int64_t cache_tile = 128;

/// The key-value caches of a plan. Each is one range of addresses, so kernels see a plain strided tensor, and has
/// memory only under the tokens that are in use.
class PagedCache {
 public:
  /// With a limit of 0, only the device limits its memory.
  PagedCache(Device& device, const Plan& plan, int64_t limit);

  /// Of one of the plan's states; null if that is no cache.
  std::byte* address(size_t state) const;
  /// The memory that is mapped.
  int64_t bytes() const { return bytes_; }

  /// Makes room for that many tokens in a slot. If it throws `Status::out_of_memory`, nothing has changed.
  void grow(int64_t slot, int64_t tokens, bool of_source);
  /// No work that uses the slot may be pending.
  void clear(int64_t slot);

 private:
  struct Part {
    const State* state = nullptr;
    std::unique_ptr<Reservation> reservation;
    std::vector<int32_t> users;  ///< For each page, how many slots hold it. A small slot shares its pages.
    std::vector<int64_t> pages;  ///< For each slot, how many it holds.
  };

  int64_t first_page(const Part& part, int64_t slot) const;
  void resize(Part& part, int64_t slot, int64_t pages);

  int64_t slots_;
  int64_t limit_;
  int64_t bytes_ = 0;
  std::vector<Part> parts_;
};

}  // namespace weft::runtime
