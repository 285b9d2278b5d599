// The library's entry points, and the devices that it offers.

#include <span>

#include "onnxruntime/gpu_memory.h"
#include "onnxruntime/provider.h"

namespace weft::provider {
namespace {

/// As the driver shows them, which ONNX Runtime's own search does not in a container.
std::vector<std::string> gpu_names() {
  std::vector<std::string> names;
  try {
    while (true) names.push_back(runtime::describe_gpu(static_cast<int>(names.size())).name);
  } catch (const runtime::Error&) {
    return names;
  }
}

std::map<std::string, std::string> options_of(const OrtSessionOptions* session) {
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(session, &entries));
  const std::string prefix = fmt::format("ep.{}.", provider_name);
  std::map<std::string, std::string> options;
  for (const auto& [key, value] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (key.starts_with(prefix)) options[key.substr(prefix.size())] = value;
  }
  return options;
}

class Factory : public OrtEpFactory {
 public:
  Factory() : OrtEpFactory{ORT_API_VERSION} {
    GetName = [](const OrtEpFactory* /*self*/) noexcept { return provider_name; };
    GetVendor = [](const OrtEpFactory* /*self*/) noexcept { return "Weft"; };
    GetVendorId = [](const OrtEpFactory* /*self*/) noexcept { return uint32_t{0}; };
    GetVersion = [](const OrtEpFactory* /*self*/) noexcept { return WEFT_VERSION; };
    GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* found, size_t found_count,
                             OrtEpDevice** offered, size_t room, size_t* count) noexcept {
      return guarded([&] { *count = static_cast<Factory*>(self)->offer({found, found_count}, {offered, room}); });
    };
    CreateEp = [](OrtEpFactory* /*self*/, const OrtHardwareDevice* const* /*devices*/,
                  const OrtKeyValuePairs* const* metadata, size_t count, const OrtSessionOptions* session,
                  const OrtLogger* logger, OrtEp** provider) noexcept {
      return guarded([&] {
        if (count != 1) fail(ErrorKind::invalid, "a session takes one of Weft's devices, and was given {}", count);
        const char* number = Ort::ConstKeyValuePairs(metadata[0]).GetValue("device_id");
        const std::optional<int> gpu = number != nullptr ? std::optional(std::stoi(number)) : std::nullopt;
        *provider = new Provider(Compiler(options_of(session), gpu, logger));
      });
    };
    ReleaseEp = [](OrtEpFactory* /*self*/, OrtEp* provider) noexcept { delete static_cast<Provider*>(provider); };
    CreateAllocator = [](OrtEpFactory* /*self*/, const OrtMemoryInfo* memory, const OrtKeyValuePairs* /*options*/,
                         OrtAllocator** allocator) noexcept {
      return guarded([&] { *allocator = new GpuAllocator(memory); });
    };
    ReleaseAllocator = [](OrtEpFactory* /*self*/, OrtAllocator* allocator) noexcept {
      delete static_cast<GpuAllocator*>(allocator);
    };
    CreateDataTransfer = [](OrtEpFactory* self, OrtDataTransferImpl** copier) noexcept -> OrtStatus* {
      *copier = static_cast<Factory*>(self)->gpus_.empty() ? nullptr : gpu_copier();
      return nullptr;
    };
    IsStreamAware = [](const OrtEpFactory* /*self*/) noexcept { return false; };
  }

 private:
  /// The GPUs come first, since a session that only names the provider gets the first device.
  size_t offer(std::span<const OrtHardwareDevice* const> found, std::span<OrtEpDevice*> offered) {
    const OrtEpApi& api = Ort::GetEpApi();
    size_t count = 0;
    for (; count < gpus_.size() && count < offered.size(); ++count) {
      const Ort::KeyValuePairs number({{"device_id", std::to_string(count)}});
      const Ort::KeyValuePairs description({{"Description", gpus_[count]}});
      OrtHardwareDevice* gpu = nullptr;
      Ort::ThrowOnError(
          api.CreateHardwareDevice(OrtHardwareDeviceType_GPU, nvidia_vendor, count, "NVIDIA", description, &gpu));
      hardware_.emplace_back(gpu, api.ReleaseHardwareDevice);
      memories_.emplace_back("Cuda", OrtMemoryInfoDeviceType_GPU, nvidia_vendor, count, OrtDeviceMemoryType_DEFAULT, 0,
                             OrtDeviceAllocator);
      Ort::ThrowOnError(api.CreateEpDevice(this, gpu, number, number, &offered[count]));
      Ort::ThrowOnError(api.EpDevice_AddAllocatorInfo(offered[count], memories_.back()));
    }
    for (const OrtHardwareDevice* device : found) {
      if (count == offered.size() || Ort::ConstHardwareDevice(device).Type() != OrtHardwareDeviceType_CPU) continue;
      Ort::ThrowOnError(api.CreateEpDevice(this, device, nullptr, nullptr, &offered[count]));
      return count + 1;
    }
    return count;
  }

  const std::vector<std::string> gpus_ = gpu_names();
  std::vector<std::shared_ptr<OrtHardwareDevice>> hardware_;
  std::vector<Ort::MemoryInfo> memories_;
};

}  // namespace
}  // namespace weft::provider

// NOLINTBEGIN(readability-identifier-naming): ONNX Runtime looks for these names.
extern "C" OrtStatus* CreateEpFactories(const char* /*name*/, const OrtApiBase* base, const OrtLogger* /*logger*/,
                                        OrtEpFactory** factories, size_t /*room*/, size_t* count) {
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr)
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "Weft's provider needs ONNX Runtime 1.24 or later");
  Ort::InitApi(api);
  return weft::provider::guarded([&] {
    factories[0] = new weft::provider::Factory;
    *count = 1;
  });
}

extern "C" OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<weft::provider::Factory*>(factory);
  return nullptr;
}
// NOLINTEND(readability-identifier-naming)
