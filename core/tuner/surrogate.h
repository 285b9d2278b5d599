#pragma once

#include "tuner/database.h"

namespace weft::tuner {

/// Predicts the times of a space's candidates from the records of others. The templates' own estimates are its
/// starting point, and a Gaussian process learns, in logarithms, how they err: candidates that share more choices are
/// taken to err more alike.
class Surrogate {
 public:
  explicit Surrogate(std::vector<schedule::Candidate> space);

  const std::vector<schedule::Candidate>& space() const { return space_; }
  /// Microseconds for that candidate of the space, less so many deviations of what is still unknown about it.
  double predict(size_t candidate, double optimism = 0) const;

  void observe(size_t candidate, const protocol::Measurement& measurement);
  void forget();

 private:
  struct Belief {
    double estimate = 0;
    double mean = 0;
    double variance = 0;
    std::vector<double> factors;  ///< Its row of the covariance's Cholesky factor, over the observations.
  };

  double covariance(size_t first, size_t second) const;

  std::vector<schedule::Candidate> space_;
  std::vector<Belief> beliefs_;
  std::optional<double> best_;
};

/// 1 for the same candidate, and less for each choice that differs, the more so the further its values are apart.
/// 0 for candidates of different templates.
double likeness(const schedule::Candidate& first, const schedule::Candidate& second);

}  // namespace weft::tuner
