#pragma once

#include <string>
#include <vector>

#include "measure/parts.h"

// Weft's own reference for a model: its unoptimised graph, on the CPU.

namespace weft::measure {

/// The limit of the relative error, from the narrowest type that the compilation computes in.
double default_tolerance(const Compilation& compilation);

/// Whether the model quantises values, so that two right answers can differ by how a tie was rounded.
bool has_ties(const Compilation& compilation);

struct Expectation {
  std::vector<graph::Array> outputs;
  std::string source;  ///< As `Verification::reference`.
};

/// Runs `reference`, the compilation's import with some outputs, with the ties of the compilation's own kernels.
Expectation expect(Session& session, const Compilation& compilation, const Document& document, Import reference,
                   const Tensors& inputs, double limit, const Progress& progress);

}  // namespace weft::measure
