#pragma once

#include "tuner/session.h"

// Where the trials of choice points are kept: in the document, and in the cache. measure/choice_search.h makes them.

namespace weft::tuner {

/// Names a list in `Results::choices`: "sm_90, fp16, batch=1". Its choices apply only to such a compilation.
std::string choice_context(const Import& import, const Settings& settings, const Target& target);

/// The document's trials for the compilation.
std::vector<ChoiceTrial> choice_trials_of(const Compilation& compilation, const Document& document);

/// "merge_siblings off at `q` and 11 more".
std::string title_of(const ChoiceTrial& trial);
/// "Kept: the model is 1.04× faster (…)."
std::string outcome_of(const ChoiceTrial& trial);

/// The trials that the cache holds for this model on this device, with today's templates.
std::vector<ChoiceTrial> cached_choice_trials(Session& session, const Import& import, const Settings& settings,
                                              const Target& target, const Progress& progress = {});
/// Stores the document's trials in the cache, unless they rest on decisions of the user's.
void cache_choice_trials(Session& session, const Compilation& compilation, const Document& document,
                         const Progress& progress = {});

/// The document's results, with the cache's trials if it was never tuned. Call it before `compile`.
Results recall_choices(Session& session, const Import& import, const Document& document, const Target& target,
                       const Progress& progress = {});

}  // namespace weft::tuner
