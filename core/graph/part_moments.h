#pragma once

#include "graph/builder.h"

// A norm of long rows, in steps that can each use a whole device. Its input is seen as pixels of channels, [N, P, C].
// Each of the N images is cut into parts, and each group of neighbouring channels is one row of the norm.

namespace weft::graph {

/// The mean and the variance of each set of `channels` channels in each part of `length` pixels, as
/// [2, N, parts, C / channels]. Unless the norm is centred, they are 0 and the mean square.
TensorId part_moments(Builder& builder, TensorId pixels, const Norm& norm, int64_t length, int64_t channels);

/// From those of `count` pixels, the mean and the reciprocal of the deviation of each `members` neighbouring sets, as
/// [2, N, 1, groups].
TensorId joined_moments(Builder& builder, TensorId parts, const Norm& norm, int64_t length, const ir::Expr& count,
                        int64_t members);

struct Normalising {
  Norm norm;
  DType type = DType::f32;  ///< Of the result.
  /// Of the parts in which the kernel before has just read the pixels. With 0, a kernel has just written them.
  int64_t length = 0;
  bool joined = true;  ///< Otherwise the moments are those of the parts, with one set for each group.
};

/// The norm's result, as pixels. It has templates on a GPU only.
TensorId normalised_pixels(Builder& builder, TensorId pixels, TensorId moments, const Normalising& attributes);

}  // namespace weft::graph
