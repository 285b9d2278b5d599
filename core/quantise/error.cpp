#include "quantise/error.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "quantise/codes.h"

namespace weft::quantise {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// The squared distance between two rows, or at least `limit` if it is more.
double distance(std::span<const float> first, std::span<const float> second, double limit) {
  double sum = 0;
  for (size_t i = 0; i < first.size() && sum < limit; ++i) {
    if (first[i] != second[i]) sum += std::pow(double{first[i]} - second[i], 2);
  }
  return std::isnan(sum) ? infinity : sum;
}

/// The sum of squared distances from each expected row to the nearest actual one. With none, that is a row of zeros.
double distance_by_rows(std::vector<float> actual, const std::vector<float>& expected, size_t length) {
  if (actual.empty()) actual.resize(length);
  const size_t rows = actual.size() / length;
  double sum = 0;
  for (size_t row = 0; row < expected.size() / length; ++row) {
    double nearest = infinity;
    // It is most likely at the same place, and finding it early cuts the other sums short.
    for (size_t other = row; other < row + rows; ++other) {
      nearest = std::min(nearest, distance(std::span(expected).subspan(row * length, length),
                                           std::span(actual).subspan(other % rows * length, length), nearest));
    }
    sum += nearest;
  }
  return sum;
}

}  // namespace

void ErrorMeter::add(const std::vector<graph::Array>& outputs, const std::vector<graph::Array>& reference) {
  outputs_.resize(reference.size());
  for (size_t i = 0; i < reference.size(); ++i) {
    Sums& sums = outputs_[i];
    sums.is_float = is_float(reference[i].type());
    if (row_axes_.contains(i) && sums.is_float) {
      const std::vector<float> expected = floats_of(reference[i]);
      if (expected.empty()) continue;
      const size_t length = expected.size() / reference[i].shape()[row_axes_.at(i)];
      sums.difference += distance_by_rows(floats_of(outputs[i]), expected, length);
      for (const double value : expected) sums.reference += std::isfinite(value) ? value * value : 0;
      continue;
    }
    if (outputs[i].shape() != reference[i].shape()) {
      sums.difference = infinity;
      continue;
    }
    if (!sums.is_float) {
      for (int64_t k = 0; k < reference[i].size(); ++k)
        sums.difference += outputs[i].real_at(k) != reference[i].real_at(k) ? 1 : 0;
      sums.reference += static_cast<double>(reference[i].size());
      continue;
    }
    const std::vector<float> actual = floats_of(outputs[i]);
    const std::vector<float> expected = floats_of(reference[i]);
    for (size_t k = 0; k < expected.size(); ++k) {
      const double want = expected[k];
      const double difference = actual[k] - want;
      if (std::isfinite(difference)) {
        sums.difference += difference * difference;
        sums.reference += want * want;
      } else if (actual[k] != want && !(std::isnan(actual[k]) && std::isnan(want))) {
        sums.difference = infinity;
      }
    }
    if (classifier_ != i || expected.empty()) continue;
    const int64_t classes = reference[i].shape().back();
    for (int64_t first = 0; first < std::ssize(expected); first += classes) {
      const auto top = [&](const std::vector<float>& scores) {
        return std::max_element(scores.begin() + first, scores.begin() + first + classes) - scores.begin();
      };
      ++answers_;
      same_answers_ += top(actual) == top(expected) ? 1 : 0;
    }
  }
}

double ErrorMeter::error() const {
  const bool has_floats = std::ranges::any_of(outputs_, &Sums::is_float);
  double worst = 0;
  for (const Sums& sums : outputs_) {
    if (sums.is_float != has_floats || sums.difference == 0) continue;
    const double ratio = sums.reference > 0 ? sums.difference / sums.reference : infinity;
    worst = std::max(worst, has_floats ? std::sqrt(ratio) : ratio);
  }
  return worst;
}

std::optional<double> ErrorMeter::agreement() const {
  if (answers_ == 0) return std::nullopt;
  return static_cast<double>(same_answers_) / static_cast<double>(answers_);
}

}  // namespace weft::quantise
