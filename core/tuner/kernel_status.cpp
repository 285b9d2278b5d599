#include "tuner/kernel_status.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/rewrite.h"

namespace weft::tuner {

Coverage coverage_of(const Compilation& compilation, const Document& document, KernelId id) {
  const ModelKernel& kernel = compilation.kernels[id];
  const std::vector<Trial>& trials = results_of(compilation, document.results, kernel).trials;
  const int64_t tried = std::ssize(trials) - std::ranges::count(trials, Outcome::rejected, &Trial::outcome);
  // A user may measure a schedule that is no candidate.
  return {tried, std::max<int64_t>(tried, std::ranges::count(kernel.candidates, "", &schedule::Candidate::rejection))};
}

std::string basis_text(const Compilation& compilation, const Document& document, KernelId id) {
  const ModelKernel& kernel = compilation.kernels[id];
  const Choice choice = choice_of(compilation, document, id);
  if (choice.basis != Basis::pinned && !has_alternatives(kernel)) return "only schedule";
  const auto [tried, legal] = coverage_of(compilation, document, id);
  if (choice.basis == Basis::tuned && tried > 1) return fmt::format("tuned, best of {}", tried);
  if (choice.basis == Basis::tuned && tried == 1 && choice.schedule == schedule_of(kernel.candidates.front())) {
    return fmt::format("default, 1 of {} tried", legal);
  }
  return std::string(name_of(choice.basis));
}

std::vector<double> times_in(const Run& run, const Compilation& compilation) {
  std::vector<double> times(compilation.kernels.size());
  for (size_t group = 0; group < run.kernels.size(); ++group) {
    times[compilation.kernel_of.at(group)] += run.kernels[group].us;
  }
  return times;
}

bool depends_on_data(const Compilation& compilation, KernelId id) {
  const schedule::Workload& workload = compilation.kernels[id].workload;
  if (workload.anchor_op().as<graph::Suppression>() != nullptr) return true;
  const auto is_found = [&](const ir::Expr& symbol) { return compilation.graph.found.contains(symbol->name); };
  return std::ranges::any_of(workload.graph.tensors, [&](const graph::Tensor& tensor) {
    return std::ranges::any_of(tensor.shape, [&](const ir::Expr& extent) {
      return std::ranges::any_of(ir::free_variables(extent), is_found);
    });
  });
}

}  // namespace weft::tuner
