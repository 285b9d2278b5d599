#include "quantise/statistics.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace weft::quantise {
namespace {

/// What remains is the sign, the exponent and 6 bits of the fraction.
constexpr uint32_t dropped_bits = 17;
constexpr uint32_t magnitudes = 1U << (31 - dropped_bits);

/// The magnitude at which a bin begins.
double edge(uint32_t bin) { return std::bit_cast<float>(bin << dropped_bits); }
double middle(uint32_t bin) { return (edge(bin) + edge(bin + 1)) / 2; }

/// Calls `visit(channel, first, count)` for each run of elements that lie in one channel.
template <class Visit>
void for_each_run(size_t size, const ChannelLayout& layout, const Visit& visit) {
  for (size_t first = 0; first < size;) {
    for (int64_t channel = 0; channel < layout.channels; ++channel, first += layout.inner) {
      visit(channel, first, layout.inner);
    }
  }
}

}  // namespace

Distribution::Distribution() : counts_(size_t{2} * magnitudes), weights_(counts_.size()) {}

void Distribution::add(std::span<const float> values) { add(values, {1, std::ssize(values)}, {1}); }

void Distribution::add(std::span<const float> values, const ChannelLayout& layout,
                       const std::vector<double>& importance) {
  float least = least_;
  float greatest = greatest_;
#pragma omp simd reduction(min : least) reduction(max : greatest)
  for (size_t i = 0; i < values.size(); ++i) {
    least = values[i] < least ? values[i] : least;
    greatest = values[i] > greatest ? values[i] : greatest;
  }
  least_ = least;
  greatest_ = greatest;
  for_each_run(values.size(), layout, [&](int64_t channel, size_t first, size_t count) {
    for (const float value : values.subspan(first, count)) {
      const uint32_t bin = std::bit_cast<uint32_t>(value) >> dropped_bits;
      ++counts_[bin];
      weights_[bin] += importance[channel];
    }
  });
}

double Distribution::quantile(double share) const {
  double total = 0;
  for (uint32_t bin = 1; bin < magnitudes; ++bin)
    total += static_cast<double>(counts_[bin] + counts_[magnitudes + bin]);
  double seen = 0;
  for (uint32_t bin = 1; bin < magnitudes; ++bin) {
    seen += static_cast<double>(counts_[bin] + counts_[magnitudes + bin]);
    if (seen >= share * total) return std::min(edge(bin + 1), peak());
  }
  return peak();
}

double Distribution::least_error_limit(double steps) const {
  constexpr int limits_per_octave = 16;
  constexpr int octaves = 6;
  std::vector<std::pair<double, double>> filled;
  for (uint32_t bin = 1; bin < magnitudes; ++bin) {
    const double count = weights_[bin] + weights_[magnitudes + bin];
    if (count > 0) filled.emplace_back(std::min(middle(bin), peak()), count);
  }
  double best = peak();
  double least_error = std::numeric_limits<double>::infinity();
  for (int i = 0; i <= limits_per_octave * octaves; ++i) {
    const double limit = peak() * std::exp2(-static_cast<double>(i) / limits_per_octave);
    const double step = limit / steps;
    double error = 0;
    for (const auto& [value, count] : filled) {
      const double clipped = std::max(value - limit, 0.0);
      error += count * (value < step / 2 ? value * value : clipped * clipped + step * step / 12);
    }
    if (error >= least_error) continue;
    least_error = error;
    best = limit;
  }
  return best;
}

std::vector<double> Distribution::histogram(size_t bins) const {
  std::vector<double> counts(bins);
  const double width = (double{greatest_} - least_) / static_cast<double>(bins);
  const auto place = [&](double value) {
    return width > 0 ? std::clamp((value - least_) / width, 0.0, static_cast<double>(bins) - 1e-9) : 0;
  };
  for (uint32_t bin = 0; bin < counts_.size(); ++bin) {
    if (counts_[bin] == 0) continue;
    // Near the peak a bin here is as wide as one of the result, so its count is shared among those that it covers.
    const double sign = bin < magnitudes ? 1 : -1;
    const auto [low, high] =
        std::minmax({place(sign * edge(bin % magnitudes)), place(sign * edge(bin % magnitudes + 1))});
    for (auto at = static_cast<size_t>(low); at <= static_cast<size_t>(high); ++at) {
      const auto start = static_cast<double>(at);
      const double share = high > low ? (std::min(high, start + 1) - std::max(low, start)) / (high - low) : 1;
      counts[at] += share * static_cast<double>(counts_[bin]);
    }
  }
  return counts;
}

void ChannelStatistics::add(std::span<const float> values, const ChannelLayout& layout) {
  peaks_.resize(layout.channels);
  sums_.resize(layout.channels);
  squares_.resize(layout.channels);
  for_each_run(values.size(), layout, [&](int64_t channel, size_t first, size_t count) {
    for (const double value : values.subspan(first, count)) {
      peaks_[channel] = std::max(peaks_[channel], static_cast<float>(std::abs(value)));
      sums_[channel] += value;
      squares_[channel] += value * value;
    }
  });
  count_ += std::ssize(values) / layout.channels;
}

std::vector<float> ChannelStatistics::averaged(const std::vector<double>& totals) const {
  std::vector<float> averages(totals.size());
  for (size_t i = 0; i < totals.size() && count_ > 0; ++i) {
    averages[i] = static_cast<float>(std::min(totals[i] / static_cast<double>(count_), 1e30));
  }
  return averages;
}

void divide_channels(std::span<float> values, const ChannelLayout& layout, const std::vector<float>& divisors) {
  for_each_run(values.size(), layout, [&](int64_t channel, size_t first, size_t count) {
    for (float& value : values.subspan(first, count)) value /= divisors[channel];
  });
}

bool all_finite(std::span<const float> values) {
  uint32_t highest = 0;
  for (const float value : values) highest = std::max(highest, std::bit_cast<uint32_t>(value) & 0x7F800000U);
  return highest != 0x7F800000U;
}

}  // namespace weft::quantise
