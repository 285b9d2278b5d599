#pragma once

#include "measure/comparison.h"
#include "tuner/choice_trials.h"

// Tuning beyond one kernel: the search over a model's choice points (graph/choices.h). docs/tuning.md gives the method.

namespace weft::measure {

struct ModelTuning {
  tuner::Tuning tuning;
  CompilationPtr compilation;              ///< With the choices that were kept.
  std::vector<tuner::ChoiceTrial> trials;  ///< Those that were made now.
};

/// Tunes the kernels. Then, if `options` ask for the whole model, it tries the other side of the costliest choice
/// points, and keeps each change that makes the whole model faster. Cancelling it keeps what was found.
ModelTuning tune_model(Session& session, const Contender& model, const tuner::TuneOptions& options,
                       const Progress& progress = {});

/// Compares a changed model with the present one. `tune_model` times them in turns.
using Judge = std::function<Comparison(const Contender& changed, const Contender& present)>;

/// The second half of `tune_model`, for a model whose kernels have times. It begins no trial that is likely to end
/// after `seconds`, and stops once the model has `most_trials`. `model` takes each change as it is kept.
void search_choices(Session& session, Contender& model, double seconds, size_t most_trials, const Judge& judge,
                    tuner::Tuning& tuning, const Progress& progress = {});

}  // namespace weft::measure
