#pragma once

#include <mutex>

#include "runtime/device.h"

namespace weft::plugin {

/// A GPU, for a host's own tensors. Any thread may use it.
class Gpu {
 public:
  /// Opens it when it is first asked for. It stays open.
  static Gpu& numbered(int ordinal);

  runtime::Allocation allocate(size_t bytes) { return device_->allocate(bytes); }
  runtime::Allocation allocate_pinned(size_t bytes) { return device_->allocate_pinned(bytes); }
  /// Either side may be host memory. It follows the stream's earlier work, and returns when it is done.
  void copy(void* to, const void* from, size_t bytes, runtime::Stream stream = nullptr);
  void wait(runtime::Stream stream) { copy(nullptr, nullptr, 0, stream); }

 private:
  explicit Gpu(int ordinal) : device_(runtime::open_cuda(ordinal)), queue_(device_->make_queue()) {}

  std::shared_ptr<runtime::Device> device_;
  std::unique_ptr<runtime::Queue> queue_;
  std::mutex mutex_;
};

}  // namespace weft::plugin
