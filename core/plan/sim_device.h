#pragma once

#include "runtime/device.h"

namespace weft::plan {

/// A device that runs GPU kernels' serialised IR in the simulator, whose errors it passes on. It refuses to time.
std::shared_ptr<runtime::Device> open_sim();

}  // namespace weft::plan
