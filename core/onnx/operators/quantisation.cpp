#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

bool is_single(const Operand& x) { return ir::element_count(x.shape).as_integer() == 1; }

/// A scale or zero point, for the whole tensor or for each position along `axis`, shaped to broadcast to `x`.
TensorId per_axis(Context& c, const Operand& parameter, const Operand& x, int64_t axis) {
  if (is_single(parameter)) return as_scalar(c, parameter);
  return parameter.rank() > 1 ? parameter.id : along_axis(c, parameter, x, Context::axis(axis, x.rank()));
}

/// The same for QuantizeLinear and DequantizeLinear, which may also have one for each block.
TensorId linear_parameter(Context& c, size_t input, const Operand& x) {
  const Operand parameter = c.operand(input);
  const int64_t given_axis = c.integer("axis", 1);
  const int64_t block = c.integer("block_size", 0);
  if (block <= 0 || is_single(parameter))
    return per_axis(c, c.operand(input, 0, is_single(parameter) ? max_rank : 1), x, given_axis);
  const size_t axis = Context::axis(given_axis, x.rank());
  c.require_shape(parameter, with(x.shape, axis, (x.shape[axis] - 1) / block + 1));
  const Indices at = ir::axes_of(x.shape);
  return c.index_map("blocks", parameter, x.shape, with(at, axis, at[axis] / block));
}

/// Rounds, shifts and saturates. The result is still a float.
Expr quantised(const Expr& value, const Expr& zero_point, DType type) {
  const auto limit = [&](Op op) { return cast(value->type, ir::constant(type, ir::identity_of(op, type))); };
  return clamp(unary(Op::round, value) + cast(value->type, zero_point), limit(Op::max), limit(Op::min));
}

Expr quantised(const Expr& value, const Expr& zero_point, const NarrowType& type, bool saturate) {
  if (is_float(type.carrier)) return round_to_narrow_float(type, value + cast(value->type, zero_point), saturate);
  const int least = type.carrier == DType::i8 ? -(1 << (type.bits - 1)) : 0;
  return clamp(unary(Op::round, value) + cast(value->type, zero_point), least, least + (1 << type.bits) - 1);
}

Values quantize(Context& c) {
  const bool saturate = c.flag("saturate", true);
  const Operand x = c.operand(0);
  const int64_t named = c.integer("output_dtype", 0);
  const NarrowType* narrow = named == 0 && c.has(2) ? c.inputs()[2].narrow : find_narrow_type(named);
  const DType type =
      narrow != nullptr ? narrow->carrier : c.element_type("output_dtype", c.has(2) ? c.operand(2).type : DType::u8);
  const DType precision = c.element_type("precision", is_float(c.operand(1).type) ? c.operand(1).type : DType::f32);
  Context::check((narrow != nullptr || is_integer(type)) && is_float(precision), "it divides in {} to make {}",
                 name_of(precision), name_of(type));
  const std::vector<TensorId> inputs = {x, linear_parameter(c, 1, x),
                                        c.has(2) ? linear_parameter(c, 2, x) : scalar(c, type, 0)};
  const TensorId result = c.elementwise("quantise", type, inputs, [&](const Elements& in) {
    const Expr value = rounded_to(precision, rounded_to(precision, in[0]) / rounded_to(precision, in[1]));
    return narrow != nullptr ? quantised(value, in[2], *narrow, saturate) : quantised(value, in[2], type);
  });
  return {Value(result, narrow)};
}

TensorId dequantised(Context& c, DType type, const std::vector<TensorId>& inputs) {
  return c.elementwise("dequantise", type, inputs, [](const Elements& in) {
    const DType exact = is_float(in[0]->type) ? in[0]->type : DType::i32;
    return cast(in[1]->type, cast(exact, in[0]) - cast(exact, in[2])) * in[1];
  });
}

Values dequantize(Context& c) {
  const Operand x = c.operand(0);
  Context::check(is_integer(x.type) || c.inputs()[0].narrow != nullptr, "its input is {}, and not quantised",
                 name_of(x.type));
  Context::check(is_float(c.operand(1).type), "its scale must hold floats");
  return {dequantised(c, c.element_type("output_dtype", c.operand(1).type),
                      {x, linear_parameter(c, 1, x), c.has(2) ? linear_parameter(c, 2, x) : scalar(c, x.type, 0)})};
}

