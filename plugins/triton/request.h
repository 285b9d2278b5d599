#pragma once

#include <exception>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "export/shipped/types.h"
#include "triton/triton.h"

namespace weft::triton {

/// Throws the error, unless it is null.
void check(TRITONSERVER_Error* error);
/// The exception that is being handled.
TRITONSERVER_Error* current_error();
/// Nanoseconds, on the clock of Triton's statistics.
uint64_t now();
/// Adds a run of the model to those statistics.
void report_batch(TRITONBACKEND_ModelInstance* instance, int64_t rows, uint64_t start, uint64_t end);

/// One of a request's tensors.
struct Input {
  TRITONBACKEND_Input* handle = nullptr;
  std::span<const int64_t> shape;
  uint64_t bytes = 0;
  uint32_t buffer_count = 0;

  /// To host memory, wherever it lies.
  void copy_to(void* destination) const;
};

struct Output {
  const char* name = nullptr;
  weft_type type = WEFT_FLOAT32;
  std::span<const int64_t> shape;
  const void* data = nullptr;  ///< In host memory.
};

/// A request, which goes back to the server when this is destroyed. Call `finish` or `fail` before that.
class Request {
 public:
  Request(TRITONBACKEND_ModelInstance* instance, TRITONBACKEND_Request* request)
      : instance_(instance), request_(request) {}
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request();

  /// Nothing if it has no such input. Throws if the type is another, or the bytes do not fill the shape.
  std::optional<Input> find(const char* name, weft_type type) const;
  Input input(const char* name, weft_type type) const;
  bool cancelled() const;

  /// Sends those of the outputs that the client asked for. More responses follow.
  void send(std::span<const Output> outputs) { respond(outputs, 0); }
  void finish(std::span<const Output> outputs);
  /// Answers with the exception that is being handled.
  void fail() noexcept;

  uint64_t compute_start = 0;
  uint64_t compute_end = 0;

 private:
  void respond(std::span<const Output> outputs, uint32_t flags);
  bool wants(std::string_view output) const;

  TRITONBACKEND_ModelInstance* instance_;
  TRITONBACKEND_Request* request_;
  uint64_t start_ = now();
  bool answered_ = false;  ///< The last response has been handed over.
  bool succeeded_ = false;
};

}  // namespace weft::triton
