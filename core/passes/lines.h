#pragma once

#include <optional>

#include "passes/rewriter.h"

// Formulas that only scale and shift one input, as a batch norm does, or the gain and bias after a layer norm.

namespace weft::passes {

/// Far more than a batch norm's formula has. `as_line` walks a formula as a tree.
inline constexpr uint32_t max_line_nodes = 256;

/// `scale * x + shift`. An undefined part is zero.
struct Line {
  ir::Expr scale;
  ir::Expr shift;
};

/// `expr` as a line in input number `x`, if it is one.
std::optional<Line> as_line(const ir::Expr& expr, int64_t x);

/// A part of a line in `op`'s formula that varies only along the dimension `channels` of its result. It is a constant
/// of `rank` dimensions with the channels along `axis`, whose values are not computed yet.
graph::ConstantPtr along_channels(const Rewriter& graph, Operator op, const ir::Expr& part, size_t channels,
                                  size_t rank, size_t axis);
/// The same, or null if it is not finite.
graph::ConstantPtr per_channel(const Rewriter& graph, Operator op, const ir::Expr& part, size_t channels, size_t rank,
                               size_t axis);

}  // namespace weft::passes
