#pragma once

#include "measure/measure.h"

namespace weft::measure {

/// `data` as a check should use it. A trained decoder is ill-conditioned on a key-value cache of noise, so where the
/// data is random and the model computes in 16 bits, the mask hides the cached tokens.
Data for_check(Data data, const Compilation& compilation);

}  // namespace weft::measure
