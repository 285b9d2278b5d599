#pragma once

#include "passes/rewriter.h"

// How the rows of a norm lie in an image.

namespace weft::passes {

/// The rows of a norm, as runs of `group` neighbouring slices of a tensor. A slice is all of the dimensions from `axis`
/// on.
struct Rows {
  TensorId source;
  size_t axis;
  ir::Expr group;
  bool channels_last = false;
};

/// For each tensor, whether it comes from a convolution, and so will be stored channels-last.
std::vector<bool> images_of(const Graph& graph);
/// Looks through a view that groups the channels of an image, so that sums can run along them as they lie in memory.
Rows rows_of(const Rewriter& graph, const Operator& norm, const std::vector<bool>& is_image);
/// Replaces the norm by arithmetic on `moments`, which holds each row's mean, and then the reciprocals of the
/// deviations.
void normalise_by(Rewriter& graph, const Operator& norm, TensorId moments, std::string description);

}  // namespace weft::passes
