// A short Fourier transform is a matmul with a table of sines and cosines. A long one is made of short ones.

#include "onnx/operators/fourier.h"

#include <bit>
#include <numbers>

#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

/// Up to this length, one matmul is faster than several with transposes between them.
constexpr int64_t longest_matmul = 512;
constexpr int64_t greatest_radix = 64;
/// A length that has a range is padded to its greatest, which is worth it only between these.
constexpr int64_t least_padded = 2048;
constexpr int64_t most_padded = 1 << 22;

Expr wide(const Expr& value) { return cast(DType::f64, value); }

/// As `fourier`.
TensorId by_matmul(Context& c, const Operand& x, const Expr& length, bool inverse, bool one_sided) {
  const Shape input = part(x.shape, x.rank() - 2);
  const bool real_result = inverse && one_sided;
  const Expr half = length / 2 + 1;
  const Shape output = {one_sided && !inverse ? half : length, real_result ? 1 : 2};
  const TensorId table = generate(c, "twiddles", x.type, join(input, output), [&](const Indices& at) {
    const Expr angle = turns(at[0] * at[2], length);
    Expr sine = inverse ? unary(Op::sin, angle) : -unary(Op::sin, angle);
    // The two ends of a real signal's spectrum are real, and PyTorch gives a negative one the phase pi. Its exporter's
    // atan2 does so only for an imaginary part above zero, so they are turned by far less than any rounding.
    if (one_sided && !inverse) {
      sine = select(ir::equal(at[2] * 2 % length, 0), unary(Op::cos, angle) * ir::real(-0x1p-60, DType::f64), sine);
    }
    Expr factor = select(ir::equal(at[1], at[3]), unary(Op::cos, angle), select(at[1] < at[3], sine, -sine));
    // Each frequency of a one-sided spectrum, but for the two ends, also stands for its mirror image.
    if (real_result) factor = select(at[0] > 0 && at[0] * 2 < length, factor * 2, factor);
    return select(at[0] < (real_result ? half : length), inverse ? factor / wide(length) : factor, 0);
  });
  const TensorId rows = merge_axes(c, x, x.rank() - 2, x.rank());
  const TensorId matrix = c.reshape(table, {ir::element_count(input), ir::element_count(output)});
  return c.reshape(product(c, c.describe(rows), c.describe(matrix)), join(part(x.shape, 0, x.rank() - 2), output));
}

/// exp(i * angle(position)), as `shape` and then the two parts.
TensorId phases(Context& c, DType type, const Shape& shape, const std::function<Expr(const Indices&)>& angle) {
  return generate(c, "twiddles", type, join(shape, {2}), [&](const Indices& at) {
    return select(at.back() < 1, unary(Op::cos, angle(at)), unary(Op::sin, angle(at)));
  });
}

/// Real or complex numbers times complex factors, which have no first dimension. Positions beyond either give zeros.
TensorId times(Context& c, const Operand& x, TensorId factors, const Shape& shape) {
  return c.compute("rotate", x.type, join(shape, {2}), {x, factors}, [&](const Sources& in, const Indices& at) {
    const auto value = [&](const Expr& which) { return padded(in[0], with(at, shape.size(), which), 0); };
    const auto factor = [&](const Expr& which) { return padded(in[1], part(with(at, shape.size(), which), 1), 0); };
    const Expr crossed = value(1) * factor(1 - at.back());
    return value(0) * factor(at.back()) + select(at.back() < 1, -crossed, crossed);
  });
}

TensorId fast(Context& c, const Operand& x, bool inverse);

