// Operators that choose elements by their values, so that the number of results is found during the run.

#include <ranges>

#include "ir/rewrite.h"
#include "onnx/operators/suppression.h"
#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

/// About how many flags one block of a `Compaction` takes, and the most blocks.
constexpr int64_t flags_in_part = 8192;
constexpr int64_t most_parts = 256;

TensorId flat(Context& c, TensorId x) { return merge_axes(c, x, 0, c[x].shape.size()); }

/// What an earlier node of this region found for the same flags. Exporters repeat a NonZero for each tensor that one
/// mask selects from, and their results should have one extent.
std::optional<TensorId> earlier_positions(Context& c, TensorId flags) {
  const graph::Graph& graph = c.graph();
  auto first = static_cast<graph::BlockId>(graph.controls.size());
  while (first > 0 && (graph.controls[first - 1].as<graph::Read>() || graph.controls[first - 1].as<graph::Assign>()))
    --first;
  for (const graph::Operator& op : std::views::reverse(graph.operators)) {
    if (op.block < first) break;
    if (op.as<graph::Compaction>() != nullptr && op.inputs[0] == flags) return op.output;
  }
  return std::nullopt;
}

Values non_zero(Context& c) {
  const Operand x = c.operand(0);
  const Operand positions = c.describe(true_positions(c, c.describe(c.cast(flat(c, x), DType::boolean))));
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
  if (const auto earlier = count ? std::nullopt : earlier_positions(context, flags)) return *earlier;
  const Expr& length = flags.shape[0];
  const int64_t planned = std::min(length->bounds.max, 4 * ir::value_of(length));
  const int64_t parts = std::clamp<int64_t>(planned / flags_in_part, 1, most_parts);
  const Expr size = ir::simplify(ir::ceil_div(length, parts));
  const Expr step = ir::range_variable("r", size);
  const TensorId counts =
      context.compute("count", DType::i32, {parts}, {flags}, [&](const Sources& in, const Indices& at) {
        return ir::reduce(Op::add, step, cast(DType::i32, padded(in[0], {at[0] * size + step}, ir::boolean(false))));
      });

  const auto find_count = [&] {
    const TensorId total = parts == 1 ? as_scalar(context, counts) : context.reduce(Op::add, counts, {0}, false);
    // Old exporters write a range as the NonZero of ones.
    if (is_known(context, flags)) {
      if (const auto known = context.constant_scalar(total)) return to_index(*known);
    }
    const int64_t typical = std::min<int64_t>(ir::value_of(length), 128);
    return context.read(total, {0, std::min(length->bounds.max, max_found_value)}, typical)[0];
  };
  const Expr found = count ? *count : find_count();
  if (found->bounds.max > 0 &&
      length->bounds.max > (is_known(context, flags) ? longest_known_row : longest_defined_row)) {
    return context.compaction(flags, counts, found);
  }
  // A flag lies before the one that is looked for if too few are true up to it.
  const Indices over = range_variables({length, length});
  const TensorId totals =
      context.compute("scan", DType::i32, {length}, {flags}, [&](const Sources& in, const Indices& at) {
        return ir::reduce(Op::add, over[0], cast(DType::i32, over[0] <= at[0] && in[0]({over[0]})));
      });
  return context.compute("positions", DType::i64, {found}, {totals}, [&](const Sources& in, const Indices& at) {
    return ir::reduce(Op::add, over[1], cast(DType::i64, to_index(in[0]({over[1]})) <= at[0]));
  });
}

Family selection_operators() {
  return {"Selection by value",
          {
              {"Compress", "tb", compress},
              {"NonMaxSuppression", "ff|iff", non_max_suppression, "Of equal scores the lower index comes first."},
              {"NonZero", "t", non_zero},
              {"Unique", "t", unique, "With an axis, every pair of slices is compared. NaNs count as one value."},
          }};
}

}  // namespace weft::onnx
