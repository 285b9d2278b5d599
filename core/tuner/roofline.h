#pragma once

#include "tuner/results.h"

// The least time that a kernel can take on a device. The ceilings begin as what probes reach, and rise to the rates of
// any kernel that is measured later, so no kernel is ever above its roofline.

namespace weft::tuner {

/// The arithmetic that a schedule performs. Winograd's method needs less than the kernel's definition does.
double flops_of(const ModelKernel& kernel, const Schedule& schedule);

struct Bound {
  double us = 0;
  std::string_view limit;  ///< "arithmetic", "memory" or "the cache".
  double per_second = 0;   ///< The ceiling that sets it.
};

/// The results' ceilings, if they are those of the compilation's device.
const Ceilings* ceilings_of(const Compilation& compilation, const Results& results);
Bound bound_of(const ModelKernel& kernel, const Schedule& schedule, const Ceilings& ceilings);
/// The same, as an estimate among a kernel's baselines.
Baseline roofline(const ModelKernel& kernel, const Schedule& schedule, const Ceilings& ceilings);

/// Raises the ceilings to what a kernel has reached.
void raise(Ceilings& ceilings, const ModelKernel& kernel, const Schedule& schedule, double us);
/// Raises the results' ceilings, if there are any, to all times that the results hold for the compilation's kernels.
void raise_ceilings(const Compilation& compilation, Results& results);

}  // namespace weft::tuner
