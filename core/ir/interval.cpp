#include "ir/interval.h"

#include <algorithm>
#include <bit>

namespace weft::ir {
namespace {

constexpr int64_t least = Interval{}.min;
constexpr int64_t most = Interval{}.max;

bool unbounded(int64_t value) { return value == least || value == most; }

int64_t sum(int64_t left, int64_t right, int64_t open) {
  int64_t result = 0;
  return unbounded(left) || unbounded(right) || __builtin_add_overflow(left, right, &result) ? open : result;
}

int64_t product(int64_t left, int64_t right) {
  if (left == 0 || right == 0) return 0;
  int64_t result = 0;
  if (!unbounded(left) && !unbounded(right) && !__builtin_mul_overflow(left, right, &result)) return result;
  return (left < 0) == (right < 0) ? most : least;
}

int64_t quotient(int64_t left, int64_t right) {
  return unbounded(left) ? left : apply(Op::floor_div, DType::index, {.integer = left}, {.integer = right}).integer;
}

Interval corners(Interval left, Interval right, int64_t (*combine)(int64_t, int64_t)) {
  const auto [low, high] = std::minmax({combine(left.min, right.min), combine(left.min, right.max),
                                        combine(left.max, right.min), combine(left.max, right.max)});
  return {low, high};
}

Interval range_of(DType type) {
  if (is_float(type) || size_of(type) == 8) return {};
  return {identity_of(Op::max, type).integer, identity_of(Op::min, type).integer};
}

Interval index_bounds(Op op, Interval left, Interval right) {
  const bool natural = left.min >= 0 && right.min >= 0;
  const bool small_shift = right.min >= 0 && right.max < 62;
  const auto powers = [&] { return Interval{int64_t{1} << right.min, int64_t{1} << right.max}; };
  switch (op) {
    case Op::add: return left + right;
    case Op::sub: return left + -right;
    case Op::mul: return left * right;
    case Op::div: return natural ? Interval{0, left.max} : Interval{};
    case Op::floor_div:
      if (right.min > 0) return corners(left, right, quotient);
      return natural ? Interval{0, left.max} : Interval{};
    case Op::rem:
    case Op::floor_mod:
      if (right.min < 0 || (op == Op::rem && !natural)) return {};
      return {0, std::min(right.max == most ? most : std::max<int64_t>(right.max - 1, 0), natural ? left.max : most)};
    case Op::bit_and:
      if (left.min < 0 && right.min < 0) return {};
      return {0, std::min(left.min >= 0 ? left.max : most, right.min >= 0 ? right.max : most)};
    case Op::bit_or:
    case Op::bit_xor:
      if (!natural) return {};
      return {0, static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max(left.max, right.max)) + 1) - 1)};
    case Op::shift_left: return small_shift ? left * powers() : Interval{};
    case Op::shift_right: return small_shift ? corners(left, powers(), quotient) : Interval{};
    default: return {};
  }
}

}  // namespace

Interval operator+(Interval left, Interval right) {
  return {sum(left.min, right.min, least), sum(left.max, right.max, most)};
}

Interval operator*(Interval left, Interval right) { return corners(left, right, product); }

Interval operator-(Interval value) { return {product(value.max, -1), product(value.min, -1)}; }

Interval bounds_of(const Node& node) {
  const Interval whole = range_of(node.type);
  if (is_float(node.type) || node.type == DType::u64) return whole;
  const auto arg = [&](size_t number) { return node.args[number]->bounds; };
  switch (node.op) {
    case Op::constant: return {node.value.integer, node.value.integer};
    case Op::variable:
    case Op::call: return {std::max(node.bounds.min, whole.min), std::min(node.bounds.max, whole.max)};
    case Op::address: return node.buffer->scope == Scope::shared ? Interval{0, (int64_t{1} << 31) - 1} : whole;
    case Op::select: return {std::min(arg(1).min, arg(2).min), std::max(arg(1).max, arg(2).max)};
    case Op::min: return {std::min(arg(0).min, arg(1).min), std::min(arg(0).max, arg(1).max)};
    case Op::max: return {std::max(arg(0).min, arg(1).min), std::max(arg(0).max, arg(1).max)};
    case Op::cast: return arg(0).min >= whole.min && arg(0).max <= whole.max ? arg(0) : whole;
    default: break;
  }
  if (node.type != DType::index) return whole;
  if (node.op == Op::neg) return -arg(0);
  if (node.op == Op::abs) return {0, std::max(arg(0).max, (-arg(0)).max)};
  return is_binary(node.op) ? index_bounds(node.op, arg(0), arg(1)) : whole;
}

}  // namespace weft::ir
