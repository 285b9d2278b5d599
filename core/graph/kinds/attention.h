#pragma once

#include "graph/kinds/kind.h"

namespace weft::graph {

/// softmax(scale * q kᵀ + bias) v, for q [B, H, S, D], k [B, G, T, D], v [B, G, T, E] and an optional bias that
/// broadcasts to [B, H, S, T]. Head h uses key head h / (H / G).
///
/// After a bias may come its key spans, which change no result: `Builder::key_spans` gives four integers for each row
/// of the bias, so that a kernel can skip what a mask hides.
///   0, 1  how many of the first and of the last keys are hidden: their weight is zero whatever their score
///   2, 3  how many keys come before and after the first run of keys whose bias is zero. -1 for the latter marks a row
///         that one huge finite value masks whole, which absorbs its scores, so that its result is the values' mean
struct Attention {
  double scale = 1;
  bool zero_masked_rows = false;  ///< A row whose softmax is NaN, as when all of it is masked, has weights of zero.

  static constexpr Traits traits = {.normalises = true, .matmul_operands = 3};
  static double flops(const Graph& graph, const Operator& op);
  std::optional<Form> form(const Graph& graph, const Operator& op) const;
};

}  // namespace weft::graph
