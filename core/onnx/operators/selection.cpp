// Operators that choose elements by their values, so that the number of results is found during the run.

#include <ranges>

#include "ir/rewrite.h"
#include "onnx/control_flow.h"
#include "onnx/operators/suppression.h"
#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

/// About how many flags one block of a `Compaction` takes, and the most blocks.
constexpr int64_t flags_in_part = 8192;
constexpr int64_t most_parts = 256;
/// Up to this many slices, comparing each pair is faster than a sort for each of their elements.
constexpr int64_t most_compared_slices = 256;
/// About how many nodes one such sort would be.
constexpr int64_t nodes_in_a_sort = 12;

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

TensorId take(Context& c, TensorId x, TensorId positions) { return gather(c, c.describe(x), c.describe(positions), 0); }

/// Each slice along the first dimension as a row of integers, which sort as its elements do.
TensorId slice_keys(Context& c, const Operand& slices) {
  const Operand rows = c.describe(merge_axes(c, slices, 1, slices.rank()));
  const DType type = !is_float(rows.type) && rows.type != DType::boolean
                         ? rows.type
                         : (rows.type == DType::f64 ? DType::i64 : DType::i32);
  return c.elementwise("sort_key", type, {rows}, [](const Elements& in) { return sort_key(in[0]); });
}

/// For each row, how many are less, first element first.
TensorId row_ranks(Context& c, const Operand& keys) {
  const Indices over = range_variables(keys.shape);
  return c.compute("rank", DType::i32, {keys.shape[0]}, {keys}, [&](const Sources& in, const Indices& at) {
    // Twice the first place where they differ, plus 1 unless the other slice is the less there.
    const Expr own = in[0]({at[0], over[1]});
    const Expr other = in[0](over);
    const Expr place = cast(DType::i64, over[1] * 2) + cast(DType::i64, other > own);
    const Expr first =
        ir::reduce(Op::min, over[1], select(ir::equal(own, other), ir::integer(INT64_MAX, DType::i64), place));
    return ir::reduce(Op::add, over[0], cast(DType::i32, ir::equal(first % 2, 0)));
  });
}

/// The positions of the rows in their order. Equal rows keep theirs.
TensorId row_order(Context& c, const Operand& keys) {
  const Expr& length = keys.shape[0];
  const Expr& width = keys.shape[1];
  const auto order_of = [&](TensorId column) {
    return flat(c, sort_rows(c, c.describe(c.reshape(column, {1, length})), length).positions);
  };
  if (width.as_integer() == 1) return order_of(keys);
  if (length->bounds.max <= (is_known(c, keys) ? longest_known_row : most_compared_slices)) {
    return order_of(row_ranks(c, keys));
  }
  // A stable sort by each column in turn, from the last.
  const TensorId unsorted = generate(c, "range", DType::i32, {length}, [](const Indices& at) { return at[0]; });
  const auto sort_by_column = [&](const Expr& step, const Tensors& order) {
    return Iteration{{take(c, order[0], order_of(take(c, pick(c, keys, 1, width - 1 - step), order[0])))}};
  };
  return repeat(c, width, nodes_in_a_sort, {unsorted}, sort_by_column).carried[0];
}

/// For each flag, how many of those up to it are true, less one.
TensorId last_true(Context& c, TensorId flags) {
  const Shape shape = c[flags].shape;
  if (shape[0]->bounds.max <= 0) return filled(c, DType::i64, shape, 0);
  const TensorId totals = c.scan(c.reshape(c.cast(flags, DType::i32), {1, shape[0], 1}), Op::add);
  return c.elementwise("sub", DType::i64, {flat(c, totals)}, [](const Elements& in) { return in[0] - 1; });
}

/// The distinct rows of a matrix.
struct Distinct {
  TensorId firsts;   ///< Where each first occurs.
  TensorId inverse;  ///< For each row, which it is.
  TensorId counts;
};

/// In the order of their values.
Distinct find_distinct(Context& c, const Operand& keys) {
  const Expr& length = keys.shape[0];
  const TensorId order = row_order(c, keys);
  const Expr column = ir::range_variable("r", keys.shape[1]);
  const TensorId is_new = c.compute(
      "not_equal", DType::boolean, {length}, {take(c, keys, order)}, [&](const Sources& in, const Indices& at) {
        const Expr differs = ir::not_equal(in[0]({at[0], column}), in[0]({ir::maximum(at[0] - 1, 0), column}));
        return at[0] < 1 || ir::reduce(Op::max, column, cast(DType::i32, differs)) > 0;
      });
  const Operand starts = c.describe(true_positions(c, c.describe(is_new)));
  const auto run_length = [&](const Sources& in, const Indices& at) {
    return padded(in[0], {at[0] + 1}, cast(DType::i64, length)) - in[0](at);
  };
  const Operand blank = c.describe(filled(c, DType::i64, {length}, 0));
  return {c.cast(take(c, order, starts), DType::i64),
          scatter_along(c, blank, c.describe(order), last_true(c, is_new), 0),
          c.compute("sub", DType::i64, starts.shape, {starts}, run_length)};
}

/// The same in the order in which they first occur.
Distinct as_they_occur(Context& c, const Distinct& sorted) {
  const TensorId own_first = take(c, sorted.firsts, sorted.inverse);
  const TensorId is_first =
      c.compute("equal", DType::boolean, c[own_first].shape, {own_first},
                [](const Sources& in, const Indices& at) { return ir::equal(in[0](at), cast(DType::i64, at[0])); });
  const Expr count = c[sorted.firsts].shape[0];
  const TensorId firsts = true_positions(c, c.describe(is_first), count);
  return {firsts, take(c, last_true(c, is_first), own_first), take(c, sorted.counts, take(c, sorted.inverse, firsts))};
}

Values unique(Context& c) {
  const auto* given = c.attribute<int64_t>("axis");
  const Operand x = c.describe(given != nullptr ? c.operand(0).id : flat(c, c.operand(0)));
  const size_t axis = Context::axis(given != nullptr ? *given : 0, x.rank());
  Distinct distinct = find_distinct(c, c.describe(slice_keys(c, c.describe(move_axis(c, x, axis, 0)))));
  if (!c.flag("sorted", true)) distinct = as_they_occur(c, distinct);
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
              {"Unique", "t", unique, "NaNs count as one value."},
          }};
}

}  // namespace weft::onnx
