#include "onnx/operators/piles.h"

#include <span>

#include "ir/print.h"
#include "onnx/control_flow.h"
#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

using Axes = std::vector<size_t>;

/// Where kernels are tuned for an extent of one tensor.
constexpr int64_t usual_extent = 32;

bool contains(const Axes& axes, size_t axis) { return std::ranges::count(axes, axis) > 0; }

Operand rows_of(Context& c, const Pile& pile) {
  if (pile.rows < 0) fail(ErrorKind::unsupported, "it reads a sequence that its loop only stacks");
  return c.describe(pile.rows);
}

size_t rank_of(Context& c, const Pile& pile) { return rows_of(c, pile).rank() - 1 + pile.ragged.size(); }

Expr count_of(Context& c, const Pile& pile) {
  return pile.ragged.empty() ? rows_of(c, pile).shape[0] : c[pile.extents].shape[0];
}

/// A tensor's axes, in the order in which a pile keeps them.
Axes kept_order(Axes ragged, size_t rank) {
  for (size_t axis = 0; axis < rank; ++axis) {
    if (!contains(ragged, axis)) ragged.push_back(axis);
  }
  return ragged;
}

/// `rows` with its first dimension split into `front` and then the ragged extents, and the tensors' axes in order.
TensorId unfolded(Context& c, TensorId rows, const Axes& ragged, const Shape& front, const Shape& extents) {
  const Shape shape = join(join(front, extents), part(c[rows].shape, 1));
  const Axes kept = kept_order(ragged, shape.size() - front.size());
  Axes order = axis_range(0, shape.size());
  for (size_t i = 0; i < kept.size(); ++i) order[front.size() + kept[i]] = front.size() + i;
  return c.transpose(c.reshape(rows, shape), order);
}

/// The same tensors, with the further ragged axes of `ragged`.
Pile widened(Context& c, Pile pile, const Axes& ragged) {
  for (const size_t axis : std::span(ragged).subspan(pile.ragged.size())) {
    const Axes kept = kept_order(pile.ragged, rank_of(c, pile));
    const size_t place = std::ranges::find(kept, axis) - kept.begin() - pile.ragged.size() + 1;
    const Expr extent = c[pile.rows].shape[place];
    const TensorId column =
        generate(c, "extents", DType::i64, {count_of(c, pile), 1}, [&](const Indices&) { return Expr(extent); });
    pile.extents = pile.ragged.empty() ? column : c.concat({pile.extents, column}, 1);
    pile.rows = merge_axes(c, move_axis(c, pile.rows, place, 1), 0, 2);
    pile.ragged.push_back(axis);
  }
  return pile;
}

/// The rows of the tensors before `position`, from a pile's extents.
Expr rows_before(const graph::Source& extents, const Expr& position) {
  const Expr item = ir::range_variable("r", extents.shape[0]);
  Expr rows = extents({item, 0});
  for (int64_t i = 1; i < extents.shape[1]->bounds.max; ++i) rows = rows * extents({item, i});
  return ir::reduce(Op::add, item, select(item < position, rows, like(rows, 0)));
}

/// Reads numbers that follow from a pile's extents, all at once.
Shape read_from_extents(Context& c, const Pile& pile, const std::function<Shape(const graph::Source&)>& numbers) {
  const Shape all = numbers({0, DType::i64, c[pile.extents].shape});
  const TensorId list =
      c.compute("extents", DType::i64, {all.size()}, {pile.extents}, [&](const Sources&, const Indices& at) {
        Expr value = all[0];
        for (size_t i = 1; i < all.size(); ++i) value = select(ir::equal(at[0], i), all[i], value);
        return value;
      });
  return c.read(list, {0, max_found_extent}, usual_extent);
}

