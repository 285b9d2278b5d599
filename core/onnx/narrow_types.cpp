#include "onnx/narrow_types.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace weft::onnx {
namespace {

using ir::Expr;
using ir::Op;
using enum NarrowType::Specials;

/// The one that kernels have a type for.
constexpr int e4m3_number = 17;

constexpr std::array<NarrowType, 12> narrow_types = {{
    {e4m3_number, 8, DType::f32, 3, 7, 448, highest_is_nan},
    {18, 8, DType::f32, 3, 8, 240, minus_zero_is_nan},
    {19, 8, DType::f32, 2, 15, 57344, ieee},
    {20, 8, DType::f32, 2, 16, 57344, minus_zero_is_nan},
    {21, 4, DType::u8},
    {22, 4, DType::i8},
    {23, 4, DType::f32, 1, 1, 6},
    {24, 8, DType::f32, 0, 127, 0x1p127, highest_is_nan},
    {25, 2, DType::u8},
    {26, 2, DType::i8},
    {27, 6, DType::f32, 3, 1, 7.5},
    {28, 6, DType::f32, 2, 3, 28},
}};

// The layout of f32.
constexpr int wide_fraction_bits = 23;
constexpr int wide_bias = 127;

Expr not_a_number() { return ir::real(std::numeric_limits<double>::quiet_NaN()); }
Expr infinity() { return ir::real(std::numeric_limits<double>::infinity()); }

/// The f32 whose exponent field is `biased`, and whose fraction is zero.
Expr power_of_two(const Expr& biased) {
  return bitcast(DType::f32, binary(Op::shift_left, biased, wide_fraction_bits));
}

Expr decode_power(const Expr& code) {
  return select(equal(code, 255), not_a_number(), select(equal(code, 0), ir::real(0x1p-127), power_of_two(code)));
}

Expr decode_float(const NarrowType& type, const Expr& code) {
  const int sign = 1 << (type.bits - 1);
  const int first_normal = 1 << type.fraction_bits;
  const Expr magnitude = binary(Op::bit_and, code, sign - 1);
  const Expr moved = binary(Op::shift_left, magnitude, wide_fraction_bits - type.fraction_bits);
  const Expr normal = bitcast(DType::f32, moved + ((wide_bias - type.bias) << wide_fraction_bits));
  const Expr subnormal = cast(DType::f32, magnitude) * ir::real(std::ldexp(1.0, 1 - type.bias - type.fraction_bits));
  Expr size = select(magnitude < first_normal, subnormal, normal);
  if (type.specials == ieee) {
    size = select(magnitude < sign - first_normal, size,
                  select(equal(magnitude, sign - first_normal), infinity(), not_a_number()));
  }
  if (type.specials == highest_is_nan) size = select(equal(magnitude, sign - 1), not_a_number(), size);
  if (type.specials == minus_zero_is_nan) size = select(equal(code, sign), not_a_number(), size);
  return size * select(code < sign, ir::real(1), ir::real(-1));
}

Expr round_to_power(const Expr& size, bool saturate, Op rounding) {
  const int fraction = (1 << wide_fraction_bits) - 1;
  const int carry = rounding == Op::floor ? 0 : (rounding == Op::ceil ? fraction : fraction / 2 + 1);
  const Expr bits = bitcast(DType::i32, minimum(size, infinity()));
  const Expr exponent = binary(Op::shift_right, minimum(bits, 255 << wide_fraction_bits) + carry, wide_fraction_bits);
  const Expr code = select(size <= ir::real(0x1p-127), 0, exponent);
  const Expr outside = saturate ? not_equal(size, size) : !(size >= ir::real(0x1p-127) && code < 255);
  return select(outside, not_a_number(), decode_power(minimum(code, 254)));
}

}  // namespace

const NarrowType* find_narrow_type(int64_t element_type) {
  const auto* const found = std::ranges::find(narrow_types, element_type, &NarrowType::number);
  return found == narrow_types.end() ? nullptr : found;
}

Expr packed_code(const std::function<Expr(const Expr&)>& byte, const Expr& count, const Expr& position, int64_t bits) {
  const bool straddles = 8 % bits != 0;
  const Expr first = straddles ? position * bits / 8 : position / (8 / bits);
  Expr word = cast(DType::i32, byte(first));
  if (bits == 8) return word;
  if (straddles) word = word + cast(DType::i32, byte(minimum(first + 1, count - 1))) * 256;
  const Expr shift = straddles ? position * bits % 8 : position % (8 / bits) * bits;
  return binary(Op::bit_and, binary(Op::shift_right, word, cast(DType::i32, shift)), (1 << bits) - 1);
}

Expr decode(const NarrowType& type, const Expr& code) {
  if (type.number == e4m3_number) return cast(DType::f32, bitcast(DType::e4m3, cast(DType::u8, code)));
  if (type.carrier == DType::f32) return type.fraction_bits == 0 ? decode_power(code) : decode_float(type, code);
  const int sign = type.carrier == DType::i8 ? 1 << (type.bits - 1) : 0;
  return cast(type.carrier, sign == 0 ? code : binary(Op::bit_xor, code, sign) - sign);
}

Expr round_to_narrow_float(const NarrowType& type, const Expr& value, bool saturate, Op power_rounding) {
  const Expr x = cast(DType::f32, value);
  if (type.number == e4m3_number && saturate) return cast(DType::f32, cast(DType::e4m3, x));
  if (type.fraction_bits == 0) return round_to_power(unary(Op::abs, x), saturate, power_rounding);
  const bool clamps = saturate || type.specials == none;
  const double limit = type.largest * (clamps ? 1 : 2);
  const Expr near = minimum(maximum(x, ir::real(-limit)), ir::real(limit));
  // Scaling by powers of two is exact, so only `round` rounds.
  const Expr exponent = binary(Op::shift_right, bitcast(DType::i32, unary(Op::abs, near)), wide_fraction_bits);
  const Expr step = maximum(exponent, wide_bias + 1 - type.bias) - type.fraction_bits;
  Expr rounded = unary(Op::round, near * power_of_two(2 * wide_bias - step)) * power_of_two(step);
  if (type.specials == minus_zero_is_nan) rounded = select(equal(rounded, 0), ir::real(0), rounded);
  if (clamps) return rounded;
  return select(unary(Op::abs, rounded) > ir::real(type.largest),
                type.specials == ieee ? rounded * infinity() : not_a_number(), rounded);
}

}  // namespace weft::onnx
