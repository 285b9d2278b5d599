// Sorting and searching. Short rows have a definition, which the import can evaluate; the rest are a `Sort`.

#include <cmath>

#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

/// Each key's place is the number of those that come before it.
TensorId by_ranks(Context& c, const Operand& keys, const Expr& count) {
  const Indices others = range_variables({keys.shape[1], keys.shape[1]});
  const TensorId ranks = c.compute("rank", DType::i32, keys.shape, {keys}, [&](const Sources& in, const Indices& at) {
    const Expr own = in[0](at);
    const Expr rival = in[0]({at[0], others[0]});
    return ir::reduce(Op::add, others[0], cast(DType::i32, rival < own || (rival <= own && others[0] < at[1])));
  });
  return c.compute("sort", DType::i32, {keys.shape[0], count}, {ranks}, [&](const Sources& in, const Indices& at) {
    const Expr found = ir::equal(in[0]({at[0], others[1]}), cast(DType::i32, at[1]));
    return ir::reduce(Op::max, others[1], select(found, cast(DType::i32, others[1]), 0));
  });
}

TensorId take(Context& c, const Operand& x, TensorId positions) {
  return c.compute("gather", x.type, c[positions].shape, {x, positions}, [&](const Sources& in, const Indices& at) {
    return in[0]({at[0], clamp_index(to_index(in[1](at)), x.shape[1])});
  });
}

/// The 32 bits of each key from bit `first` on, as an i32 that sorts as they do.
TensorId digit(Context& c, const Operand& keys, int64_t first) {
  const bool has_sign = !is_unsigned(keys.type) && first + 32 >= 8 * size_of(keys.type);
  return c.elementwise("sort_key", DType::i32, {keys}, [&](const Elements& in) {
    const Expr bits =
        cast(DType::i32, first == 0 ? in[0] : binary(Op::shift_right, in[0], ir::integer(first, keys.type)));
    return has_sign ? bits : binary(Op::bit_xor, bits, ir::integer(INT32_MIN, DType::i32));
  });
}

TensorId by_digits(Context& c, const Operand& keys, const Expr& count) {
  if (size_of(keys.type) <= 4) return c.sort(keys.type == DType::i32 ? keys.id : digit(c, keys, 0), count);
  const Operand by_low = c.describe(c.sort(digit(c, keys, 0), keys.shape[1]));
  return take(c, by_low, c.sort(take(c, c.describe(digit(c, keys, 32)), by_low), count));
}

}  // namespace

bool is_known(Context& context, TensorId x) {
  return ir::fixed_extents(context[x].shape) && context.known().dependence(x) != Dependence::data;
}

Expr sort_key(const Expr& element) {
  if (!is_float(element->type)) return element;
  const DType type = element->type == DType::f64 ? DType::i64 : DType::i32;
  const Expr size = ir::bitcast(type, unary(Op::abs, element));
  return select(is_nan(element), ir::constant(type, ir::identity_of(Op::min, type)), select(element < 0, -size, size));
}

Expr count_leading(int64_t most, const std::function<Expr(const Expr&)>& holds) {
  // Each digit of the count is a reduction that mentions those before it, so there must be few.
  const double span = static_cast<double>(most) + 1;
  const double digits = std::clamp(std::ceil(std::log2(span) / 3), 1.0, 4.0);
  const auto radix = std::max<int64_t>(static_cast<int64_t>(std::ceil(std::pow(span, 1 / digits))), 2);
  int64_t stride = 1;
  while (stride * radix <= most) stride *= radix;
  Expr count = ir::integer(0, DType::i32);
  for (; stride > 0; stride /= radix) {
    const Expr step = ir::range_variable("r", std::min(radix - 1, most / stride));
    const Expr digit = ir::reduce(Op::add, step, cast(DType::i32, holds(to_index(count) + (step + 1) * stride - 1)));
    count = count + digit * stride;
  }
  return count;
}

Sorted sort_rows(Context& context, const Operand& keys, const Expr& count) {
  const int64_t longest = keys.shape[1]->bounds.max;
  const std::string too_long = fmt::format("it sorts over {} elements", INT32_MAX / 4);
  if (keys.shape[1]->bounds.min > INT32_MAX / 4) fail(ErrorKind::unsupported, "{}", too_long);
  context.require(keys.shape[1] <= INT32_MAX / 4, too_long);
  const bool is_empty = (keys.shape[0] * count)->bounds.max <= 0;
  const bool is_short = longest <= (is_known(context, keys) ? longest_known_row : longest_defined_row);
  const TensorId positions = is_short || is_empty ? by_ranks(context, keys, count) : by_digits(context, keys, count);
  return {take(context, keys, positions), positions};
}

}  // namespace weft::onnx
