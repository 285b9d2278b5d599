#include <gtest/gtest.h>

#include "runtime/cuda/driver.h"

#if __has_include(<cuda.h>)
#include <cuda.h>
#endif

#if CUDA_VERSION >= 12030

#include <type_traits>

// CUDA 13 gives this name to its second version; the first has the same parameters, and every driver has it.
#undef cuEventElapsedTime
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" CUresult cuEventElapsedTime(float*, CUevent, CUevent);

namespace weft::runtime::cuda {
namespace {

/// Whether two parameters are passed alike, down to the size of what they point at where both sides know it.
template <class Ours, class Theirs>
constexpr bool alike() {
  using Mine = std::remove_cv_t<std::remove_pointer_t<Ours>>;
  using Other = std::remove_cv_t<std::remove_pointer_t<Theirs>>;
  if constexpr (std::is_pointer_v<Ours> && !std::is_void_v<Mine>) {
    return std::is_pointer_v<Theirs> && sizeof(Mine) == sizeof(Other);
  } else {
    return sizeof(Ours) == sizeof(Theirs) && !std::is_floating_point_v<Theirs>;
  }
}

template <class Ours, class Theirs>
constexpr bool same_call = false;
template <class... Ours, class... Theirs>
constexpr bool same_call<void(Ours...), CUresult(Theirs...)> =
    std::conjunction_v<std::bool_constant<alike<Ours, Theirs>()>...>;

std::string expanded(const char* name) { return name; }
#define TEXT_OF(name) #name
#define EXPANDED(name) expanded(TEXT_OF(name))

TEST(CudaHeader, FunctionsMatch) {
  // A name that cuda.h redefines is of an older version of the function.
#define CHECK(member, symbol, ...)                                          \
  EXPECT_TRUE((same_call<void(__VA_ARGS__), decltype(symbol)>)) << #symbol; \
  EXPECT_EQ(EXPANDED(symbol), Driver().member.name);
  WEFT_CUDA_FUNCTIONS(CHECK)
}

TEST(CudaHeader, NumbersMatch) {
  const std::vector<std::pair<int, int>> numbers = {
      {error_out_of_memory, CUDA_ERROR_OUT_OF_MEMORY},
      {error_no_binary_for_gpu, CUDA_ERROR_NO_BINARY_FOR_GPU},
      {error_needs_newer_driver, CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER},
      {error_invalid_image, CUDA_ERROR_INVALID_IMAGE},
      {error_unsupported_version, CUDA_ERROR_UNSUPPORTED_PTX_VERSION},
      {error_invalid_source, CUDA_ERROR_INVALID_SOURCE},
      {error_invalid_cluster_size, CUDA_ERROR_INVALID_CLUSTER_SIZE},
      {capture_set_dependencies, CU_STREAM_SET_CAPTURE_DEPENDENCIES},
      {device_max_threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK},
      {device_multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
      {device_l2_bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE},
      {device_capability_major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
      {device_capability_minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
      {device_max_shared_bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN},
      {pointer_device_ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL},
      {function_max_dynamic_shared_bytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES},
      {function_large_clusters, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED},
      {launch_cluster_dimension, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION},
      {launch_programmatic, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION},
      {stream_non_blocking, CU_STREAM_NON_BLOCKING},
      {event_without_timing, CU_EVENT_DISABLE_TIMING},
      {map_l2_promotion_128, CU_TENSOR_MAP_L2_PROMOTION_L2_128B},
      {map_u8, CU_TENSOR_MAP_DATA_TYPE_UINT8},
      {map_u16, CU_TENSOR_MAP_DATA_TYPE_UINT16},
      {map_u32, CU_TENSOR_MAP_DATA_TYPE_UINT32},
      {map_u64, CU_TENSOR_MAP_DATA_TYPE_UINT64},
      {map_f16, CU_TENSOR_MAP_DATA_TYPE_FLOAT16},
      {map_f32, CU_TENSOR_MAP_DATA_TYPE_FLOAT32},
      {map_bf16, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16},
      {map_swizzle_32, CU_TENSOR_MAP_SWIZZLE_32B},
      {map_swizzle_64, CU_TENSOR_MAP_SWIZZLE_64B},
      {map_swizzle_128, CU_TENSOR_MAP_SWIZZLE_128B},
      {0, CU_TENSOR_MAP_SWIZZLE_NONE},
      {0, CU_TENSOR_MAP_INTERLEAVE_NONE},
      {0, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE},
      {0, CU_STREAM_CAPTURE_STATUS_NONE},
      {0, CU_MEM_ALLOC_GRANULARITY_MINIMUM},
      {PageLocation().type, CU_MEM_LOCATION_TYPE_DEVICE},
      {PageProperties().type, CU_MEM_ALLOCATION_TYPE_PINNED},
      {PageAccess().flags, CU_MEM_ACCESS_FLAGS_PROT_READWRITE},
      {ProgrammaticEdge().from_port, CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC},
      {ProgrammaticEdge().type, CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC}};
  for (size_t i = 0; i < numbers.size(); ++i) EXPECT_EQ(numbers[i].first, numbers[i].second) << "pair " << i;
}

TEST(CudaHeader, LayoutsMatch) {
  EXPECT_GE(alignof(Descriptor), alignof(CUtensorMap));
  EXPECT_EQ(sizeof(LaunchAttribute), sizeof(CUlaunchAttribute));
  EXPECT_EQ(offsetof(LaunchAttribute, value), offsetof(CUlaunchAttribute, value));
  EXPECT_EQ(offsetof(ProgrammaticEdge, to_port), offsetof(CUgraphEdgeData, to_port));
  EXPECT_EQ(offsetof(ProgrammaticEdge, type), offsetof(CUgraphEdgeData, type));
  EXPECT_EQ(offsetof(PageProperties, location), offsetof(CUmemAllocationProp, location));
  EXPECT_EQ(offsetof(PageAccess, flags), offsetof(CUmemAccessDesc, flags));
  EXPECT_EQ(offsetof(KernelNode, grid), offsetof(CUDA_KERNEL_NODE_PARAMS_v2, gridDimX));
  EXPECT_EQ(offsetof(KernelNode, block), offsetof(CUDA_KERNEL_NODE_PARAMS_v2, blockDimX));
  EXPECT_EQ(offsetof(KernelNode, shared_bytes), offsetof(CUDA_KERNEL_NODE_PARAMS_v2, sharedMemBytes));
  EXPECT_EQ(offsetof(KernelNode, arguments), offsetof(CUDA_KERNEL_NODE_PARAMS_v2, kernelParams));
  EXPECT_EQ(offsetof(KernelNode, context), offsetof(CUDA_KERNEL_NODE_PARAMS_v2, ctx));
  EXPECT_EQ(offsetof(LaunchConfig, block), offsetof(CUlaunchConfig, blockDimX));
  EXPECT_EQ(offsetof(LaunchConfig, shared_bytes), offsetof(CUlaunchConfig, sharedMemBytes));
  EXPECT_EQ(offsetof(LaunchConfig, stream), offsetof(CUlaunchConfig, hStream));
  EXPECT_EQ(offsetof(LaunchConfig, attributes), offsetof(CUlaunchConfig, attrs));
  EXPECT_EQ(offsetof(LaunchConfig, attribute_count), offsetof(CUlaunchConfig, numAttrs));
}

}  // namespace
}  // namespace weft::runtime::cuda

#else

TEST(CudaHeader, DeclarationsMatch) { GTEST_SKIP() << "this needs cuda.h from CUDA 12.3 or later"; }

#endif
