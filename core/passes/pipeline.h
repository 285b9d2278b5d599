#pragma once

#include <set>

#include "graph/choices.h"

namespace weft::passes {

enum class Precision { model, fp32, tf32, fp16, bf16 };

/// Rises when a release adds passes that change kernels' keys.
inline constexpr int present_generation = 2;

struct Options {
  Precision precision = Precision::model;
  bool gpu = false;
  int64_t capability = 0;                 ///< The GPU's: 90 for sm_90.
  bool fp8 = false;                       ///< Whether the target multiplies 8-bit floats.
  bool optimise = true;                   ///< False runs only what the later stages rely on.
  std::set<std::string> keep_in_float32;  ///< Names of tensors that a lower precision leaves alone.
  /// Leaves out the passes that came after that one. A project names kernels by keys, which an earlier generation's
  /// graph can give again.
  int generation = present_generation;
  bool operator==(const Options&) const = default;
};

/// Runs the passes. In the result no operator is dead, and each output is a distinct tensor that an operator produces.
/// Only an output's operator, a large broadcast, a widening or a procedure has nothing but constant inputs and a fixed
/// shape.
graph::Graph run(graph::Graph graph, const Options& options, graph::Chooser& chooser);
/// The same, with every choice point at its default.
graph::Graph run(graph::Graph graph, const Options& options);

}  // namespace weft::passes
