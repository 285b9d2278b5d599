#pragma once

#include "fusion/form.h"
#include "schedule/rule_based.h"

// Fusion after scheduling: a template's loads become the prologue, and its stores the epilogue.

namespace weft::schedule {

/// Why a `strided` parameter of the template cannot take its operand; empty if all can.
std::string loader_refusal(const Workload& workload, const Fused& fused, const fusion::Form& form,
                           const script::Template& schedule);

FusedKernel template_kernel(const Workload& workload, const Fused& fused, const script::Template& schedule,
                            const script::Choices& choices, const Target& target);

/// Whether it has no rule-based kernel.
bool needs_template(const Workload& workload);
/// `registry`; or if that is empty, and the workload has no rule-based kernel, the built-in one.
const script::Registry& templates_of(const Workload& workload, const script::Registry& registry);

}  // namespace weft::schedule
