#pragma once

#include "measure/comparison.h"

namespace weft::measure {

/// The model at one size of a dimension.
struct SweepPoint {
  int64_t size = 0;
  double us = 0;
  bool tuned = false;  ///< Most of its work is in kernels that were tuned at this size.
  std::optional<Baseline> onnx_runtime;

  /// Units of the dimension in a second: samples for a batch, tokens for a sequence.
  double throughput() const { return 1e6 * static_cast<double>(size) / us; }
};

struct SweepOptions {
  std::string dimension;
  std::vector<int64_t> sizes;  ///< Empty takes `sweep_sizes`.
  bool onnx_runtime = false;   ///< Compares with it at each size.
  std::function<void(const SweepPoint&)> listener;
};

/// Powers of two across a range, with its ends; for a fixed dimension, around its size.
std::vector<int64_t> sweep_sizes(const onnx::Extent& extent);
/// Reads "1,2,8", or a range for its `sweep_sizes`; or throws `ErrorKind::invalid`.
std::vector<int64_t> parse_sizes(std::string_view text);

/// Compiles the model at each size, with what the cache knows, and times it. It tunes nothing.
std::vector<SweepPoint> sweep(Session& session, const Compilation& compilation, const Document& document,
                              const SweepOptions& options, const Progress& progress = {});

}  // namespace weft::measure
