#include "runtime/paged_cache.h"

#include <string>
#include <utility>

#include "runtime/error.h"

namespace weft::runtime {

PagedCache::PagedCache(Device& device, const Plan& plan, int64_t limit)
    : slots_(plan.generation.sequences), limit_(limit), parts_(plan.states.size()) {
  for (size_t i = 0; i < parts_.size(); ++i) {
    Part& part = parts_[i];
    part.state = &plan.states[i];
    if (part.state->token_bytes == 0) continue;
    part.reservation = device.reserve(part.state->bytes);
    part.users.resize(part.state->bytes / part.reservation->page_bytes() + 1);
    part.pages.resize(slots_);
  }
}

std::byte* PagedCache::address(size_t state) const {
  return parts_[state].reservation ? parts_[state].reservation->address() : nullptr;
}

int64_t PagedCache::first_page(const Part& part, int64_t slot) const {
  return slot * (part.state->bytes / slots_) / part.reservation->page_bytes();
}

void PagedCache::resize(Part& part, int64_t slot, int64_t pages) {
  const int64_t first = first_page(part, slot);
  const int64_t page_bytes = part.reservation->page_bytes();
  int64_t& held = part.pages[slot];
  for (; held < pages; ++held) {
    if (part.users[first + held] == 0) {
      if (limit_ > 0 && bytes_ + page_bytes > limit_) {
        throw Error(Status::out_of_memory, "that passes the limit of " + std::to_string(limit_) + " bytes");
      }
      part.reservation->map(first + held);
      bytes_ += page_bytes;
    }
    ++part.users[first + held];
  }
  while (held > pages) {
    if (--part.users[first + --held] > 0) continue;
    part.reservation->unmap(first + held);
    bytes_ -= page_bytes;
  }
}

void PagedCache::grow(int64_t slot, int64_t tokens, bool of_source) {
  const int64_t rounded = (tokens + cache_tile - 1) / cache_tile * cache_tile;
  std::vector<std::pair<Part*, int64_t>> earlier;
  try {
    for (Part& part : parts_) {
      if (!part.reservation || part.state->of_source != of_source) continue;
      const int64_t end = slot * (part.state->bytes / slots_) + rounded * part.state->token_bytes;
      const int64_t pages = (end - 1) / part.reservation->page_bytes() + 1 - first_page(part, slot);
      if (pages <= part.pages[slot]) continue;
      earlier.emplace_back(&part, part.pages[slot]);
      resize(part, slot, pages);
    }
  } catch (const Error& error) {
    for (const auto& [part, pages] : earlier) resize(*part, slot, pages);
    throw Error(error.status(), "the cache holds " + std::to_string(bytes_) + " bytes, and cannot grow to " +
                                    std::to_string(tokens) + " tokens of sequence " + std::to_string(slot) + ": " +
                                    error.what());
  }
}

void PagedCache::clear(int64_t slot) {
  for (Part& part : parts_) {
    if (part.reservation) resize(part, slot, 0);
  }
}

}  // namespace weft::runtime
