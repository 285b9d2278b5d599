#include "worker/baseline.h"

#if __has_include(<cuda.h>) && __has_include(<cublasLt.h>)

#include <cublasLt.h>
#include <cuda.h>
#if __has_include(<cudnn.h>)
#include <cudnn.h>
#endif

#include <array>

#include "worker/cuda_library.h"
#include "worker/timing.h"

namespace weft::worker {
namespace {

constexpr size_t workspace_bytes = size_t{256} << 20;

runtime::SharedLibrary require_library(const std::string& name) {
  const std::optional<runtime::SharedLibrary> library = load_cuda_library({name});
  if (!library) fail(ErrorKind::unsupported, "{} was not found", name);
  return *library;
}

/// Sends one call to the stream, with these weights. False if the library refuses it.
using Launcher = std::function<bool(const void* weight)>;

/// A problem's operands on the GPU, and a stream on which calls are timed as a chain in a graph.
class Bench {
 public:
  Bench(const TimeBaseline& request, runtime::Device& device, int64_t gpu) : request_(request), device_(device) {
    CUdevice handle = 0;
    CUcontext context = nullptr;
    WEFT_IMPORT(driver_, cuDeviceGet).checked(&handle, static_cast<int>(gpu));
    WEFT_IMPORT(driver_, cuDevicePrimaryCtxRetain).checked(&context, handle);
    cleanup_.add(WEFT_IMPORT(driver_, cuDevicePrimaryCtxRelease_v2), handle);
    WEFT_IMPORT(driver_, cuCtxSetCurrent).checked(context);
    WEFT_IMPORT(driver_, cuStreamCreate).checked(&stream, CU_STREAM_NON_BLOCKING);
    cleanup_.add(WEFT_IMPORT(driver_, cuStreamDestroy_v2), stream);
    for (CUevent& event : events_) {
      WEFT_IMPORT(driver_, cuEventCreate).checked(&event, CU_EVENT_DEFAULT);
      cleanup_.add(WEFT_IMPORT(driver_, cuEventDestroy_v2), event);
    }

    const VendorProblem& problem = request.problem;
    input = upload(vendor_operand(problem, problem.input));
    output = upload(vendor_operand(problem, problem.output));
    bias = upload(vendor_operand(problem, {output_channels(problem)}));
    workspace = memory_.emplace_back(device.allocate(workspace_bytes)).get();
    const graph::Array weight = vendor_weight(problem);
    for (int64_t copy = 0; copy < request.weight_copies; ++copy) weights_.push_back(upload(weight));
  }

  /// The time of the fastest of a library's algorithms, if it accepts any.
  std::optional<Timing> fastest(const std::vector<Launcher>& algorithms) const {
    const Launcher* best = nullptr;
    Effort brief = {.samples = 3, .sample_microseconds = request_.effort.sample_microseconds};
    for (const Launcher& algorithm : algorithms) {
      // A first call loads modules, which a capture does not allow.
      if (!algorithm(weights_[0])) continue;
      WEFT_IMPORT(driver_, cuStreamSynchronize).checked(stream);
      const std::optional<Timing> timing = time(algorithm, brief);
      if (!timing || (best != nullptr && timing->median >= brief.hopeless)) continue;
      best = &algorithm;
      brief.hopeless = timing->median;
    }
    return best != nullptr ? time(*best, request_.effort) : std::nullopt;
  }

  CUstream stream = nullptr;
  void* input = nullptr;
  void* output = nullptr;
  void* bias = nullptr;
  void* workspace = nullptr;

 private:
  void* upload(const graph::Array& values) {
    void* address = memory_.emplace_back(device_.allocate(values.bytes().size())).get();
    device_.copy(address, values.bytes().data(), values.bytes().size());
    return address;
  }

