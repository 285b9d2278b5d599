#pragma once

#include "advice/kernel_page.h"
#include "compiler/difference.h"
#include "measure/memory.h"
#include "measure/values.h"
#include "report/report.h"

// The tables of a closer look: at a kernel, a tensor, the memory, or two models.

namespace weft::report {

Table parameter_table(const std::vector<advice::ScheduleParameter>& parameters);
/// A row for each fact.
Table statistics_table(const TensorValues& tensor);
Table histogram_table(const Statistics& statistics);
Table held_table(const Compilation& compilation, const std::vector<HeldTensor>& tensors);
Table difference_table(const ModelDifferences& differences);

}  // namespace weft::report
