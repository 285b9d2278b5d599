#pragma once

#include <algorithm>

#include "ir/shape.h"
#include "ir/simplify.h"
#include "onnx/context.h"
#include "onnx/limits.h"
#include "onnx/registry.h"

// The vocabulary that the lowerings share.

namespace weft::onnx {

using ir::Expr;
using ir::Indices;
using ir::Op;
using ir::Shape;
using Sources = std::vector<graph::Source>;
using Elements = std::vector<Expr>;

// Lists of extents or indices.

/// From `first` to before `last`, or to the end.
Shape part(const Shape& list, size_t first, size_t last = SIZE_MAX);
Shape join(Shape front, const Shape& back);
Shape with(Shape list, size_t position, const Expr& item);
Shape without(Shape list, size_t position);
Shape inserted(Shape list, size_t position, const Expr& item);
/// The numbers from `first` to before `last`.
std::vector<size_t> axis_range(size_t first, size_t last);
/// A variable of a reduction for each extent.
Indices range_variables(const Shape& extents);

// Expressions.

/// A constant of the type of `model`.
Expr like(const Expr& model, double value);
Expr to_index(const Expr& value);
Expr clamp(const Expr& value, const Expr& low, const Expr& high);
/// The nearest position inside a dimension.
Expr clamp_index(const Expr& position, const Expr& extent);
/// The position that an element of an index tensor names: from the end if it is negative, and never outside.
Expr wrap_index(const Expr& element, const Expr& extent);
/// `x` at `indices` where those are inside it, else `otherwise`.
Expr padded(const graph::Source& x, const Indices& indices, const Expr& otherwise);
/// The value as a tensor of `type` would hold it, in that type's arithmetic type.
Expr rounded_to(DType type, const Expr& value);
Expr is_nan(const Expr& value);
Expr sigmoid(const Expr& x);
Expr gelu(const Expr& x, bool with_tanh);
/// Keys' kernel for cubic interpolation.
Expr cubic_weight(const Expr& distance, double coefficient);

// Tensors.

TensorId scalar(Context& context, DType type, double value);
TensorId filled(Context& context, DType type, const Shape& shape, double value);
/// A tensor of positions alone.
TensorId generate(Context& context, std::string label, DType type, const Shape& shape,
                  const std::function<Expr(const Indices&)>& element);
/// A function of each element.
TensorId map(Context& context, std::string label, TensorId x, const std::function<Expr(const Expr&)>& function);
TensorId scaled(Context& context, TensorId x, double factor);
TensorId where(Context& context, TensorId condition, TensorId if_true, TensorId if_false);
TensorId unsqueeze(Context& context, TensorId x, size_t axis);
/// The slice at `position`, less that axis.
TensorId pick(Context& context, TensorId x, size_t axis, const Expr& position);
/// The dimensions of `x` from `first` to before `last` as one.
TensorId merge_axes(Context& context, TensorId x, size_t first, size_t last);
TensorId move_axis(Context& context, TensorId x, size_t from, size_t to);
/// [batch, sequence, heads * size] as [batch, heads, sequence, size], and back.
TensorId split_heads(Context& context, TensorId x, int64_t heads);
TensorId merge_heads(Context& context, TensorId x);
TensorId stack(Context& context, std::vector<TensorId> tensors, size_t axis);
/// Consecutive slices along `axis`.
std::vector<TensorId> split(Context& context, TensorId x, size_t axis, const Shape& sizes);
/// A vector with an element for each position along `axis` of `x`, shaped so that it broadcasts to `x`.
TensorId along_axis(Context& context, TensorId vector, const Operand& x, size_t axis);
/// A tensor of one element, without its dimensions.
TensorId as_scalar(Context& context, TensorId x);
/// `result` plus the optional input `bias`, which has an element for each channel.
TensorId add_channel_bias(Context& context, TensorId result, size_t bias);

// Sorting.

/// A row of up to this many elements is sorted or scanned by a compute definition, in quadratic time. An input that is
/// fixed at compile time has no more.
inline constexpr int64_t longest_defined_row = 64;
/// The same for a tensor that `is_known`: the import can evaluate a definition, and cannot run a procedure.
inline constexpr int64_t longest_known_row = 4096;
/// Whether its shape is fixed, and its values follow from constants and shapes.
bool is_known(Context& context, TensorId x);

/// For how many of the positions from 0 on `holds` is true, in i32, by a search. It must be true up to some count of
/// at most `most`, and false for every position after that.
Expr count_leading(int64_t most, const std::function<Expr(const Expr& position)>& holds);

/// An integer that sorts as the element does, with NaN above everything.
Expr sort_key(const Expr& element);

struct Sorted {
  TensorId keys = -1;
  TensorId positions = -1;  ///< Where each was in its row, in i32.
};
/// The least `count` of each row of a matrix of integers, in order. Equal keys keep their order.
Sorted sort_rows(Context& context, const Operand& keys, const Expr& count);

/// Where a vector of booleans is true, in order, in i64. Unless it is given, their number is found during the run.
TensorId true_positions(Context& context, const Operand& flags, const std::optional<Expr>& count = std::nullopt);

// Lowerings that other families build on.

TensorId gather(Context& context, const Operand& data, const Operand& indices, size_t axis);
/// ScatterElements, and ScatterND with tuples of `length`. The node's `reduction` applies.
TensorId scatter_along(Context& context, const Operand& data, const Operand& indices, TensorId updates, size_t axis);
TensorId scatter_tuples(Context& context, const Operand& data, const Operand& indices, TensorId updates, size_t length);
/// The scale and the optional zero point serve the whole of `x`, or each position along `axis`, or broadcast to it.
TensorId dequantise(Context& context, const Operand& x, const Operand& scale, const Value& zero_point, int64_t axis);
/// `x` as DynamicQuantizeLinear leaves it, and back in f32.
TensorId through_bytes(Context& context, TensorId x);
/// NumPy's matmul, which also takes vectors.
TensorId product(Context& context, const Operand& a, const Operand& b);
/// Where the least or greatest element lies along `axis`, which is kept. A NaN is the extreme, as in NumPy.
TensorId find_extreme(Context& context, Op combine, const Operand& x, size_t axis, bool last);
TensorId log_softmax(Context& context, const Operand& x, size_t axis);
/// Multiplies by the attribute `scale`, or without one by the inverse root of a head's `size`.
TensorId scaled_for_attention(Context& context, TensorId x, const Expr& size);
/// Averages as the node's attributes say. If padding counts, so may the cells beyond it that `ceil_mode` adds.
TensorId average_pool(Context& context, const Operand& x, bool count_overhang);
/// Convolves as the node's attributes say.
TensorId convolve(Context& context, const Operand& x, const Operand& weight);

/// A function of one float with up to two parameters, which is an operator and also a recurrent layer's choice.
struct Activation {
  std::string_view type;
  std::string_view label;
  Expr (*formula)(const Expr& x, const Expr& first, const Expr& second) = nullptr;
  std::array<std::string_view, 2> parameters;
  std::array<double, 2> defaults = {};
};
/// In any letter case.
const Activation* find_activation(std::string_view type);
TensorId activate(Context& context, const Activation& activation, TensorId x, std::array<double, 2> parameters);

}  // namespace weft::onnx
