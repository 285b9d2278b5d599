#pragma once

#include "codegen/codegen.h"

namespace weft::codegen {

/// A stamped kernel has 64-bit slots, which begin as zeros: its latest start, an end for each multiprocessor, the
/// complement of its first start, and how often it ran.
inline constexpr int stamp_ends = 256;
inline constexpr int stamp_slots = stamp_ends + 3;

/// A kernel from `emit_cuda` that also records when it runs, in nanoseconds of the GPU's global timer. It takes one
/// more symbol, the address of its slots. Events between kernels would undo their overlap, and cost more than small
/// kernels take.
Source with_stamps(Source source);

}  // namespace weft::codegen
