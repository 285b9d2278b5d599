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

/// The tensors that will be stored channels-last.
std::set<TensorId> images_of(const Graph& graph);
/// Looks through a view that groups the channels of an image, so that sums can run along them as they lie in memory.
Rows rows_of(const Rewriter& graph, const Operator& norm, const std::set<TensorId>& images);
/// The rows as [N, pixels, channels]. A row that lies along memory is an image of its own, with `width` channels.
TensorId pixels_of(graph::Builder& builder, const Rows& rows, int64_t width = 1);
/// Replaces the norm by arithmetic on `moments`, which holds each row's mean, and then the reciprocals of the
/// deviations.
void normalise_by(Rewriter& graph, const Operator& norm, TensorId moments, std::string description);
/// Replaces the norm by `normalised`, which is its result in the order of `pixels_of`.
void replace_by_pixels(Rewriter& graph, const Operator& norm, const Rows& rows, TensorId normalised,
                       std::string description);

}  // namespace weft::passes
