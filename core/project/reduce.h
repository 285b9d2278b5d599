#pragma once

#include "measure/measure.h"

// Shrinking a model that fails verification to a few nodes that still fail. docs/looking.md gives the method.

namespace weft::project {

struct Reduction {
  int64_t nodes_before = 0;
  std::vector<std::string> nodes;    ///< Those that are left, as "name (Type)", without constants.
  tuner::Verification verification;  ///< Of them.
  int64_t trials = 0;
  std::vector<std::string> files;  ///< The project, the folder of its inputs, and then the model's files.
};

/// Writes `reduced.onnx`, `reduced.weftproj` and `reduced_inputs/` into `folder`. Throws `ErrorKind::invalid` if one of
/// them exists, or if the model passes. `tolerance` is as `verify` takes it.
Reduction reduce(measure::Session& session, const compiler::Compilation& compilation, const tuner::Document& document,
                 const compiler::Tensors& inputs, const std::string& folder, double tolerance = 0,
                 const Progress& progress = {});

/// "Reduced 122 nodes to 1, which fails with an error of 3.1e-02: conv1 (Conv)."
std::string describe(const Reduction& reduction);

}  // namespace weft::project
