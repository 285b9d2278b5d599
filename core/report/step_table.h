#pragma once

#include "measure/step_times.h"
#include "report/report.h"

namespace weft::report {

Table step_table(const std::vector<StepTime>& times);

}  // namespace weft::report
