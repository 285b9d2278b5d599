#pragma once

#include <functional>

#include "ir/expr.h"

// ONNX's types of 8 bits and fewer that no tensor of the graph has. In a file their codes are packed into bytes, and
// stay so. In the graph their values are held exactly by a wider type, the carrier, so every operator takes them.

namespace weft::onnx {

struct NarrowType {
  /// Which codes of a float are not numbers.
  enum class Specials : uint8_t {
    none,
    ieee,               ///< The highest exponent holds the infinities and NaNs.
    highest_is_nan,     ///< No infinities.
    minus_zero_is_nan,  ///< No infinities, and one zero.
  };

  int number = 0;  ///< ONNX's.
  int bits = 8;
  DType carrier = DType::f32;  ///< i8, u8 or f32.
  // Of floats. One without a fraction has no sign or zero either: it is a power of two.
  int fraction_bits = 0;
  int bias = 0;
  double largest = 0;
  Specials specials = Specials::none;
};

/// By ONNX's number. Null for any other type.
const NarrowType* find_narrow_type(int64_t element_type);

/// In i32, code number `position` of those of up to 8 `bits` that fill a row of `count` bytes from their lowest bits.
ir::Expr packed_code(const std::function<ir::Expr(const ir::Expr& position)>& byte, const ir::Expr& count,
                     const ir::Expr& position, int64_t bits);
/// The value that a code in i32 stands for, in the carrier.
ir::Expr decode(const NarrowType& type, const ir::Expr& code);
/// The nearest value of a float type, with ties to even, in f32. Beyond its range that is the largest if `saturate`,
/// and otherwise an infinity or NaN if the type has one. `power_rounding` is `floor`, `ceil` or `round`, for powers of
/// two.
ir::Expr round_to_narrow_float(const NarrowType& type, const ir::Expr& value, bool saturate,
                               ir::Op power_rounding = ir::Op::ceil);

}  // namespace weft::onnx
