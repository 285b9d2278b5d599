// A scatter of a few updates is seen from its result: each element looks for those that aim at it. That fuses as a
// reduction does. More updates are a `graph::Scatter`.

#include "ir/rewrite.h"
#include "onnx/operators/slice_assignment.h"
#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

/// Up to this many updates in a row, an element looks at each. The import can evaluate that, so with known
/// operands it is done for more.
constexpr int64_t most_searched_updates = 16;
constexpr int64_t most_known_updates = 256;

/// Updates of [rows, count, width], each aimed by `targets` [rows, count] at a place in its row of the data
/// [rows, places, width]. A negative target aims at nothing.
struct Scatter {
  Operand data;
  Operand targets;
  Operand updates;

  DType sum_type() const { return data.type == DType::boolean ? DType::i32 : arithmetic_type(data.type); }
  Expr nothing(Op combine) const { return ir::constant(sum_type(), ir::identity_of(combine, sum_type())); }
  const Expr& count() const { return targets.shape[1]; }
};

/// Each element with the update that `last` [rows, places] names, if that is not negative.
TensorId apply_last(Context& c, const Scatter& scatter, TensorId last, TensorId updates, std::optional<Op> combine) {
  const Operand& data = scatter.data;
  return c.compute("scatter", data.type, data.shape, {data, last, updates}, [&](const Sources& in, const Indices& at) {
    const Expr winner = in[1](part(at, 0, 2));
    const Expr update = in[2](with(at, 1, clamp_index(to_index(winner), scatter.count())));
    const Expr old = cast(update->type, in[0](at));
    return select(winner < 0, old, combine ? binary(*combine, old, update) : update);
  });
}

TensorId by_search(Context& c, const Scatter& scatter, std::optional<Op> combine) {
  const auto& [data, targets, updates] = scatter;
  const Expr candidate = ir::range_variable("u", scatter.count());
  const auto hits = [&](const Sources& in, const Indices& at) {
    return ir::equal(in[0]({at[0], candidate}), cast(targets.type, at[1]));
  };
  if (combine) {
    return c.compute("scatter", data.type, data.shape, {targets, data, updates},
                     [&](const Sources& in, const Indices& at) {
                       const Expr update = cast(scatter.sum_type(), in[2](with(at, 1, candidate)));
                       const Expr term = select(hits(in, at), update, scatter.nothing(*combine));
                       return binary(*combine, cast(term->type, in[1](at)), ir::reduce(*combine, candidate, term));
                     });
  }
  const TensorId last = c.compute(
      "scatter_search", DType::i32, part(data.shape, 0, 2), {targets}, [&](const Sources& in, const Indices& at) {
        return ir::reduce(Op::max, candidate, select(hits(in, at), cast(DType::i32, candidate), -1));
      });
  return apply_last(c, scatter, last, updates, combine);
}

TensorId in_order(Context& c, const Scatter& scatter, std::optional<Op> combine) {
  if (scatter.targets.type != DType::i32)
    fail(ErrorKind::unsupported, "it has over {} places to scatter to", INT32_MAX);
  const DType type = scatter.data.type == DType::boolean ? DType::i32 : scatter.data.type;
  return c.cast(c.scatter({c.cast(scatter.data, type), c.cast(scatter.updates, type), scatter.targets}, {combine}),
                scatter.data.type);
}

std::string reduction_of(Context& c) { return c.choice("reduction", {"none", "add", "mul", "min", "max", "mean"}); }

/// `target` gives the place that an update aims at, from `indices` and its row and number.
TensorId scatter(Context& c, const Operand& data, TensorId indices, const Operand& updates,
                 const graph::Definition& target) {
  const std::string reduction = reduction_of(c);
  if (ir::element_count(updates.shape).as_integer() == 0) return data;
  // The bound of an extent from data says little, so such a one is checked on each run.
  const bool fits = data.shape[1]->bounds.max < INT32_MAX || is_found(c.graph(), data.shape[1]);
  if (fits) c.require(data.shape[1] < INT32_MAX, fmt::format("it has over {} places to scatter to", INT32_MAX));
  const DType type = fits ? DType::i32 : DType::i64;
  const Operand targets = c.describe(c.compute("targets", type, part(updates.shape, 0, 2), {indices}, target));
  const bool known = is_known(c, data) && is_known(c, indices) && is_known(c, updates);
  const bool few = updates.shape[1]->bounds.max <= (known || !fits ? most_known_updates : most_searched_updates);
  const auto apply = few || ir::element_count(data.shape)->bounds.max <= 0 ? by_search : in_order;
  if (reduction != "mean") return apply(c, {data, targets, updates}, ir::parse_op(reduction));
  const DType wide =
      is_float(data.type) ? arithmetic_type(data.type) : (is_unsigned(data.type) ? DType::u64 : DType::i64);
  const auto widened = [&](const Operand& x) { return c.describe(c.cast(x, wide)); };
  const auto ones = [&](const Operand& x) { return c.describe(filled(c, wide, with(x.shape, 2, 1), 1)); };
  const TensorId sums = apply(c, {widened(data), targets, widened(updates)}, Op::add);
  const TensorId counts = apply(c, {ones(data), targets, ones(updates)}, Op::add);
  return c.cast(c.binary(is_float(wide) ? Op::div : Op::floor_div, sums, counts), data.type);
}

