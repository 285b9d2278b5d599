#pragma once

namespace weft {

/// Has `malloc` keep some freed memory for reuse, in the whole process. Weights pass through many buffers of megabytes,
/// and by default each would be returned to the system, and paged in again.
void keep_freed_memory();

}  // namespace weft
