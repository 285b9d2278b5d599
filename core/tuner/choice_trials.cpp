#include "tuner/choice_trials.h"

#include <nlohmann/json.hpp>

#include "compiler/choice_points.h"
#include "support/hash.h"
#include "tuner/parts.h"

namespace weft::tuner {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Comparison, ratio, low, high, other_us, pairs, decided)

namespace {

/// Part of the key, so that a Weft which writes trials in another way does not read these.
constexpr int64_t cached_trials_version = 1;

std::string cache_key(const Import& import, const Settings& settings, const Target& target) {
  Hasher hasher;
  hasher.add(cached_trials_version).add(import.model->hash).add(choice_context(import, settings, target));
  for (const script::Template& own : script::Registry::built_in().templates()) {
    hasher.add(static_cast<int64_t>(own.hash));
  }
  for (const std::string& word : settings.cut) hasher.add(word);
  for (const std::string& word : settings.start) hasher.add("start").add(word);
  for (const std::string& word : settings.plugins) hasher.add(word);
  for (const auto& [input, binding] : settings.bindings) hasher.add(input).add(binding);
  return hasher.digest();
}

}  // namespace

std::string choice_context(const Import& import, const Settings& settings, const Target& target) {
  return target.architecture + ", " + compiler::describe(import, settings.precision);
}

CompilationPtr compile(ImportPtr import, const Document& document, const Target& target, const Progress& progress,
                       compiler::Effort effort) {
  Decisions decisions = document.decisions;
  const auto trials = document.results.choices.find(choice_context(*import, document.settings, target));
  if (trials != document.results.choices.end() && effort == compiler::Effort::full) {
    for (const ChoiceTrial& trial : trials->second) {
      for (const std::string& tensor : trial.tensors) {
        if (!trial.kept || compiler::decision_on(document.decisions, trial.kind, tensor)) continue;
        decisions.choices[trial.kind][tensor] = trial.on;
      }
    }
  }
  return compiler::compile(std::move(import), document.settings, decisions, target, progress, effort);
}

std::vector<ChoiceTrial> choice_trials_of(const Compilation& compilation, const Document& document) {
  const auto found =
      document.results.choices.find(choice_context(*compilation.import, document.settings, compilation.target));
  return found == document.results.choices.end() ? std::vector<ChoiceTrial>() : found->second;
}

std::string title_of(const ChoiceTrial& trial) {
  const size_t count = trial.tensors.size();
  return fmt::format("{} {} at `{}`{}", trial.kind, trial.on ? "on" : "off", count > 0 ? trial.tensors.front() : "",
                     count > 1 ? fmt::format(" and {} more", count - 1) : "");
}

std::string outcome_of(const ChoiceTrial& trial) {
  const std::string why =
      trial.note.empty() && trial.comparison ? "the model is " + describe(*trial.comparison) : trial.note;
  return fmt::format("{}: {}.", trial.kept ? "Kept" : "Not kept", why);
}

std::vector<ChoiceTrial> cached_choice_trials(Session& session, const Import& import, const Settings& settings,
                                              const Target& target, const Progress& progress) {
  const std::string text = session.parts().database(progress).choices(cache_key(import, settings, target), target);
  std::vector<ChoiceTrial> trials;
  if (text.empty()) return trials;
  try {
    for (const nlohmann::json& item : nlohmann::json::parse(text)) {
      ChoiceTrial& trial = trials.emplace_back(ChoiceTrial{.kind = item.at("kind"),
                                                           .on = item.at("on"),
                                                           .tensors = item.at("tensors"),
                                                           .kept = item.at("kept"),
                                                           .note = item.at("note")});
      if (item.contains("comparison")) trial.comparison = item["comparison"].get<Comparison>();
    }
  } catch (const nlohmann::json::exception&) {
    return {};  // They are tried again.
  }
  return trials;
}

void cache_choice_trials(Session& session, const Compilation& compilation, const Document& document,
                         const Progress& progress) {
  Decisions own = document.decisions;
  own.keep_in_float32.clear();
  if (own != Decisions()) return;
  nlohmann::json list;
  for (const ChoiceTrial& trial : choice_trials_of(compilation, document)) {
    list.push_back({{"kind", trial.kind},
                    {"on", trial.on},
                    {"tensors", trial.tensors},
                    {"kept", trial.kept},
                    {"note", trial.note}});
    if (trial.comparison) list.back()["comparison"] = *trial.comparison;
  }
  session.parts().database(progress).store_choices(
      cache_key(*compilation.import, document.settings, compilation.target), compilation.target,
      list.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

Results recall_choices(Session& session, const Import& import, const Document& document, const Target& target,
                       const Progress& progress) {
  Results results = document.results;
  // A project that has chosen its schedules is a lock file, and keeps its kernels whatever the cache holds.
  if (!results.chosen.empty() || !document.decisions.pins.empty()) return results;
  std::vector<ChoiceTrial> trials = cached_choice_trials(session, import, document.settings, target, progress);
  if (!trials.empty())
    results.choices.try_emplace(choice_context(import, document.settings, target), std::move(trials));
  return results;
}

}  // namespace weft::tuner
