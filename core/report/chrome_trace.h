#pragma once

#include "tuner/results.h"

namespace weft::report {

/// A run's timeline in Chrome's trace format, which Perfetto opens: an `X` event of category `kernel` for each launch,
/// and one of category `overhead` for any launch overhead.
std::string chrome_trace(const tuner::Run& run);

}  // namespace weft::report
