#pragma once

#include <map>
#include <optional>
#include <utility>

#include "graph/array.h"

namespace weft::quantise {

/// By output: the axis along which its rows may come in another order, and in another number.
using RowAxes = std::map<size_t, size_t>;

/// Sums a model's differences from a reference over samples.
class ErrorMeter {
 public:
  /// `classifier` is the output whose last axis holds scores, if there is one. In an output of `row_axes`, each row of
  /// the reference is compared with the nearest row.
  explicit ErrorMeter(std::optional<size_t> classifier = std::nullopt, RowAxes row_axes = {})
      : classifier_(classifier), row_axes_(std::move(row_axes)) {}

  void add(const std::vector<graph::Array>& outputs, const std::vector<graph::Array>& reference);

  /// The largest relative error of a float output. A model without one has its share of unequal integers. Outputs of
  /// other shapes than the reference's, or not finite where those are, give infinity.
  double error() const;
  std::optional<double> agreement() const;

 private:
  struct Sums {
    bool is_float = false;
    double difference = 0;
    double reference = 0;
  };

  std::optional<size_t> classifier_;
  RowAxes row_axes_;
  std::vector<Sums> outputs_;
  int64_t answers_ = 0;
  int64_t same_answers_ = 0;
};

}  // namespace weft::quantise
