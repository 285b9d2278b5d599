#pragma once

#include "measure/measure.h"

// Finding, on the user's data, the tensors that float16 cannot hold.

namespace weft::measure {

struct OutOfRange {
  std::string tensor;
  double magnitude = 0;  ///< The largest finite one, in float32.
};

/// Whether the compilation stores anything in float16, and so has something to calibrate.
bool stores_float16(const Compilation& compilation);

/// Runs the model in float32 on the worker's CPU, at the shapes of `inputs`. Returns the float16 tensors and weights
/// that come within a factor of 2 of overflow, or lie wholly near underflow, in the order that they are first used.
/// Add them to `Decisions::keep_in_float32`.
std::vector<OutOfRange> calibrate(Session& session, const Compilation& compilation, const Document& document,
                                  const Tensors& inputs, const Progress& progress = {});

/// "Calibration keeps 2 tensors in float32: ...", for people.
std::string describe(const std::vector<OutOfRange>& kept);

/// A sentence if float16 may be why an output holds infinities or NaNs; else nothing.
std::string overflow_warning(const Compilation& compilation, const std::vector<graph::Array>& outputs);

}  // namespace weft::measure