Values dynamic_quantize(Context& c, const Operand& x) {
  const std::vector<size_t> all = axis_range(0, x.rank());
  const TensorId low = c.reduce(Op::min, x, all, false);
  const TensorId scale =
      c.elementwise("scale", DType::f32, {low, c.reduce(Op::max, x, all, false)}, [](const Elements& in) {
        const Expr span = ir::maximum(in[1], 0) - ir::minimum(in[0], 0);
        return select(ir::equal(span, 0), 1, span / 255);
      });
  const TensorId zero_point = c.elementwise("zero_point", DType::u8, {low, scale}, [](const Elements& in) {
    return quantised(-ir::minimum(in[0], 0) / cast(in[0]->type, in[1]), 0, DType::u8);
  });
  const TensorId result = c.elementwise("quantise", DType::u8, {x, scale, zero_point}, [](const Elements& in) {
    return quantised(in[0] / cast(in[0]->type, in[1]), in[2], DType::u8);
  });
  return {result, scale, zero_point};
}

Values dynamic_quantize_operator(Context& c) { return dynamic_quantize(c, c.operand(0)); }

/// An input in i32, less its optional zero point.
Operand centred(Context& c, size_t input, size_t zero_point, int64_t axis) {
  Operand x = c.describe(c.cast(c.operand(input), DType::i32));
  if (!c.has(zero_point)) return x;
  const TensorId shift = c.cast(per_axis(c, c.operand(zero_point), x, axis), DType::i32);
  const TensorId result = c.binary(Op::sub, x, shift);
  c.require_shape(result, x.shape);
  return c.describe(result);
}

/// Brings the sums of a QLinear operator to its output's scale. Each operand's scale may run along an axis of them.
TensorId requantised(Context& c, const Operand& sums, int64_t first_axis, int64_t second_axis) {
  const Operand zero_point = c.operand(7);
  const std::vector<TensorId> inputs = {sums, per_axis(c, c.operand(1), sums, first_axis),
                                        per_axis(c, c.operand(4), sums, second_axis), as_scalar(c, c.operand(6)),
                                        as_scalar(c, zero_point)};
  return c.elementwise("requantise", zero_point.type, inputs, [&](const Elements& in) {
    return quantised(cast(in[1]->type, in[0]) * (in[1] * in[2] / in[3]), in[4], zero_point.type);
  });
}

Values integer_matmul(Context& c) {
  const Operand a = centred(c, 0, 2, -2);
  return {product(c, a, centred(c, 1, 3, -1))};
}

Values integer_conv(Context& c) {
  const Operand x = centred(c, 0, 2, 1);
  return {convolve(c, x, centred(c, 1, 3, 0))};
}

Values quantised_matmul(Context& c) {
  const Operand a = centred(c, 0, 2, -2);
  return {requantised(c, c.describe(product(c, a, centred(c, 3, 5, -1))), -2, -1)};
}

Values quantised_conv(Context& c) {
  const Operand x = centred(c, 0, 2, 1);
  return {requantised(c, c.describe(add_channel_bias(c, convolve(c, x, centred(c, 3, 5, 0)), 8)), 1, 1)};
}

}  // namespace

TensorId dequantise(Context& context, const Operand& x, const Operand& scale, const Value& zero_point, int64_t axis) {
  const TensorId shift = zero_point.kind == Value::Kind::tensor ? zero_point.tensor : scalar(context, x.type, 0);
  return dequantised(context, scale.type,
                     {x, per_axis(context, scale, x, axis), per_axis(context, context.describe(shift), x, axis)});
}

TensorId through_bytes(Context& context, TensorId x) {
  const Values parts = dynamic_quantize(context, context.describe(x));
  return dequantise(context, context.describe(parts[0].tensor), context.describe(parts[1].tensor), parts[2], -1);
}

Family quantisation_operators() {
  return {"Quantisation",
          {
              {"ConvInteger", "ii|ii", integer_conv},
              {"DequantizeLinear", "Qq|Q", dequantize},
              {"DynamicQuantizeLinear", "f", dynamic_quantize_operator,
               "A value at a rounding tie may round differently than in another runtime, and later quantised layers "
               "amplify that."},
              {"MatMulInteger", "ii|ii", integer_matmul},
              {"QLinearConv", "iFiiFiFi|i", quantised_conv},
              {"QLinearMatMul", "iFiiFiFi", quantised_matmul},
              {"QuantizeLinear", "nq|q", quantize},
          }};
}

}  // namespace weft::onnx
