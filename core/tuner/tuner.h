#pragma once

#include "tuner/client/worker.h"
#include "tuner/database.h"

namespace weft::tuner {

/// A workload to tune.
struct Task {
  schedule::Workload workload;
  std::vector<fusion::GroupId> groups;  ///< Those that it stands for.
  bool selected = true;                 ///< Otherwise it only counts toward the model's time and weights.
  /// If there are any, these are measured, unless the database has them, and there is no search.
  std::vector<schedule::Candidate> requested;
  bool afresh = false;  ///< Measures those even if the database has them.
  double trips = 1;     ///< How often each group runs, on average.
  /// Which of the model's points it belongs to. They are tuned in order, and the next fills the workers' idle time.
  size_t point = 0;
  double importance = 1;  ///< Of that point. Without a budget, a lesser one is searched less.
};

/// One task for each `Workload::key`, in the order of their first groups.
std::vector<Task> tasks_of(const graph::Graph& graph, const fusion::Partition& partition);
/// The size of all their groups' weights.
int64_t weight_bytes(const std::vector<Task>& tasks);

/// A candidate was measured, or a finalist again, in which case this replaces its earlier record.
struct Event {
  size_t task = 0;
  Record record;
  double seconds = 0;        ///< Since tuning began.
  double best = 0;           ///< The task's best so far, in microseconds; 0 while it has none.
  double total = 0;          ///< The sum of those over all groups; 0 until each selected task has been tried.
  double seconds_left = -1;  ///< An estimate; negative if there is none yet.
};

struct Options {
  /// Seconds to spend, pauses excluded. With 0, tuning ends when more candidates are unlikely to help.
  double budget = 0;
  /// Called on the thread that called `tune`, after the record is stored.
  std::function<void(const Event&)> listener;
};

struct Result {
  std::vector<std::vector<Record>> records;  ///< Of each task, earlier runs' too, oldest first.
  int64_t measured = 0;                      ///< Candidates tried now.
  double seconds = 0;
  bool cancelled = false;
  std::vector<std::string> warnings;  ///< Failed candidates, lost or unlike workers, a damaged cache.
  /// Workloads whose rule-based kernel failed or disagreed with the reference evaluator, or of which no candidate
  /// passed. These are faults of Weft's: report them, and end with a failing status.
  std::vector<std::string> faults;
};

/// Tunes on the first worker's device, with the help of those others whose devices are alike. Every record is stored
/// as it arrives, so stopping in any way loses nothing. Cancelling returns what there is, and does not throw.
Result tune(const std::vector<Task>& tasks, const script::Registry& registry,
            const std::vector<client::Worker*>& workers, Database& database, const Options& options = {},
            const Progress& progress = {});

}  // namespace weft::tuner
