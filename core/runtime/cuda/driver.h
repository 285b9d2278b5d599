#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

// The part of the CUDA driver API that the runtime uses, declared here so that it builds without the toolkit.
// tests/runtime/cuda_header_test.cpp compares every type, number and function with cuda.h.

namespace weft::runtime::cuda {

using Result = int;
using Handle = void*;  ///< A context, module, function, stream, event, graph or node.

inline constexpr Result error_out_of_memory = 2;
inline constexpr Result error_needs_newer_driver = 36;
inline constexpr Result error_invalid_image = 200;
inline constexpr Result error_no_binary_for_gpu = 209;
inline constexpr Result error_unsupported_version = 222;
inline constexpr Result error_invalid_source = 300;
inline constexpr Result error_invalid_cluster_size = 912;
inline constexpr int device_max_threads = 1;
inline constexpr int device_multiprocessors = 16;
inline constexpr int device_l2_bytes = 38;
inline constexpr int device_capability_major = 75;
inline constexpr int device_capability_minor = 76;
inline constexpr int device_max_shared_bytes = 97;
inline constexpr int pointer_device_ordinal = 9;
inline constexpr int function_max_dynamic_shared_bytes = 8;
inline constexpr int function_large_clusters = 14;
inline constexpr int launch_cluster_dimension = 4;
inline constexpr int launch_programmatic = 6;
inline constexpr unsigned stream_non_blocking = 1;
inline constexpr unsigned capture_set_dependencies = 1;
inline constexpr unsigned event_without_timing = 2;
inline constexpr int map_l2_promotion_128 = 2;
inline constexpr int map_u8 = 0;
inline constexpr int map_u16 = 1;
inline constexpr int map_u32 = 2;
inline constexpr int map_u64 = 4;
inline constexpr int map_f16 = 6;
inline constexpr int map_f32 = 7;
inline constexpr int map_bf16 = 9;
inline constexpr int map_swizzle_32 = 1;
inline constexpr int map_swizzle_64 = 2;
inline constexpr int map_swizzle_128 = 3;

struct alignas(128) Descriptor {
  std::array<uint64_t, 16> words = {};
};

struct KernelNode {
  Handle function = nullptr;
  std::array<unsigned, 3> grid = {};
  std::array<unsigned, 3> block = {};
  unsigned shared_bytes = 0;
  void** arguments = nullptr;
  void** extra = nullptr;
  Handle kernel = nullptr;
  Handle context = nullptr;
};

/// As it is made, an edge that lets a kernel start once the one before it has called `launch_next`.
struct ProgrammaticEdge {
  uint8_t from_port = 1;
  uint8_t to_port = 0;
  uint8_t type = 1;
  std::array<uint8_t, 5> reserved = {};
};

struct alignas(8) AttributeValue {
  std::array<unsigned, 16> words = {};
};

struct LaunchAttribute {
  int id = 0;
  AttributeValue value;
};

struct LaunchConfig {
  std::array<unsigned, 3> grid = {};
  std::array<unsigned, 3> block = {};
  unsigned shared_bytes = 0;
  Handle stream = nullptr;
  LaunchAttribute* attributes = nullptr;
  unsigned attribute_count = 0;
};

struct PageLocation {
  int type = 1;  ///< A device.
  int device = 0;
};

struct PageProperties {
  int type = 1;  ///< Pinned.
  int handle_types = 0;
  PageLocation location;
  void* windows_metadata = nullptr;
  std::array<uint8_t, 8> flags = {};
};

struct PageAccess {
  PageLocation location;
  int flags = 3;  ///< To read and write.
};

// The member's name, the driver's symbol and its parameters.
#define WEFT_CUDA_FUNCTIONS(X)                                                                                   \
  X(init, cuInit, unsigned)                                                                                      \
  X(version, cuDriverGetVersion, int*)                                                                           \
  X(error_name, cuGetErrorName, Result, const char**)                                                            \
  X(error_text, cuGetErrorString, Result, const char**)                                                          \
  X(device_count, cuDeviceGetCount, int*)                                                                        \
  X(get_device, cuDeviceGet, int*, int)                                                                          \
  X(device_name, cuDeviceGetName, char*, int, int)                                                               \
  X(device_attribute, cuDeviceGetAttribute, int*, int, int)                                                      \
  X(retain_context, cuDevicePrimaryCtxRetain, Handle*, int)                                                      \
  X(release_context, cuDevicePrimaryCtxRelease_v2, int)                                                          \
  X(push_context, cuCtxPushCurrent_v2, Handle)                                                                   \
  X(pop_context, cuCtxPopCurrent_v2, Handle*)                                                                    \
  X(load_module, cuModuleLoadData, Handle*, const void*)                                                         \
  X(unload_module, cuModuleUnload, Handle)                                                                       \
  X(get_function, cuModuleGetFunction, Handle*, Handle, const char*)                                             \
  X(set_function_attribute, cuFuncSetAttribute, Handle, int, int)                                                \
  X(count_clusters, cuOccupancyMaxActiveClusters, int*, Handle, const LaunchConfig*)                             \
  X(allocate, cuMemAlloc_v2, void**, size_t)                                                                     \
  X(free, cuMemFree_v2, void*)                                                                                   \
  X(allocate_pinned, cuMemAllocHost_v2, void**, size_t)                                                          \
  X(free_pinned, cuMemFreeHost, void*)                                                                           \
  X(page_size, cuMemGetAllocationGranularity, size_t*, const PageProperties*, int)                               \
  X(reserve_addresses, cuMemAddressReserve, void**, size_t, size_t, void*, unsigned long long)                   \
  X(free_addresses, cuMemAddressFree, void*, size_t)                                                             \
  X(create_page, cuMemCreate, uint64_t*, size_t, const PageProperties*, unsigned long long)                      \
  X(release_page, cuMemRelease, uint64_t)                                                                        \
  X(map_page, cuMemMap, void*, size_t, size_t, uint64_t, unsigned long long)                                     \
  X(unmap_page, cuMemUnmap, void*, size_t)                                                                       \
  X(allow_access, cuMemSetAccess, void*, size_t, const PageAccess*, size_t)                                      \
  X(pointer_attribute, cuPointerGetAttribute, void*, int, const void*)                                           \
  X(copy, cuMemcpyAsync, void*, const void*, size_t, Handle)                                                     \
  X(fill, cuMemsetD8Async, void*, unsigned char, size_t, Handle)                                                 \
  X(create_stream, cuStreamCreate, Handle*, unsigned)                                                            \
  X(destroy_stream, cuStreamDestroy_v2, Handle)                                                                  \
  X(synchronize_stream, cuStreamSynchronize, Handle)                                                             \
  X(stream_capture_status, cuStreamIsCapturing, Handle, int*)                                                    \
  X(capture_info, cuStreamGetCaptureInfo_v3, Handle, int*, uint64_t*, Handle*, const Handle**,                   \
    const ProgrammaticEdge**, size_t*)                                                                           \
  X(continue_capture, cuStreamUpdateCaptureDependencies_v2, Handle, Handle*, const ProgrammaticEdge*, size_t,    \
    unsigned)                                                                                                    \
  X(stream_wait, cuStreamWaitEvent, Handle, Handle, unsigned)                                                    \
  X(create_event, cuEventCreate, Handle*, unsigned)                                                              \
  X(destroy_event, cuEventDestroy_v2, Handle)                                                                    \
  X(record_event, cuEventRecord, Handle, Handle)                                                                 \
  X(synchronize_event, cuEventSynchronize, Handle)                                                               \
  X(elapsed_time, cuEventElapsedTime, float*, Handle, Handle)                                                    \
  X(launch_kernel, cuLaunchKernelEx, const LaunchConfig*, Handle, void**, void**)                                \
  X(create_graph, cuGraphCreate, Handle*, unsigned)                                                              \
  X(destroy_graph, cuGraphDestroy, Handle)                                                                       \
  X(add_kernel_node, cuGraphAddKernelNode_v2, Handle*, Handle, const Handle*, size_t, const KernelNode*)         \
  X(set_node_attribute, cuGraphKernelNodeSetAttribute, Handle, int, const AttributeValue*)                       \
  X(add_edges, cuGraphAddDependencies_v2, Handle, const Handle*, const Handle*, const ProgrammaticEdge*, size_t) \
  X(instantiate_graph, cuGraphInstantiateWithFlags, Handle*, Handle, unsigned long long)                         \
  X(destroy_executable, cuGraphExecDestroy, Handle)                                                              \
  X(patch_node, cuGraphExecKernelNodeSetParams_v2, Handle, Handle, const KernelNode*)                            \
  X(upload_graph, cuGraphUpload, Handle, Handle)                                                                 \
  X(launch_graph, cuGraphLaunch, Handle, Handle)                                                                 \
  X(encode_tiled, cuTensorMapEncodeTiled, Descriptor*, int, uint32_t, void*, const uint64_t*, const uint64_t*,   \
    const uint32_t*, const uint32_t*, int, int, int, int)                                                        \
  X(encode_im2col, cuTensorMapEncodeIm2col, Descriptor*, int, uint32_t, void*, const uint64_t*, const uint64_t*, \
    const int*, const int*, uint32_t, uint32_t, const uint32_t*, int, int, int, int)

/// Throws `Error` unless the result is success. The message names the call.
void check(const char* call, Result result);
/// Likewise, for a call that loads a cubin of the GPU's own architecture.
void check_loading(const char* call, Result result);
[[noreturn]] void refuse_old_driver(const char* call);

/// A function of the driver. Calling it throws if it fails.
template <class... Parameters>
struct Entry {
  const char* name = nullptr;
  Result (*unchecked)(Parameters...) = nullptr;

  void operator()(Parameters... arguments) const {
    if (unchecked == nullptr) refuse_old_driver(name);
    check(name, unchecked(arguments...));
  }
};

struct Driver {
#define WEFT_MEMBER(member, symbol, ...) Entry<__VA_ARGS__> member = {#symbol};
  WEFT_CUDA_FUNCTIONS(WEFT_MEMBER)
#undef WEFT_MEMBER
  int version_number = 0;
};

/// Loads and starts the driver on first use. Throws `Status::no_driver`.
const Driver& driver();

/// A GPU's primary context, which the CUDA runtime and PyTorch use too. It is retained while a copy exists.
using ContextPtr = std::shared_ptr<void>;

/// Makes a context current for a scope, and leaves the caller's thread as it was.
class Scope {
 public:
  explicit Scope(const ContextPtr& context);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();
};

/// A driver object, which keeps its context alive and is destroyed inside it.
using Owned = std::shared_ptr<void>;
Owned own(const ContextPtr& context, Handle handle, const Entry<Handle>& destroy);

}  // namespace weft::runtime::cuda