  std::optional<Timing> time(const Launcher& algorithm, const Effort& effort) const {
    WEFT_IMPORT(driver_, cuStreamBeginCapture_v2).checked(stream, CU_STREAM_CAPTURE_MODE_RELAXED);
    bool accepted = true;
    for (int64_t run = 0; run < request_.length && accepted; ++run)
      accepted = algorithm(weights_[run % request_.weight_copies]);
    CUgraph graph = nullptr;
    if (WEFT_IMPORT(driver_, cuStreamEndCapture)(stream, &graph) != CUDA_SUCCESS) return std::nullopt;
    Cleanup cleanup;
    cleanup.add(WEFT_IMPORT(driver_, cuGraphDestroy), graph);
    if (!accepted) return std::nullopt;
    CUgraphExec chain = nullptr;
    WEFT_IMPORT(driver_, cuGraphInstantiateWithFlags).checked(&chain, graph, 0);
    cleanup.add(WEFT_IMPORT(driver_, cuGraphExecDestroy), chain);

    const auto launch = WEFT_IMPORT(driver_, cuGraphLaunch);
    const auto record = WEFT_IMPORT(driver_, cuEventRecord);
    const auto time_chain = [&](int repeats) {
      record.checked(events_[0], stream);
      for (int i = 0; i < repeats; ++i) launch.checked(chain, stream);
      record.checked(events_[1], stream);
      WEFT_IMPORT(driver_, cuEventSynchronize).checked(events_[1]);
      float milliseconds = 0;
      WEFT_IMPORT(driver_, cuEventElapsedTime).checked(&milliseconds, events_[0], events_[1]);
      return milliseconds * 1000.0 / repeats;
    };
    time_chain(1);
    return time_runs(time_chain, request_.length, effort);
  }

  const TimeBaseline& request_;
  runtime::Device& device_;
  runtime::SharedLibrary driver_{"libcuda.so.1"};
  Cleanup cleanup_;
  std::array<CUevent, 2> events_ = {};
  std::vector<runtime::Allocation> memory_;
  std::vector<void*> weights_;
};

constexpr float one = 1;
constexpr float zero = 0;

/// cuBLAS is column-major, so it computes the output's transpose: the weight's times the input's.
class Product {
 public:
  Product(const runtime::SharedLibrary& library, const VendorProblem& problem, const Bench& bench)
      : library_(library), problem_(problem), bench_(bench) {
    WEFT_IMPORT(library_, cublasLtCreate).checked(&handle_);
    cleanup_.add(WEFT_IMPORT(library_, cublasLtDestroy), handle_);
    WEFT_IMPORT(library_, cublasLtMatmulDescCreate)
        .checked(&operation_, problem.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cleanup_.add(WEFT_IMPORT(library_, cublasLtMatmulDescDestroy), operation_);
    const auto set = [&](cublasLtMatmulDescAttributes_t name, const auto& value) {
      WEFT_IMPORT(library_, cublasLtMatmulDescSetAttribute).checked(operation_, name, &value, sizeof value);
    };
    // A constant weight lies as [N, K], which is how frameworks keep theirs.
    set(CUBLASLT_MATMUL_DESC_TRANSA, problem.constant_weight ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (problem.bias) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, problem.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS);
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bench.bias);
    }
    const int64_t rows = problem.input[1];
    const int64_t depth = problem.input[2];
    const int64_t columns = problem.output[2];
    weight_ = problem.constant_weight ? matrix(depth, columns) : matrix(columns, depth);
    input_ = matrix(depth, rows);
    output_ = matrix(columns, rows);
  }

  std::vector<Launcher> algorithms() {
    cublasLtMatmulPreference_t preference = nullptr;
    WEFT_IMPORT(library_, cublasLtMatmulPreferenceCreate).checked(&preference);
    cleanup_.add(WEFT_IMPORT(library_, cublasLtMatmulPreferenceDestroy), preference);
    WEFT_IMPORT(library_, cublasLtMatmulPreferenceSetAttribute)
        .checked(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace_bytes, sizeof workspace_bytes);
    std::array<cublasLtMatmulHeuristicResult_t, 8> offers = {};
    int count = 0;
    const cublasStatus_t status = WEFT_IMPORT(library_, cublasLtMatmulAlgoGetHeuristic)(
        handle_, operation_, weight_, input_, output_, output_, preference, offers.size(), offers.data(), &count);

    std::vector<Launcher> launchers;
    const auto multiply = WEFT_IMPORT(library_, cublasLtMatmul);
    for (int i = 0; status == CUBLAS_STATUS_SUCCESS && i < count; ++i) {
      launchers.emplace_back([this, multiply, algorithm = offers[i].algo](const void* weight) {
        return multiply(handle_, operation_, &one, weight, weight_, bench_.input, input_, &zero, bench_.output, output_,
                        bench_.output, output_, &algorithm, bench_.workspace, workspace_bytes,
                        bench_.stream) == CUBLAS_STATUS_SUCCESS;
      });
    }
    return launchers;
  }

