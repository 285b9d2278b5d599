#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace weft::runtime {

/// Tells damaged bytes from whole ones at the speed of memory, however they are split. It is stored, so it never
/// changes. It is no defence against forgery.
class Checksum {
 public:
  Checksum& add(std::span<const std::byte> bytes);
  uint64_t value() const;

 private:
  static constexpr size_t stripe = 32;
  void mix(const std::byte* bytes);

  std::array<uint64_t, 4> lanes_ = {1, 2, 3, 4};
  std::array<std::byte, stripe> tail_ = {};
  uint64_t size_ = 0;
};

}  // namespace weft::runtime
