#pragma once

#include "graph/kinds/kind.h"

namespace weft::graph {

/// Copies one element of its only input, at indices that are arithmetic on the axes.
struct IndexMap {
  /// Where each input element goes, over the input's axes, if each goes to exactly one place.
  std::optional<ir::Indices> inverse;

  static constexpr Traits traits = {.injective = true, .view = true, .only_moves = true};
  static double flops(const Graph& /*graph*/, const Operator& /*op*/) { return 0; }
  /// A slice or a broadcast leaves the channels where they are; a reshape or a transpose may not.
  ChannelOrder channel_order() const { return inverse ? ChannelOrder::unrelated : ChannelOrder::kept; }
};

}  // namespace weft::graph
