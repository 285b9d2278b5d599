#pragma once

#include "graph/kinds/kind.h"
#include "graph/kinds/norm.h"

namespace weft::graph {

/// What a norm over the last dimension does to each row, as [..., 2]: a scale and an offset, such that an element of
/// the norm's result is x * scale + offset.
struct Moments {
  Norm norm;

  static constexpr Traits traits = {.normalises = true};
  static double flops(const Graph& graph, const Operator& op);
};

}  // namespace weft::graph
