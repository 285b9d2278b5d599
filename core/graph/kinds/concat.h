#pragma once

#include "graph/kinds/kind.h"

namespace weft::graph {

/// Its inputs, one after another along `axis`.
struct Concat {
  size_t axis = 0;

  static constexpr Traits traits = {.injective = true, .only_moves = true, .channel_order = ChannelOrder::kept};
  static double flops(const Graph& /*graph*/, const Operator& /*op*/) { return 0; }
};

}  // namespace weft::graph
