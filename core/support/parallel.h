#pragma once

#include <cstdint>
#include <functional>

namespace weft {

/// How many threads this process's affinity and its container's quota let run at once.
int available_threads();

/// Calls `body` with each number below `count`, on up to `available_threads()` threads. After an exception no more
/// calls begin, and that of the lowest number is thrown here. A nested loop runs on its caller's thread.
void parallel_for(int64_t count, const std::function<void(int64_t)>& body);

}  // namespace weft
