// Operators that choose elements by their values, so that the number of results is found during the run. As in a sort,
// each result looks for its own source, and all run in parallel.

#include "ir/rewrite.h"
#include "onnx/operators/suppression.h"
#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

/// The flags that one u32 holds.
constexpr int64_t word_bits = 32;
/// Running totals are summed this many at a time.
constexpr int64_t radix = 32;

Expr word(int64_t value) { return ir::integer(value, DType::u32); }
Expr masked(const Expr& x, int64_t mask) { return binary(Op::bit_and, x, word(mask)); }
Expr shifted(const Expr& x, int64_t bits) { return binary(Op::shift_right, x, word(bits)); }

Expr count_bits(const Expr& bits) {
  const Expr pairs = bits - masked(shifted(bits, 1), 0x55555555);
  const Expr nibbles = masked(pairs, 0x33333333) + masked(shifted(pairs, 2), 0x33333333);
  return cast(DType::i32, shifted(masked(nibbles + shifted(nibbles, 4), 0x0F0F0F0F) * word(0x01010101), 24));
}

/// For each position of a vector of i32, and for its end, the sum of the elements before it.
TensorId totals_before(Context& c, const Operand& x) {
  const Expr step = ir::range_variable("r", std::clamp<int64_t>(x.shape[0]->bounds.max, 1, radix));
  const auto sum_from = [&](const graph::Source& source, const Expr& first, const Expr& end) {
    return ir::reduce(Op::add, step, select(first + step < end, source({first + step}), 0));
  };
  if (x.shape[0]->bounds.max <= radix) {
    return c.compute("scan", DType::i32, {x.shape[0] + 1}, {x},
                     [&](const Sources& in, const Indices& at) { return sum_from(in[0], 0, at[0]); });
  }
  const TensorId sums =
      c.compute("sum", DType::i32, {ir::ceil_div(x.shape[0], radix)}, {x},
                [&](const Sources& in, const Indices& at) { return sum_from(in[0], at[0] * radix, x.shape[0]); });
  return c.compute("scan", DType::i32, {x.shape[0] + 1}, {x, totals_before(c, c.describe(sums))},
                   [&](const Sources& in, const Indices& at) {
                     return in[1]({at[0] / radix}) + sum_from(in[0], at[0] / radix * radix, at[0]);
                   });
}

TensorId flat(Context& c, TensorId x) { return merge_axes(c, x, 0, c[x].shape.size()); }

Values non_zero(Context& c) {
  const Operand x = c.operand(0);
  const TensorId flags =
      c.elementwise("not_equal", DType::boolean, {flat(c, x)}, [](const Elements& in) { return in[0]; });
  const Operand positions = c.describe(true_positions(c, c.describe(flags)));
  // ONNX Runtime takes a scalar as a vector of one.
  const Shape shape = x.rank() == 0 ? Shape{1} : x.shape;
  return {c.compute("indices", DType::i64, {shape.size(), positions.shape[0]}, {positions},
                    [&](const Sources& in, const Indices& at) {
                      const Indices indices =
                          ir::unflatten(clamp_index(to_index(in[0]({at[1]})), ir::element_count(shape)), shape);
                      Expr index = indices[0];
                      for (size_t i = 1; i < indices.size(); ++i)
                        index = select(ir::equal(at[0], i), indices[i], index);
                      return index;
                    })};
}

Values compress(Context& c) {
  const auto* given = c.attribute<int64_t>("axis");
  const Operand x = c.describe(given != nullptr ? c.operand(0).id : flat(c, c.operand(0)));
  const size_t axis = Context::axis(given != nullptr ? *given : 0, x.rank());
  const Operand flags = c.operand(1, 1, 1);
  const TensorId used = c.slice(flags, 0, 0, ir::minimum(flags.shape[0], x.shape[axis]));
  return {gather(c, x, c.describe(true_positions(c, c.describe(used))), axis)};
}

/// For each slice along the first dimension, an integer that sorts as the slices do, first element first.
TensorId slice_keys(Context& c, const Operand& slices) {
  const Operand rows = c.describe(merge_axes(c, slices, 1, slices.rank()));
  const DType type = !is_float(rows.type) && rows.type != DType::boolean
                         ? rows.type
                         : (rows.type == DType::f64 ? DType::i64 : DType::i32);
  const TensorId keys = c.elementwise("sort_key", type, {rows}, [](const Elements& in) { return sort_key(in[0]); });
  if (rows.shape[1].as_integer() == 1) return flat(c, keys);
  const Indices over = range_variables(rows.shape);
  return c.compute("rank", DType::i32, {rows.shape[0]}, {keys}, [&](const Sources& in, const Indices& at) {
    // Twice the first place where they differ, plus 1 unless the other slice is the less there.
    const Expr own = in[0]({at[0], over[1]});
    const Expr other = in[0](over);
    const Expr place = cast(DType::i64, over[1] * 2) + cast(DType::i64, other > own);
    const Expr first =
        ir::reduce(Op::min, over[1], select(ir::equal(own, other), ir::integer(INT64_MAX, DType::i64), place));
    return ir::reduce(Op::add, over[0], cast(DType::i32, ir::equal(first % 2, 0)));
  });
}

