#include "runtime/cuda/reservation.h"

#include "runtime/cuda/sequence.h"
#include "runtime/error.h"
#include "runtime/processor.h"

namespace weft::runtime {
namespace cuda {
namespace {

int find_device(int ordinal) {
  int count = 0;
  driver().device_count(&count);
  if (ordinal < 0 || ordinal >= count) {
    throw Error(count == 0 ? Status::no_driver : Status::wrong_device,
                "there is no GPU number " + std::to_string(ordinal) + ": this machine shows " + std::to_string(count));
  }
  int device = 0;
  driver().get_device(&device, ordinal);
  return device;
}

ContextPtr retain_context(int device) {
  Handle context = nullptr;
  driver().retain_context(&context, device);
  return {context, [device](Handle) { driver().release_context.unchecked(device); }};
}

/// False if the driver finds no room for even one cluster of such blocks.
bool cluster_fits(Handle function, const EntryPoint& kernel) {
  const auto blocks = static_cast<unsigned>(kernel.cluster);
  LaunchAttribute cluster = {launch_cluster_dimension, {{blocks, 1, 1}}};
  const LaunchConfig config = {.grid = {blocks, 1, 1},
                               .block = {static_cast<unsigned>(kernel.threads), 1, 1},
                               .shared_bytes = static_cast<unsigned>(kernel.shared_bytes),
                               .attributes = &cluster,
                               .attribute_count = 1};
  int count = 0;
  const Result result = driver().count_clusters.unchecked(&count, function, &config);
  if (result != error_invalid_cluster_size) check(driver().count_clusters.name, result);
  return count > 0;
}

class GpuQueue : public Queue {
 public:
  GpuQueue(const ContextPtr& context, int capability) : policy_(launch_policy(capability)), destination_{context} {
    const Scope scope(context);
    Handle handle = nullptr;
    driver().create_stream(&handle, stream_non_blocking);
    own_stream_ = own(context, handle, driver().destroy_stream);
    driver().create_event(&handle, event_without_timing);
    done_ = own(context, handle, driver().destroy_event);
    destination_.stream = own_stream_.get();
  }

  /// The memory that a pending run uses is freed next.
  ~GpuQueue() override {
    if (pending_) driver().synchronize_event.unchecked(done_.get());
  }

  std::unique_ptr<Sequence> prepare(std::span<const Call> calls) override {
    return make_sequence(calls, destination_, policy_);
  }

  void begin(std::optional<Stream> stream) override {
    const Scope scope(destination_.context);
    destination_.stream = stream.value_or(own_stream_.get());
    int capture = 0;
    if (stream) driver().stream_capture_status(*stream, &capture);
    destination_.capturing = capture != 0;
    // Equal handles need not be one stream: `cudaStreamPerThread` is each thread's own, and a destroyed stream's handle
    // is used again.
    if (pending_ && !destination_.capturing) driver().stream_wait(destination_.stream, done_.get(), 0);
  }

  bool capturing() const override { return destination_.capturing; }

  void copy(void* to, const void* from, size_t bytes) override {
    const Scope scope(destination_.context);
    if (bytes > 0) driver().copy(to, from, bytes, destination_.stream);
  }

  void end(bool wait) override {
    if (destination_.capturing) return;
    const Scope scope(destination_.context);
    if (wait) {
      driver().synchronize_stream(destination_.stream);
    } else {
      driver().record_event(done_.get(), destination_.stream);
    }
    pending_ = !wait;
  }

  void mark(size_t number) override {
    const Scope scope(destination_.context);
    while (marks_.size() <= number) {
      Handle event = nullptr;
      driver().create_event(&event, event_without_timing);
      marks_.push_back(own(destination_.context, event, driver().destroy_event));
    }
    driver().record_event(marks_[number].get(), destination_.stream);
  }

  void wait_for(size_t number) override {
    const Scope scope(destination_.context);
    driver().synchronize_event(marks_.at(number).get());
  }

 private:
  LaunchPolicy policy_;
  Destination destination_;
  Owned own_stream_;
  Owned done_;  ///< Follows the last run that was not waited for, which may still be using the arena.
  bool pending_ = false;
  std::vector<Owned> marks_;
};

class GpuDevice : public Device {
 public:
  explicit GpuDevice(int ordinal)
      : ordinal_(ordinal), properties_(describe_gpu(ordinal)), context_(retain_context(find_device(ordinal))) {}

  void check(const Plan& plan) const override {
    if (plan.device != "cuda") throw Error(Status::wrong_device, "the plan is for " + plan.device + ", not for cuda");
    if (!gpu_runs(properties_.capability, plan.architecture)) {
      throw Error(Status::wrong_device, "the kernels are for " + plan.architecture + ", but GPU " +
                                            std::to_string(ordinal_) + " (" + properties_.name + ") is sm_" +
                                            std::to_string(properties_.capability));
    }
  }

