#pragma once

#include "graph/constant.h"
#include "protocol/jobs.h"

// The random tensors that candidates run on, and the comparison of what they make of them.

namespace weft::protocol {

/// A byte of which every float type's elements are NaN.
inline constexpr std::byte poison{0xFF};

/// The values, row-major. They are the same on every machine.
graph::Array make_values(const Fill& fill);
/// Their beginning, which the rest repeats.
graph::Array make_period(const Fill& fill);
/// The same values as a recipe, if they are many, so that reading a few of them costs little.
graph::ConstantPtr make_recipe(const Fill& fill);
/// The same values at `fill.strides`, in one dimension of `span` elements, with poison between them.
graph::Array make_memory(const Fill& fill, int64_t span);

struct Agreement {
  double error = 0;      ///< ‖actual − expected‖ / ‖expected‖, over the elements that are near.
  std::string mismatch;  ///< A sentence with the facts, if the two disagree.
};

/// Besides the overall error, each element must be near its counterpart, and NaNs and infinities must agree. So in
/// memory that was poisoned, an element left unwritten is a mismatch, and so is a write into the padding.
Agreement compare(const graph::Array& actual, const graph::Array& expected, const Tolerance& tolerance);

}  // namespace weft::protocol
