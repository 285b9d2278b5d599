#pragma once

#include "graph/builder.h"

// The statistic that a convolution's epilogue can leave for a norm or a mean over its image: a sum for each run of
// eight pixels, which is what a warp holds of a row of the image under every schedule.

namespace weft::graph {

struct PixelSums {
  static constexpr int64_t pixels = 8;

  int64_t channels = 1;  ///< Neighbours that share a sum: 1, 2, 4 or 8.
  int64_t powers = 1;    ///< With 2, each sum is followed by that of the squares.
};

/// Of [N, C, pixels...], as [N * pixels / 8, C / channels * powers].
TensorId pixel_sums(Builder& builder, TensorId image, PixelSums attributes);
bool is_pixel_sums(const Operator& op);

/// If the templates of `anchor` can leave the sums of `image`, a tensor of its epilogue, the form that says so.
std::optional<std::string> pixel_summing_form(const Graph& graph, const Operator& anchor, TensorId image);

}  // namespace weft::graph