/// The position that an index names, which may count from the end; -1 if that is outside the dimension.
Expr aim_of(const Expr& element, const Expr& extent) {
  const Expr index = cast(DType::i64, element);
  const Expr size = cast(DType::i64, extent);
  return select(index < -size || index >= size, -1, select(index < 0, index + size, index));
}

/// Whether the indices of a ScatterElements are broadcast along all the dimensions after `axis`, as exporters write
/// `index_add` and `x[i] = y`.
bool aims_whole_slices(Context& c, const Operand& data, const Operand& indices, size_t axis) {
  const auto& operators = c.graph().operators;
  const auto view = std::ranges::find(operators.rbegin(), operators.rend(), indices.id, &graph::Operator::output);
  if (axis + 1 == data.rank() || view == operators.rend() || !view->traits().view) return false;
  const auto varies = [&](const Expr& node) { return ir::axis_position(node).value_or(0) > axis; };
  return !ir::any_of(view->body, varies) && ir::provably_equal(without(indices.shape, axis), without(data.shape, axis));
}

}  // namespace

TensorId scatter_along(Context& context, const Operand& data, const Operand& indices, TensorId updates, size_t axis) {
  if (aims_whole_slices(context, data, indices, axis)) {
    const Shape slice = part(data.shape, axis + 1);
    const Shape leading = part(data.shape, 0, axis);
    const auto in_rows = [&](TensorId x, const Expr& length) {
      return context.describe(context.reshape(x, {ir::element_count(leading), length, ir::element_count(slice)}));
    };
    const TensorId result = scatter(context, in_rows(data, data.shape[axis]), indices,
                                    in_rows(updates, indices.shape[axis]), [&](const Sources& in, const Indices& at) {
                                      const Indices first =
                                          join(join(ir::unflatten(at[0], leading), {at[1]}), Indices(slice.size(), 0));
                                      return aim_of(padded(in[0], first, 0), data.shape[axis]);
                                    });
    return context.reshape(result, data.shape);
  }
  const Shape others = without(data.shape, axis);
  const Shape rows = {ir::element_count(others), indices.shape[axis]};
  const auto place = [&](const Indices& at) { return inserted(ir::unflatten(at[0], others), axis, at[1]); };
  // The indices may cover only the first rows.
  const TensorId lined_up =
      context.compute("rows", data.type, join(rows, {1}), {updates},
                      [&](const Sources& in, const Indices& at) { return padded(in[0], place(at), 0); });
  const size_t last = data.rank() - 1;
  const TensorId flat = context.reshape(move_axis(context, data, axis, last), {rows[0], data.shape[axis], 1});
  const TensorId result = scatter(
      context, context.describe(flat), indices, context.describe(lined_up), [&](const Sources& in, const Indices& at) {
        return select(ir::in_bounds(place(at), indices.shape), aim_of(in[0](place(at)), data.shape[axis]), -1);
      });
  return move_axis(context, context.reshape(result, join(others, {data.shape[axis]})), last, axis);
}

TensorId scatter_tuples(Context& context, const Operand& data, const Operand& indices, TensorId updates,
                        size_t length) {
  const Shape tuples = part(indices.shape, 0, indices.rank() - 1);
  const Shape slice = part(data.shape, length);
  context.require_shape(updates, join(tuples, slice));
  if (reduction_of(context) == "none") {
    if (const auto assigned = assign_slice(context, data, indices, updates)) return *assigned;
  }
  const auto as_row = [&](TensorId x, const Shape& leading) {
    return context.describe(context.reshape(x, {1, ir::element_count(leading), ir::element_count(slice)}));
  };
  const Operand flat = as_row(data, part(data.shape, 0, length));
  const TensorId result =
      scatter(context, flat, indices, as_row(updates, tuples), [&](const Sources& in, const Indices& at) {
        Expr target = ir::integer(0, DType::i64);
        Expr inside = ir::boolean(true);
        for (size_t i = 0; i < length; ++i) {
          const Expr position = aim_of(in[0](join(ir::unflatten(at[1], tuples), {i})), data.shape[i]);
          target = target * cast(DType::i64, data.shape[i]) + position;
          inside = inside && position >= 0;
        }
        return select(inside, target, -1);
      });
  return context.reshape(result, data.shape);
}

}  // namespace weft::onnx
