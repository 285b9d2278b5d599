#pragma once

#include "fusion/chain.h"
#include "schedule/workload.h"

// In a chain (fusion/chain.h), templates apply what lies between the stages by `fetch_link` and `finish_link`. The
// rule-based kernel has each earlier stage computed into a pack.

namespace weft::schedule {

/// The reductions of the prologue, and then the anchor. There are several only in a chain.
std::vector<graph::OperatorId> stages_of(const Workload& workload);
/// The output that a chain also keeps between its stages, or -1.
graph::TensorId kept_output(const Workload& workload);
std::optional<fusion::Chain> chain_of(const Workload& workload);

}  // namespace weft::schedule
