#pragma once

#include "onnx/context.h"

// Sequences whose length, or whose tensors' extents, are known only during a run. Appending to a `Pile` appends to its
// tensors, so a loop can do it in place.

namespace weft::onnx {

/// What the tensors of a pile have in common. An extent along a ragged axis means nothing.
struct ItemShape {
  DType type = DType::f32;
  ir::Shape shape;
  std::vector<size_t> ragged;
};

/// One for each part of a sequence, from that pile on.
std::vector<ItemShape> item_shapes(Context& context, const Value& sequence, size_t first_pile = 0);
/// One that suits them all. With `outside`, it uses none of the symbols that were made since then.
ItemShape common_item_shape(Context& context, const std::vector<ItemShape>& shapes,
                            const std::optional<Context::Checkpoint>& outside = std::nullopt);

/// A sequence from that pile on, as one. There may be nothing left of it.
Pile piled(Context& context, const Value& sequence, const ItemShape& shape, size_t first_pile = 0);
/// All of a sequence, which is not known to be empty.
Pile whole(Context& context, const Value& sequence);
Pile pile_of(Context& context, TensorId item);
/// What stands for a sequence's earlier tensors in a loop that only stacks its new ones. To read it is unsupported.
Pile unreadable_pile(size_t number);
Value followed_by(Context& context, Value sequence, Pile more);

ir::Expr length_of(Context& context, const Value& sequence);
TensorId item_of(Context& context, const Pile& pile, const ir::Expr& position);
/// From `first` to before `last`.
Pile part_of(Context& context, const Pile& pile, const ir::Expr& first, const ir::Expr& last);
/// As ConcatFromSequence.
TensorId joined(Context& context, const Pile& pile, int64_t axis, bool is_new_axis);

}  // namespace weft::onnx
