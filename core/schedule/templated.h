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

}  // namespace weft::schedule
