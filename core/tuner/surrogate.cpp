#include "tuner/surrogate.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace weft::tuner {
namespace {

// The variances of an estimate's error, by where it comes from.
constexpr double device_variance = 4;
constexpr double template_variance = 0.1;
constexpr double slope_variance = 0.1;  // A template may overrate or underrate the differences that it knows of.
constexpr double choice_variance = 0.06;
constexpr double noise_variance = 0.0009;

/// A failure counts as this much slower than the best, and so does a cliff, which says little of its neighbours.
constexpr double worst_logarithm = 1;
/// The cost of an observation grows with their number, and later ones add little.
constexpr size_t most_observations = 256;

}  // namespace

double likeness(const schedule::Candidate& first, const schedule::Candidate& second) {
  if (first.schedule != second.schedule) return 0;
  double distance = 0;
  for (const auto& [name, value] : first.choices) {
    for (const auto& [other_name, other] : second.choices) {
      if (value == other || name != other_name) continue;
      const double ratio = value > 0 && other > 0 ? static_cast<double>(value) / static_cast<double>(other) : 2;
      distance += 0.05 + 0.15 * std::abs(std::log2(ratio));
    }
  }
  return std::exp(-distance);
}

Surrogate::Surrogate(std::vector<schedule::Candidate> space) : space_(std::move(space)), beliefs_(space_.size()) {
  // A candidate without an estimate is taken to be as slow as any.
  double largest = 0;
  for (const schedule::Candidate& candidate : space_) largest = std::max(largest, candidate.cost);
  for (size_t i = 0; i < space_.size(); ++i) {
    beliefs_[i].estimate = std::log(space_[i].cost > 0 ? space_[i].cost : std::max(largest, 1.0));
  }
  forget();
}

void Surrogate::forget() {
  best_.reset();
  for (size_t i = 0; i < space_.size(); ++i)
    beliefs_[i] = {beliefs_[i].estimate, beliefs_[i].estimate, covariance(i, i)};
}

double Surrogate::covariance(size_t first, size_t second) const {
  if (space_[first].schedule != space_[second].schedule) return device_variance;
  const auto excess = [&](size_t i) { return std::min(beliefs_[i].estimate - beliefs_[0].estimate, worst_logarithm); };
  return device_variance + template_variance + slope_variance * excess(first) * excess(second) +
         choice_variance * likeness(space_[first], space_[second]);
}

double Surrogate::predict(size_t candidate, double optimism) const {
  const Belief& belief = beliefs_[candidate];
  return std::exp(belief.mean - optimism * std::sqrt(std::max(belief.variance, 0.0)));
}

void Surrogate::observe(size_t candidate, const protocol::Measurement& measurement) {
  const Belief seen = beliefs_[candidate];
  const bool timed = measurement.outcome == protocol::Outcome::passed && measurement.microseconds > 0;
  if (timed) best_ = std::min(best_.value_or(HUGE_VAL), std::log(measurement.microseconds));
  if (measurement.outcome == protocol::Outcome::rejected || !best_ || seen.factors.size() >= most_observations) return;
  const double ceiling = std::max(*best_ + worst_logarithm, seen.mean);
  const double value =
      timed ? std::min(std::log(measurement.microseconds), seen.factors.empty() ? HUGE_VAL : ceiling) : ceiling;

  const double deviation = std::sqrt(std::max(seen.variance, 0.0) + noise_variance);
  const double surprise = (value - seen.mean) / deviation;
  for (size_t i = 0; i < space_.size(); ++i) {
    Belief& belief = beliefs_[i];
    const double explained = std::inner_product(seen.factors.begin(), seen.factors.end(), belief.factors.begin(), 0.0);
    const double factor = (covariance(i, candidate) - explained) / deviation;
    belief.factors.push_back(factor);
    belief.mean += factor * surprise;
    belief.variance -= factor * factor;
  }
}

}  // namespace weft::tuner
