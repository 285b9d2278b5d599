#pragma once

#include <vector>

#include "measure/parts.h"

// Building and checking a language model as a whole, with all its entries. The compilation may be of any of them.

namespace weft::measure {

plan::Build build_entries(Session& session, const Compilation& compilation, const Document& document,
                          const Progress& progress);

/// Seeded sequences of several lengths, for `exporting::run_trial`. By default they are long enough for a prompt to
/// pass the first range of each device's entries.
std::vector<graph::Array> trial_inputs(const Import& import, int64_t tokens = 40);

/// Compares that trial's logits with those of the model's own file, which takes all the tokens at once and no past.
Verification check_trial(Session& session, const Compilation& compilation, const Document& document,
                         const std::vector<graph::Array>& outputs, double tolerance, const Progress& progress);

/// Runs the trial, and checks it.
Verification verify_generation(Session& session, const Compilation& compilation, const Document& document,
                               double tolerance, const Progress& progress);

/// Seeded inputs of one entry, whose rows have their own slots and fill their context.
Data entry_data(const Import& import);

}  // namespace weft::measure
