#include "compiler/chains.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "compiler/earlier_kernels.h"
#include "fusion/chain.h"

namespace weft::compiler {

std::vector<graph::ChoicePoint> links_in(const Compilation& compilation, fusion::GroupId group) {
  const graph::Graph& graph = compilation.graph;
  std::vector<graph::ChoicePoint> links;
  for (const graph::ChoicePoint& point : compilation.partition.choice_points) {
    const auto gives_it = [&](const fusion::Member& member) {
      return member.role == fusion::Role::prologue && graph[graph.operators[member.op].output].name == point.tensor;
    };
    if (point.on && point.kind == fusion::chain_choice &&
        std::ranges::any_of(compilation.partition.groups[group].members, gives_it))
      links.push_back(point);
  }
  return links;
}

std::string why_chained(const Compilation& compilation, const graph::ChoicePoint& link) {
  return fmt::format(
      "`{}` passes through shared memory: the operators before and after it are chained, {}.", link.tensor,
      graph::find_choice(compilation.choices, link.kind, link.tensor) ? "as you or the tuner chose"
                                                                      : "which is estimated to be clearly faster");
}

fusion::Partition unchained(const graph::Graph& graph, const Target& target, const script::Registry& registry,
                            fusion::Overrides overrides) {
  fusion::Partition partition = fusion::partition(graph, target, registry, overrides);
  bool any = false;
  for (const graph::ChoicePoint& point : partition.choice_points) {
    if (point.kind != fusion::chain_choice) continue;
    overrides.choices[point.kind][point.tensor] = false;
    any = any || point.on;
  }
  return any ? fusion::partition(graph, target, registry, overrides) : partition;
}

void unchain_pinned(const Compilation& chained, const Compilation& apart, Decisions decisions,
                    graph::ChoiceMap& choices) {
  carry_pins(apart, decisions);
  std::set<graph::OperatorId> pinned;
  for (const ModelKernel& kernel : apart.kernels) {
    if (!decisions.pins.contains(kernel.key)) continue;
    for (const fusion::GroupId group : kernel.groups) pinned.insert(apart.partition.groups[group].anchor);
  }
  const auto is_pinned = [&](const fusion::Member& member) { return pinned.contains(member.op); };
  for (fusion::GroupId group = 0; group < std::ssize(chained.kernel_of); ++group) {
    if (decisions.pins.contains(chained.kernels[chained.kernel_of[group]].key) ||
        std::ranges::none_of(chained.partition.groups[group].members, is_pinned))
      continue;
    for (const graph::ChoicePoint& link : links_in(chained, group)) choices[link.kind].try_emplace(link.tensor, false);
  }
}

}  // namespace weft::compiler
