#pragma once

#include <functional>
#include <map>
#include <set>

#include "quantise/layers.h"

// Where the Q/DQ pairs of activations go. A pair lies only where a kernel can then read 8 bits: before a quantised
// matmul or convolution, on the shortcut of a convolution's residual sum, and before the pooling, resizing and
// concatenation whose results are 8-bit anyway.

namespace weft::quantise {

struct Pair {
  std::string range;  ///< The layer or the link whose coding it takes.
  std::string layer;  ///< The one that it serves.
  bool is_link = false;
  bool is_exact = false;  ///< It adds no error, since the tensor would be rounded in the same way afterwards.
};

struct Placement {
  std::map<std::string, Pair> pairs;  ///< By tensor.
  std::set<Use> reads;                ///< The inputs that take a tensor's codes, not its floats.
};

/// For those `layers`, in a format of 8 bits. `has_link` says whether a tensor that no layer reads has a range.
Placement place_pairs(const Topology& topology, const std::vector<Layer>& layers,
                      const std::function<bool(const std::string&)>& has_link);

/// Whether nothing but the layer's own matmuls reads its activation.
bool is_only_reader(const Topology& topology, const Layer& layer);
/// Smoothed codes are of use to the layer alone, so other kernels must not need them.
bool can_smooth(const Topology& topology, const Layer& layer);

}  // namespace weft::quantise
