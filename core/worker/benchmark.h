#pragma once

#include "runtime/executable.h"
#include "worker/messages.h"

// Timing a whole model that has run once.

namespace weft::worker {

/// The device memory in which the launches of stamped kernels (codegen/stamps.h) record their times.
class Stamps {
 public:
  /// Passes each of the plan's launches the address of its own slots.
  Stamps(runtime::Device& device, runtime::Plan& plan);

  /// The last run's launches.
  std::vector<Span> read() const;

 private:
  runtime::Device* device_;
  std::vector<int64_t> groups_;  ///< Of each launch.
  runtime::Allocation memory_;
};

/// The latency, and where the device can trace its own launches, the timeline of a typical run.
Benchmark benchmark(runtime::Context& context);
/// Only that timeline, from stamped kernels.
Benchmark trace(runtime::Context& context, const Stamps& stamps);
/// One turn of a paired comparison: the median of the runs that fit in about so many seconds.
Benchmark time_turn(runtime::Context& context, double seconds);

}  // namespace weft::worker
