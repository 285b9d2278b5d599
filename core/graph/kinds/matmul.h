#pragma once

#include "graph/kinds/kind.h"

namespace weft::graph {

/// [..., M, K] by [..., K, N], with the leading dimensions broadcast. Operands of 8 bits give i32, or f32 if they are
/// floats.
struct Matmul {
  bool may_quantise = false;  ///< The model lets the left operand be rounded to 8 bits, in blocks.

  static constexpr Traits traits = {.matmul_operands = 2, .permutes_columns = true};
  static double flops(const Graph& graph, const Operator& op);
  static std::optional<Form> form(const Graph& graph, const Operator& op);
  /// The `RowSums` of what its epilogue gives.
  static std::optional<std::string> yield(const Graph& graph, const Operator& op, const Operator& statistic);
  static ir::Expr summed_terms(const Graph& graph, const Operator& op);
  static ChannelAxes channel_axes(const Graph& graph, const Operator& op);
  static std::string problem_text(const Graph& graph, const Operator& op);
};

}  // namespace weft::graph
