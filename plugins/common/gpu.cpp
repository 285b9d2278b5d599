#include "common/gpu.h"

#include <map>

namespace weft::plugin {

Gpu& Gpu::numbered(int ordinal) {
  static std::mutex mutex;
  // Never destroyed: a host frees its last tensors while the process exits.
  static auto* const open = new std::map<int, Gpu*>;
  const std::lock_guard lock(mutex);
  Gpu*& gpu = (*open)[ordinal];
  if (gpu == nullptr) gpu = new Gpu(ordinal);
  return *gpu;
}

void Gpu::copy(void* to, const void* from, size_t bytes, runtime::Stream stream) {
  const std::lock_guard lock(mutex_);
  queue_->begin(stream);
  queue_->copy(to, from, bytes);
  queue_->end(true);
}

}  // namespace weft::plugin
