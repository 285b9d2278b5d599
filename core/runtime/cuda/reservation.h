#pragma once

#include <memory>

#include "runtime/cuda/driver.h"
#include "runtime/device.h"

namespace weft::runtime::cuda {

std::unique_ptr<Reservation> reserve_on_gpu(const ContextPtr& context, int device, int64_t bytes);

}  // namespace weft::runtime::cuda
