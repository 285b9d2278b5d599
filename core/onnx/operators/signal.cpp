// Signal processing.

#include "onnx/operators/fourier.h"
#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

Expr wide(const Expr& value) { return cast(DType::f64, value); }

Expr extent_input(Context& c, size_t input) { return c.extents_of(as_scalar(c, c.operand(input)))[0]; }

Values cosine_window(Context& c, std::array<double, 3> coefficients) {
  const Expr size = extent_input(c, 0);
  const Expr period = c.flag("periodic", true) ? size : size - 1;
  return {generate(c, "window", c.element_type("output_datatype", DType::f32), {size}, [&](const Indices& at) {
    const auto term = [&](int i) {
      return ir::real(coefficients[i], DType::f64) * unary(Op::cos, turns(at[0] * i, period));
    };
    return term(0) - term(1) + term(2);
  })};
}

Values hann_window(Context& c) { return cosine_window(c, {0.5, 0.5, 0}); }
Values hamming_window(Context& c) {
  if (c.opset() < 29) return cosine_window(c, {25.0 / 46, 21.0 / 46, 0});
  return cosine_window(c, {c.real("alpha", 0.54), c.real("beta", 0.46), 0});
}
Values blackman_window(Context& c) { return cosine_window(c, {0.42, 0.5, 0.08}); }

Values dft(Context& c) {
  const Operand x = c.operand(0, 2, max_rank);
  const size_t axis =
      Context::axis(c.has(2) ? c.integer_of(c.operand(2)) : c.integer("axis", c.opset() < 20 ? 1 : -2), x.rank());
  Context::check(axis + 1 < x.rank(), "the last dimension holds real and imaginary parts, and is no axis to transform");
  const bool inverse = c.flag("inverse");
  const bool one_sided = c.flag("onesided");
  const Expr natural = inverse && one_sided ? (x.shape[axis] - 1) * 2 : x.shape[axis];
  const Operand moved = c.describe(move_axis(c, x, axis, x.rank() - 2));
  return {
      move_axis(c, fourier(c, moved, c.has(1) ? extent_input(c, 1) : natural, inverse, one_sided), x.rank() - 2, axis)};
}

Values stft(Context& c) {
  Operand x = c.operand(0, 2, 3);
  if (x.rank() == 2) x = c.describe(unsqueeze(c, x, 2));
  const Expr step = extent_input(c, 1);
  const Expr length = c.has(3) ? extent_input(c, 3) : (c.has(2) ? c.operand(2, 1, 1).shape[0] : x.shape[1]);
  c.require(step > 0 && length > 0 && length <= x.shape[1], "its frames do not suit the signal");
  const Shape shape = ir::simplify(Shape{x.shape[0], (x.shape[1] - length) / step + 1, length, x.shape[2]});
  const Indices at = ir::axes_of(shape);
  Operand frames = c.describe(c.index_map("frames", x, shape, {at[0], at[1] * step + at[2], at[3]}));
  if (c.has(2)) frames = c.describe(c.binary(Op::mul, frames, along_axis(c, c.operand(2), frames, 2)));
  return {fourier(c, frames, length, false, c.flag("onesided", true))};
}

Values mel_weight_matrix(Context& c) {
  const Expr bands = extent_input(c, 0);
  const Expr length = extent_input(c, 1);
  const std::vector<TensorId> inputs = {as_scalar(c, c.operand(2)), as_scalar(c, c.operand(3)),
                                        as_scalar(c, c.operand(4))};
  const TensorId edges =
      c.compute("mel_edges", DType::f64, {bands + 2}, inputs, [&](const Sources& in, const Indices& at) {
        const Expr low = unary(Op::log1p, wide(in[1]({})) / 700);
        const Expr high = unary(Op::log1p, wide(in[2]({})) / 700);
        const Expr hertz = unary(Op::expm1, low + (high - low) * wide(at[0]) / wide(bands + 2)) * 700;
        return unary(Op::floor, wide(length + 1) * hertz / wide(in[0]({})));
      });
  const DType type = c.element_type("output_datatype", DType::f32);
  return {c.compute("mel_weights", type, {length / 2 + 1, bands}, {edges}, [](const Sources& in, const Indices& at) {
    const Expr bin = wide(at[0]);
    const Expr centre = in[0]({at[1] + 1});
    const Expr foot = select(bin < centre, in[0]({at[1]}), in[0]({at[1] + 2}));
    const Expr slope = select(ir::equal(centre, foot), 0, ir::maximum((bin - foot) / (centre - foot), 0));
    return select(ir::equal(bin, centre), 1, slope);
  })};
}

}  // namespace

Family signal_operators() {
  return {"Signals",
          {
              {"BlackmanWindow", "i", blackman_window},
              {"DFT", "f|ii", dft,
               "A matmul up to a length of 512, and an FFT beyond. A length that has a range costs as much as its "
               "greatest, and one from data is always a matmul."},
              {"HammingWindow", "i", hamming_window},
              {"HannWindow", "i", hann_window},
              {"MelWeightMatrix", "iiiff", mel_weight_matrix},
              {"STFT", "Fi|Fi", stft, "As DFT."},
          }};
}

}  // namespace weft::onnx
