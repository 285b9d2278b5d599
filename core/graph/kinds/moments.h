#pragma once

#include "graph/kinds/kind.h"
#include "graph/kinds/norm.h"

// A norm over the last dimension, in steps that the matmuls before and after it can take.

namespace weft::graph {

/// For each run of `width` elements of each row of [..., K], their sum and that of their squares: [K / width, ..., 2].
struct RowSums {
  static constexpr int64_t width = 32;

  static constexpr Traits traits = {};
  static double flops(const Graph& graph, const Operator& op);
};

/// From those, a scale and an offset for each row, as [..., 2]. An element of the norm's result is x * scale + offset.
struct Moments {
  Norm norm;

  /// The scale of the row at `at`, whose last index is not read.
  ir::Expr scale(const Source& sums, const ir::Indices& at) const;

  static constexpr Traits traits = {};
  static double flops(const Graph& graph, const Operator& op);
};

}  // namespace weft::graph
