#pragma once

#include "onnx/operators/toolkit.h"

namespace weft::onnx {

/// How a window moves along one dimension.
struct Slide {
  Expr size;
  int64_t stride = 1;
  int64_t dilation = 1;
  Expr before = 0;
  Expr after = 0;

  Expr reach() const { return (size - 1) * dilation + 1; }
  Expr position(const Expr& step, const Expr& tap) const { return step * stride + tap * dilation - before; }
  /// How many times it fits into `extent`.
  Expr steps(const Expr& extent) const { return (extent + before + after - reach()) / stride + 1; }
  void share_padding(const Expr& total, bool extra_after) {
    before = ir::simplify(extra_after ? total / 2 : total - total / 2);
    after = ir::simplify(total - before);
  }
};
using Window = std::vector<Slide>;

/// The node's window, with its explicit padding.
Window read_window(Context& c, const Shape& sizes);
/// The spatial extents of a convolution's weight.
Shape filter_sizes(Context& c, const Operand& x, const Operand& weight);
int64_t group_count(Context& c, std::string_view attribute);

}  // namespace weft::onnx
