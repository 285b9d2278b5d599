#include "plan/build.h"

#include <map>

#include "plan/planner.h"
#include "support/parallel.h"

namespace weft::plan {
namespace {

std::vector<Lowered> lower_all(const std::vector<schedule::Workload>& workloads, const Target& target,
                               const script::Registry& registry, const Chooser& choose) {
  std::map<std::string, size_t> first_with_key;
  std::vector<size_t> distinct;
  std::vector<schedule::Candidate> candidates(workloads.size());
  for (size_t i = 0; i < workloads.size(); ++i) {
    if (!first_with_key.emplace(workloads[i].key, i).second) continue;
    distinct.push_back(i);
    candidates[i] = choose(workloads[i]);
  }
  const auto lower = [&](size_t group, const schedule::Candidate& candidate) {
    schedule::Program program = schedule::lower(workloads[group], candidate, target, registry);
    return Lowered{std::make_shared<std::vector<EmittedKernel>>(emit(program.kernels, target)),
                   std::move(program.bindings)};
  };
  std::vector<Lowered> lowered(workloads.size());
  parallel_for(std::ssize(distinct),
               [&](int64_t i) { lowered[distinct[i]] = lower(distinct[i], candidates[distinct[i]]); });
  for (size_t i = 0; i < workloads.size(); ++i) {
    const size_t first = first_with_key.at(workloads[i].key);
    if (first == i) continue;
    auto bindings = transfer(lowered[first].bindings, workloads[first], workloads[i]);
    lowered[i] = bindings ? Lowered{lowered[first].kernels, std::move(*bindings)} : lower(i, candidates[first]);
  }
  return lowered;
}

}  // namespace

Build build(const graph::Graph& graph, const fusion::Partition& partition, const Target& target,
            const script::Registry& registry, const Chooser& choose, const std::map<std::string, int64_t>& only_at) {
  graph::Graph narrowed = graph;
  for (ir::Expr& symbol : narrowed.symbols) {
    const auto found = only_at.find(symbol->name);
    if (found != only_at.end()) symbol = ir::symbol(found->first, {found->second, found->second}, found->second);
  }
  Planner planner(narrowed, partition, target);
  std::vector<schedule::Workload> workloads;
  for (const fusion::Group& group : partition.groups) workloads.push_back(schedule::extract(graph, partition, group));
  const std::vector<Lowered> programs = lower_all(workloads, target, registry, choose);
  for (size_t i = 0; i < programs.size(); ++i)
    planner.add_group(static_cast<fusion::GroupId>(i), workloads[i], programs[i]);
  return std::move(planner).finish();
}

}  // namespace weft::plan
