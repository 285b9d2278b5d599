#pragma once

#include <deque>
#include <set>

#include "tuner/surrogate.h"

namespace weft::tuner {

/// The search of one workload's space. What it asks for next follows from its records alone, so a search that starts
/// from stored ones goes on where the last stopped, and one that had finished asks for nothing.
class Search {
 public:
  /// `space` is as `schedule::candidates` gives it. The nearest in it to each of `favourites` goes first.
  Search(std::vector<schedule::Candidate> space, std::vector<Record> records,
         const std::vector<schedule::Candidate>& favourites);

  const std::vector<Record>& records() const { return records_; }
  /// Null if it has no record.
  const Record* find(const schedule::Candidate& candidate) const;
  /// In microseconds; 0 while none has passed.
  double best() const { return best_; }
  /// Candidates that were given out, and have no record yet.
  int64_t pending() const { return std::ssize(pending_); }
  /// How many have been tried or given out since the last that was a real improvement.
  int64_t fruitless() const;
  /// About how many more `next` would give, if none improved.
  int64_t remaining(int64_t patience) const;

  /// The most promising untried candidate, unless the last `patience` were fruitless.
  std::optional<schedule::Candidate> next(int64_t patience);
  /// One of the fastest that has not been timed again, so that a lucky time never wins. Then the default, so that an
  /// unlucky one does not pass for a gain.
  std::optional<schedule::Candidate> next_finalist();
  /// The fastest few and the default, if they are contenders and have no sustained time yet. The fastest comes first.
  std::vector<const Record*> contenders() const;
  /// The first of those that has not been given out.
  std::optional<schedule::Candidate> next_contender();

  void add(Record record);
  /// Takes back a candidate that was given out, for good.
  void abandon(const schedule::Candidate& candidate);

 private:
  std::vector<const Record*> leaders(size_t most, double factor) const;
  const Record* timed_default() const;
  void learn_from(const Record& record);
  schedule::Candidate give_out(size_t candidate);

  Surrogate surrogate_;
  std::map<std::string, size_t> numbers_;  ///< In the surrogate's space, by name.
  std::set<size_t> untried_;
  std::deque<size_t> required_;  ///< Tried whatever the patience.
  std::set<std::string> pending_;
  std::vector<Record> records_;
  double best_ = 0;
};

}  // namespace weft::tuner
