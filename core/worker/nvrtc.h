#pragma once

#include "worker/messages.h"

namespace weft::worker {

/// The work of a compiler process. `Describe` gives NVRTC's version as the device's toolchain, or else an absence.
/// `Compile` takes one source, and gives its cubin and resources, or a measurement that holds the compiler's errors.
Reply serve_compiler(const Job& job);

/// Fills in how many blocks fit on a multiprocessor, from the registers and the shared memory.
Resources with_occupancy(Resources resources, int64_t threads, const Target& target);

}  // namespace weft::worker
