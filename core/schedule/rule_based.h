#pragma once

#include "schedule/candidate.h"
#include "schedule/fused.h"

// The schedule that takes anything: a thread computes a few neighbouring elements, straight from their definition.

namespace weft::schedule {

/// A kernel with its fusion done, before its buffers are flattened, and what it wants packed.
struct FusedKernel {
  ir::Kernel kernel;
  std::vector<script::Pack> packs;
  std::vector<script::MappingUse> mappings;
};

/// The default first.
std::vector<Candidate> rule_based_candidates(const Workload& workload, const Target& target);

/// Whether the anchor is a norm or a softmax whose many rows lie side by side in memory. The rule-based kernel takes
/// neighbouring rows as its lanes, where a template would gather each row element by element.
bool has_rows_side_by_side(const Workload& workload, const Target& target);

FusedKernel rule_based_kernel(const Workload& workload, const Fused& fused, const script::Choices& choices,
                              const Target& target);

/// The kernel that fills a pack.
ir::Kernel packing_kernel(const script::Pack& pack, const Target& target);

}  // namespace weft::schedule
