// What a save keeps of the project that it replaces.

#include <algorithm>

#include "project/project.h"

namespace weft::project {
namespace {

/// Adds those of `earlier` that have no equal `identity` in `items`, before them.
template <class Item, class Identity>
void keep(std::vector<Item>& items, const std::vector<Item>& earlier, const Identity& identity) {
  std::vector<Item> kept;
  std::ranges::copy_if(earlier, std::back_inserter(kept), [&](const Item& item) {
    return std::ranges::count(items, std::invoke(identity, item), identity) == 0;
  });
  items.insert(items.begin(), kept.begin(), kept.end());
}

void keep_decisions(Decisions& decisions, const Decisions& earlier) {
  for (const std::string& tensor : earlier.split) {
    if (!decisions.fuse.contains(tensor)) decisions.split.insert(tensor);
  }
  for (const std::string& tensor : earlier.fuse) {
    if (!decisions.split.contains(tensor)) decisions.fuse.insert(tensor);
  }
  decisions.keep_in_float32.insert(earlier.keep_in_float32.begin(), earlier.keep_in_float32.end());
  decisions.pins.insert(earlier.pins.begin(), earlier.pins.end());
  for (const auto& [kind, answers] : earlier.choices) decisions.choices[kind].insert(answers.begin(), answers.end());
}

void keep_measurements(Results& results, const Results& earlier) {
  for (const auto& [key, old] : earlier.kernels) {
    const auto [entry, added] = results.kernels.emplace(key, old);
    // Times of two devices, or of two texts of a template, do not compare.
    const auto is_edited = [&, old = old](const auto& edition) {
      return old->templates.contains(edition.first) && old->templates.at(edition.first) != edition.second;
    };
    KernelResults both = *entry->second;
    if (added || both.device != old->device || std::ranges::any_of(both.templates, is_edited)) continue;
    keep(both.trials, old->trials, &Trial::schedule);
    keep(both.baselines, old->baselines, &Baseline::name);
    both.templates.insert(old->templates.begin(), old->templates.end());
    entry->second = std::make_shared<const KernelResults>(std::move(both));
  }
}

}  // namespace

Document keep_earlier_work(Document document, const Document& earlier, bool tuned) {
  keep_decisions(document.decisions, earlier.decisions);
  Results& results = document.results;
  keep_measurements(results, earlier.results);
  keep(results.runs, earlier.results.runs, std::identity());
  for (const auto& [key, schedule] : earlier.results.chosen) {
    if (!tuned || !results.chosen.contains(key)) results.chosen[key] = schedule;
  }
  for (const auto& [context, trials] : earlier.results.choices) {
    if (!tuned || !results.choices.contains(context)) results.choices[context] = trials;
  }
  if (!results.device) results.device = earlier.results.device;
  if (!results.ceilings) results.ceilings = earlier.results.ceilings;
  if (results.curve.points.empty()) results.curve = earlier.results.curve;
  if (!results.verification) results.verification = earlier.results.verification;
  keep(document.unknown_keys, earlier.unknown_keys, &Document::UnknownKey::pointer);
  return document;
}

}  // namespace weft::project