/// The ragged extents that all the tensors must share. For `summed`, it is the sum of theirs.
Shape shared_extents(Context& c, const Pile& pile, std::optional<size_t> summed) {
  const Shape found = read_from_extents(c, pile, [&](const graph::Source& extents) {
    const Expr item = ir::range_variable("r", extents.shape[0]);
    Expr differs = ir::boolean(false);
    Shape numbers;
    for (size_t i = 0; i < pile.ragged.size(); ++i) {
      const bool sums = pile.ragged[i] == summed;
      numbers.push_back(sums ? ir::reduce(Op::add, item, extents({item, i}))
                             : padded(extents, {0, i}, ir::integer(0, DType::i64)));
      if (!sums) differs = differs || ir::not_equal(extents({item, i}), extents({0, i}));
    }
    return join(numbers, {ir::reduce(Op::add, item, cast(DType::i64, differs))});
  });
  c.require(ir::equal(found.back(), 0), "the tensors of its sequence differ in shape");
  return part(found, 0, pile.ragged.size());
}

/// Joins the tensors along one of several ragged axes.
TensorId interleaved(Context& c, const Pile& pile, size_t axis) {
  const Shape extents = shared_extents(c, pile, axis);
  const size_t column = std::ranges::find(pile.ragged, axis) - pile.ragged.begin();
  if (column == 0) return unfolded(c, pile.rows, pile.ragged, {}, extents);

  const Expr count = count_of(c, pile);
  const TensorId sizes = c.reshape(pick(c, pile.extents, 1, column), {1, count, 1});
  const TensorId ends = c.scan(sizes, Op::add);
  const TensorId owners =
      c.compute("search", DType::i32, {extents[column]}, {ends}, [&](const Sources& in, const Indices& at) {
        return count_leading(count->bounds.max, [&](const Expr& i) {
          return select(i < count, to_index(in[0]({0, i, 0})) <= at[0], ir::boolean(false));
        });
      });
  const Operand rows = rows_of(c, pile);
  const auto element = [&](const Sources& in, const Indices& at) {
    const Expr owner = clamp_index(to_index(in[1]({at[column]})), count);
    const Expr size = clamp(to_index(in[2]({0, owner, 0})), 0, extents[column]);
    const Expr first = clamp(to_index(in[3]({0, owner, 0})), 0, extents[column]) - size;
    Expr row = 0;
    for (size_t i = 0; i < extents.size(); ++i) {
      row = i == column ? row * size + at[i] - first : row * extents[i] + at[i];
    }
    row = row + first * ir::element_count(without(extents, column));
    return in[0](join({clamp_index(row, rows.shape[0])}, part(at, extents.size())));
  };
  const TensorId all =
      c.compute("concat", rows.type, join(extents, part(rows.shape, 1)), {rows, owners, sizes, ends}, element);
  return unfolded(c, merge_axes(c, all, 0, extents.size()), pile.ragged, {}, extents);
}

}  // namespace

std::vector<ItemShape> item_shapes(Context& context, const Value& sequence, size_t first_pile) {
  std::vector<ItemShape> shapes;
  for (const Pile& pile : std::span(sequence.piles).subspan(first_pile)) {
    const Operand rows = rows_of(context, pile);
    const Axes kept = kept_order(pile.ragged, rank_of(context, pile));
    Shape shape(kept.size(), 0);
    for (size_t i = 1; i < rows.rank(); ++i) shape[kept[pile.ragged.size() + i - 1]] = rows.shape[i];
    shapes.push_back({rows.type, shape, pile.ragged});
  }
  for (const TensorId item : sequence.items) shapes.push_back({context[item].type, context[item].shape});
  return shapes;
}

ItemShape common_item_shape(Context& context, const std::vector<ItemShape>& shapes,
                            const std::optional<Context::Checkpoint>& outside) {
  const ItemShape& most = *std::ranges::max_element(shapes, {}, [](const auto& each) { return each.ragged.size(); });
  ItemShape common = most;
  for (const ItemShape& other : shapes) {
    Context::check(other.type == most.type, "a sequence holds {} and {}", name_of(most.type), name_of(other.type));
    if (other.shape.size() != most.shape.size()) {
      fail(ErrorKind::unsupported, "a sequence holds tensors of rank {} and {}, so its length must be fixed",
           most.shape.size(), other.shape.size());
    }
    if (!std::equal(other.ragged.begin(), other.ragged.end(), most.ragged.begin())) {
      fail(ErrorKind::unsupported, "the parts of a sequence vary along different axes, so its length must be fixed");
    }
  }
  for (size_t axis = 0; axis < common.shape.size(); ++axis) {
    const Expr& extent = common.shape[axis];
    const auto agrees = [&](const ItemShape& other) { return ir::provably_equal(other.shape[axis], extent); };
    if (contains(common.ragged, axis)) continue;
    if (!std::ranges::all_of(shapes, agrees) || (outside && !is_from_outside(context, extent, *outside))) {
      common.ragged.push_back(axis);
    }
  }
  return common;
}

