#pragma once

#include "runtime/device.h"
#include "runtime/shapes.h"

namespace weft::runtime {

/// An input whose values were compiled into the model (`Port::required`). Kernels read a copy of those values, so the
/// caller's tensor is only compared with them, and that need not make a run wait.
class FixedInput {
 public:
  /// Writes the values to `place`, in the device's memory. The port must outlive this.
  FixedInput(const Port& port, Device& device, void* place);

  /// Throws if the tensor holds other values. A GPU's memory can be read only in stream order. So unless the run
  /// `waits` anyway, or is the first to pass device memory, the tensor is copied back without waiting, and a later call
  /// throws.
  void check(const TensorRef& tensor, int64_t bytes, Queue& queue, bool waits);

 private:
  /// Whether a copy holds other values. They are then restored.
  bool take_mismatch();
  [[noreturn]] void refuse(std::string_view detail = "") const;

  const Port* port_;
  Allocation copies_;  ///< A ring in host memory, on a device that has its own. Each slot begins with the right values.
  size_t next_slot_ = 0;
  bool confirmed_ = false;
};

}  // namespace weft::runtime
