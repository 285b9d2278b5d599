#pragma once

#include <algorithm>

#include "ir/expr.h"
#include "onnx/limits.h"

namespace weft::onnx {

/// Where kernels are tuned, unless the options or the requirements say otherwise.
inline constexpr int64_t usual_found_value = 128;

/// An integer at its symbols' typical values, within a range.
int64_t typical_value(const ir::Expr& element, const ir::Interval& range);

/// Bounds on an integer that is computed from extents by way of floats, such as `floor(height * 800 / width)`. The IR's
/// own bounds end at the first float. Where nothing is known, the result is unbounded.
ir::Interval value_range(const ir::Expr& value);

/// The part of a range that an extent from data may have.
inline ir::Interval as_extent_range(const ir::Interval& range) {
  return {std::clamp<int64_t>(range.min, 0, max_found_extent), std::clamp<int64_t>(range.max, 0, max_found_extent)};
}

}  // namespace weft::onnx
