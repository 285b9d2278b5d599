#pragma once

#include "fusion/form.h"
#include "schedule/workload.h"

// A group's statistic is a reduction that is not its anchor. Templates of the anchor find it on their way, and store it
// by `store_statistic`. Beside a rule-based kernel, it has a rule-based kernel of its own. A range is a statistic
// too, but needs nothing of a template: see ranges.h.

namespace weft::schedule {

/// Null if the group has none, or a range.
const graph::Operator* statistic_of(const Workload& workload);
/// The first step of the group's range, or null.
const graph::Operator* range_of(const Workload& workload);
/// Whether `tensor` is a statistic of either kind, or follows from one.
bool is_statistic(const Workload& workload, graph::TensorId tensor);
/// The anchor's form, or the one in which it yields the statistic, or that of its chain.
std::optional<fusion::Form> form_of(const Workload& workload);
/// The same tensors, with the statistic as the anchor. What the group stores is among its inputs.
Workload statistic_alone(const Workload& workload);

}  // namespace weft::schedule
