#pragma once

#include "measure/measure.h"

namespace weft::measure {

/// Times probes for the lines of the device's roofline (tuner/roofline.h).
Ceilings measure_ceilings(Session& session, const Compilation& compilation, const Progress& progress);

}  // namespace weft::measure
