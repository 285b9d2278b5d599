#pragma once

#include "codegen/codegen.h"

namespace weft::codegen {

/// How many 64-bit times a stamped kernel may write: its start, then an end for each multiprocessor.
inline constexpr int stamp_slots = 256;

/// A kernel from `emit_cuda` that also records when it runs, in nanoseconds of the GPU's global timer. It takes one
/// more symbol, the address of its slots. Events between kernels would undo their overlap, and cost more than small
/// kernels take.
Source with_stamps(Source source);

}  // namespace weft::codegen