 private:
  cublasLtMatrixLayout_t matrix(int64_t rows, int64_t columns) {
    const cudaDataType type = problem_.type == DType::f32   ? CUDA_R_32F
                              : problem_.type == DType::f16 ? CUDA_R_16F
                                                            : CUDA_R_16BF;
    cublasLtMatrixLayout_t layout = nullptr;
    WEFT_IMPORT(library_, cublasLtMatrixLayoutCreate).checked(&layout, type, rows, columns, rows);
    cleanup_.add(WEFT_IMPORT(library_, cublasLtMatrixLayoutDestroy), layout);
    const auto batch = static_cast<int32_t>(problem_.output[0]);
    const int64_t stride = rows * columns;
    const auto set = WEFT_IMPORT(library_, cublasLtMatrixLayoutSetAttribute);
    set.checked(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof batch);
    set.checked(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, sizeof stride);
    return layout;
  }

  const runtime::SharedLibrary& library_;
  const VendorProblem& problem_;
  const Bench& bench_;
  Cleanup cleanup_;
  cublasLtHandle_t handle_ = nullptr;
  cublasLtMatmulDesc_t operation_ = nullptr;
  cublasLtMatrixLayout_t weight_ = nullptr;
  cublasLtMatrixLayout_t input_ = nullptr;
  cublasLtMatrixLayout_t output_ = nullptr;
};

#ifdef CUDNN_MAJOR

/// A convolution in one or two dimensions, with its channels last.
class Convolution {
 public:
  Convolution(const runtime::SharedLibrary& library, const VendorProblem& problem, const Bench& bench)
      : library_(library),
        bench_(bench),
        type_(problem.type == DType::f32   ? CUDNN_DATA_FLOAT
              : problem.type == DType::f16 ? CUDNN_DATA_HALF
                                           : CUDNN_DATA_BFLOAT16) {
    WEFT_IMPORT(library_, cudnnCreate).checked(&handle_);
    cleanup_.add(WEFT_IMPORT(library_, cudnnDestroy), handle_);
    WEFT_IMPORT(library_, cudnnSetStream).checked(handle_, bench.stream);
    input_ = tensor(problem.input);
    output_ = tensor(problem.output);
    bias_ = tensor({1, output_channels(problem)});

    WEFT_IMPORT(library_, cudnnCreateFilterDescriptor).checked(&filter_);
    cleanup_.add(WEFT_IMPORT(library_, cudnnDestroyFilterDescriptor), filter_);
    const std::array<int, 4> filter = widened(problem.weight, 1);
    WEFT_IMPORT(library_, cudnnSetFilter4dDescriptor)
        .checked(filter_, type_, CUDNN_TENSOR_NHWC, filter[0], filter[1], filter[2], filter[3]);

    WEFT_IMPORT(library_, cudnnCreateConvolutionDescriptor).checked(&operation_);
    cleanup_.add(WEFT_IMPORT(library_, cudnnDestroyConvolutionDescriptor), operation_);
    const std::array<int, 4> pads = widened(problem.pads_before, 0);
    const std::array<int, 4> strides = widened(problem.strides, 1);
    const std::array<int, 4> dilations = widened(problem.dilations, 1);
    WEFT_IMPORT(library_, cudnnSetConvolution2dDescriptor)
        .checked(operation_, pads[0], pads[1], strides[0], strides[1], dilations[0], dilations[1],
                 CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT);
    WEFT_IMPORT(library_, cudnnSetConvolutionGroupCount).checked(operation_, static_cast<int>(problem.groups));
    // Left to itself, cuDNN would round float32 to tf32.
    WEFT_IMPORT(library_, cudnnSetConvolutionMathType)
        .checked(operation_, is_half(problem.type) || problem.tf32 ? CUDNN_TENSOR_OP_MATH : CUDNN_FMA_MATH);

    WEFT_IMPORT(library_, cudnnCreateActivationDescriptor).checked(&activation_);
    cleanup_.add(WEFT_IMPORT(library_, cudnnDestroyActivationDescriptor), activation_);
    WEFT_IMPORT(library_, cudnnSetActivationDescriptor)
        .checked(activation_, problem.relu ? CUDNN_ACTIVATION_RELU : CUDNN_ACTIVATION_IDENTITY, CUDNN_NOT_PROPAGATE_NAN,
                 0);
  }

  std::vector<Launcher> algorithms(bool with_bias) const {
    const auto plain = WEFT_IMPORT(library_, cudnnConvolutionForward);
    const auto fused = WEFT_IMPORT(library_, cudnnConvolutionBiasActivationForward);
    std::vector<Launcher> launchers;
    for (const cudnnConvolutionFwdAlgo_t algorithm :
         {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM,
          CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED}) {
      launchers.emplace_back([=, this](const void* weight) {
        const cudnnStatus_t status =
            with_bias ? fused(handle_, &one, input_, bench_.input, filter_, weight, operation_, algorithm,
                              bench_.workspace, workspace_bytes, &zero, output_, bench_.output, bias_, bench_.bias,
                              activation_, output_, bench_.output)
                      : plain(handle_, &one, input_, bench_.input, filter_, weight, operation_, algorithm,
                              bench_.workspace, workspace_bytes, &zero, output_, bench_.output);
        return status == CUDNN_STATUS_SUCCESS;
      });
    }
    return launchers;
  }

