#pragma once

#include "advice/advice.h"

// What a model's compilation, decisions and times suggest. Private to this layer.

namespace weft::advice {

/// Changes that are quick to measure. Each list holds rivals: a change to all decisions of a kind first, then its
/// parts. `run` is the model's own, and `processors` is how many the device could use.
std::vector<std::vector<Finding>> proposals(const Contender& model, const tuner::Run& run, const Options& options,
                                            int64_t processors);

/// Kernels that are untuned, or slow for their work.
std::vector<Finding> leads(const Contender& model, const tuner::Run& run, const Options& options);

/// The model after an edit, compiled.
Contender edited(Session& session, const Contender& model, const Change& change, const Options& options,
                 const Progress& progress);

/// Why the edited model's error is not acceptable; empty if it is, or if the change does not bear on it.
std::string accuracy_obstacle(Session& session, const Contender& changed, const Change& change, const Options& options,
                              const Progress& progress);

}  // namespace weft::advice
