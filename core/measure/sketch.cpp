#include "measure/sketch.h"

#include <algorithm>
#include <cmath>

#include "ir/rewrite.h"
#include "ir/shape.h"

namespace weft::measure {
namespace {

using ir::Expr;
using ir::Op;

constexpr int64_t most_whole_elements = 1 << 18;
constexpr int64_t buckets = 1 << 14;

/// The rows of a sketch. The first and the last count only finite elements.
enum Row : uint8_t { signed_sum, not_finite, greatest, rows };

Expr is_negated(const Expr& position) {
  const auto number = [](int64_t value) { return ir::integer(value, DType::u32); };
  Expr bits = ir::cast(DType::u32, position) * number(0x9E3779B1);
  bits = ir::binary(Op::bit_xor, bits, ir::binary(Op::shift_right, bits, number(15))) * number(0x85EBCA6B);
  return bits < number(0x80000000);
}

void assess_sketch(TensorAccuracy& accuracy, const graph::Array& actual, const graph::Array& expected) {
  graph::Array sums(DType::f64, {buckets});
  graph::Array expected_sums(DType::f64, {buckets});
  bool counts_agree = true;
  for (int64_t i = 0; i < buckets; ++i) {
    sums.set(i, actual.at(signed_sum * buckets + i));
    expected_sums.set(i, expected.at(signed_sum * buckets + i));
    const int64_t place = not_finite * buckets + i;
    const auto excess = static_cast<int64_t>(actual.real_at(place) - expected.real_at(place));
    counts_agree = counts_agree && excess == 0;
    accuracy.overflows += std::max<int64_t>(excess, 0);
    accuracy.magnitude = std::max(accuracy.magnitude, actual.real_at(greatest * buckets + i));
  }
  accuracy.error = counts_agree ? graph::relative_error(sums, expected_sums) : HUGE_VAL;
}

}  // namespace

bool is_sketched(const graph::Graph& graph, graph::TensorId tensor) {
  return ir::value_of(ir::element_count(graph[tensor].shape)) > most_whole_elements &&
         std::ranges::count(graph.outputs, tensor, &graph::Port::tensor) == 0;
}

graph::TensorId sketch(graph::Builder& builder, graph::TensorId tensor) {
  const auto definition = [](const std::vector<graph::Source>& in, const ir::Indices& at) {
    const Expr count = ir::element_count(in[0].shape);
    const Expr zero = ir::real(0, DType::f64);
    const auto fold = [&](Op combine, const auto& term) {
      const Expr round = ir::range_variable("round", ir::ceil_div(count, buckets));
      const Expr position = round * buckets + at[1];
      const Expr value = ir::cast(DType::f64, in[0](ir::unflatten(position, in[0].shape)));
      const Expr is_finite = ir::unary(Op::abs, value) < ir::real(HUGE_VAL, DType::f64);
      return ir::reduce(combine, round, ir::select(position < count, term(position, value, is_finite), zero));
    };
    const Expr sum = fold(Op::add, [&](const Expr& position, const Expr& value, const Expr& is_finite) {
      return ir::select(ir::equal(at[0], int64_t{signed_sum}),
                        ir::select(is_finite, ir::select(is_negated(position), -value, value), zero),
                        ir::cast(DType::f64, !is_finite));
    });
    const Expr peak = fold(Op::max, [&](const Expr& /*position*/, const Expr& value, const Expr& is_finite) {
      return ir::select(is_finite, ir::unary(Op::abs, value), zero);
    });
    return ir::select(ir::equal(at[0], int64_t{greatest}), peak, sum);
  };
  return builder.compute("sketch", DType::f64, {int64_t{rows}, buckets}, {tensor}, definition);
}

void assess(TensorAccuracy& accuracy, const graph::Array& actual, const graph::Array& expected, bool sketched) {
  if (sketched) return assess_sketch(accuracy, actual, expected);
  accuracy.error = graph::relative_error(actual, expected);
  for (int64_t i = 0; i < actual.size(); ++i) {
    const double value = actual.real_at(i);
    if (std::isfinite(value)) {
      accuracy.magnitude = std::max(accuracy.magnitude, std::abs(value));
    } else if (std::isfinite(expected.real_at(i))) {
      ++accuracy.overflows;
    }
  }
}

}  // namespace weft::measure
