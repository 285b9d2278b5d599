#pragma once

#include <map>
#include <mutex>
#include <unordered_map>

#include "onnxruntime/ort.h"
#include "runtime/device.h"

// Tensors on NVIDIA GPUs, so that I/O binding works in any build of ONNX Runtime.

namespace weft::provider {

/// Keeps what is freed for later requests, since the driver takes longer to allocate than a small model to run.
class GpuAllocator : public OrtAllocator {
 public:
  /// `memory` must outlive it.
  explicit GpuAllocator(const OrtMemoryInfo* memory);

 private:
  void* allocate(size_t bytes);
  void release(void* address);

  const OrtMemoryInfo* memory_;
  std::mutex mutex_;
  std::multimap<size_t, runtime::Allocation> idle_;  ///< By size.
  std::unordered_map<void*, std::pair<size_t, runtime::Allocation>> used_;
};

/// Copies between the host and GPUs. It has no state, and is never released.
OrtDataTransferImpl* gpu_copier();

}  // namespace weft::provider
