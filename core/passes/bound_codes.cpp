// Without VNNI, x86 multiplies bytes fastest with an instruction that saturates the sum of each two products at 16
// bits. That cannot happen if either operand has only 7 bits, as symmetric codes do after a ReLU, and as weights do
// that were quantised with `reduce_range`.

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "graph/quantiser.h"
#include "ir/rewrite.h"
#include "passes/definitions.h"
#include "passes/passes.h"
#include "support/error.h"

namespace weft::passes {
namespace {

using ir::Expr;
using ir::Op;

constexpr int greatest_left = 127;
constexpr int greatest_right = 64;
constexpr uint32_t largest_formula = 2000;

/// Holds every value but NaN.
struct Range {
  double least = -INFINITY;
  double greatest = INFINITY;
  bool lies_within(const Range& other) const { return least >= other.least && greatest <= other.greatest; }
};

Range range_of(DType type) {
  if (!is_integer(type) || size_of(type) > 4) return {};
  return {static_cast<double>(ir::identity_of(Op::max, type).integer),
          static_cast<double>(ir::identity_of(Op::min, type).integer)};
}

Range range_of(const Expr& value, const std::function<Range(size_t)>& input) {
  const Range whole = range_of(value->type);
  if (value->size > largest_formula || value->type == DType::index) return whole;
  const auto argument = [&](size_t number) { return range_of(value->args[number], input); };
  const auto unless_it_wraps = [&](const Range& range) { return range.lies_within(whole) ? range : whole; };
  switch (value->op) {
    case Op::constant: {
      const double number = value.as_real().value_or(static_cast<double>(value->value.integer));
      return std::isfinite(number) ? Range{number, number} : whole;
    }
    case Op::operand: return input(value->integer);
    case Op::min:
    case Op::max:
    case Op::select: {
      const Range a = argument(value->args.size() - 2);
      const Range b = argument(value->args.size() - 1);
      return {value->op == Op::max ? std::max(a.least, b.least) : std::min(a.least, b.least),
              value->op == Op::min ? std::min(a.greatest, b.greatest) : std::max(a.greatest, b.greatest)};
    }
    case Op::sub: {
      if (is_float(value->type)) return whole;
      const Range a = argument(0);
      const Range b = argument(1);
      return unless_it_wraps({a.least - b.greatest, a.greatest - b.least});
    }
    case Op::cast:
      if (is_integer(value->type) && is_integer(value->args[0]->type)) return unless_it_wraps(argument(0));
      [[fallthrough]];
    // Of what rounds, only the sign is followed.
    case Op::round: return argument(0).least >= 0 ? Range{0, whole.greatest} : whole;
    case Op::div: return value->args[1].as_real() > 0 && argument(0).least >= 0 ? Range{0, whole.greatest} : whole;
    default: return whole;
  }
}

/// Only bytes are looked at.
Range range_of(const graph::Constant& constant) {
  if (!is_code(constant.type) || is_float(constant.type)) return range_of(constant.type);
  if (constant.body.defined()) {
    std::unordered_map<size_t, Range> known;
    const Range range = range_of(constant.body, [&](size_t number) {
      return known.contains(number) ? known.at(number) : known[number] = range_of(*constant.inputs[number]);
    });
    return range.lies_within(range_of(constant.type)) ? range : range_of(constant.type);
  }
  const int bias = constant.type == DType::i8 ? 128 : 0;
  int least = 255;
  int greatest = 0;
  for (const std::byte byte : constant.stored.bytes()) {
    least = std::min(least, static_cast<int>(byte) ^ bias);
    greatest = std::max(greatest, static_cast<int>(byte) ^ bias);
    if (greatest - least > 2 * greatest_right) return range_of(constant.type);
  }
  return {static_cast<double>(least - bias), static_cast<double>(greatest - bias)};
}

/// The definition says what is known, so that a kernel which relies on it is right for any operands.
Expr with_bound(const Expr& body, bool left) {
  return ir::rewrite(body, [&](const Expr& node) {
    if (node->op != Op::operand || node->integer != (left ? 0 : 1)) return node;
    return left ? binary(Op::bit_and, node, greatest_left)
                : ir::minimum(ir::maximum(node, -greatest_right), greatest_right);
  });
}

}  // namespace

void bound_codes(Graph& graph) {
  const auto is_integer_product = [&](const Operator& op) {
    if (!graph::multiplies_codes(graph, op) || graph[op.inputs[1]].type != DType::i8) return false;
    // A depthwise convolution has no dot product over channels.
    return op.as<graph::Convolution>() == nullptr || graph[op.inputs[1]].shape[1].as_integer() != 1;
  };
  if (std::ranges::none_of(graph.operators, is_integer_product)) return;
  std::unordered_map<TensorId, Range> ranges;
  const auto range_in = [&](TensorId id) {
    if (!ranges.contains(id))
      ranges[id] = graph[id].constant ? range_of(*graph[id].constant) : range_of(graph[id].type);
    return ranges.at(id);
  };
  Rewriter::sweep(graph, "bound_codes", [&](Rewriter& rewriter, const Operator& op) {
    if (op.injective()) {
      const Range range = range_of(op.body, [&](size_t number) { return range_in(op.inputs[number]); });
      if (range.lies_within(range_of(graph[op.output].type))) ranges[op.output] = range;
    }
    if (!is_integer_product(op)) return;
    const bool left = range_in(op.inputs[0]).lies_within({0, greatest_left});
    if (!left && !range_in(op.inputs[1]).lies_within({-greatest_right, greatest_right})) return;
    Operator bounded = op;
    bounded.body = with_bound(op.body, left);
    rewriter.redefine(std::move(bounded), fmt::format("`{}` has only 7 bits, so pairs of its products fit in 16.",
                                                      graph[op.inputs[left ? 0 : 1]].name));
  });
}

}  // namespace weft::passes