/// The distinct values of a vector of integers, in order.
struct Distinct {
  TensorId firsts;   ///< Where each first occurs.
  TensorId inverse;  ///< For each element, which it is.
  TensorId counts;
};

Distinct find_distinct(Context& c, const Operand& keys, const std::optional<Expr>& count) {
  const Expr& length = keys.shape[0];
  const Sorted sorted = sort_rows(c, c.describe(unsqueeze(c, keys, 0)), length);
  const TensorId is_new =
      c.compute("not_equal", DType::boolean, {length}, {sorted.keys}, [](const Sources& in, const Indices& at) {
        return at[0] < 1 || ir::not_equal(in[0]({0, at[0]}), in[0]({0, ir::maximum(at[0] - 1, 0)}));
      });
  const Operand starts = c.describe(true_positions(c, c.describe(is_new), count));
  const Operand values = c.describe(gather(c, c.describe(flat(c, sorted.keys)), starts, 0));
  const auto number_of = [&](const Sources& in, const Indices& at) {
    return count_leading(values.shape[0]->bounds.max, [&](const Expr& i) {
      return select(i < values.shape[0], in[1]({i}) < in[0](at), ir::boolean(false));
    });
  };
  const auto run_length = [&](const Sources& in, const Indices& at) {
    return padded(in[0], {at[0] + 1}, cast(DType::i64, length)) - in[0](at);
  };
  return {c.cast(gather(c, c.describe(flat(c, sorted.positions)), starts, 0), DType::i64),
          c.compute("search", DType::i64, {length}, {keys, values}, number_of),
          c.compute("sub", DType::i64, starts.shape, {starts}, run_length)};
}

Values unique(Context& c) {
  const auto* given = c.attribute<int64_t>("axis");
  const Operand x = c.describe(given != nullptr ? c.operand(0).id : flat(c, c.operand(0)));
  const size_t axis = Context::axis(given != nullptr ? *given : 0, x.rank());
  Distinct distinct = find_distinct(c, c.describe(slice_keys(c, c.describe(move_axis(c, x, axis, 0)))), std::nullopt);
  if (!c.flag("sorted", true)) {
    const Operand firsts = c.describe(distinct.firsts);
    distinct = find_distinct(c, c.describe(gather(c, firsts, c.describe(distinct.inverse), 0)), firsts.shape[0]);
  }
  return {gather(c, x, c.describe(distinct.firsts), axis), distinct.firsts, distinct.inverse, distinct.counts};
}

}  // namespace

TensorId true_positions(Context& context, const Operand& flags, const std::optional<Expr>& count) {
  const Expr& length = flags.shape[0];
  const Expr bit = ir::range_variable("r", word_bits);
  const Operand words = context.describe(context.compute(
      "pack", DType::u32, {ir::ceil_div(length, word_bits)}, {flags}, [&](const Sources& in, const Indices& at) {
        const Expr flag = cast(DType::u32, padded(in[0], {at[0] * word_bits + bit}, ir::boolean(false)));
        return ir::reduce(Op::add, bit, binary(Op::shift_left, flag, cast(DType::u32, bit)));
      }));
  const TensorId counts =
      context.elementwise("count", DType::i32, {words}, [](const Elements& in) { return count_bits(in[0]); });
  const TensorId before = totals_before(context, context.describe(counts));

  const auto find_count = [&] {
    const TensorId total = pick(context, before, 0, words.shape[0]);
    // Old exporters write a range as the NonZero of ones.
    if (context.known().dependence(total) != Dependence::data && length.as_integer()) {
      if (const auto known = context.constant_scalar(total)) return to_index(*known);
    }
    const int64_t typical = std::min<int64_t>(ir::value_of(length), 128);
    return context.read(total, {0, std::min(length->bounds.max, max_found_value)}, typical)[0];
  };
  const Shape shape = {count ? *count : find_count()};
  const TensorId found =
      context.compute("search", DType::i32, shape, {before}, [&](const Sources& in, const Indices& at) {
        return count_leading(std::min(words.shape[0]->bounds.max, max_found_value / word_bits), [&](const Expr& i) {
          return select(i < words.shape[0], to_index(in[0]({i + 1})) <= at[0], ir::boolean(false));
        });
      });
  return context.compute(
      "positions", DType::i64, shape, {found, before, words}, [&](const Sources& in, const Indices& at) {
        const Expr number = clamp_index(to_index(in[0](at)), words.shape[0]);
        const Expr rank = cast(DType::i32, at[0]) - in[1]({number});
        // The bits up to each place are counted by shifting the others out.
        const Expr up_to =
            binary(Op::shift_left, padded(in[2], {number}, word(0)), cast(DType::u32, word_bits - 1 - bit));
        return cast(DType::i64, number * word_bits) +
               cast(DType::i64, ir::reduce(Op::add, bit, cast(DType::i32, count_bits(up_to) <= rank)));
      });
}

Family selection_operators() {
  return {"Selection by value",
          {
              {"Compress", "tb", compress},
              {"NonMaxSuppression", "ff|iff", non_max_suppression,
               "Of equal scores the lower index comes first. Memory grows with the square of the boxes that must be "
               "looked at."},
              {"NonZero", "t", non_zero},
              {"Unique", "t", unique, "With an axis, every pair of slices is compared. NaNs count as one value."},
          }};
}

}  // namespace weft::onnx
