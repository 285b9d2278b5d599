#include "runtime/fixed_input.h"

#include <algorithm>
#include <cstring>

#include "runtime/error.h"

namespace weft::runtime {
namespace {

/// So that the runs queued behind a wrong one do not overwrite its copy before the host has looked.
constexpr size_t slots = 64;

}  // namespace

FixedInput::FixedInput(const Port& port, Device& device, void* place) : port_(&port) {
  const std::string& values = port.required;
  device.copy(place, values.data(), values.size());
  if (device.uses_host_memory()) return;
  copies_ = device.allocate_pinned(slots * values.size());
  for (size_t slot = 0; slot < slots; ++slot) {
    std::memcpy(copies_.get() + slot * values.size(), values.data(), values.size());
  }
}

void FixedInput::check(const TensorRef& tensor, int64_t bytes, Queue& queue, bool waits) {
  const std::string& values = port_->required;
  if (bytes != std::ssize(values)) refuse();
  if (take_mismatch()) refuse("; an earlier run gave it others, and its outputs are not for those");
  if (tensor.memory == Memory::host || !copies_) {
    if (std::memcmp(tensor.data, values.data(), values.size()) != 0) refuse();
    return;
  }
  queue.copy(copies_.get() + next_slot_++ % slots * values.size(), tensor.data, values.size());
  if (queue.capturing() || (confirmed_ && !waits)) return;
  queue.end(true);
  if (take_mismatch()) refuse();
  confirmed_ = true;
}

bool FixedInput::take_mismatch() {
  const std::string& values = port_->required;
  bool found = false;
  for (size_t slot = 0; copies_ && slot < std::min(slots, next_slot_); ++slot) {
    std::byte* copy = copies_.get() + slot * values.size();
    if (std::memcmp(copy, values.data(), values.size()) == 0) continue;
    std::memcpy(copy, values.data(), values.size());
    found = true;
    confirmed_ = false;
  }
  return found;
}

void FixedInput::refuse(std::string_view detail) const {
  throw Error(Status::wrong_shape,
              "input '" + port_->name +
                  "' determines a shape, so it must hold the values that the model was compiled with" +
                  std::string(detail));
}

}  // namespace weft::runtime
