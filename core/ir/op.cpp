#include "ir/op.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "support/e4m3.h"
#include "support/error.h"
#include "support/half.h"

namespace weft::ir {
namespace {

constexpr std::array<std::string_view, static_cast<size_t>(Op::log1p) + 1> op_names = {
    "constant",    "variable", "operand",   "load",  "address",    "reduce",      "call",       "select",
    "cast",        "bitcast",  "add",       "sub",   "mul",        "div",         "rem",        "floor_div",
    "floor_mod",   "min",      "max",       "pow",   "bit_and",    "bit_or",      "bit_xor",    "shift_left",
    "shift_right", "equal",    "not_equal", "less",  "less_equal", "logical_and", "logical_or", "logical_not",
    "bit_not",     "neg",      "abs",       "floor", "ceil",       "round",       "sqrt",       "exp",
    "log",         "erf",      "tanh",      "sin",   "cos",        "tan",         "asin",       "acos",
    "atan",        "sinh",     "cosh",      "asinh", "acosh",      "atanh",       "expm1",      "log1p"};
static_assert(op_names.back() == "log1p");

Scalar rounded(double value, DType type) {
  switch (type) {
    case DType::f16: return {.real = from_f16(to_f16(static_cast<float>(value)))};
    case DType::bf16: return {.real = from_bf16(to_bf16(static_cast<float>(value)))};
    case DType::e4m3: return {.real = from_e4m3(to_e4m3(static_cast<float>(value)))};
    case DType::f32: return {.real = static_cast<float>(value)};
    default: return {.real = value};
  }
}

Scalar wrapped(uint64_t bits, DType type) {
  if (type == DType::boolean) return {.integer = bits != 0};
  const int spare = 64 - 8 * size_of(type);
  bits <<= spare;
  return {.integer = is_unsigned(type) ? static_cast<int64_t>(bits >> spare) : static_cast<int64_t>(bits) >> spare};
}

Scalar lowest(DType type) {
  if (is_float(type)) return {.real = -std::numeric_limits<double>::infinity()};
  if (is_unsigned(type) || type == DType::boolean) return {.integer = 0};
  return wrapped(uint64_t{1} << (8 * size_of(type) - 1), type);
}

Scalar highest(DType type) {
  if (is_float(type)) return {.real = std::numeric_limits<double>::infinity()};
  return wrapped(~static_cast<uint64_t>(lowest(type).integer), type);
}

double as_double(Scalar value, DType type) {
  if (is_float(type)) return value.real;
  return type == DType::u64 ? static_cast<double>(static_cast<uint64_t>(value.integer))
                            : static_cast<double>(value.integer);
}

[[noreturn]] void undefined_on(Op op, DType type) {
  fail(ErrorKind::internal, "{} is not defined on {}", name_of(op), name_of(type));
}

double apply_real(Op op, DType type, double x) {
  switch (op) {
    case Op::neg: return -x;
    case Op::abs: return std::fabs(x);
    case Op::floor: return std::floor(x);
    case Op::ceil: return std::ceil(x);
    case Op::round: return std::nearbyint(x);
    case Op::sqrt: return std::sqrt(x);
    case Op::exp: return std::exp(x);
    case Op::log: return std::log(x);
    case Op::erf: return std::erf(x);
    case Op::tanh: return std::tanh(x);
    case Op::sin: return std::sin(x);
    case Op::cos: return std::cos(x);
    case Op::tan: return std::tan(x);
    case Op::asin: return std::asin(x);
    case Op::acos: return std::acos(x);
    case Op::atan: return std::atan(x);
    case Op::sinh: return std::sinh(x);
    case Op::cosh: return std::cosh(x);
    case Op::asinh: return std::asinh(x);
    case Op::acosh: return std::acosh(x);
    case Op::atanh: return std::atanh(x);
    case Op::expm1: return std::expm1(x);
    case Op::log1p: return std::log1p(x);
    default: undefined_on(op, type);
  }
}

double apply_real(Op op, DType type, double x, double y) {
  switch (op) {
    case Op::add: return x + y;
    case Op::sub: return x - y;
    case Op::mul: return x * y;
    case Op::div: return x / y;
    case Op::rem: return std::fmod(x, y);
    case Op::min: return x < y || std::isnan(x) ? x : y;
    case Op::max: return x > y || std::isnan(x) ? x : y;
    case Op::pow: return std::pow(x, y);
    default: undefined_on(op, type);
  }
}

template <class T>
bool compare(Op op, T x, T y) {
  switch (op) {
    case Op::equal: return x == y;
    case Op::not_equal: return x != y;
    case Op::less: return x < y;
    default: return x <= y;
  }
}

uint64_t divide(Op op, DType type, int64_t x, int64_t y) {
  const bool quotient = op == Op::div || op == Op::floor_div;
  const auto left = static_cast<uint64_t>(x);
  const auto right = static_cast<uint64_t>(y);
  if (y == 0) return 0;
  if (is_unsigned(type)) return quotient ? left / right : left % right;
  if (y == -1) return quotient ? 0 - left : 0;  // The processor traps on the least integer.
  const bool rounds_down = (op == Op::floor_div || op == Op::floor_mod) && x % y != 0 && (x < 0) != (y < 0);
  if (quotient) return static_cast<uint64_t>(x / y - (rounds_down ? 1 : 0));
  return static_cast<uint64_t>(x % y + (rounds_down ? y : 0));
}

uint64_t apply_integer(Op op, DType type, int64_t x, int64_t y) {
  const auto left = static_cast<uint64_t>(x);
  const auto right = static_cast<uint64_t>(y);
  const bool shifts_out = right >= 8 * static_cast<uint64_t>(size_of(type));
  switch (op) {
    case Op::add: return left + right;
    case Op::sub: return left - right;
    case Op::mul: return left * right;
    case Op::div:
    case Op::rem:
    case Op::floor_div:
    case Op::floor_mod: return divide(op, type, x, y);
    case Op::min: return (is_unsigned(type) ? left < right : x < y) ? left : right;
    case Op::max: return (is_unsigned(type) ? left > right : x > y) ? left : right;
    case Op::logical_and:
    case Op::bit_and: return left & right;
    case Op::logical_or:
    case Op::bit_or: return left | right;
    case Op::bit_xor: return left ^ right;
    case Op::shift_left: return shifts_out ? 0 : left << right;
    case Op::shift_right:
      if (is_unsigned(type)) return shifts_out ? 0 : left >> right;
      return static_cast<uint64_t>(x >> (shifts_out ? 63 : y));
    default: undefined_on(op, type);
  }
}

template <class T>
T read(const void* place) {
  T value;
  std::memcpy(&value, place, sizeof value);
  return value;
}

template <class T>
void write(void* place, T value) {
  std::memcpy(place, &value, sizeof value);
}

}  // namespace

std::string_view name_of(Op op) { return op_names[static_cast<size_t>(op)]; }

std::optional<Op> parse_op(std::string_view name) {
  const auto* found = std::find(op_names.begin(), op_names.end(), name);
  if (found == op_names.end()) return std::nullopt;
  return static_cast<Op>(found - op_names.begin());
}

Scalar apply(Op op, DType type, Scalar operand) {
  if (is_float(type)) return rounded(apply_real(op, type, operand.real), type);
  const auto bits = static_cast<uint64_t>(operand.integer);
  switch (op) {
    case Op::logical_not: return {.integer = bits == 0};
    case Op::bit_not: return wrapped(~bits, type);
    case Op::neg: return wrapped(0 - bits, type);
    case Op::abs: return wrapped(operand.integer < 0 && !is_unsigned(type) ? 0 - bits : bits, type);
    default: undefined_on(op, type);
  }
}

Scalar apply(Op op, DType type, Scalar left, Scalar right) {
  if (is_comparison(op)) {
    if (is_float(type)) return {.integer = compare(op, left.real, right.real)};
    if (!is_unsigned(type)) return {.integer = compare(op, left.integer, right.integer)};
    return {.integer = compare(op, static_cast<uint64_t>(left.integer), static_cast<uint64_t>(right.integer))};
  }
  if (is_float(type)) return rounded(apply_real(op, type, left.real, right.real), type);
  return wrapped(apply_integer(op, type, left.integer, right.integer), type);
}

Scalar convert(Scalar value, DType from, DType to) {
  if (is_float(to)) return rounded(as_double(value, from), to);
  if (!is_float(from)) return wrapped(static_cast<uint64_t>(value.integer), to);
  if (to == DType::boolean) return {.integer = value.real != 0};
  if (std::isnan(value.real)) return {.integer = 0};
  if (value.real <= as_double(lowest(to), to)) return lowest(to);
  if (value.real >= as_double(highest(to), to)) return highest(to);
  if (to == DType::u64) return wrapped(static_cast<uint64_t>(value.real), to);
  return {.integer = static_cast<int64_t>(value.real)};
}

Scalar identity_of(Op combine, DType type) {
  if (combine == Op::min) return highest(type);
  if (combine == Op::max) return lowest(type);
  return convert({.integer = combine == Op::mul}, DType::index, type);
}

Scalar read_scalar(const void* place, DType type) {
  switch (type) {
    case DType::f16: return {.real = from_f16(read<uint16_t>(place))};
    case DType::bf16: return {.real = from_bf16(read<uint16_t>(place))};
    case DType::e4m3: return {.real = from_e4m3(read<uint8_t>(place))};
    case DType::f32: return {.real = read<float>(place)};
    case DType::f64: return {.real = read<double>(place)};
    default: break;
  }
  switch (size_of(type)) {
    case 1: return wrapped(read<uint8_t>(place), type);
    case 2: return wrapped(read<uint16_t>(place), type);
    case 4: return wrapped(read<uint32_t>(place), type);
    default: return {.integer = read<int64_t>(place)};
  }
}

void write_scalar(void* place, DType type, Scalar value) {
  switch (type) {
    case DType::f16: write(place, to_f16(static_cast<float>(value.real))); return;
    case DType::bf16: write(place, to_bf16(static_cast<float>(value.real))); return;
    case DType::e4m3: write(place, to_e4m3(static_cast<float>(value.real))); return;
    case DType::f32: write(place, static_cast<float>(value.real)); return;
    case DType::f64: write(place, value.real); return;
    default: break;
  }
  switch (size_of(type)) {
    case 1: write(place, static_cast<uint8_t>(value.integer)); return;
    case 2: write(place, static_cast<uint16_t>(value.integer)); return;
    case 4: write(place, static_cast<uint32_t>(value.integer)); return;
    default: write(place, value.integer);
  }
}

}  // namespace weft::ir
