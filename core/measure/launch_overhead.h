#pragma once

#include <algorithm>

#include "tuner/results.h"

namespace weft::measure {

inline constexpr const char* launch_overhead_name = "launch overhead";

/// From a run's start to its first launch's start. A GPU spends it launching the run, and signalling its end.
inline double launch_overhead(const std::vector<tuner::Span>& timeline) {
  return timeline.empty() ? 0 : std::ranges::min(timeline, {}, &tuner::Span::start_us).start_us;
}

}  // namespace weft::measure
