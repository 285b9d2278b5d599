#pragma once

#include <bit>
#include <cstdint>

// Conversions of the 16-bit floats. Narrowing rounds to nearest even, and keeps NaN and infinity.

namespace weft {

inline float from_f16(uint16_t bits) {
  const uint32_t sign = static_cast<uint32_t>(bits & 0x8000U) << 16;
  const uint32_t rest = static_cast<uint32_t>(bits & 0x7FFFU) << 13;
  // Multiplying moves the exponent's bias, and normalises subnormals on the way.
  const uint32_t finite = std::bit_cast<uint32_t>(std::bit_cast<float>(rest) * 0x1p112F);
  return std::bit_cast<float>(sign | (rest >= 0x0F800000U ? rest | 0x7F800000U : finite));
}

inline uint16_t to_f16(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000U;
  const uint32_t size = std::bit_cast<uint32_t>(value) & 0x7FFFFFFFU;
  // Adding one half leaves a subnormal result, rounded, in the low bits of the sum.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(size) + 0.5F) - 0x3F000000U;
  const uint32_t normal = (size - 0x38000000U + 0xFFFU + (size >> 13 & 1U)) >> 13;
  const uint32_t beyond = size > 0x7F800000U ? 0x7E00U : 0x7C00U;
  const uint32_t finite = size < 0x38800000U ? subnormal : normal;
  return static_cast<uint16_t>(sign | (size >= 0x47800000U ? beyond : finite));
}

inline float from_bf16(uint16_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }

inline uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7FFFFFFFU) > 0x7F800000U) return static_cast<uint16_t>(bits >> 16 | 0x40U);
  return static_cast<uint16_t>((bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16);
}

}  // namespace weft
