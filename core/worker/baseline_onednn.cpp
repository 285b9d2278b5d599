#include "worker/baseline.h"

#if __has_include(<oneapi/dnnl/dnnl.h>)
#include <oneapi/dnnl/dnnl.h>
#endif

#if DNNL_VERSION_MAJOR == 2

#include <algorithm>

#include "runtime/error.h"
#include "support/progress.h"
#include "worker/import.h"
#include "worker/threads_apart.h"
#include "worker/timing.h"

namespace weft::worker {
namespace {

runtime::SharedLibrary load_onednn() {
  try {
    return runtime::SharedLibrary("libdnnl.so.2");
  } catch (const runtime::Error& error) {
    fail(ErrorKind::unsupported, "oneDNN 2 is not installed: {}", error.what());
  }
}

/// One matmul or convolution, in the layouts that oneDNN likes best.
class Primitive {
 public:
  Primitive(const runtime::SharedLibrary& library, const VendorProblem& problem, dnnl_alg_kind_t algorithm)
      : library_(library), problem_(problem) {
    WEFT_IMPORT(library_, dnnl_engine_create).checked(&engine_, dnnl_cpu, 0);
    cleanup_.add(WEFT_IMPORT(library_, dnnl_engine_destroy), engine_);
    WEFT_IMPORT(library_, dnnl_stream_create).checked(&stream_, engine_, dnnl_stream_default_flags);
    cleanup_.add(WEFT_IMPORT(library_, dnnl_stream_destroy), stream_);
    if (problem.convolution) {
      describe_convolution(algorithm);
    } else {
      describe_product();
    }
    WEFT_IMPORT(library_, dnnl_primitive_create).checked(&primitive_, description_);
    cleanup_.add(WEFT_IMPORT(library_, dnnl_primitive_destroy), primitive_);
  }

  Timing time(const TimeBaseline& request) {
    const graph::Array values = vendor_operand(problem_, problem_.input);
    const graph::Array weight = vendor_weight(problem_);
    std::vector<dnnl_memory_t> weights;
    weights.reserve(request.weight_copies);
    for (int64_t copy = 0; copy < request.weight_copies; ++copy)
      weights.push_back(make_memory(dnnl_query_weights_md, 0, weight));
    std::vector<dnnl_exec_arg_t> arguments = {{DNNL_ARG_WEIGHTS, weights[0]},
                                              {DNNL_ARG_SRC, make_memory(dnnl_query_src_md, 0, values)},
                                              {DNNL_ARG_DST, make_memory(dnnl_query_dst_md, 0, values)}};
    if (problem_.bias) arguments.push_back({DNNL_ARG_BIAS, make_memory(dnnl_query_weights_md, 1, values)});

    const auto execute = WEFT_IMPORT(library_, dnnl_primitive_execute);
    const auto wait = WEFT_IMPORT(library_, dnnl_stream_wait);
    const auto time_chain = [&](int repeats) {
      const Stopwatch watch;
      for (int64_t run = 0; run < repeats * request.length; ++run) {
        arguments[0].memory = weights[run % request.weight_copies];
        execute.checked(primitive_, stream_, static_cast<int>(arguments.size()), arguments.data());
      }
      wait.checked(stream_);
      return watch.seconds() * 1e6 / repeats;
    };
    time_chain(1);  // This starts the library's threads.
    const ThreadsApart apart;
    return time_runs(time_chain, request.length, request.effort);
  }

 private:
  dnnl_memory_desc_t layout(const std::vector<int64_t>& shape, dnnl_format_tag_t tag) const {
    const dnnl_data_type_t type = problem_.type == DType::f32   ? dnnl_f32
                                  : problem_.type == DType::f16 ? dnnl_f16
                                                                : dnnl_bf16;
    dnnl_memory_desc_t result;
    WEFT_IMPORT(library_, dnnl_memory_desc_init_by_tag)
        .checked(&result, static_cast<int>(shape.size()), shape.data(), type, tag);
    return result;
  }

  void describe_product() {
    const dnnl_memory_desc_t input = layout(problem_.input, dnnl_abc);
    const dnnl_memory_desc_t weight =
        layout(problem_.weight, problem_.constant_weight ? dnnl_format_tag_any : dnnl_abc);
    const dnnl_memory_desc_t bias = layout({1, 1, output_channels(problem_)}, dnnl_abc);
    const dnnl_memory_desc_t output = layout(problem_.output, dnnl_abc);
    dnnl_matmul_desc_t operation;
    WEFT_IMPORT(library_, dnnl_matmul_desc_init)
        .checked(&operation, &input, &weight, problem_.bias ? &bias : nullptr, &output);
    describe(&operation);
  }

