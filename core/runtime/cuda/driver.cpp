#include "runtime/cuda/driver.h"

#include <dlfcn.h>

#include "runtime/error.h"

namespace weft::runtime::cuda {
namespace {

constexpr int newest_toolkit = 13000;  // That Weft compiles with.

std::string explain(const Driver& api, const char* call, Result result) {
  const char* name = nullptr;
  const char* text = nullptr;
  api.error_name.unchecked(result, &name);
  api.error_text.unchecked(result, &text);
  return call + (" failed with " + (name != nullptr ? name : std::to_string(result))) +
         (text != nullptr ? std::string(": ") + text : "");
}

Driver load_driver() {
  // The driver has threads of its own, so it is never unloaded.
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    const std::string cause = dlerror();
    const bool absent = cause.starts_with("libcuda.so.1: cannot open") && cause.ends_with("No such file or directory");
    throw Error(Status::no_driver, "there is no NVIDIA driver" + (absent ? " (libcuda.so.1)" : ": " + cause));
  }
  Driver api;
#define WEFT_FIND(member, symbol, ...) \
  api.member.unchecked = reinterpret_cast<Result (*)(__VA_ARGS__)>(dlsym(library, #symbol));
  WEFT_CUDA_FUNCTIONS(WEFT_FIND)
#undef WEFT_FIND
  // This one came with CUDA 12.0, as the newest of those that every run needs did.
  if (api.add_kernel_node.unchecked == nullptr) refuse_old_driver(api.add_kernel_node.name);
  if (const Result result = api.init.unchecked(0); result != 0) {
    throw Error(Status::no_driver, "there is no usable GPU: " + explain(api, api.init.name, result));
  }
  api.version.unchecked(&api.version_number);
  return api;
}

[[noreturn]] void refuse_as_too_old(const char* call, Result result) {
  const int version = driver().version_number;
  throw Error(Status::no_driver,
              "the NVIDIA driver, for CUDA " + std::to_string(version / 1000) + "." +
                  std::to_string(version % 1000 / 10) +
                  ", is too old for these kernels. Update it, or compile them with an older NVRTC (" +
                  explain(driver(), call, result) + ")");
}

}  // namespace

const Driver& driver() {
  static const Driver loaded = load_driver();
  return loaded;
}

void check(const char* call, Result result) {
  if (result == 0) return;
  Status status = Status::device_failed;
  if (result == error_out_of_memory) status = Status::out_of_memory;
  if (result == error_no_binary_for_gpu) status = Status::wrong_device;
  if (result == error_needs_newer_driver || result == error_unsupported_version) refuse_as_too_old(call, result);
  throw Error(status, explain(driver(), call, result));
}

void check_loading(const char* call, Result result) {
  // A driver takes a later major version's cubin for a damaged one, or for another GPU's.
  const bool refused =
      result == error_invalid_image || result == error_invalid_source || result == error_no_binary_for_gpu;
  if (refused && driver().version_number < newest_toolkit) refuse_as_too_old(call, result);
  check(call, result);
}

void refuse_old_driver(const char* call) {
  throw Error(Status::no_driver, std::string("the NVIDIA driver is too old: it lacks ") + call);
}

Scope::Scope(const ContextPtr& context) { driver().push_context(context.get()); }

Scope::~Scope() {
  Handle popped = nullptr;
  driver().pop_context.unchecked(&popped);
}

Owned own(const ContextPtr& context, Handle handle, const Entry<Handle>& destroy) {
  return {handle, [context, &destroy](Handle owned) {
            // This fails only once the driver has shut down, and taken the object with it.
            if (driver().push_context.unchecked(context.get()) != 0) return;
            destroy.unchecked(owned);
            driver().pop_context.unchecked(&owned);
          }};
}

}  // namespace weft::runtime::cuda
