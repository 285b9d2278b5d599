#pragma once

#include "quantise/bench.h"

namespace weft::quantise {

/// Observes the float model on the calibration samples, and decides each layer's ranges and factors. Fills in the
/// outcome's `calibrated` and `layers`, and has the bench remember the float model's outputs.
void calibrate(Bench& bench, const Options& options, Outcome& outcome);

}  // namespace weft::quantise
