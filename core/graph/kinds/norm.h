#pragma once

#include "graph/kinds/kind.h"

namespace weft::graph {

/// (x - mean) / sqrt(variance + epsilon) over the dimensions from `axis` on. Scale and bias are operators of their own.
struct Norm {
  size_t axis = 0;
  double epsilon = 0;
  bool centred = true;  ///< False for an RMS norm, whose mean is taken as zero.

  bool operator==(const Norm&) const = default;

  /// What the row of `at` is divided by.
  ir::Expr deviation(const Source& x, const ir::Indices& at) const;
  /// The element of the result at `at`.
  ir::Expr element(const Source& x, const ir::Indices& at) const;

  static constexpr Traits traits = {.normalises = true};
  static double flops(const Graph& graph, const Operator& op);
  std::optional<Form> form(const Graph& graph, const Operator& op) const;
};

}  // namespace weft::graph
