#pragma once

#include <functional>

#include "worker/messages.h"

namespace weft::worker {

struct Timing {
  double median = 0;
  double spread = 0;  ///< The interquartile range.
};

/// Times a chain of `length` runs, and gives the microseconds of one. `time_chain(repeats)` returns the mean
/// microseconds of the chain over that many repeats. Candidates and baselines are both timed by this.
Timing time_runs(const std::function<double(int)>& time_chain, int64_t length, const Effort& effort);

/// The value below which that share of the samples lie.
double quantile(std::vector<double> samples, double share);

}  // namespace weft::worker
