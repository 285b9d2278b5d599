#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace weft {

/// An element type. Stored plans hold these numbers, so new types go at the end.
/// `index` is the type of extents and positions: a signed integer as wide as the kernel needs. No tensor holds it.
enum class DType : uint8_t { boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64, index };

inline constexpr std::array<std::string_view, 14> dtype_names = {"bool", "i8",  "i16", "i32",  "i64", "u8",  "u16",
                                                                 "u32",  "u64", "f16", "bf16", "f32", "f64", "index"};

constexpr std::string_view name_of(DType type) { return dtype_names[static_cast<size_t>(type)]; }

constexpr std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 0; i < dtype_names.size(); ++i) {
    if (dtype_names[i] == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

/// Bytes of one element.
constexpr int size_of(DType type) {
  constexpr std::array<int, dtype_names.size()> sizes = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 8};
  return sizes[static_cast<size_t>(type)];
}

constexpr bool is_float(DType type) { return type >= DType::f16 && type <= DType::f64; }
constexpr bool is_half(DType type) { return type == DType::f16 || type == DType::bf16; }
constexpr bool is_unsigned(DType type) { return type >= DType::u8 && type <= DType::u64; }
constexpr bool is_integer(DType type) { return type != DType::boolean && !is_float(type); }

/// The type in which values of `type` are computed: 16-bit floats are only ever stored.
constexpr DType arithmetic_type(DType type) { return is_half(type) ? DType::f32 : type; }

}  // namespace weft
