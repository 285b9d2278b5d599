#pragma once

#include <vector>

#include "measure/measure.h"

namespace weft::measure {

/// A language model's step with its greedy sampling, as its library runs it.
struct StepTime {
  int64_t batch = 0;
  int64_t context = 0;  ///< The tokens of each sequence.
  double us = 0;
  double floor_us = 0;  ///< An estimate: reading the weights and the cache once, at the device's bandwidth.
};

/// For one sequence and for all that the library keeps, at several lengths up to its context. The compilation may be
/// of any entry.
std::vector<StepTime> time_steps(Session& session, const Compilation& compilation, const Document& document,
                                 const Progress& progress = {});

}  // namespace weft::measure
