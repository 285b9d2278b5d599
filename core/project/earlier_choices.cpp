#include "project/earlier_choices.h"

#include <fmt/core.h>

#include <algorithm>

#include "compiler/choice_points.h"
#include "compiler/earlier_kernels.h"
#include "fusion/chain.h"
#include "passes/slice_early.h"
#include "tuner/choice_trials.h"

namespace weft::project {
namespace {

/// The tensors of the points of a kind that are on, although neither the user nor the tuner has asked for that.
std::vector<std::string> on_by_default(const Compilation& compilation, const std::string& kind) {
  std::vector<std::string> tensors;
  for (const graph::ChoicePoint& point : compilation.choice_points) {
    if (point.on && point.kind == kind && !graph::find_choice(compilation.choices, kind, point.tensor))
      tensors.push_back(point.tensor);
  }
  return tensors;
}

size_t repeats(const Compilation& compilation, const std::string& key) {
  const auto kernel = std::ranges::find(compilation.kernels, key, &ModelKernel::key);
  return kernel == compilation.kernels.end() ? 0 : kernel->groups.size();
}

/// Whether a kernel that is pinned has more repeats in `one`.
bool has_more_pinned(const Compilation& one, const Compilation& other, const Decisions& decisions) {
  return std::ranges::any_of(decisions.pins,
                             [&](const auto& pin) { return repeats(one, pin.first) > repeats(other, pin.first); });
}

}  // namespace

std::string keep_pinned_repeats(const Compilation& compilation, Document& document, const Progress& progress) {
  const std::vector<std::string> slices = on_by_default(compilation, passes::slice_choice);
  if (slices.empty() || document.decisions.pins.empty()) return "";
  Document unsliced = document;
  for (const std::string& tensor : slices) unsliced.decisions.choices[passes::slice_choice][tensor] = false;
  const CompilationPtr whole = compile(compilation.import, unsliced, compilation.target, progress);
  carry_pins(*whole, unsliced.decisions);
  if (has_more_pinned(compilation, *whole, document.decisions) ||
      !has_more_pinned(*whole, compilation, unsliced.decisions))
    return "";
  document.decisions = std::move(unsliced.decisions);
  return fmt::format(
      "Pinned kernels compute positions of which `{}` takes only a few. They stay as they were; --choose {}=on lets "
      "smaller kernels do that work.",
      slices.front(), passes::slice_choice);
}

std::string keep_chosen_kernels(const Compilation& compilation, Document& document, const Progress& progress) {
  const std::string kind(fusion::chain_choice);
  const auto& chosen = document.results.chosen;
  const std::vector<std::string> links = on_by_default(compilation, kind);
  const auto is_orphan = [&](const auto& entry) { return !has_kernel(compilation, entry.first); };
  const auto is_chosen = [&](const ModelKernel& kernel) { return chosen.contains(kernel.key); };
  if (links.empty() || std::ranges::none_of(chosen, is_orphan) || std::ranges::all_of(compilation.kernels, is_chosen))
    return "";

  Document pinned = document;
  for (const auto& [key, schedule] : chosen) pinned.decisions.pins.try_emplace(key, compiler::Pin{"", schedule});
  const CompilationPtr apart = compile(compilation.import, pinned, compilation.target, progress);
  bool any = false;
  for (const graph::ChoicePoint& point : apart->choice_points) {
    if (point.on || point.kind != kind || std::ranges::count(links, point.tensor) == 0) continue;
    document.decisions.choices[kind][point.tensor] = false;
    any = true;
  }
  if (!any) return "";
  return fmt::format(
      "The project chose schedules for kernels that would now be chained. They stay apart; --choose {}=on chains them.",
      kind);
}

}  // namespace weft::project
