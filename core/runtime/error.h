#pragma once

#include <stdexcept>
#include <string>

namespace weft::runtime {

/// Why the runtime refused. An exported library returns these numbers, so they never change.
enum class Status : int {  // NOLINT(performance-enum-size): the C interface's `weft_status`.
  ok = 0,
  invalid_argument = 1,
  wrong_type = 2,
  wrong_shape = 3,
  missing_weights = 4,
  damaged_weights = 5,
  no_driver = 6,
  wrong_device = 7,  ///< Another GPU than the kernels are for, or a CPU without their instructions.
  out_of_memory = 8,
  device_failed = 9,
  internal = 10,
  too_small = 11,   ///< A buffer for an output.
  over_limit = 12,  ///< Of memory or of iterations.
  cancelled = 13,
};

class Error : public std::runtime_error {
 public:
  Error(Status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  Status status() const { return status_; }

 private:
  Status status_;
};

}  // namespace weft::runtime
