#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace weft {

/// An element type. Stored plans hold these numbers, so new types go at the end.
/// `index` is the type of extents and positions: a signed integer as wide as the kernel needs. No tensor holds it.
/// `e4m3` is the 8-bit float of tensor cores. Only kernels exchange it: it is never a model's input or output.
enum class DType : uint8_t { boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64, index, e4m3 };

enum class Numbers : uint8_t { boolean, signed_integer, unsigned_integer, real };

struct DTypeInfo {
  std::string_view name;  ///< As Weft Script and messages spell it.
  int bits = 0;           ///< That one element takes in memory.
  Numbers numbers = Numbers::real;
  DType arithmetic = DType::f32;  ///< The type in which its values are computed.
};

/// In the order of `DType`.
inline constexpr auto dtypes = std::to_array<DTypeInfo>({
    {"bool", 8, Numbers::boolean, DType::boolean},
    {"i8", 8, Numbers::signed_integer, DType::i8},
    {"i16", 16, Numbers::signed_integer, DType::i16},
    {"i32", 32, Numbers::signed_integer, DType::i32},
    {"i64", 64, Numbers::signed_integer, DType::i64},
    {"u8", 8, Numbers::unsigned_integer, DType::u8},
    {"u16", 16, Numbers::unsigned_integer, DType::u16},
    {"u32", 32, Numbers::unsigned_integer, DType::u32},
    {"u64", 64, Numbers::unsigned_integer, DType::u64},
    {"f16", 16, Numbers::real, DType::f32},
    {"bf16", 16, Numbers::real, DType::f32},
    {"f32", 32, Numbers::real, DType::f32},
    {"f64", 64, Numbers::real, DType::f64},
    {"index", 64, Numbers::signed_integer, DType::index},
    {"e4m3", 8, Numbers::real, DType::f32},
});

constexpr const DTypeInfo& info_of(DType type) { return dtypes[static_cast<size_t>(type)]; }
constexpr std::string_view name_of(DType type) { return info_of(type).name; }

constexpr std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 0; i < dtypes.size(); ++i) {
    if (dtypes[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

constexpr int bits_of(DType type) { return info_of(type).bits; }
/// Bytes of one element.
constexpr int size_of(DType type) { return bits_of(type) / 8; }

constexpr bool is_float(DType type) { return info_of(type).numbers == Numbers::real; }
constexpr bool is_half(DType type) { return is_float(type) && bits_of(type) == 16; }
constexpr bool is_unsigned(DType type) { return info_of(type).numbers == Numbers::unsigned_integer; }
constexpr bool is_integer(DType type) { return is_unsigned(type) || info_of(type).numbers == Numbers::signed_integer; }

/// Whether it is a type of quantised codes: i8, u8 or e4m3.
constexpr bool is_code(DType type) { return bits_of(type) == 8 && type != DType::boolean; }

/// The type in which values of `type` are computed: floats of under 32 bits are only ever stored.
constexpr DType arithmetic_type(DType type) { return info_of(type).arithmetic; }
constexpr bool is_only_stored(DType type) { return arithmetic_type(type) != type; }

}  // namespace weft
