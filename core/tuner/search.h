#pragma once

#include <deque>
#include <set>

#include "tuner/database.h"

namespace weft::tuner {

/// The search of one workload's space. What it asks for next follows from its records alone, so a search that starts
/// from stored ones goes on where the last stopped, and one that had finished asks for nothing.
class Search {
 public:
  /// `space` is as `schedule::candidates` gives it. The nearest in it to each of `favourites` goes first.
  Search(std::vector<schedule::Candidate> space, std::vector<Record> records,
         const std::vector<schedule::Candidate>& favourites);

  const std::vector<Record>& records() const { return records_; }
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
  /// One of the fastest that has not been timed again. A lucky time thus never wins.
  std::optional<schedule::Candidate> next_finalist();

  void add(Record record);
  /// Takes back a candidate that was given out, for good.
  void abandon(const schedule::Candidate& candidate);

 private:
  /// What the records say of an untried candidate: how far the templates' estimates were off for those like it.
  struct Prospect {
    schedule::Candidate candidate;
    std::string name;
    double weight = 0;          ///< The likenesses of those that passed.
    double failures = 0;        ///< And of those that did not.
    double weighted_error = 0;  ///< Of logarithms.
  };

  void learn_from(const Record& record, double sign);
  double predicted(const Prospect& prospect) const;
  bool worth_trying(const Prospect& prospect) const;
  std::optional<schedule::Candidate> take(const std::string& name);
  double estimate(const schedule::Candidate& candidate) const;

  std::vector<Prospect> untried_;
  std::deque<std::string> required_;  ///< Tried whatever the patience.
  std::set<std::string> pending_;
  std::vector<Record> records_;
  double largest_cost_ = 0;
  double passes_ = 0;
  double total_error_ = 0;
  double best_ = 0;
};

}  // namespace weft::tuner
