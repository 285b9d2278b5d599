#pragma once

#include "graph/kinds/kind.h"

namespace weft::graph {

/// Reads each input at the output's own position, or broadcast to it.
struct Elementwise {
  static constexpr Traits traits = {
      .injective = true, .elementwise = true, .free_inputs = true, .channel_order = ChannelOrder::kept};
};

}  // namespace weft::graph
