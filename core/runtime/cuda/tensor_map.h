#pragma once

#include "runtime/cuda/driver.h"
#include "runtime/device.h"

namespace weft::runtime::cuda {

/// What TMA reads. It needs a current context.
Descriptor encode(const TensorMap& map, const Call::View& view);

}  // namespace weft::runtime::cuda
