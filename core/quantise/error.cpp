#include "quantise/error.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "quantise/codes.h"

namespace weft::quantise {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

}  // namespace

void ErrorMeter::add(const std::vector<graph::Array>& outputs, const std::vector<graph::Array>& reference) {
  outputs_.resize(reference.size());
  for (size_t i = 0; i < reference.size(); ++i) {
    Sums& sums = outputs_[i];
    sums.is_float = is_float(reference[i].type());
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
