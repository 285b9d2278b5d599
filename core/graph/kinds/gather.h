#pragma once

#include "graph/kinds/kind.h"

namespace weft::graph {

/// A definition without a reduction that no other kind describes: a gather, padding, resizing, a range.
struct Gather {
  static constexpr Traits traits = {
      .injective = true, .looks_up = true, .free_inputs = true, .channel_order = ChannelOrder::kept};
  static double flops(const Graph& /*graph*/, const Operator& /*op*/) { return 0; }
};

}  // namespace weft::graph
