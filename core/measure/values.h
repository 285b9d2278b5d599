#pragma once

#include "measure/measure.h"

// What is in a tensor.

namespace weft::measure {

/// Of the finite elements, where no other is named.
struct Statistics {
  int64_t count = 0;  ///< Of all elements.
  int64_t zeros = 0;
  int64_t nans = 0;
  int64_t infinities = 0;
  double least = 0;
  double most = 0;
  double mean = 0;
  double deviation = 0;
  /// Bin `i` counts from `low + i * width`, up to the next. Integers of a short range have a bin each.
  std::vector<int64_t> histogram;
  double low = 0;
  double width = 0;
};

/// With at most `bins` bins.
Statistics statistics_of(const graph::Array& values, int bins = 64, const Progress& progress = {});

struct TensorValues {
  std::string name;
  std::string origin;  ///< Completes "The values are …".
  graph::Array values;
  Statistics statistics;
};

/// Whether `look_at_weight` has the tensor.
bool is_weight(const Import& import, const std::string& name);
/// Needs no device.
TensorValues look_at_weight(const Import& import, const std::string& name, const Progress& progress = {});

/// Any tensor of the model, or one that the kernels store. A stored one comes from the kernels themselves, if they
/// can run. Any other comes from the unoptimised graph, so looking changes no fusion. `compilation` may be null.
TensorValues look_at(Session& session, const ImportPtr& import, const Compilation* compilation,
                     const Document& document, const Data& data, const std::string& name,
                     const Progress& progress = {});

/// Tensors of the model, from the unoptimised graph on the CPU.
Tensors reference_values(Session& session, const Import& import, Settings settings, const Tensors& inputs,
                         const std::vector<std::string>& names, const Progress& progress = {});

/// An element, with as many digits as its type holds.
std::string element_text(const graph::Array& values, int64_t position);

}  // namespace weft::measure
