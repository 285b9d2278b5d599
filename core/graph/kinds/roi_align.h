#pragma once

#include "graph/kinds/kind.h"

namespace weft::graph {

/// Pools bilinear samples of images [N, C, H, W] in each bin of K regions, which gives [K, C, rows, columns]. The
/// second input holds the regions' corners in pixels [K, 4], as (left, top, right, bottom), and the third their images
/// in i32.
struct RoiAlign {
  int64_t samples = 0;      ///< Along each side of a bin. With 0, one for each pixel that it covers.
  bool average = true;      ///< Or else the greatest of the weighted pixels, as in ONNX Runtime.
  bool whole_pixel = true;  ///< Whether a region's sides are at least 1.

  static constexpr Traits traits = {.procedure = true, .rereads = true, .channel_order = ChannelOrder::last};
  std::optional<Form> form(const Graph& graph, const Operator& op) const;
  void run(const std::vector<Array>& inputs, Array& result) const;
};

}  // namespace weft::graph
