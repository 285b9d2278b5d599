#pragma once

#include "measure/values.h"
#include "widgets/chart.h"

namespace weft::workbench {

/// Its counts are on a logarithmic axis, since the few outliers decide a tensor's range.
Plot histogram_plot(const measure::Statistics& statistics);

}  // namespace weft::workbench
