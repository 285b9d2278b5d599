#pragma once

#include <algorithm>

#include "tuner/results.h"

namespace weft::measure {

inline constexpr const char* launch_overhead_name = "launch overhead";

/// From a run's start to its first launch's start. It stands for all the time before the first launch and
/// after the last, in which a GPU starts the run and signals its end, or the host drives a loop.
inline double launch_overhead(const std::vector<tuner::Span>& timeline) {
  return timeline.empty() ? 0 : std::ranges::min(timeline, {}, &tuner::Span::start_us).start_us;
}

}  // namespace weft::measure
