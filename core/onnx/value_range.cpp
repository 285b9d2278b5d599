#include "onnx/value_range.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <unordered_map>

#include "ir/rewrite.h"

namespace weft::onnx {
namespace {

using ir::Expr;
using ir::Op;

/// Well over the relative error of one operation in float32, on any target.
constexpr double rounding = 1e-6;
/// A number beyond this may have wrapped, saturated or overflowed.
constexpr double largest = INT32_MAX;
/// A float below this may have been flushed to zero.
constexpr double least = 1e-30;

struct Range {
  double min = 0;
  double max = 0;
};

/// Of a function that is monotonic in each argument.
Range at_corners(const Range& x, const Range& y, const auto& function) {
  const auto [min, max] =
      std::minmax({function(x.min, y.min), function(x.min, y.max), function(x.max, y.min), function(x.max, y.max)});
  return {min, max};
}

/// In exact arithmetic. `x` and `y` are the ranges of the operation's first and last numbers.
std::optional<Range> of_operation(Op op, const Range& x, const Range& y) {
  switch (op) {
    case Op::cast: return x;
    case Op::select: return Range{std::min(x.min, y.min), std::max(x.max, y.max)};
    case Op::add: return at_corners(x, y, std::plus());
    case Op::sub: return at_corners(x, y, std::minus());
    case Op::mul: return at_corners(x, y, std::multiplies());
    case Op::div:
    case Op::floor_div: return y.min > 0 ? std::optional(at_corners(x, y, std::divides())) : std::nullopt;
    case Op::min: return Range{std::min(x.min, y.min), std::min(x.max, y.max)};
    case Op::max: return Range{std::max(x.min, y.min), std::max(x.max, y.max)};
    case Op::neg: return Range{-x.max, -x.min};
    case Op::sqrt: return x.min >= 0 ? std::optional(Range{std::sqrt(x.min), std::sqrt(x.max)}) : std::nullopt;
    case Op::floor:
    case Op::ceil:
    case Op::round: return Range{std::floor(x.min), std::ceil(x.max)};
    default: return std::nullopt;
  }
}

std::optional<Range> as_computed(const Range& exact, DType type) {
  if (!(exact.min >= -largest && exact.max <= largest)) return std::nullopt;
  if (type == DType::index || type == DType::i32 || type == DType::i64) {
    return Range{std::floor(exact.min), std::ceil(exact.max)};
  }
  if (type != DType::f32 && type != DType::f64) return std::nullopt;
  const auto margin = [](double end) { return end == 0 ? 0 : std::max(std::abs(end) * rounding, least); };
  return Range{exact.min - margin(exact.min), exact.max + margin(exact.max)};
}

}  // namespace

int64_t typical_value(const Expr& element, const ir::Interval& range) {
  const auto at_typical = [](const Expr& node) { return ir::is_symbol(node) ? Expr(ir::value_of(node)) : node; };
  return std::clamp(ir::rewrite(element, at_typical).as_integer().value_or(usual_found_value), range.min, range.max);
}

ir::Interval value_range(const Expr& value) {
  std::unordered_map<const ir::Node*, std::optional<Range>> ranges;
  const auto exact_range = [&](const Expr& node) -> std::optional<Range> {
    if (const auto real = node.as_real()) return Range{*real, *real};
    if (node->type == DType::index || node.as_integer()) {
      const Range own = {static_cast<double>(node->bounds.min), static_cast<double>(node->bounds.max)};
      if (as_computed(own, node->type)) return own;
    }
    if (node->args.empty()) return std::nullopt;
    const auto& x = ranges.at(node->args[node->op == Op::select ? 1 : 0].get());
    const auto& y = ranges.at(node->args.back().get());
    return x && y ? of_operation(node->op, *x, *y) : std::nullopt;
  };
  ir::visit(value, [&](const Expr& node) {
    const std::optional<Range> exact = exact_range(node);
    ranges[node.get()] = exact ? as_computed(*exact, node->type) : std::nullopt;
  });
  const std::optional<Range>& range = ranges.at(value.get());
  if (!range) return {};
  return {static_cast<int64_t>(std::floor(range->min)), static_cast<int64_t>(std::ceil(range->max))};
}

}  // namespace weft::onnx