/// Bluestein's method: a transform of any length is a convolution, which transforms of a power of two can do.
TensorId by_convolution(Context& c, const Operand& x, bool inverse) {
  const Expr& length = x.shape[1];
  const auto size = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length->bounds.max - 1)));
  const auto angle = [&](const Expr& k) {
    const Expr half_turns =
        turns(cast(DType::i64, k) * cast(DType::i64, k), cast(DType::i64, ir::maximum(length, 1) * 2));
    return inverse ? half_turns : -half_turns;
  };
  const TensorId chirp = phases(c, x.type, {length}, [&](const Indices& at) { return angle(at[0]); });
  const TensorId filter =
      phases(c, x.type, {1, size}, [&](const Indices& at) { return -angle(ir::minimum(at[1], size - at[1])); });
  const TensorId response = pick(c, fast(c, c.describe(filter), false), 0, 0);
  const Shape longer = {x.shape[0], size};
  const TensorId spectrum = fast(c, c.describe(times(c, x, chirp, longer)), false);
  const TensorId filtered = fast(c, c.describe(times(c, c.describe(spectrum), response, longer)), true);
  const TensorId result = times(c, c.describe(filtered), chirp, part(x.shape, 0, 2));
  return inverse ? map(c, "div", result, [&](const Expr& sum) { return sum / cast(sum->type, length); }) : result;
}

/// Transforms [rows, points, 1 or 2] by Cooley and Tukey's method.
TensorId fast(Context& c, const Operand& x, bool inverse) {
  if (!x.shape[1].as_integer()) return by_convolution(c, x, inverse);
  const int64_t length = x.shape[1]->bounds.max;
  int64_t radix = std::min(greatest_radix / 2, length);
  while (length % radix != 0) --radix;
  for (int64_t divisor = greatest_radix / 2; radix == 1 && divisor <= longest_matmul; ++divisor) {
    if (length % divisor == 0) radix = divisor;
  }
  if (length <= greatest_radix || radix == length) return by_matmul(c, x, length, inverse, false);
  if (radix == 1) return by_convolution(c, x, inverse);

  const Expr& rows = x.shape[0];
  const int64_t rest = length / radix;
  const TensorId columns = c.transpose(c.reshape(x, {rows, radix, rest, x.shape[2]}), {0, 2, 1, 3});
  const TensorId first = c.transpose(by_matmul(c, c.describe(columns), radix, inverse, false), {0, 2, 1, 3});
  const TensorId twiddles = phases(c, x.type, {radix, rest}, [&](const Indices& at) {
    return inverse ? turns(at[0] * at[1], length) : -turns(at[0] * at[1], length);
  });
  const TensorId turned = times(c, c.describe(first), twiddles, {rows, radix, rest});
  const TensorId second = fast(c, c.describe(merge_axes(c, turned, 0, 2)), inverse);
  return c.reshape(c.transpose(c.reshape(second, {rows, radix, rest, 2}), {0, 2, 1, 3}), {rows, length, 2});
}

}  // namespace

Expr turns(const Expr& numerator, const Expr& denominator) {
  return wide(numerator % denominator) * ir::real(2 * std::numbers::pi, DType::f64) / wide(denominator);
}

TensorId fourier(Context& c, const Operand& x, const Expr& length, bool inverse, bool one_sided) {
  const Shape leading = part(x.shape, 0, x.rank() - 2);
  const Expr& parts = x.shape.back();
  c.require(parts >= 1 && parts <= 2 && length > 0, "it needs a length, and real or complex numbers");
  const int64_t longest = length->bounds.max;
  const bool is_long =
      length.as_integer() ? longest > longest_matmul : longest > least_padded && longest <= most_padded;
  if (!is_long) return by_matmul(c, x, length, inverse, one_sided);

  const bool real_result = inverse && one_sided;
  const Expr half = length / 2 + 1;
  const TensorId rows = merge_axes(c, x, 0, x.rank() - 2);
  const TensorId whole = c.compute("pad", arithmetic_type(x.type), {c[rows].shape[0], length, parts}, {rows},
                                   [&](const Sources& in, const Indices& at) {
                                     if (!real_result) return padded(in[0], at, 0);
                                     // The upper half of the spectrum is the conjugate of the lower.
                                     const Expr element =
                                         padded(in[0], with(at, 1, ir::minimum(at[1], length - at[1])), 0);
                                     return select(at[1] >= half && at[2] > 0, -element, element);
                                   });
  TensorId result = fast(c, c.describe(whole), inverse);
  if (one_sided) result = real_result ? c.slice(result, 2, 0, 1) : c.slice(result, 1, 0, half);
  return c.cast(c.reshape(result, join(leading, part(c[result].shape, 1))), x.type);
}

}  // namespace weft::onnx
