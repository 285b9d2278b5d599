#pragma once

#include <optional>

#include "protocol/results.h"
#include "schedule/candidate.h"
#include "support/progress.h"

namespace weft::tuner {

/// A candidate that was tried.
struct Record {
  schedule::Candidate candidate;
  protocol::Measurement measurement;
  bool finalist = false;  ///< It was timed again, and longer, for being among the fastest or the default.
  double sustained = 0;   ///< Its microseconds when it has run long enough to reach the power limit; 0 if unknown.

  bool timed() const { return measurement.outcome == protocol::Outcome::passed && measurement.microseconds > 0; }
};

/// A candidate that is more than this much slower than another in a burst never beats it at the power limit.
constexpr double contender_factor = 1.2;

/// The fastest that passed, or null. Among the contenders, sustained times decide if two or more have one.
const Record* fastest(const std::vector<Record>& records);

/// Tuning results, in SQLite in a cache folder. Several programs and threads may use one at once.
class Database {
 public:
  /// With no folder, the user's cache folder. A damaged file is set aside with a warning; a newer one is refused.
  explicit Database(const std::string& folder = "", const Progress& progress = {});
  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;
  ~Database();

  const std::string& path() const;
  /// From now on, cancelling this ends a wait for another program's lock.
  void serve(const Progress& progress);

  /// What was tried on such a device with today's templates, oldest first. A device without a `toolchain`, as when no
  /// worker runs, stands for the one that measured this workload last.
  std::vector<Record> records(const std::string& workload_key, const protocol::Device& device,
                              const script::Registry& registry);
  /// Likewise, what was tried with other texts of the templates of which today's has no record.
  std::vector<Record> outdated_records(const std::string& workload_key, const protocol::Device& device,
                                       const script::Registry& registry);
  /// The fastest of `records`, else the untuned default; the rule-based kernel if all that were tried have failed.
  schedule::Candidate best(const schedule::Workload& workload, const protocol::Device& device,
                           const script::Registry& registry);
  /// The winners under other versions of the templates, other toolchains and other devices, newest first.
  std::vector<schedule::Candidate> former_winners(const std::string& workload_key);

  /// If the cache is read-only, records go to a private copy, with a warning.
  void store(const schedule::Workload& workload, const protocol::Device& device, const script::Registry& registry,
             const Record& record);

  /// A model's trials of choice points, as text under a key; empty if there are none. They lie among the records, so
  /// they are pruned, exported and merged with those.
  std::string choices(const std::string& key, const Target& target);
  void store_choices(const std::string& key, const Target& target, const std::string& text);

  /// The results of one device and toolchain.
  struct Summary {
    std::string device;
    std::string toolchain;
    int64_t workloads = 0;
    int64_t records = 0;
    int64_t newest = 0;  ///< Seconds since 1970.
  };
  std::vector<Summary> summaries();
  /// Forgets the workloads that were last measured before a time, in seconds since 1970. Returns how many records went.
  int64_t prune(int64_t before);
  /// Forgets the oldest workloads until the file is about this small. Likewise.
  int64_t shrink(int64_t bytes);
  /// Writes a file that `merge` takes. It replaces no file of another kind.
  void export_to(const std::string& path);
  /// Adds the records of another file that this one lacks, and returns how many.
  int64_t merge(const std::string& path);

  /// Each is returned once.
  std::vector<std::string> take_warnings();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft::tuner