 private:
  static std::array<int, 4> widened(const std::vector<int64_t>& values, int rest) {
    std::array<int, 4> result = {rest, rest, rest, rest};
    std::copy(values.begin(), values.end(), result.begin());
    return result;
  }

  cudnnTensorDescriptor_t tensor(const std::vector<int64_t>& shape) {
    cudnnTensorDescriptor_t descriptor = nullptr;
    WEFT_IMPORT(library_, cudnnCreateTensorDescriptor).checked(&descriptor);
    cleanup_.add(WEFT_IMPORT(library_, cudnnDestroyTensorDescriptor), descriptor);
    const std::array<int, 4> extents = widened(shape, 1);
    WEFT_IMPORT(library_, cudnnSetTensor4dDescriptor)
        .checked(descriptor, CUDNN_TENSOR_NHWC, type_, extents[0], extents[1], extents[2], extents[3]);
    return descriptor;
  }

  const runtime::SharedLibrary& library_;
  const Bench& bench_;
  cudnnDataType_t type_;
  Cleanup cleanup_;
  cudnnHandle_t handle_ = nullptr;
  cudnnTensorDescriptor_t input_ = nullptr;
  cudnnTensorDescriptor_t output_ = nullptr;
  cudnnTensorDescriptor_t bias_ = nullptr;
  cudnnFilterDescriptor_t filter_ = nullptr;
  cudnnConvolutionDescriptor_t operation_ = nullptr;
  cudnnActivationDescriptor_t activation_ = nullptr;
};

#endif

std::string versioned(const char* name, size_t version) {
  return fmt::format("{} {}.{}.{}", name, version / 10000, version / 100 % 100, version % 100);
}

}  // namespace

Baseline time_cublaslt(const TimeBaseline& request, runtime::Device& device, int64_t gpu) {
  static const runtime::SharedLibrary library = require_library(fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR));
  const Bench bench(request, device, gpu);
  Product product(library, request.problem, bench);
  const std::optional<Timing> timing = bench.fastest(product.algorithms());
  if (!timing) fail(ErrorKind::unsupported, "cuBLASLt has no algorithm for this matmul");
  return {versioned("cuBLASLt", WEFT_IMPORT(library, cublasLtGetVersion)()), coverage(request.problem), "",
          timing->median, timing->spread};
}

#ifdef CUDNN_MAJOR

Baseline time_cudnn(const TimeBaseline& request, runtime::Device& device, int64_t gpu) {
  static const runtime::SharedLibrary library = require_library(fmt::format("libcudnn.so.{}", CUDNN_MAJOR));
  VendorProblem problem = request.problem;
  if (problem.strides.size() > 2 || problem.pads_before != problem.pads_after) {
    fail(ErrorKind::unsupported, "cuDNN is timed only in one or two dimensions, with the same padding on both sides");
  }
  const Bench bench(request, device, gpu);
  const Convolution convolution(library, problem, bench);
  std::optional<Timing> timing = bench.fastest(convolution.algorithms(problem.bias));
  if (!timing && problem.bias) {
    problem.bias = problem.relu = false;
    timing = bench.fastest(convolution.algorithms(false));
  }
  if (!timing) fail(ErrorKind::unsupported, "cuDNN has no algorithm for this convolution");
  return {versioned("cuDNN", WEFT_IMPORT(library, cudnnGetVersion)()), coverage(problem), "", timing->median,
          timing->spread};
}

#endif

}  // namespace weft::worker

#else

weft::protocol::Baseline weft::worker::time_cublaslt(const TimeBaseline& /*request*/, runtime::Device& /*device*/,
                                                     int64_t /*gpu*/) {
  fail(ErrorKind::unsupported, "this Weft was built without the headers of cuBLASLt");
}

#endif

#ifndef CUDNN_MAJOR

weft::protocol::Baseline weft::worker::time_cudnn(const TimeBaseline& /*request*/, runtime::Device& /*device*/,
                                                  int64_t /*gpu*/) {
  fail(ErrorKind::unsupported, "this Weft was built without the headers of cuDNN");
}

#endif
