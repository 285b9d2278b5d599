#pragma once

#include "tuner/tune.h"
#include "tuner/tuner.h"

// What the operations share. Front ends do not use it.

namespace weft::tuner {

struct Session::Parts {
  Environment environment;
  std::vector<std::string> warnings;

  /// The worker for a `Settings::target`.
  client::Worker& worker(const std::string& target, int threads, const Progress& progress);
  /// The worker that compiles for a target, though it may be unable to run anything.
  client::Worker& compiler_for(const Target& target, const Progress& progress);
  /// The worker that runs on a target. Throws `ErrorKind::failed` with the cause if there is none.
  client::Worker& runner_for(const Target& target, const Progress& progress);
  /// That one, and its helpers, which end with the result and so give their devices back.
  struct Tuners {
    std::vector<client::Worker*> all;
    std::vector<std::unique_ptr<client::Worker>> helpers;
  };
  Tuners tuners_for(const Target& target, const Progress& progress);
  /// Cancelling `progress` ends its waits for other programs.
  Database& database(const Progress& progress);

  struct Started {
    client::Options options;
    std::unique_ptr<client::Worker> worker;
    std::optional<protocol::Device> device;  ///< Once it has answered.
  };
  std::vector<Started> started;
  std::unique_ptr<Database> opened_database;
};

std::vector<Trial> trials_of(const std::vector<Record>& records);

/// Adds trials to a kernel's results. Each replaces an earlier one of the same schedule.
void add_trials(Results& results, const Compilation& compilation, const ModelKernel& kernel,
                const std::vector<Trial>& trials);
/// Makes the fastest of the records, if there is one, the kernel's chosen schedule.
void choose_fastest(Results& results, const Compilation& compilation, const ModelKernel& kernel,
                    const std::vector<Record>& records);

/// One task for each kernel, none of them selected.
std::vector<Task> tasks_of(const Compilation& compilation);

}  // namespace weft::tuner
