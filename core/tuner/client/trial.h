#pragma once

#include "plan/build.h"
#include "tuner/client/worker.h"

// How the front end turns a workload and a candidate into a `Measure` job. All is at the symbols' typical values.

namespace weft::client {

Module module_of(const plan::Build& build);

/// Chooses the workload's data, lowers its rule-based kernel, and evaluates its outputs at sampled positions.
Problem make_problem(const schedule::Workload& workload, const Target& target, const script::Registry& registry);

/// Lowers a candidate into a chain. Throws as `schedule::lower` does.
Module make_chain(const schedule::Workload& workload, const schedule::Candidate& candidate, const Target& target,
                  const script::Registry& registry, const plan::Chain& chain);

/// The chain that times a workload as it runs in a model with that many bytes of weights.
plan::Chain chain_for(const schedule::Workload& workload, const Target& target, int64_t model_weight_bytes);
int64_t weight_bytes(const schedule::Workload& workload);
/// A rough time in microseconds, from the workload's size alone.
double rough_time(const schedule::Workload& workload, const Target& target);

/// For a candidate among many, and for a finalist or a baseline.
Effort search_effort(const Target& target);
Effort final_effort(const Target& target);

}  // namespace weft::client
