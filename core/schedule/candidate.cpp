#include "schedule/candidate.h"

#include <fmt/core.h>

#include <algorithm>

#include "schedule/lower.h"
#include "schedule/statistics.h"
#include "schedule/templated.h"
#include "support/error.h"

namespace weft::schedule {
namespace {

bool is_live(const Candidate& candidate) { return candidate.rejection.empty(); }

/// The live ones by their cost, and then the rejected ones.
std::vector<Candidate> template_candidates(const Workload& workload, const Target& target,
                                           const script::Registry& registry) {
  const auto form = form_of(workload);
  if (!form) return {};
  const Fused fused(workload);
  const script::Problem problem = fusion::problem_of(workload.graph, *form, target);
  std::vector<Candidate> result;
  for (const script::Template* schedule : fusion::templates_for(*form, target, registry)) {
    const std::string refusal = loader_refusal(workload, fused, *form, *schedule);
    for (script::Point& point : script::enumerate(*schedule, problem)) {
      const bool refused = point.rejection.empty() && !refusal.empty();
      if (refused) point = {{}, refusal};
      result.push_back({schedule->name, std::move(point.choices), std::move(point.rejection), point.cost});
      if (refused) break;
    }
  }
  const auto rejected = std::stable_partition(result.begin(), result.end(), is_live);
  std::stable_sort(result.begin(), rejected, [](const Candidate& x, const Candidate& y) { return x.cost < y.cost; });

  // Some limits show only when a template is instantiated, and the default must run.
  for (auto next = result.begin(); next != rejected; ++next) {
    try {
      template_kernel(workload, fused, *registry.find(next->schedule), next->choices, target);
      break;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::unsupported) throw;
      next->rejection = error.what();
    }
  }
  return result;
}

}  // namespace

std::string to_string(const Candidate& candidate) {
  std::string text = candidate.schedule;
  for (const auto& [name, value] : candidate.choices) text += fmt::format(" {}={}", name, value);
  return text;
}

std::vector<Candidate> candidates(const Workload& workload, const Target& target, const script::Registry& registry) {
  std::vector<Candidate> result = template_candidates(workload, target, templates_of(workload, registry));
  if (const graph::Operator& anchor = workload.anchor_op(); needs_template(workload)) {
    std::stable_partition(result.begin(), result.end(), is_live);
    if (!result.empty() && is_live(result.front())) return result;
    fail(ErrorKind::unsupported, "no template runs the {} that gives `{}`{}", anchor.label,
         workload.graph[anchor.output].name, result.empty() ? "" : ": " + result.front().rejection);
  }
  std::vector<Candidate> fallbacks = rule_based_candidates(with_fitting_indices(workload, target), target);
  const bool come_first = has_rows_side_by_side(workload, target);
  if (!come_first && std::any_of(result.begin(), result.end(), is_live)) fallbacks.resize(1);
  result.insert(come_first ? result.begin() : result.end(), fallbacks.begin(), fallbacks.end());
  std::stable_partition(result.begin(), result.end(), is_live);
  return result;
}

Candidate reference_candidate(const Workload& workload, const Target& target) {
  if (workload.anchor_op().traits().procedure) return candidates(workload, target, {}).front();
  return rule_based_candidates(with_fitting_indices(workload, target), target).front();
}

}  // namespace weft::schedule
