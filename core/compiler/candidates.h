#pragma once

#include "compiler/compilation.h"

// Between schedules, which users type and documents keep, and a kernel's candidates.

namespace weft::compiler {

Schedule schedule_of(const schedule::Candidate& candidate);

/// The kernel's candidate with that schedule, whatever the order of its parameters; else one outside its space.
schedule::Candidate candidate_of(const ModelKernel& kernel, const Schedule& schedule);

/// Why the kernel cannot run with that schedule; empty if it can.
std::string obstacle_to(const Compilation& compilation, const ModelKernel& kernel, const Schedule& schedule);

/// `candidate_of`, or else an `invalid` error with the obstacle.
schedule::Candidate require_candidate(const Compilation& compilation, const ModelKernel& kernel,
                                      const Schedule& schedule);

/// What stands for a schedule's text in `KernelResults::templates`; empty if it is no template of the compilation's.
std::string edition_of(const Compilation& compilation, const std::string& schedule);

}  // namespace weft::compiler
