// A merge sort in which every element of a result finds its own source, since a definition cannot write elsewhere.

#include <cmath>

#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

/// Rows up to this long are sorted by comparing all pairs.
constexpr int64_t longest_ranked_row = 256;
/// Longer ones begin as runs of this length.
constexpr int64_t first_run = 32;

/// It sorts after every key, or beside the greatest, and so pads a run.
Expr last_key(DType type) { return ir::constant(type, ir::identity_of(Op::min, type)); }

/// The least `kept` of each run of `length` keys, as [rows, runs, kept].
Sorted sorted_runs(Context& c, const Operand& keys, const Expr& runs, const Expr& length, const Expr& kept) {
  const auto key = [&](const graph::Source& source, const Indices& at, const Expr& offset) {
    return padded(source, {at[0], at[1] * length + offset}, last_key(keys.type));
  };
  const Indices others = range_variables({length, length});
  const TensorId ranks =
      c.compute("rank", DType::i32, {keys.shape[0], runs, length}, {keys}, [&](const Sources& in, const Indices& at) {
        const Expr own = key(in[0], at, at[2]);
        const Expr rival = key(in[0], at, others[0]);
        return ir::reduce(Op::add, others[0], cast(DType::i32, rival < own || (rival <= own && others[0] < at[2])));
      });
  const Shape shape = {keys.shape[0], runs, kept};
  const TensorId offsets = c.compute("sort", DType::i32, shape, {ranks}, [&](const Sources& in, const Indices& at) {
    const Expr found = ir::equal(in[0](with(at, 2, others[1])), cast(DType::i32, at[2]));
    return ir::reduce(Op::max, others[1], select(found, cast(DType::i32, others[1]), 0));
  });
  const TensorId sorted =
      c.compute("sort", keys.type, shape, {keys, offsets},
                [&](const Sources& in, const Indices& at) { return key(in[0], at, to_index(in[1](at))); });
  return {sorted, c.compute("sort", DType::i32, shape, {offsets}, [&](const Sources& in, const Indices& at) {
            return in[0](at) + cast(DType::i32, at[1] * length);
          })};
}

/// Merges each pair of runs, and keeps the least `kept`. Of equal keys, the first run's come first.
Sorted merged(Context& c, const Sorted& runs, const Expr& kept) {
  const Operand keys = c.describe(runs.keys);
  const int64_t length = keys.shape[2]->bounds.max;
  const Shape shape = {keys.shape[0], ir::ceil_div(keys.shape[1], 2), kept};
  const auto element = [](const graph::Source& source, const Indices& at, int run, const Expr& offset) {
    return padded(source, {at[0], at[1] * 2 + run, offset}, last_key(source.type));
  };
  // How many of the elements before this one come from the first run.
  const TensorId taken = c.compute("merge", DType::i32, shape, {keys}, [&](const Sources& in, const Indices& at) {
    return count_leading(length, [&](const Expr& offset) {
      return offset < ir::minimum(at[2], length) &&
             element(in[0], at, 0, offset) <= element(in[0], at, 1, at[2] - 1 - offset);
    });
  });
  const auto next_of = [&](TensorId values) {
    return c.compute("merge", c[values].type, shape, {keys, taken, values}, [&](const Sources& in, const Indices& at) {
      const Expr first = to_index(in[1](at));
      const Expr second = at[2] - first;
      return select(first < length && element(in[0], at, 0, first) <= element(in[0], at, 1, second),
                    element(in[2], at, 0, first), element(in[2], at, 1, second));
    });
  };
  return {next_of(runs.keys), next_of(runs.positions)};
}

}  // namespace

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
  if (longest > INT32_MAX / 4) fail(ErrorKind::unsupported, "it sorts over {} elements", INT32_MAX / 4);
  const auto kept_of = [&](int64_t length) {
    const Expr most = std::min({length, longest, count->bounds.max});
    // The bound of an extent from data may be far above its value.
    return is_found(context.graph(), count) ? ir::simplify(ir::minimum(most, count)) : most;
  };
  Sorted runs;
  if (longest <= longest_ranked_row) {
    runs = sorted_runs(context, keys, 1, keys.shape[1], count);
  } else {
    runs = sorted_runs(context, keys, ir::ceil_div(keys.shape[1], first_run), first_run, kept_of(first_run));
    for (int64_t length = first_run; length < longest; length *= 2) runs = merged(context, runs, kept_of(2 * length));
  }
  const auto front = [&](TensorId x) { return context.slice(pick(context, x, 1, 0), 1, 0, count); };
  return {front(runs.keys), front(runs.positions)};
}

}  // namespace weft::onnx
