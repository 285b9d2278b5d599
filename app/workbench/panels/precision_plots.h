#pragma once

#include "precision_study.h"
#include "widgets/chart.h"

// The Precision panel's plots. The study must have an outcome.

namespace weft::workbench {

/// A point for each layer, whose `id` is its place in the outcome. `selected` may be -1.
Plot layer_plot(const PrecisionStudy& study, int selected);
/// The values that a layer reads, and where they are clipped.
Plot range_plot(const quantise::Outcome& outcome, int layer);
/// A point for each of `mixes_of(study)`, whose `id` is its place there.
Plot front_plot(const PrecisionStudy& study);
/// The front's mixes, and then those that were measured on the held-out samples.
std::vector<PrecisionStudy::Layers> mixes_of(const PrecisionStudy& study);

}  // namespace weft::workbench
