#pragma once

#include <cstddef>
#include <span>

#include "ir/kernel.h"

namespace weft::simulator {

/// Runs a lowered GPU kernel on the CPU. `globals` and `symbols` follow the kernel's own lists.
/// Throws `ErrorKind::failed`, naming the source line and the threads, for an access out of bounds, a read of
/// unwritten memory, a race, a deadlock or a misused instruction.
void simulate(const ir::Kernel& kernel, const std::vector<std::span<std::byte>>& globals,
              const std::vector<int64_t>& symbols);

}  // namespace weft::simulator
