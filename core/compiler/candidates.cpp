#include "compiler/candidates.h"

#include <algorithm>

#include "schedule/lower.h"
#include "support/error.h"

namespace weft::compiler {
namespace {

const schedule::Candidate* find_candidate(const ModelKernel& kernel, const Schedule& schedule) {
  const auto found = std::ranges::find_if(kernel.candidates, [&](const schedule::Candidate& candidate) {
    return candidate.schedule == schedule.name && std::ranges::is_permutation(candidate.choices, schedule.choices);
  });
  return found == kernel.candidates.end() ? nullptr : &*found;
}

}  // namespace

Schedule schedule_of(const schedule::Candidate& candidate) { return {candidate.schedule, candidate.choices}; }

schedule::Candidate candidate_of(const ModelKernel& kernel, const Schedule& schedule) {
  const schedule::Candidate* listed = find_candidate(kernel, schedule);
  return listed ? *listed : schedule::Candidate{schedule.name, schedule.choices};
}

std::string obstacle_to(const Compilation& compilation, const ModelKernel& kernel, const Schedule& schedule) {
  if (const schedule::Candidate* listed = find_candidate(kernel, schedule)) return listed->rejection;
  if (std::ranges::find(kernel.candidates, schedule.name, &schedule::Candidate::schedule) == kernel.candidates.end()) {
    return fmt::format("no template '{}' serves this kernel", schedule.name);
  }
  for (const auto& choice : schedule.choices) {
    const auto has_it = [&](const schedule::Candidate& candidate) {
      const auto is_it = [&](const auto& known) { return known.first == choice.first; };
      return candidate.schedule == schedule.name && std::ranges::any_of(candidate.choices, is_it);
    };
    if (std::ranges::none_of(kernel.candidates, has_it)) return fmt::format("it has no parameter `{}`", choice.first);
  }
  try {
    schedule::lower(kernel.workload, candidate_of(kernel, schedule), compilation.target, compilation.registry,
                    schedule::Weights::on_device);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

schedule::Candidate require_candidate(const Compilation& compilation, const ModelKernel& kernel,
                                      const Schedule& schedule) {
  if (const std::string obstacle = obstacle_to(compilation, kernel, schedule); !obstacle.empty()) {
    fail(ErrorKind::invalid, "{} cannot run as '{}': {}", kernel.name, to_string(schedule), obstacle);
  }
  return candidate_of(kernel, schedule);
}

// A project keeps its times from one version of Weft to the next, so all texts of Weft's own count as one.
std::string edition_of(const Compilation& compilation, const std::string& schedule) {
  const script::Template* used = compilation.registry.find(schedule);
  if (used == nullptr) return "";
  const script::Template* own = script::Registry::built_in().find(schedule);
  return own != nullptr && own->hash == used->hash ? "built-in" : fmt::format("{:016x}", used->hash);
}

}  // namespace weft::compiler
