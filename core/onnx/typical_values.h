#pragma once

#include "onnx/import.h"

namespace weft::onnx {

/// Kernels are tuned with every symbol at its typical value, where the graph's requirements must hold. If they do not,
/// this looks for other values of the symbols that are read during a run, and returns `dimensions` with those.
std::optional<std::map<std::string, Extent>> mend_typical_values(const graph::Graph& graph,
                                                                 std::map<std::string, Extent> dimensions);

}  // namespace weft::onnx
