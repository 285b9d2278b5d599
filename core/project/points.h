#pragma once

#include "project/compilation.h"

// A model with ranges of shapes is tuned at a few points of them, and each run of its library takes one point's
// kernels. Private to this layer.

namespace weft::project {

/// The point that a compilation shows, runs and times: the user's typical sizes, else the smallest that are tuned.
/// Has only the dimensions that are ranges.
std::map<std::string, onnx::Extent> first_point(const onnx::Imported& imported);

/// The same model and decisions at each of the other points. There are none if all shapes are fixed.
std::vector<CompilationPtr> other_points(const Compilation& first, const Document& document, const Progress& progress);

struct TunedPoint {
  const Compilation* compilation = nullptr;
  Document document;
};

/// Changes choices until all points pack each weight alike, so that it is stored once. A pinned schedule decides how,
/// and otherwise the packing that most points chose.
void share_packing(std::vector<TunedPoint>& points);

}  // namespace weft::project
