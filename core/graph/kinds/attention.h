#pragma once

#include "graph/kinds/kind.h"

namespace weft::graph {

/// softmax(scale * q kᵀ + bias) v, for q [B, H, S, D], k [B, G, T, D], v [B, G, T, E] and an optional bias that
/// broadcasts to [B, H, S, T]. Head h uses key head h / (H / G).
struct Attention {
  double scale = 1;
  bool zero_masked_rows = false;  ///< A row whose softmax is NaN, as when all of it is masked, has weights of zero.

  static constexpr Traits traits = {.normalises = true, .matmul_operands = 3};
  static double flops(const Graph& graph, const Operator& op);
  std::optional<Form> form(const Graph& graph, const Operator& op) const;
};

}  // namespace weft::graph
