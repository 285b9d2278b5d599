#pragma once

#include "fusion/form.h"
#include "schedule/workload.h"

// A group's statistic is a reduction that is not its anchor. Templates of the anchor find it on their way, and store it
// as one more output. Beside a rule-based kernel, it has a rule-based kernel of its own.

namespace weft::schedule {

/// Null if the group has none.
const graph::Operator* statistic_of(const Workload& workload);
/// The anchor's form, with the statistic as one of its operands.
std::optional<fusion::Form> form_of(const Workload& workload);
/// The same tensors, with the statistic as the anchor and the only output.
Workload statistic_alone(const Workload& workload);

}  // namespace weft::schedule
