#pragma once

#include <string>
#include <vector>

#include "fusion/partition.h"
#include "graph/graph.h"
#include "script/registry.h"

// The small problems on which `weft check` runs a plugin's kernels.

namespace weft::measure {

/// A graph of one anchor, between a producer of each input and an epilogue.
struct Sample {
  graph::Graph graph;
  fusion::Overrides overrides;
  graph::TensorId anchor = -1;
  DType type = DType::f32;
};

/// For a built-in form or a plugin's operator. Those that a formula refuses are left out, unless it refuses all.
std::vector<Sample> samples_for(const std::string& form, const script::Registry& registry);

}  // namespace weft::measure
