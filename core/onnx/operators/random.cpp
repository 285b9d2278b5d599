// Random numbers are counter-based: each element hashes its own position, with the run's key, the operator's number and
// the iterations around it. So kernels keep no state, and give the same numbers however they are scheduled or fused.

#include <bit>
#include <numbers>

#include "ir/random_bits.h"
#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

/// A tensor whose elements are `draw` of 64 random bits each.
TensorId random(Context& c, DType type, const Shape& shape, const std::function<Expr(const Expr& bits)>& draw) {
  const Expr stream = ir::mix_bits(ir::bits(c.next_random_stream()) +
                                   ir::mix_bits(ir::bits(std::bit_cast<uint64_t>(c.real("seed", 0)))));
  Expr key = cast(DType::u64, c.random_symbol()) + stream;
  Expr stride = stream;
  for (const Expr& step : c.loop_steps()) key = key + cast(DType::u64, step) * (stride = ir::mix_bits(stride));
  return generate(c, "random", type, shape,
                  [&](const Indices& at) { return draw(ir::random_bits(key, ir::flatten(at, shape))); });
}

/// From 0 to below 1, out of the 24 bits from `first` on.
Expr fraction(const Expr& bits, uint64_t first) {
  const Expr whole = binary(Op::bit_and, binary(Op::shift_right, bits, ir::bits(first)), ir::bits(0xFFFFFF));
  return cast(DType::f32, cast(DType::i32, whole)) * ir::real(0x1p-24);
}

TensorId fractions(Context& c, const Shape& shape) {
  return random(c, DType::f32, shape, [](const Expr& bits) { return fraction(bits, 40); });
}

TensorId uniform(Context& c, DType type, const Shape& shape) {
  const double low = c.real("low", 0);
  const double high = c.real("high", 1);
  return random(c, type, shape,
                [&](const Expr& bits) { return fraction(bits, 40) * ir::real(high - low) + ir::real(low); });
}

/// By Box and Muller's transform.
TensorId normal(Context& c, DType type, const Shape& shape) {
  const double mean = c.real("mean", 0);
  const double scale = c.real("scale", 1);
  return random(c, type, shape, [&](const Expr& bits) {
    const Expr radius = unary(Op::sqrt, ir::real(-2) * unary(Op::log, 1 - fraction(bits, 40)));
    const Expr angle = fraction(bits, 8) * ir::real(2 * std::numbers::pi);
    return radius * unary(Op::cos, angle) * ir::real(scale) + ir::real(mean);
  });
}

using Distribution = TensorId (*)(Context&, DType, const Shape&);

DType float_type(Context& c, DType otherwise) {
  const DType type = c.element_type("dtype", otherwise);
  Context::check(is_float(type), "its result must hold floats, and is {}", name_of(type));
  return type;
}

template <Distribution draw>
Values of_shape(Context& c) {
  return {draw(c, float_type(c, DType::f32), ir::make_shape(c.integers("shape")))};
}

template <Distribution draw>
Values like_input(Context& c) {
  return {draw(c, float_type(c, c.operand(0).type), c.operand(0).shape)};
}

Values bernoulli(Context& c) {
  const Operand chances = c.operand(0);
  return {c.elementwise("less", c.element_type("dtype", chances.type), {fractions(c, chances.shape), chances},
                        [](const Elements& in) { return cast(in[1]->type, in[0]) < in[1]; })};
}

/// The class whose logit is largest once Gumbel noise is added to each.
Values multinomial(Context& c) {
  const Operand logits = c.operand(0, 2, 2);
  const Shape shape = inserted(logits.shape, 1, c.integer("sample_size", 1));
  const TensorId noisy =
      c.elementwise("gumbel", DType::f32, {unsqueeze(c, logits, 1), fractions(c, shape)}, [](const Elements& in) {
        return cast(DType::f32, in[0]) - unary(Op::log, -unary(Op::log, ir::maximum(in[1], ir::real(0x1p-25))));
      });
  const TensorId classes = pick(c, find_extreme(c, Op::max, c.describe(noisy), 2, false), 2, 0);
  return {c.cast(classes, c.element_type("dtype", DType::i32))};
}

}  // namespace

Family random_operators() {
  constexpr std::string_view bits = "Each number has 24 random bits, also in f64.";
  return {"Random numbers",
          {
              {"Bernoulli", "f", bernoulli},
              {"Multinomial", "f", multinomial},
              {"RandomNormal", "", of_shape<normal>, bits},
              {"RandomNormalLike", "t", like_input<normal>, bits},
              {"RandomUniform", "", of_shape<uniform>, bits},
              {"RandomUniformLike", "t", like_input<uniform>, bits},
          }};
}

}  // namespace weft::onnx
