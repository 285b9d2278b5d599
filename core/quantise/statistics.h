#pragma once

#include "graph/array.h"

// What calibration remembers of a tensor. Its size does not grow with the number of samples.

namespace weft::quantise {

/// A tensor's elements as `[outer, channels, inner]`.
struct ChannelLayout {
  int64_t channels = 1;
  int64_t inner = 1;
};

/// Counts of values, in bins that are 1/64 of an octave wide. So it needs no range beforehand.
class Distribution {
 public:
  Distribution();
  /// They must be finite.
  void add(std::span<const float> values);
  /// An error in a channel counts toward `least_error_limit` in proportion to its `importance`.
  void add(std::span<const float> values, const ChannelLayout& layout, const std::vector<double>& importance);

  double least() const { return least_; }        ///< At most 0.
  double greatest() const { return greatest_; }  ///< At least 0.
  double peak() const { return std::max(-least_, greatest_); }

  /// The magnitude that this share of the values, not counting zeros, does not pass.
  double quantile(double share) const;
  /// The clipping limit at which rounding to that many steps on each side of zero has the least squared error.
  double least_error_limit(double steps) const;
  /// Counts in equal bins from `least` to `greatest`.
  std::vector<double> histogram(size_t bins) const;

 private:
  std::vector<uint64_t> counts_;  ///< By a float's highest bits.
  std::vector<double> weights_;   ///< Likewise, each value by its importance.
  float least_ = 0;
  float greatest_ = 0;
};

class ChannelStatistics {
 public:
  void add(std::span<const float> values, const ChannelLayout& layout);

  int64_t count() const { return count_; }  ///< Of the values in each channel.
  const std::vector<float>& peaks() const { return peaks_; }
  std::vector<float> means() const { return averaged(sums_); }
  std::vector<float> energies() const { return averaged(squares_); }  ///< Mean squares.

 private:
  std::vector<float> averaged(const std::vector<double>& totals) const;

  std::vector<float> peaks_;
  std::vector<double> sums_;
  std::vector<double> squares_;
  int64_t count_ = 0;
};

void divide_channels(std::span<float> values, const ChannelLayout& layout, const std::vector<float>& divisors);
bool all_finite(std::span<const float> values);

}  // namespace weft::quantise
