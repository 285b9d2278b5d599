#pragma once

#include "runtime/executable.h"
#include "worker/messages.h"

// Timing a whole model that has run once.

namespace weft::worker {

/// What a launch recorded in one run, in nanoseconds. In a loop, `start` and `end` are of its last iteration.
struct Stamp {
  int64_t group = 0;
  uint64_t first_start = 0;
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t count = 1;
};

/// A span for each stamp, in their order, in a run that the latency's clock timed at `run_us`. The run begins where the
/// one before it ends, so the first span starts after the launch overhead: the part of `run_us` that the stamps do not
/// cover. Neighbours that ran more than once share the time from their first start to their last end: each lasts for
/// what it added to the last iteration times its count, and what is left lies between them.
std::vector<Span> timeline_of(const std::vector<Stamp>& stamps, double run_us);

/// The device memory in which the launches of stamped kernels (codegen/stamps.h) record their times.
class Stamps {
 public:
  /// Passes each of the plan's launches the address of its own slots.
  Stamps(runtime::Device& device, runtime::Plan& plan);

  /// Times one run of the plan, and returns its launches.
  std::vector<Span> trace(runtime::Context& context) const;

 private:
  runtime::Device* device_;
  std::vector<int64_t> groups_;  ///< Of each launch.
  std::vector<bool> may_loop_;   ///< Of each launch.
  runtime::Allocation memory_;
};

/// The latency, and where the device can trace its own launches, the timeline of a typical run.
Benchmark benchmark(runtime::Context& context);
/// The same for stamped kernels, whose timeline comes from their stamps.
Benchmark trace(runtime::Context& context, const Stamps& stamps);
/// One turn of a paired comparison: the median of the runs that fit in about so many seconds.
Benchmark time_turn(runtime::Context& context, double seconds);

}  // namespace weft::worker
