#include "triton/request.h"

#include <array>
#include <chrono>
#include <cstring>
#include <utility>

#include "common/gpu.h"
#include "common/library.h"
#include "support/error.h"

namespace weft::triton {
namespace {

/// Triton's numbers, in the order of `weft_type`.
int triton_type(weft_type type) { return std::array{1, 6, 7, 8, 9, 2, 3, 4, 5, 10, 14, 11, 12}.at(type); }

size_t bytes_of(weft_type type, std::span<const int64_t> shape) {
  return plugin::element_count(shape) * size_of(static_cast<DType>(type));
}

void copy(void* to, const void* from, size_t bytes, int memory, int64_t device) {
  if (memory == memory_gpu) {
    plugin::Gpu::numbered(static_cast<int>(device)).copy(to, from, bytes);
  } else if (bytes > 0) {
    std::memcpy(to, from, bytes);
  }
}

/// For a call whose failure nobody could be told of.
void ignore(TRITONSERVER_Error* error) {
  if (error != nullptr) TRITONSERVER_ErrorDelete(error);
}

}  // namespace

void check(TRITONSERVER_Error* error) {
  if (error == nullptr) return;
  const std::string message = TRITONSERVER_ErrorMessage(error);
  TRITONSERVER_ErrorDelete(error);
  throw Error(ErrorKind::failed, message);
}

TRITONSERVER_Error* current_error() {
  using runtime::Status;
  try {
    throw;
  } catch (const Error& error) {
    const int code = error.kind() == ErrorKind::invalid     ? error_invalid_argument
                     : error.kind() == ErrorKind::cancelled ? error_cancelled
                                                            : error_internal;
    return TRITONSERVER_ErrorNew(code, error.what());
  } catch (const runtime::Error& error) {
    const bool clients = error.status() <= Status::wrong_shape || error.status() == Status::over_limit;
    return TRITONSERVER_ErrorNew(clients ? error_invalid_argument : error_internal, error.what());
  } catch (const std::exception& error) {
    return TRITONSERVER_ErrorNew(error_internal, error.what());
  }
}

uint64_t now() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

void report_batch(TRITONBACKEND_ModelInstance* instance, int64_t rows, uint64_t start, uint64_t end) {
  ignore(TRITONBACKEND_ModelInstanceReportBatchStatistics(instance, rows, start, start, end, now()));
}

void Input::copy_to(void* destination) const {
  uint64_t done = 0;
  for (uint32_t i = 0; i < buffer_count; ++i) {
    const void* piece = nullptr;
    uint64_t size = 0;
    int memory = memory_host;
    int64_t device = 0;
    check(TRITONBACKEND_InputBuffer(handle, i, &piece, &size, &memory, &device));
    ensure(size <= bytes - done, "an input's buffers are larger than it");
    copy(static_cast<std::byte*>(destination) + done, piece, size, memory, device);
    done += size;
  }
}

Request::~Request() {
  ignore(TRITONBACKEND_ModelInstanceReportStatistics(instance_, request_, succeeded_, start_, compute_start,
                                                     compute_end, now()));
  ignore(TRITONBACKEND_RequestRelease(request_, release_all));
}

std::optional<Input> Request::find(const char* name, weft_type type) const {
  Input input;
  if (TRITONSERVER_Error* absent = TRITONBACKEND_RequestInput(request_, name, &input.handle)) {
    ignore(absent);
    return std::nullopt;
  }
  int given = 0;
  const int64_t* shape = nullptr;
  uint32_t rank = 0;
  check(TRITONBACKEND_InputProperties(input.handle, nullptr, &given, &shape, &rank, &input.bytes, &input.buffer_count));
  input.shape = {shape, rank};
  if (given != triton_type(type)) {
    weft::fail(ErrorKind::invalid, "input '{}' is not of type {}", name, name_of(static_cast<DType>(type)));
  }
  if (input.bytes != bytes_of(type, input.shape)) {
    weft::fail(ErrorKind::invalid, "input '{}' has {} bytes, and its shape needs {}", name, input.bytes,
               bytes_of(type, input.shape));
  }
  return input;
}

Input Request::input(const char* name, weft_type type) const {
  const std::optional<Input> found = find(name, type);
  if (!found) weft::fail(ErrorKind::invalid, "the request has no input '{}'", name);
  return *found;
}

bool Request::cancelled() const {
  bool cancelled = false;
  check(TRITONBACKEND_RequestIsCancelled(request_, &cancelled));
  return cancelled;
}

bool Request::wants(std::string_view output) const {
  uint32_t count = 0;
  check(TRITONBACKEND_RequestOutputCount(request_, &count));
  for (uint32_t i = 0; i < count; ++i) {
    const char* name = nullptr;
    check(TRITONBACKEND_RequestOutputName(request_, i, &name));
    if (name == output) return true;
  }
  return false;
}

void Request::respond(std::span<const Output> outputs, uint32_t flags) {
  TRITONBACKEND_Response* made = nullptr;
  check(TRITONBACKEND_ResponseNew(&made, request_));
  const auto discard = [](TRITONBACKEND_Response* unsent) { ignore(TRITONBACKEND_ResponseDelete(unsent)); };
  std::unique_ptr<TRITONBACKEND_Response, decltype(discard)> response(made);
  for (const auto& [name, type, shape, data] : outputs) {
    if (!wants(name)) continue;
    static constexpr int64_t one = 1;  // Triton has no scalars.
    TRITONBACKEND_Output* output = nullptr;
    check(TRITONBACKEND_ResponseOutput(made, &output, name, triton_type(type), shape.empty() ? &one : shape.data(),
                                       std::max<size_t>(shape.size(), 1)));
    void* buffer = nullptr;
    int memory = memory_host;
    int64_t device = 0;
    check(TRITONBACKEND_OutputBuffer(output, &buffer, bytes_of(type, shape), &memory, &device));
    copy(buffer, data, bytes_of(type, shape), memory, device);
  }
  answered_ = flags == response_final;
  check(TRITONBACKEND_ResponseSend(response.release(), flags, nullptr));
}

void Request::finish(std::span<const Output> outputs) {
  respond(outputs, response_final);
  succeeded_ = true;
}

void Request::fail() noexcept {
  if (std::exchange(answered_, true)) return;
  TRITONSERVER_Error* error = current_error();
  TRITONBACKEND_Response* response = nullptr;
  ignore(TRITONBACKEND_ResponseNew(&response, request_));
  if (response != nullptr) ignore(TRITONBACKEND_ResponseSend(response, response_final, error));
  TRITONSERVER_ErrorDelete(error);
}

}  // namespace weft::triton
