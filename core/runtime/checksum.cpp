#include "runtime/checksum.h"

#include <bit>
#include <cstring>

namespace weft::runtime {
namespace {

static_assert(std::endian::native == std::endian::little, "stored plans and weights are little-endian");

/// One-to-one in each argument, so a change within one word always changes the sum.
uint64_t step(uint64_t state, uint64_t word) { return std::rotl(state ^ word, 29) * 0x9E3779B97F4A7C15U; }

}  // namespace

void Checksum::mix(const std::byte* bytes) {
  std::array<uint64_t, 4> words;
  std::memcpy(words.data(), bytes, stripe);
  lanes_ = {step(lanes_[0], words[0]), step(lanes_[1], words[1]), step(lanes_[2], words[2]), step(lanes_[3], words[3])};
}

Checksum& Checksum::add(std::span<const std::byte> bytes) {
  for (size_t done = 0; done < bytes.size();) {
    if (size_ % stripe == 0 && bytes.size() - done >= stripe) {
      mix(&bytes[done]);
      done += stripe;
      size_ += stripe;
    } else {
      tail_[size_++ % stripe] = bytes[done++];
      if (size_ % stripe == 0) mix(tail_.data());
    }
  }
  return *this;
}

uint64_t Checksum::value() const {
  uint64_t sum = size_;
  for (const uint64_t lane : lanes_) sum = step(sum, lane);
  for (size_t i = 0; i < size_ % stripe; ++i) sum = step(sum, static_cast<uint64_t>(tail_[i]));
  return sum;
}

}  // namespace weft::runtime