Pile piled(Context& context, const Value& sequence, const ItemShape& shape, size_t first_pile) {
  std::vector<Pile> parts(sequence.piles.begin() + static_cast<ptrdiff_t>(first_pile), sequence.piles.end());
  for (const TensorId item : sequence.items) parts.push_back(pile_of(context, item));
  if (parts.empty()) {
    Shape none = shape.shape;
    for (const size_t axis : shape.ragged) none[axis] = 1;
    parts.push_back({filled(context, shape.type, inserted(none, 0, 0), 0)});
  }
  Tensors rows;
  Tensors extents;
  for (const Pile& each : parts) {
    const Pile wide = widened(context, each, shape.ragged);
    rows.push_back(wide.rows);
    extents.push_back(wide.extents);
  }
  return {context.concat(rows, 0), shape.ragged, shape.ragged.empty() ? -1 : context.concat(extents, 0)};
}

Pile whole(Context& context, const Value& sequence) {
  const std::vector<ItemShape> shapes = item_shapes(context, sequence);
  Context::check(!shapes.empty(), "its sequence is empty");
  return piled(context, sequence, common_item_shape(context, shapes));
}

Pile pile_of(Context& context, TensorId item) { return {unsqueeze(context, item, 0)}; }

Pile unreadable_pile(size_t number) { return {-2 - static_cast<TensorId>(number)}; }

Value followed_by(Context& context, Value sequence, Pile more) {
  for (const TensorId item : sequence.items) sequence.piles.push_back(pile_of(context, item));
  sequence.items.clear();
  sequence.piles.push_back(std::move(more));
  return sequence;
}

Expr length_of(Context& context, const Value& sequence) {
  Expr length = sequence.items.size();
  for (const Pile& pile : sequence.piles) length = length + count_of(context, pile);
  return ir::simplify(length);
}

TensorId item_of(Context& context, const Pile& pile, const Expr& position) {
  if (pile.ragged.empty()) return pick(context, rows_of(context, pile), 0, position);
  const Shape found = read_from_extents(context, pile, [&](const graph::Source& extents) {
    Shape numbers = {rows_before(extents, position)};
    for (size_t i = 0; i < pile.ragged.size(); ++i) numbers.push_back(extents({position, i}));
    return numbers;
  });
  const Shape extents = part(found, 1);
  return unfolded(context, context.slice(pile.rows, 0, found[0], ir::element_count(extents)), pile.ragged, {}, extents);
}

Pile part_of(Context& context, const Pile& pile, const Expr& first, const Expr& last) {
  const Expr count = ir::maximum(last - first, 0);
  if (pile.ragged.empty()) return {context.slice(rows_of(context, pile), 0, first, count)};
  const Shape found = read_from_extents(context, pile, [&](const graph::Source& extents) {
    return Shape{rows_before(extents, first), rows_before(extents, last) - rows_before(extents, first)};
  });
  return {context.slice(pile.rows, 0, found[0], found[1]), pile.ragged, context.slice(pile.extents, 0, first, count)};
}

TensorId joined(Context& context, const Pile& pile, int64_t axis, bool is_new_axis) {
  const size_t place = Context::axis(axis, rank_of(context, pile) + (is_new_axis ? 1 : 0));
  if (!is_new_axis && contains(pile.ragged, place)) {
    return pile.ragged.size() == 1 ? move_axis(context, pile.rows, 0, place) : interleaved(context, pile, place);
  }
  const TensorId all = pile.ragged.empty() ? pile.rows
                                           : unfolded(context, pile.rows, pile.ragged, {count_of(context, pile)},
                                                      shared_extents(context, pile, std::nullopt));
  const TensorId moved = move_axis(context, all, 0, place);
  return is_new_axis ? moved : merge_axes(context, moved, place, place + 2);
}

}  // namespace weft::onnx
