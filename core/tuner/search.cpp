#include "tuner/search.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace weft::tuner {
namespace {

using schedule::Candidate;

constexpr double real_improvement = 0.015;
constexpr double hopeless_factor = 4;  // A candidate that is predicted to be this much slower is never tried.
constexpr double failure_factor = 2;   // A failure counts against its neighbours as a time this much over the estimate.
constexpr size_t failures_before_fallback = 4;
constexpr size_t finalists = 3;
constexpr double finalist_factor = 1.1;

/// 1 for the same candidate, and less for each choice that differs, the more so the further its values are apart.
double likeness(const Candidate& first, const Candidate& second) {
  if (first.schedule != second.schedule) return 0;
  double result = 1;
  for (const auto& [name, value] : first.choices) {
    for (const auto& [other_name, other] : second.choices) {
      if (name != other_name || value == other) continue;
      const bool close = value > 0 && other > 0 && std::max(value, other) <= 2 * std::min(value, other);
      result *= close ? 0.3 : 0.15;
    }
  }
  return result;
}

bool was_run(const Record& record) { return record.measurement.outcome != worker::Outcome::rejected; }

}  // namespace

Search::Search(std::vector<Candidate> space, std::vector<Record> records, const std::vector<Candidate>& favourites) {
  std::erase_if(space, [](const Candidate& candidate) { return !candidate.rejection.empty(); });
  for (const Candidate& favourite : favourites) {
    const auto less_like = [&](const Candidate& a, const Candidate& b) {
      return likeness(a, favourite) < likeness(b, favourite);
    };
    const auto nearest = std::max_element(space.begin(), space.end(), less_like);
    if (nearest != space.end() && nearest->schedule == favourite.schedule) required_.push_back(to_string(*nearest));
  }
  // Estimates of different templates are hard to compare, so each template's first is tried.
  std::set<std::string> seen;
  for (const Candidate& candidate : space) {
    const bool first = seen.insert(candidate.schedule).second;
    if (first && (untried_.empty() || candidate.schedule != schedule::rule_based))
      required_.push_back(to_string(candidate));
    largest_cost_ = std::max(largest_cost_, candidate.cost);
    untried_.push_back({candidate, to_string(candidate)});
  }
  for (Record& record : records) {
    take(to_string(record.candidate));
    add(std::move(record));
  }
}

double Search::estimate(const Candidate& candidate) const {
  return candidate.cost > 0 ? candidate.cost : std::max(largest_cost_, 1.0);
}

void Search::learn_from(const Record& record, double sign) {
  if (!was_run(record)) return;
  const double error = record.timed() ? std::log(record.measurement.microseconds / estimate(record.candidate)) : 0;
  if (record.timed()) {
    passes_ += sign;
    total_error_ += sign * error;
  }
  for (Prospect& prospect : untried_) {
    const double weight = sign * likeness(prospect.candidate, record.candidate);
    (record.timed() ? prospect.weight : prospect.failures) += weight;
    prospect.weighted_error += weight * error;
  }
}

double Search::predicted(const Prospect& prospect) const {
  // The mean error counts as one distant neighbour. Where there are few others, optimism makes the search explore.
  constexpr double prior_weight = 0.02;
  constexpr double optimism = 0.15;
  const double mean = passes_ > 0 ? total_error_ / passes_ : 0;
  const double evidence = prospect.weight + prospect.failures + prior_weight;
  const double error =
      (prospect.weighted_error + prospect.failures * (mean + std::log(failure_factor)) + prior_weight * mean) /
      evidence;
  return estimate(prospect.candidate) * std::exp(error - optimism / (1 + 4 * evidence));
}

bool Search::worth_trying(const Prospect& prospect) const {
  return best_ == 0 || predicted(prospect) < hopeless_factor * best_;
}

int64_t Search::fruitless() const {
  int64_t count = 0;
  double best = 0;
  for (const Record& record : records_) {
    const double time = record.measurement.microseconds;
    const bool improves = record.timed() && (best == 0 || time < best * (1 - real_improvement));
    if (improves) best = time;
    count = improves ? 0 : count + (was_run(record) ? 1 : 0);
  }
  return count + pending();
}

int64_t Search::remaining(int64_t patience) const {
  const int64_t open =
      std::count_if(untried_.begin(), untried_.end(), [&](const Prospect& p) { return worth_trying(p); });
  const int64_t wanted =
      best_ == 0 && pending_.empty() ? std::max<int64_t>(1, patience - fruitless()) : patience - fruitless();
  return std::max(std::ssize(required_), std::min(open, wanted));
}

std::optional<Candidate> Search::take(const std::string& name) {
  const auto found = std::find_if(untried_.begin(), untried_.end(), [&](const Prospect& p) { return p.name == name; });
  if (found == untried_.end()) return std::nullopt;
  Candidate candidate = std::move(found->candidate);
  untried_.erase(found);
  pending_.insert(name);
  std::erase(required_, name);
  return candidate;
}

std::optional<Candidate> Search::next(int64_t patience) {
  if (remaining(patience) == 0) return std::nullopt;
  if (!required_.empty()) return take(std::string(required_.front()));
  const bool fall_back = best_ == 0 && static_cast<size_t>(fruitless() - pending()) >= failures_before_fallback;
  const auto rank = [&](const Prospect& p) {
    return fall_back && p.candidate.schedule == schedule::rule_based ? 0 : predicted(p);
  };
  const auto better = [&](const Prospect& a, const Prospect& b) { return rank(a) < rank(b); };
  return take(std::string(std::min_element(untried_.begin(), untried_.end(), better)->name));
}

std::optional<Candidate> Search::next_finalist() {
  std::vector<const Record*> leaders;
  for (const Record& record : records_) {
    if (record.timed()) leaders.push_back(&record);
  }
  if (leaders.size() < 2) return std::nullopt;
  std::stable_sort(leaders.begin(), leaders.end(), [](const Record* a, const Record* b) {
    return a->measurement.microseconds < b->measurement.microseconds;
  });
  leaders.resize(std::min(leaders.size(), finalists));
  for (const Record* leader : leaders) {
    if (leader->measurement.microseconds > finalist_factor * best_) break;
    if (!leader->finalist && pending_.insert(to_string(leader->candidate)).second) return leader->candidate;
  }
  return std::nullopt;
}

void Search::add(Record record) {
  abandon(record.candidate);
  learn_from(record, 1);
  const auto earlier = std::find_if(records_.begin(), records_.end(), [&](const Record& other) {
    return other.candidate.schedule == record.candidate.schedule && other.candidate.choices == record.candidate.choices;
  });
  if (earlier == records_.end()) {
    records_.push_back(std::move(record));
  } else {
    learn_from(std::exchange(*earlier, std::move(record)), -1);
  }
  const Record* winner = fastest(records_);
  best_ = winner != nullptr ? winner->measurement.microseconds : 0;
}

void Search::abandon(const Candidate& candidate) { pending_.erase(to_string(candidate)); }

}  // namespace weft::tuner