  void describe_convolution(dnnl_alg_kind_t algorithm) {
    if (problem_.strides.size() > 3) fail(ErrorKind::unsupported, "oneDNN convolves in at most three dimensions");
    std::vector<int64_t> filter = problem_.weight;
    if (problem_.groups > 1) {
      filter[0] /= problem_.groups;
      filter.insert(filter.begin(), problem_.groups);
    }
    std::vector<int64_t> gaps = problem_.dilations;
    for (int64_t& gap : gaps) --gap;
    const dnnl_memory_desc_t input = layout(problem_.input, dnnl_format_tag_any);
    const dnnl_memory_desc_t weight = layout(filter, dnnl_format_tag_any);
    const dnnl_memory_desc_t bias = layout({output_channels(problem_)}, dnnl_a);
    const dnnl_memory_desc_t output = layout(problem_.output, dnnl_format_tag_any);
    dnnl_convolution_desc_t operation;
    WEFT_IMPORT(library_, dnnl_dilated_convolution_forward_desc_init)
        .checked(&operation, dnnl_forward_inference, algorithm, &input, &weight, problem_.bias ? &bias : nullptr,
                 &output, problem_.strides.data(), gaps.data(), problem_.pads_before.data(),
                 problem_.pads_after.data());
    describe(&operation);
  }

  void describe(const_dnnl_op_desc_t operation) {
    dnnl_post_ops_t epilogue = nullptr;
    WEFT_IMPORT(library_, dnnl_post_ops_create).checked(&epilogue);
    cleanup_.add(WEFT_IMPORT(library_, dnnl_post_ops_destroy), epilogue);
    if (problem_.relu)
      WEFT_IMPORT(library_, dnnl_post_ops_append_eltwise).checked(epilogue, 1, dnnl_eltwise_relu, 0, 0);
    dnnl_primitive_attr_t attributes = nullptr;
    WEFT_IMPORT(library_, dnnl_primitive_attr_create).checked(&attributes);
    cleanup_.add(WEFT_IMPORT(library_, dnnl_primitive_attr_destroy), attributes);
    WEFT_IMPORT(library_, dnnl_primitive_attr_set_post_ops).checked(attributes, epilogue);
    if (WEFT_IMPORT(library_, dnnl_primitive_desc_create)(&description_, operation, attributes, engine_, nullptr) !=
        dnnl_success) {
      fail(ErrorKind::unsupported, "oneDNN has no {} kernel for this on this processor", name_of(problem_.type));
    }
    cleanup_.add(WEFT_IMPORT(library_, dnnl_primitive_desc_destroy), description_);
  }

  /// Memory in the primitive's layout, full of `values`, whose order does not matter to the time.
  dnnl_memory_t make_memory(dnnl_query_t what, int index, const graph::Array& values) {
    const dnnl_memory_desc_t* form = WEFT_IMPORT(library_, dnnl_primitive_desc_query_md)(description_, what, index);
    const size_t size = WEFT_IMPORT(library_, dnnl_memory_desc_get_size)(form);
    const std::span<std::byte> bytes =
        storage_.emplace_back(DType::u8, std::vector{static_cast<int64_t>(size)}).mutable_bytes();
    for (size_t done = 0; done < size; done += values.bytes().size()) {
      std::copy_n(values.bytes().data(), std::min(values.bytes().size(), size - done), bytes.data() + done);
    }
    dnnl_memory_t memory = nullptr;
    WEFT_IMPORT(library_, dnnl_memory_create).checked(&memory, form, engine_, bytes.data());
    cleanup_.add(WEFT_IMPORT(library_, dnnl_memory_destroy), memory);
    return memory;
  }

  const runtime::SharedLibrary& library_;
  const VendorProblem& problem_;
  std::vector<graph::Array> storage_;
  Cleanup cleanup_;
  dnnl_engine_t engine_ = nullptr;
  dnnl_stream_t stream_ = nullptr;
  dnnl_primitive_desc_t description_ = nullptr;
  dnnl_primitive_t primitive_ = nullptr;
};

/// oneDNN has it for some 3×3 convolutions, on some processors.
std::optional<Timing> time_winograd(const runtime::SharedLibrary& library, const TimeBaseline& request) {
  if (!request.problem.convolution) return std::nullopt;
  try {
    return Primitive(library, request.problem, dnnl_convolution_winograd).time(request);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    return std::nullopt;
  }
}

}  // namespace

Baseline time_onednn(const TimeBaseline& request, int64_t threads) {
  static const runtime::SharedLibrary library = load_onednn();
  Import<void(int)>(library, "omp_set_num_threads")(static_cast<int>(threads));
  const dnnl_version_t* version = WEFT_IMPORT(library, dnnl_version)();
  // Its automatic choice goes by a rule, which passes over Winograd's algorithm at small batches.
  const Timing direct = Primitive(library, request.problem, dnnl_convolution_direct).time(request);
  const std::optional<Timing> winograd = time_winograd(library, request);
  const Timing& timing = winograd && winograd->median < direct.median ? *winograd : direct;
  return {
      .library = fmt::format("oneDNN {}.{}.{}", version->major, version->minor, version->patch),
      .covers = coverage(request.problem) + (winograd ? ", by the faster of the direct and Winograd algorithms" : ""),
      .microseconds = timing.median,
      .spread = timing.spread};
}

}  // namespace weft::worker

#else

weft::protocol::Baseline weft::worker::time_onednn(const TimeBaseline& /*request*/, int64_t /*threads*/) {
  fail(ErrorKind::unsupported, "this Weft was built without the headers of oneDNN 2");
}

#endif
