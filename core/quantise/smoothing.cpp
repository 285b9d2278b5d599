#include "quantise/smoothing.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace weft::quantise {
namespace {

/// Of each matmul: enough to rank the candidates.
constexpr int64_t most_rows = 128;
/// Factors stay within this of their geometric mean, so that a float16 tensor keeps its range.
constexpr double widest_factor = 64;
/// With fewer values, a channel's peak says more about the samples than about the channel.
constexpr int64_t least_values_per_channel = 64;

/// Evenly spaced rows of each matmul's weights, and the facts of all of them.
struct Weights {
  struct Part {
    Matrix matrix;
    double share = 1;  ///< Of the matmul's rows.
  };
  std::vector<Part> parts;
  std::vector<float> peaks;     ///< For each channel of the activation.
  std::vector<double> squares;  ///< Likewise.

  explicit Weights(const Layer& layer) : peaks(layer.products[0].channels()), squares(peaks.size()) {
    for (const Product& product : layer.products) {
      Matrix all = matrix_of(product);
      for (int64_t row = 0; row < all.rows; ++row) {
        const float* value = all.row(row).data();
        const int64_t first = all.channel(row, 0);
        for (int64_t channel = first; channel < first + all.columns / all.taps; ++channel) {
          for (int64_t tap = 0; tap < all.taps; ++tap, ++value) {
            peaks[channel] = std::max(peaks[channel], std::abs(*value));
            squares[channel] += *value * *value;
          }
        }
      }
      if (product.groups > 1 || all.rows <= most_rows) {
        parts.push_back({std::move(all)});
        continue;
      }
      Matrix some{most_rows, all.columns, all.taps, most_rows};
      for (int64_t i = 0; i < most_rows; ++i) {
        const std::span<const float> row = all.row(i * all.rows / most_rows);
        some.values.insert(some.values.end(), row.begin(), row.end());
      }
      parts.push_back({std::move(some), static_cast<double>(most_rows) / static_cast<double>(all.rows)});
    }
  }

  /// What rounding them adds to the squared error of the results, if the channels' errors are independent.
  double error(const std::vector<float>& factors, CodingOptions options) const {
    for (size_t i = 0; i < factors.size(); ++i) options.energies[i] /= factors[i] * factors[i];
    double total = 0;
    for (const Part& part : parts) {
      Matrix scaled = part.matrix;
      scale_channels(scaled, factors);
      total += encode(scaled, options).squared_error / part.share;
    }
    return total;
  }
};

/// Tries the factors `exp(logarithm(strength, channel))` for each strength.
std::vector<float> best_factors(size_t channels, std::initializer_list<double> strengths, double least_gain,
                                const std::function<double(double, size_t)>& logarithm,
                                const std::function<double(const std::vector<float>&)>& error_of) {
  std::vector<float> best;
  double least_error = error_of(std::vector<float>(channels, 1)) * (1 - least_gain);
  for (const double strength : strengths) {
    double mean = 0;
    for (size_t i = 0; i < channels; ++i) mean += logarithm(strength, i) / static_cast<double>(channels);
    std::vector<float> factors(channels);
    for (size_t i = 0; i < channels; ++i) {
      factors[i] =
          static_cast<float>(std::clamp(std::exp(logarithm(strength, i) - mean), 1 / widest_factor, widest_factor));
    }
    if (const double error = error_of(factors); error < least_error) {
      least_error = error;
      best = std::move(factors);
    }
  }
  return best;
}

}  // namespace

std::vector<float> floored(std::vector<float> values, double quantile) {
  std::vector<float> sorted;
  std::ranges::copy_if(values, std::back_inserter(sorted), [](float value) { return value > 0; });
  std::ranges::sort(sorted);
  const float floor = sorted.empty() ? 1 : sorted[static_cast<size_t>(quantile * static_cast<double>(sorted.size()))];
  for (float& value : values) value = std::max(value, floor);
  return values;
}

std::vector<double> channel_importance(const Layer& layer) { return Weights(layer).squares; }

std::vector<float> smooth_outliers(const Layer& layer, const ChannelStatistics& activation, double steps) {
  if (activation.count() < least_values_per_channel) return {};
  const Weights weights(layer);
  const std::vector<float> peaks = floored(activation.peaks(), 0.5);
  const std::vector<float> weight_peaks = floored(weights.peaks, 0.1);
  const CodingOptions options{.format = CodeFormat::int8, .energies = activation.energies()};
  const auto logarithm = [&](double strength, size_t i) {
    return strength * std::log(peaks[i]) - (1 - strength) * std::log(weight_peaks[i]);
  };
  const auto error_of = [&](const std::vector<float>& factors) {
    double step = 0;
    for (size_t i = 0; i < peaks.size(); ++i) step = std::max(step, peaks[i] / factors[i] / steps);
    double error = weights.error(factors, options);
    for (size_t i = 0; i < peaks.size(); ++i) {
      error += std::min<double>(std::pow(step * factors[i], 2) / 12, options.energies[i]) * weights.squares[i];
    }
    return error;
  };
  // Between convolutions the factors usually fold into the weights before, and so cost nothing.
  const double least_gain = layer.kind == LayerKind::convolution ? 0.1 : 0.3;
  return best_factors(peaks.size(), {0.35, 0.5, 0.65, 0.8}, least_gain, logarithm, error_of);
}

std::vector<float> protect_salient_weights(const Layer& layer, const ChannelStatistics& activation, int64_t block) {
  const Weights weights(layer);
  const CodingOptions options{
      .format = CodeFormat::int4, .block = block, .energies = floored(activation.energies(), 0.1)};
  const std::vector<float> sizes = floored({weights.squares.begin(), weights.squares.end()}, 0.1);
  // A block's step follows its largest weight, so a channel of large weights can bear less scaling than another.
  const auto logarithm = [&](double strength, size_t i) {
    return strength * (std::log(options.energies[i]) - std::log(sizes[i])) / 2;
  };
  return best_factors(sizes.size(), {0.15, 0.3, 0.45, 0.6}, 0.03, logarithm,
                      [&](const std::vector<float>& factors) { return weights.error(factors, options); });
}

}  // namespace weft::quantise
