#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "runtime/dtype.h"

namespace weft::ir {

/// What an expression node does. Operands of arithmetic have one type, which is never a 16-bit float.
enum class Op : uint8_t {
  constant,
  variable,
  operand,  ///< In a compute definition: the element `args` of input number `integer`.
  load,     ///< The element `args` of `buffer`.
  address,  ///< Where that element is: its byte address in shared memory; in other scopes, an intrinsic's argument.
  reduce,   ///< `args[1]` combined over the variable `args[0]` by the Op in `integer`: add, mul, min or max.
  call,     ///< The intrinsic `name`.
  select,   ///< Evaluates only the chosen branch, so it may guard a load.
  cast,     ///< Floats go to integers towards zero, saturating, NaN as 0. Integers wrap. To bool is `!= 0`.
  bitcast,

  add,  ///< Integers wrap, except that `index` never overflows.
  sub,
  mul,
  div,        ///< Integers round towards zero. An integer divided by zero gives 0, here and below.
  rem,        ///< Takes the dividend's sign.
  floor_div,  ///< Integers only.
  floor_mod,  ///< Integers only; takes the divisor's sign.
  min,        ///< NaN if either is.
  max,
  pow,  ///< Floats only.
  bit_and,
  bit_or,
  bit_xor,
  shift_left,  ///< A count outside the width shifts every bit out.
  shift_right,

  equal,
  not_equal,
  less,
  less_equal,
  logical_and,  ///< Evaluates both sides.
  logical_or,

  logical_not,
  bit_not,
  neg,
  abs,
  floor,  ///< This and the rest take floats only.
  ceil,
  round,  ///< Halves go to even.
  sqrt,
  exp,
  log,
  erf,
  tanh,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  asinh,
  acosh,
  atanh,
  expm1,
  log1p,
};

constexpr bool is_binary(Op op) { return op >= Op::add && op <= Op::logical_or; }
constexpr bool is_comparison(Op op) { return op >= Op::equal && op <= Op::less_equal; }
constexpr bool is_unary(Op op) { return op >= Op::logical_not; }

/// The enumerator's name.
std::string_view name_of(Op op);
std::optional<Op> parse_op(std::string_view name);

/// A value whose type is known elsewhere: floats use `real`; integers and booleans use `integer` (u64 as its bits).
union Scalar {
  int64_t integer = 0;
  double real;
};

// The meaning of each operation. Constant folding, the reference evaluator and the simulator share it.
// `type` is that of the operands; results are rounded or wrapped to it.
Scalar apply(Op op, DType type, Scalar operand);
Scalar apply(Op op, DType type, Scalar left, Scalar right);
Scalar convert(Scalar value, DType from, DType to);
/// The value that leaves others unchanged under add, mul, min or max.
Scalar identity_of(Op combine, DType type);

Scalar read_scalar(const void* place, DType type);
void write_scalar(void* place, DType type, Scalar value);

}  // namespace weft::ir
