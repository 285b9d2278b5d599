// Operators that make a tensor from attributes and shapes.

#include <algorithm>
#include <cmath>

#include "ir/print.h"
#include "ir/rewrite.h"
#include "onnx/operators/extents.h"
#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

Values constant(Context& c) {
  for (const char* name : {"value", "sparse_value"}) {
    if (const auto* tensor = c.attribute<StoredTensor>(name)) return {c.stored(*tensor)};
  }
  if (const auto* value = c.attribute<double>("value_float")) return {scalar(c, DType::f32, *value)};
  if (const auto* value = c.attribute<int64_t>("value_int")) return {c.literal(DType::i64, {}, {*value})};
  if (const auto* list = c.attribute<std::vector<double>>("value_floats")) {
    return {c.constant(graph::Array::of(DType::f32, {std::ssize(*list)}, *list))};
  }
  if (const auto* list = c.attribute<std::vector<int64_t>>("value_ints")) {
    return {c.literal(DType::i64, {list->size()}, ir::make_shape(*list))};
  }
  Context::check(!c.node().attributes.empty(), "it has no value");
  fail(ErrorKind::unsupported, "Weft has no type string");
}

Values constant_of_shape(Context& c) {
  const auto* value = c.attribute<StoredTensor>("value");
  const Value element = value != nullptr ? c.stored(*value) : scalar(c, DType::f32, 0);
  return {Value(c.broadcast(as_scalar(c, element.tensor), checked_extents(c, c.operand(0))), element.narrow)};
}

TensorId shape_literal(Context& c, const Shape& shape, const Shape& extents) {
  const TensorId tensor = c.literal(DType::i64, shape, extents);
  c.known().mark_as_shape(tensor);
  return tensor;
}

Values shape_of(Context& c) {
  const Shape shape = c.operand(0).shape;
  const int64_t rank = std::ssize(shape);
  const auto position = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  const Shape extents = part(shape, position(c.integer("start", 0)), position(c.integer("end", rank)));
  return {shape_literal(c, {extents.size()}, extents)};
}

Values size(Context& c) { return {shape_literal(c, {}, {ir::element_count(c.operand(0).shape)})}; }

/// The length of a range of integers, whose span may not fit in their type.
Expr range_length(const Expr& start, const Expr& limit, const Expr& step) {
  const auto fixed = ir::fixed_extents({start, limit, step});
  if (!fixed) {
    const auto near = [](const Expr& value) {
      return value->bounds.min > -far * 4096 && value->bounds.max < far * 4096;
    };
    if (!near(start) || !near(limit))
      fail(ErrorKind::unsupported, "its ends are too far apart: fix the size of its dimensions");
    const Expr stride = step.as_integer() ? std::clamp(*step.as_integer(), -far * 8192, far * 8192) : step;
    return select(stride > 0, ir::ceil_div(limit - start, stride), ir::ceil_div(start - limit, -stride));
  }
  const bool rises = (*fixed)[2] > 0;
  const int64_t low = (*fixed)[rises ? 0 : 1];
  const int64_t high = (*fixed)[rises ? 1 : 0];
  if (high <= low) return 0;
  const auto stride = static_cast<uint64_t>((*fixed)[2]);
  const uint64_t last = (static_cast<uint64_t>(high) - static_cast<uint64_t>(low) - 1) / (rises ? stride : -stride);
  Context::check(last < far, "its result is too large");
  return last + 1;
}

/// The device computes its length, so its ends may be any numbers.
TensorId range_from_data(Context& c, DType type) {
  std::vector<TensorId> given = c.operands();
  for (TensorId& input : given) input = as_scalar(c, input);
  const TensorId length = c.elementwise("length", DType::i64, given, [&](const Elements& in) {
    if (is_float(type))
      return cast(DType::i64, unary(Op::ceil, cast(DType::f64, in[1] - in[0]) / cast(DType::f64, in[2])));
    return -binary(Op::floor_div, cast(DType::i64, in[0]) - cast(DType::i64, in[1]), cast(DType::i64, in[2]));
  });
  const auto elements = [](const Sources& in, const Indices& at) {
    return in[0]({}) + cast(in[0]({})->type, at[0]) * in[1]({});
  };
  if (const auto step = c.constant_scalar(given[2])) {
    Context::check(step->as_integer() != 0 && step->as_real() != 0.0, "its step is zero");
    const TensorId size = map(c, "max", length, [](const Expr& x) { return ir::maximum(x, 0); });
    return c.compute("range", type, c.read(size, {0, max_found_extent}, 128), {given[0], given[2]}, elements);
  }
  const Shape found = {c.new_symbol({0, max_found_extent}, 128), c.new_symbol({0, 1}, 1)};
  const TensorId size = c.compute("max", DType::i64, {2}, {length, given[2]}, [](const Sources& in, const Indices& at) {
    const Expr moves = ir::not_equal(in[1]({}), like(in[1]({}), 0));
    return select(at[0] < 1 && moves, ir::maximum(in[0]({}), 0), cast(DType::i64, moves));
  });
  c.control(graph::Read{size, found});
  c.require(found[1] > 0, "its step is zero");
  return c.compute("range", type, {found[0]}, {given[0], given[2]}, elements);
}

Values range(Context& c) {
  c.ignore({"stash_type"});  // 16-bit floats are computed in f32 anyway.
  const DType type = c.operand(0).type;
  const auto is_known = [&](size_t input) { return c.known().is_known(c.operand(input)); };
  if (!is_known(0) || !is_known(2) || (is_float(type) && !is_known(1))) return {range_from_data(c, type)};
  Elements given;
  for (const TensorId input : c.operands()) {
    const TensorId value = as_scalar(c, input);
    given.push_back(is_float(type) ? c.elements_of(value)[0] : c.extents_of(value)[0]);
  }
  Expr start = given[0];
  Expr step = given[2];
  Context::check(step.as_integer() != 0 && step.as_real() != 0.0, "its step is zero");
  if (!is_float(type)) c.require(ir::not_equal(step, 0), "its step is zero");
  std::optional<Expr> count;
  if (is_float(type)) {
    count = as_extent(cast(DType::i64, unary(Op::ceil, cast(DType::f64, given[1] - start) / cast(DType::f64, step))));
  } else {
    count = range_length(start, given[1], step);
    // `index` arithmetic, which the simplifier follows into gathers, is for positions and not for any integer.
    const auto small = [](const Expr& value) {
      return value->bounds.min > INT32_MIN / 2 && value->bounds.max < INT32_MAX / 2;
    };
    if (!std::ranges::all_of(given, small)) {
      start = cast(type, start);
      step = cast(type, step);
    }
  }
  if (!count) return {range_from_data(c, type)};
  return {generate(c, "range", type, {c.as_size(ir::maximum(*count, 0))},
                   [&](const Indices& at) { return start + cast(start->type, at[0]) * step; })};
}

Values eye_like(Context& c) {
  const Operand x = c.operand(0, 2, 2);
  const Expr diagonal = within_reach(c.integer("k", 0));
  return {generate(c, "eye", c.element_type("dtype", x.type), x.shape,
                   [&](const Indices& at) { return ir::equal(at[0] + diagonal, at[1]); })};
}

}  // namespace

Family creation_operators() {
  return {"Constants, shapes and ranges",
          {
              {"Constant", "", constant},
              {"ConstantOfShape", "i", constant_of_shape},
              {"EyeLike", "q", eye_like},
              {"Range", "NNN", range},
              {"Shape", "q", shape_of},
              {"Size", "q", size},
          }};
}

}  // namespace weft::onnx
