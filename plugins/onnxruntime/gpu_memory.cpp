#include "onnxruntime/gpu_memory.h"

#include <algorithm>
#include <bit>

#include "common/gpu.h"

namespace weft::provider {
namespace {

/// Four sizes to each power of two, so that changing shapes reuse a few blocks and waste at most a fifth.
size_t size_class(size_t bytes) {
  const size_t step = std::max<size_t>(256, std::bit_floor(bytes) / 4);
  return (std::max<size_t>(bytes, 1) + step - 1) / step * step;
}

bool is_gpu(const OrtMemoryDevice* device) {
  const OrtEpApi& api = Ort::GetEpApi();
  return api.MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_GPU &&
         api.MemoryDevice_GetVendorId(device) == nvidia_vendor;
}

bool can_copy(const OrtDataTransferImpl* /*self*/, const OrtMemoryDevice* from, const OrtMemoryDevice* to) noexcept {
  const auto is_known = [](const OrtMemoryDevice* device) {
    return is_gpu(device) || Ort::GetEpApi().MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_CPU;
  };
  return is_known(from) && is_known(to) && (is_gpu(from) || is_gpu(to));
}

OrtStatus* copy_tensors(OrtDataTransferImpl* /*self*/, const OrtValue** sources, OrtValue** destinations,
                        OrtSyncStream** streams, size_t count) noexcept {
  return guarded([&] {
    const OrtEpApi& api = Ort::GetEpApi();
    for (size_t i = 0; i < count; ++i) {
      const Ort::ConstValue from(sources[i]);
      Ort::UnownedValue to(destinations[i]);
      const OrtMemoryDevice* device = api.Value_GetMemoryDevice(from);
      if (!is_gpu(device)) device = api.Value_GetMemoryDevice(to);
      void* stream =
          streams != nullptr && streams[i] != nullptr ? Ort::GetApi().SyncStream_GetHandle(streams[i]) : nullptr;
      plugin::Gpu::numbered(static_cast<int>(api.MemoryDevice_GetDeviceId(device)))
          .copy(to.GetTensorMutableRawData(), from.GetTensorRawData(), from.GetTensorSizeInBytes(), stream);
    }
  });
}

}  // namespace

GpuAllocator::GpuAllocator(const OrtMemoryInfo* memory) : OrtAllocator{ORT_API_VERSION}, memory_(memory) {
  Alloc = Reserve = [](OrtAllocator* self, size_t bytes) {
    void* address = nullptr;
    const Ort::Status ignored(guarded([&] { address = static_cast<GpuAllocator*>(self)->allocate(bytes); }));
    return address;
  };
  Free = [](OrtAllocator* self, void* address) { static_cast<GpuAllocator*>(self)->release(address); };
  Info = [](const OrtAllocator* self) { return static_cast<const GpuAllocator*>(self)->memory_; };
}

void* GpuAllocator::allocate(size_t bytes) {
  const size_t size = size_class(bytes);
  const std::lock_guard lock(mutex_);
  runtime::Allocation block;
  if (const auto found = idle_.find(size); found != idle_.end()) {
    block = std::move(idle_.extract(found).mapped());
  } else {
    plugin::Gpu& gpu = plugin::Gpu::numbered(Ort::ConstMemoryInfo(memory_).GetDeviceId());
    try {
      block = gpu.allocate(size);
    } catch (const runtime::Error&) {
      idle_.clear();
      block = gpu.allocate(size);
    }
  }
  used_[block.get()] = {size, block};
  return block.get();
}

void GpuAllocator::release(void* address) {
  const std::lock_guard lock(mutex_);
  if (auto entry = used_.extract(address)) idle_.insert(std::move(entry.mapped()));
}

OrtDataTransferImpl* gpu_copier() {
  static OrtDataTransferImpl copier = {ORT_API_VERSION, [](OrtDataTransferImpl* /*self*/) noexcept {}, can_copy,
                                       copy_tensors};
  return &copier;
}

}  // namespace weft::provider
