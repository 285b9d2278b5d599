#pragma once

#include "compiler/compilation.h"

// A model with ranges of shapes is tuned at a few points of them, and each run of its library takes one point's
// kernels.

namespace weft::compiler {

/// The point that a compilation shows, runs and times: the user's typical sizes, else the smallest that are tuned.
/// Has only the dimensions that are ranges. This and every other point obey the graph's requirements.
std::map<std::string, onnx::Extent> first_point(const onnx::Imported& imported);

/// The same model and decisions at each of the other points. There are none if all shapes are fixed.
std::vector<CompilationPtr> other_points(const Compilation& first, const Settings& settings, const Decisions& decisions,
                                         const Progress& progress);

}  // namespace weft::compiler
