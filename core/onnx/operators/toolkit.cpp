#include "onnx/operators/toolkit.h"

#include <numbers>

namespace weft::onnx {
namespace {

auto place(const Shape& list, size_t position) {
  return list.begin() + static_cast<ptrdiff_t>(std::min(position, list.size()));
}

}  // namespace

Shape part(const Shape& list, size_t first, size_t last) {
  return {place(list, first), place(list, std::max(first, last))};
}

Shape join(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Shape with(Shape list, size_t position, const Expr& item) {
  list.at(position) = item;
  return list;
}

Shape without(Shape list, size_t position) {
  list.erase(place(list, position));
  return list;
}

Shape inserted(Shape list, size_t position, const Expr& item) {
  list.insert(place(list, position), item);
  return list;
}

std::vector<size_t> axis_range(size_t first, size_t last) {
  std::vector<size_t> axes;
  for (size_t axis = first; axis < last; ++axis) axes.push_back(axis);
  return axes;
}

Indices range_variables(const Shape& extents) {
  Indices variables;
  for (const Expr& extent : extents) variables.push_back(ir::range_variable("r", extent));
  return variables;
}

Expr like(const Expr& model, double value) { return ir::real(value, model->type); }

Expr to_index(const Expr& value) { return ir::cast(DType::index, value); }

Expr clamp(const Expr& value, const Expr& low, const Expr& high) { return ir::minimum(ir::maximum(value, low), high); }

Expr clamp_index(const Expr& position, const Expr& extent) { return ir::maximum(ir::minimum(position, extent - 1), 0); }

Expr wrap_index(const Expr& element, const Expr& extent) {
  const Expr position = clamp(to_index(element), -extent, extent - 1);
  return clamp_index(ir::select(position < 0, position + extent, position), extent);
}

Expr padded(const graph::Source& x, const Indices& indices, const Expr& otherwise) {
  return ir::select(ir::in_bounds(indices, x.shape), x(indices), otherwise);
}

Expr rounded_to(DType type, const Expr& value) { return ir::cast(arithmetic_type(type), ir::cast(type, value)); }

Expr is_nan(const Expr& value) { return is_float(value->type) ? ir::not_equal(value, value) : ir::boolean(false); }

Expr sigmoid(const Expr& x) { return 1 / (1 + unary(Op::exp, -x)); }

Expr gelu(const Expr& x, bool with_tanh) {
  using std::numbers::inv_sqrtpi;
  using std::numbers::sqrt2;
  const Expr step = with_tanh ? unary(Op::tanh, like(x, sqrt2 * inv_sqrtpi) * (x + like(x, 0.044715) * x * x * x))
                              : unary(Op::erf, x * like(x, 1 / sqrt2));
  return like(x, 0.5) * x * (1 + step);
}

TensorId scalar(Context& context, DType type, double value) {
  return context.constant(graph::Array::of(type, {}, {value}));
}

TensorId filled(Context& context, DType type, const Shape& shape, double value) {
  return context.broadcast(scalar(context, type, value), shape);
}

TensorId generate(Context& context, std::string label, DType type, const Shape& shape,
                  const std::function<Expr(const Indices&)>& element) {
  return context.compute(std::move(label), type, shape, {},
                         [&](const Sources&, const Indices& at) { return element(at); });
}

TensorId map(Context& context, std::string label, TensorId x, const std::function<Expr(const Expr&)>& function) {
  return context.elementwise(std::move(label), context[x].type, {x},
                             [&](const Elements& in) { return function(in[0]); });
}

TensorId scaled(Context& context, TensorId x, double factor) {
  if (factor == 1) return x;
  if (is_float(context[x].type) && !is_half(context[x].type)) {
    return context.binary(Op::mul, x, scalar(context, context[x].type, factor));
  }
  // A tensor of this type could not hold the factor.
  const DType type = is_half(context[x].type) ? DType::f32 : DType::f64;
  return map(context, "mul", x, [&](const Expr& value) { return ir::cast(type, value) * ir::real(factor, type); });
}

TensorId where(Context& context, TensorId condition, TensorId if_true, TensorId if_false) {
  return context.elementwise("where", context[if_true].type, {condition, if_true, if_false},
                             [](const Elements& in) { return ir::select(in[0], in[1], in[2]); });
}

TensorId unsqueeze(Context& context, TensorId x, size_t axis) {
  return context.reshape(x, inserted(context[x].shape, axis, 1));
}

TensorId pick(Context& context, TensorId x, size_t axis, const Expr& position) {
  const Shape shape = without(context[x].shape, axis);
  if (context[x].shape[axis].as_integer() == 1) return context.reshape(x, shape);
  return context.index_map("slice", x, shape, inserted(ir::axes_of(shape), axis, position));
}

TensorId merge_axes(Context& context, TensorId x, size_t first, size_t last) {
  const Shape shape = context[x].shape;
  const Shape front = join(part(shape, 0, first), {ir::element_count(part(shape, first, last))});
  return context.reshape(x, join(front, part(shape, last)));
}

TensorId move_axis(Context& context, TensorId x, size_t from, size_t to) {
  std::vector<size_t> order = axis_range(0, context[x].shape.size());
  std::erase(order, from);
  order.insert(order.begin() + static_cast<ptrdiff_t>(to), from);
  return context.transpose(x, order);
}

TensorId split_heads(Context& context, TensorId x, int64_t heads) {
  const Shape shape = context[x].shape;
  Context::check(heads > 0 && heads < (1 << 24), "it has {} heads", heads);
  return context.transpose(context.reshape(x, {shape.at(0), shape.at(1), heads, shape.at(2) / heads}), {0, 2, 1, 3});
}

TensorId merge_heads(Context& context, TensorId x) {
  return merge_axes(context, context.transpose(x, {0, 2, 1, 3}), 2, 4);
}

TensorId stack(Context& context, std::vector<TensorId> tensors, size_t axis) {
  for (TensorId& tensor : tensors) tensor = unsqueeze(context, tensor, axis);
  return context.concat(std::move(tensors), axis);
}

std::vector<TensorId> split(Context& context, TensorId x, size_t axis, const Shape& sizes) {
  Expr total = 0;
  for (const Expr& size : sizes) {
    context.require(size >= 0 && size <= context[x].shape[axis], "the size of a part is outside the dimension");
    total = total + size;
  }
  context.require(ir::equal(total, context[x].shape[axis]), "the sizes of the parts do not add up to the dimension");
  std::vector<TensorId> parts;
  Expr start = 0;
  for (const Expr& size : sizes) {
    parts.push_back(context.slice(x, axis, start, size));
    start = start + size;
  }
  return parts;
}

TensorId along_axis(Context& context, TensorId vector, const Operand& x, size_t axis) {
  context.require_shape(vector, {x.shape[axis]});
  return context.reshape(vector, with(Shape(x.rank() - axis, 1), 0, x.shape[axis]));
}

TensorId as_scalar(Context& context, TensorId x) { return context.reshape(x, {}); }

TensorId add_channel_bias(Context& context, TensorId result, size_t bias) {
  if (!context.has(bias)) return result;
  return context.binary(Op::add, result, along_axis(context, context.operand(bias), context.describe(result), 1));
}

}  // namespace weft::onnx
