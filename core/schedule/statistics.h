#pragma once

#include "fusion/form.h"
#include "schedule/workload.h"

// A group's statistic is a reduction that is not its anchor. Templates of the anchor find it on their way, and store it
// by `store_statistic`. Beside a rule-based kernel, it has a rule-based kernel of its own.

namespace weft::schedule {

/// Null if the group has none.
const graph::Operator* statistic_of(const Workload& workload);
/// The anchor's form, or the one in which it yields the statistic.
std::optional<fusion::Form> form_of(const Workload& workload);
/// The same tensors, with the statistic as the anchor. What the group stores is among its inputs.
Workload statistic_alone(const Workload& workload);

}  // namespace weft::schedule
