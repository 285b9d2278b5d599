#pragma once

#include "ir/kernel.h"
#include "schedule/fused.h"

// Dynamic quantisation's range, as a statistic of the GPU kernel that makes the tensor. Each thread watches the values
// that its epilogue gives, each warp stores how far they reached, and a small second kernel makes the scale and the
// zero point of that. A maximum is exact in any order, so this suits every schedule, and templates know nothing of it.

namespace weft::schedule {

/// Marks `value` as an element of the tensor whose range is wanted.
ir::Statement watch(const ir::Expr& value);

/// Replaces those marks, and returns the scratch buffer [2, warps] that the kernel then writes.
ir::Buffer store_partial_ranges(ir::Kernel& kernel);
/// Of that buffer.
std::vector<ir::Expr> partial_range_strides();

/// The kernel that reads it, and writes the group's statistics to the buffers of `fused`.
ir::Kernel finish_range(const Workload& workload, const Fused& fused, const ir::Buffer& partial, const Target& target);

}  // namespace weft::schedule
