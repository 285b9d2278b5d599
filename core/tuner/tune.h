#pragma once

#include "tuner/choice.h"
#include "tuner/session.h"

namespace weft::tuner {

/// A candidate that tuning has just finished with.
struct TuneEvent {
  KernelId kernel = -1;
  Trial trial;
  double seconds = 0;  ///< Since tuning began.
  Results results;     ///< All so far.
};

struct TuneOptions {
  std::vector<KernelId> kernels;  ///< Empty takes all.
  double budget_seconds = 0;      ///< With 0, it ends when more candidates are unlikely to help.
  bool chosen_only = false;       ///< Measures only the default and the chosen candidate, where they have no time yet.
  std::optional<Schedule> schedule;                ///< Measures only this one, afresh.
  std::function<void(const TuneEvent&)> listener;  ///< Called on the job's threads, one call at a time.
  bool afresh = false;                             ///< With `chosen_only`: measures them even where they have a time.
  bool schedules_only = false;                     ///< For `measure::tune_model`: leaves the choice points alone.
};

struct Tuning {
  Results results;
  int64_t candidates = 0;  ///< Measured now, and not recalled.
  double seconds = 0;
  bool cancelled = false;
  std::vector<std::string> faults;  ///< Wrong default kernels: faults of Weft's or of a plugin's, to be shown.
};

/// Cancelling it keeps what was found.
Tuning tune(Session& session, const Compilation& compilation, const Document& document, const TuneOptions& options,
            const Progress& progress = {});

/// Checks and times one schedule. It becomes a trial.
Results measure_schedule(Session& session, const Compilation& compilation, const Document& document, KernelId kernel,
                         const Schedule& schedule, const Progress& progress = {});

}  // namespace weft::tuner