  Function load(const EntryPoint& kernel, const Code& code) override {
    if (code.image.empty()) throw Error(Status::invalid_argument, "kernel " + kernel.entry + " has no code");
    if (kernel.shared_bytes > properties_.shared_bytes) {
      throw Error(Status::wrong_device, "kernel " + kernel.entry + " needs " + std::to_string(kernel.shared_bytes) +
                                            " bytes of shared memory, and " + properties_.name + " has " +
                                            std::to_string(properties_.shared_bytes));
    }
    const Scope scope(context_);
    // The driver takes an aligned image with no size, and with lazy loading may read it later.
    struct Loaded {
      std::string image;
      Owned module;
    };
    const auto loaded = std::make_shared<Loaded>(Loaded{std::string(code.image), nullptr});
    Handle handle = nullptr;
    check_loading(driver().load_module.name, driver().load_module.unchecked(&handle, loaded->image.c_str()));
    loaded->module = own(context_, handle, driver().unload_module);
    check_loading(driver().get_function.name,
                  driver().get_function.unchecked(&handle, loaded->module.get(), kernel.entry.c_str()));
    if (kernel.shared_bytes > 0) {
      driver().set_function_attribute(handle, function_max_dynamic_shared_bytes, static_cast<int>(kernel.shared_bytes));
    }
    if (kernel.cluster > 8) driver().set_function_attribute(handle, function_large_clusters, 1);
    if (kernel.cluster > 1 && !cluster_fits(handle, kernel)) {
      throw Error(Status::wrong_device, "kernel " + kernel.entry + " needs clusters of " +
                                            std::to_string(kernel.cluster) + " blocks, for which " + properties_.name +
                                            " has no room");
    }
    return {loaded, handle};
  }

  std::unique_ptr<Queue> make_queue() override { return std::make_unique<GpuQueue>(context_, properties_.capability); }

  bool uses_host_memory() const override { return false; }
  size_t alignment() const override { return 16; }

  bool reaches(const void* address) const override {
    const Scope scope(context_);
    int ordinal = -1;
    return driver().pointer_attribute.unchecked(&ordinal, pointer_device_ordinal, address) == 0 && ordinal == ordinal_;
  }

  Allocation allocate(size_t bytes) override {
    const Scope scope(context_);
    void* memory = nullptr;
    try {
      driver().allocate(&memory, bytes == 0 ? 1 : bytes);
    } catch (const Error& error) {
      throw Error(error.status(), error.what() + (" (" + std::to_string(bytes) + " bytes)"));
    }
    return std::static_pointer_cast<std::byte>(own(context_, memory, driver().free));
  }

  std::unique_ptr<Reservation> reserve(int64_t bytes) override {
    return reserve_on_gpu(context_, find_device(ordinal_), bytes);
  }

  Allocation allocate_pinned(size_t bytes) override {
    const Scope scope(context_);
    void* memory = nullptr;
    driver().allocate_pinned(&memory, bytes);
    return std::static_pointer_cast<std::byte>(own(context_, memory, driver().free_pinned));
  }

  void copy(void* to, const void* from, size_t bytes) override {
    if (bytes == 0) return;
    const Scope scope(context_);
    driver().copy(to, from, bytes, nullptr);
    driver().synchronize_stream(nullptr);
  }

  void fill(void* to, std::byte value, size_t bytes) override {
    if (bytes == 0) return;
    const Scope scope(context_);
    driver().fill(to, static_cast<unsigned char>(value), bytes, nullptr);
    driver().synchronize_stream(nullptr);
  }

 private:
  int ordinal_;
  GpuProperties properties_;
  ContextPtr context_;
};

}  // namespace
}  // namespace cuda

GpuProperties describe_gpu(int ordinal) {
  const int device = cuda::find_device(ordinal);
  const auto attribute = [device](int which) {
    int value = 0;
    cuda::driver().device_attribute(&value, which, device);
    return value;
  };
  std::array<char, 256> name = {};
  cuda::driver().device_name(name.data(), name.size() - 1, device);
  return {.name = name.data(),
          .capability = 10 * attribute(cuda::device_capability_major) + attribute(cuda::device_capability_minor),
          .processors = attribute(cuda::device_multiprocessors),
          .max_threads = attribute(cuda::device_max_threads),
          .shared_bytes = attribute(cuda::device_max_shared_bytes),
          .l2_bytes = attribute(cuda::device_l2_bytes),
          .driver_version = cuda::driver().version_number};
}

int largest_cluster(int ordinal) {
  const GpuProperties properties = describe_gpu(ordinal);
  if (properties.capability < 90) return 1;
  // The driver answers only about a kernel. It compiles this empty one itself.
  constexpr std::string_view probe =
      ".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry probe() { ret; }\n";
  cuda::GpuDevice device(ordinal);
  EntryPoint kernel = {.entry = "probe", .threads = 128, .cluster = 8, .shared_bytes = properties.shared_bytes};
  for (; kernel.cluster > 1; kernel.cluster /= 2) {
    try {
      device.load(kernel, {probe});
      break;
    } catch (const Error& error) {
      // A driver may be installed without its PTX compiler. Each kernel is still checked when it is loaded.
      if (error.status() != Status::wrong_device) break;
    }
  }
  return kernel.cluster;
}

std::shared_ptr<Device> open_cuda(int ordinal) { return std::make_shared<cuda::GpuDevice>(ordinal); }

}  // namespace weft::runtime
