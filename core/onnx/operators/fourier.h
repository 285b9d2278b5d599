#pragma once

#include "onnx/context.h"

namespace weft::onnx {

/// The angle of `numerator / denominator` turns, in f64.
ir::Expr turns(const ir::Expr& numerator, const ir::Expr& denominator);

/// Transforms [..., points, 1 or 2], the last dimension holding real and imaginary parts, padded or cut to `length`.
TensorId fourier(Context& c, const Operand& x, const ir::Expr& length, bool inverse, bool one_sided);

}  // namespace weft::onnx
