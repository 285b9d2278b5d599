#include "tuner/search.h"

#include <algorithm>

namespace weft::tuner {
namespace {

using schedule::Candidate;

constexpr double real_improvement = 0.015;
constexpr double optimism = 1;
constexpr double hopeless_factor = 4;  // A candidate that is predicted to be this much slower is never tried.
constexpr int64_t failures_before_fallback = 4;
constexpr size_t finalists = 3;
constexpr double finalist_factor = 1.1;
constexpr size_t most_contenders = 10;

std::vector<Candidate> live_ones(std::vector<Candidate> space) {
  std::erase_if(space, [](const Candidate& candidate) { return !candidate.rejection.empty(); });
  return space;
}

bool was_run(const Record& record) { return record.measurement.outcome != protocol::Outcome::rejected; }

}  // namespace

Search::Search(std::vector<Candidate> space, std::vector<Record> records, const std::vector<Candidate>& favourites)
    : surrogate_(live_ones(std::move(space))) {
  const std::vector<Candidate>& live = surrogate_.space();
  for (const Candidate& favourite : favourites) {
    const auto less_like = [&](const Candidate& a, const Candidate& b) {
      return likeness(a, favourite) < likeness(b, favourite);
    };
    const auto nearest = std::max_element(live.begin(), live.end(), less_like);
    if (nearest != live.end() && nearest->schedule == favourite.schedule) required_.push_back(nearest - live.begin());
  }
  // Estimates of different templates are hard to compare, so each template's first is tried.
  std::set<std::string> seen;
  for (size_t i = 0; i < live.size(); ++i) {
    if (seen.insert(live[i].schedule).second && (i == 0 || live[i].schedule != schedule::rule_based))
      required_.push_back(i);
    numbers_.emplace(to_string(live[i]), i);
    untried_.insert(i);
  }
  for (Record& record : records) add(std::move(record));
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
  const auto worth_trying = [&](size_t i) {
    return best_ == 0 || surrogate_.predict(i, optimism) < hopeless_factor * best_;
  };
  const int64_t open = std::count_if(untried_.begin(), untried_.end(), worth_trying);
  const int64_t least = best_ == 0 && pending_.empty() ? 1 : 0;
  return std::max(std::ssize(required_), std::min(open, std::max(least, patience - fruitless())));
}

Candidate Search::give_out(size_t candidate) {
  untried_.erase(candidate);
  std::erase(required_, candidate);
  pending_.insert(to_string(surrogate_.space()[candidate]));
  return surrogate_.space()[candidate];
}

std::optional<Candidate> Search::next(int64_t patience) {
  if (remaining(patience) == 0) return std::nullopt;
  if (!required_.empty()) return give_out(required_.front());
  const bool fall_back = best_ == 0 && fruitless() - pending() >= failures_before_fallback;
  const auto rank = [&](size_t i) {
    if (fall_back && surrogate_.space()[i].schedule == schedule::rule_based) return 0.0;
    return surrogate_.predict(i, optimism);
  };
  return give_out(
      *std::min_element(untried_.begin(), untried_.end(), [&](size_t a, size_t b) { return rank(a) < rank(b); }));
}

std::vector<const Record*> Search::leaders(size_t most, double factor) const {
  std::vector<const Record*> found;
  for (const Record& record : records_) {
    if (record.timed() && record.measurement.microseconds <= factor * best_) found.push_back(&record);
  }
  std::ranges::stable_sort(found, {}, [](const Record* record) { return record->measurement.microseconds; });
  found.resize(std::min(found.size(), most));
  return found;
}

const Record* Search::timed_default() const {
  const Record* untuned = surrogate_.space().empty() ? nullptr : find(surrogate_.space().front());
  return untuned != nullptr && untuned->timed() ? untuned : nullptr;
}

std::optional<Candidate> Search::next_finalist() {
  if (std::ranges::count_if(records_, &Record::timed) < 2) return std::nullopt;
  std::vector<const Record*> wanted = leaders(finalists, finalist_factor);
  if (const Record* untuned = timed_default()) wanted.push_back(untuned);
  for (const Record* record : wanted) {
    if (!record->finalist && pending_.insert(to_string(record->candidate)).second) return record->candidate;
  }
  return std::nullopt;
}

std::vector<const Record*> Search::contenders() const {
  std::vector<const Record*> found = leaders(most_contenders, contender_factor);
  const Record* untuned = timed_default();
  if (untuned != nullptr && untuned->measurement.microseconds <= contender_factor * best_ &&
      std::ranges::count(found, untuned) == 0) {
    found.push_back(untuned);
  }
  if (found.size() < 2) return {};
  std::erase_if(found, [](const Record* record) { return record->sustained > 0; });
  return found;
}

std::optional<Candidate> Search::next_contender() {
  for (const Record* record : contenders()) {
    if (pending_.insert(to_string(record->candidate)).second) return record->candidate;
  }
  return std::nullopt;
}

const Record* Search::find(const Candidate& candidate) const {
  const auto found = std::find_if(records_.begin(), records_.end(), [&](const Record& record) {
    return record.candidate.schedule == candidate.schedule && record.candidate.choices == candidate.choices;
  });
  return found == records_.end() ? nullptr : &*found;
}

void Search::learn_from(const Record& record) {
  const auto found = numbers_.find(to_string(record.candidate));
  if (found == numbers_.end()) return;
  untried_.erase(found->second);
  std::erase(required_, found->second);
  surrogate_.observe(found->second, record.measurement);
}

void Search::add(Record record) {
  abandon(record.candidate);
  const Record* earlier = find(record.candidate);
  if (earlier == nullptr) {
    learn_from(records_.emplace_back(std::move(record)));
  } else {
    if (record.sustained == 0) record.sustained = earlier->sustained;
    records_[earlier - records_.data()] = std::move(record);
    surrogate_.forget();
    for (const Record& each : records_) learn_from(each);
  }
  best_ = 0;
  for (const Record& each : records_) {
    if (each.timed() && (best_ == 0 || each.measurement.microseconds < best_)) best_ = each.measurement.microseconds;
  }
}

void Search::abandon(const Candidate& candidate) { pending_.erase(to_string(candidate)); }

}  // namespace weft::tuner
