#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

// Conversions of the 8-bit float with 4 bits of exponent and 3 of fraction. It has NaN, and no infinity: narrowing
// rounds to nearest even, and stops at 448.

namespace weft {

inline float from_e4m3(uint8_t bits) {
  const uint32_t rest = bits & 0x7FU;
  const uint32_t subnormal = std::bit_cast<uint32_t>(static_cast<float>(rest) * 0x1p-9F);
  const uint32_t finite = rest < 8 ? subnormal : (rest << 20) + 0x3C000000U;
  return std::bit_cast<float>((bits & 0x80U) << 24 | (rest == 0x7FU ? 0x7FC00000U : finite));
}

inline uint8_t to_e4m3(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 24 & 0x80U;
  const uint32_t whole = std::bit_cast<uint32_t>(value) & 0x7FFFFFFFU;
  const uint32_t size = std::min(whole, 0x43E00000U);
  // Adding 2^14 leaves a subnormal result, rounded, in the low bits of the sum.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(size) + 0x1p14F) - 0x46800000U;
  const uint32_t normal = (size - 0x3C000000U + 0x7FFFFU + (size >> 20 & 1U)) >> 20;
  const uint32_t finite = size < 0x3C800000U ? subnormal : normal;
  return static_cast<uint8_t>(sign | (whole > 0x7F800000U ? 0x7FU : finite));
}

}  // namespace weft
