#pragma once

#include "onnxruntime/compiler.h"
#include "onnxruntime/graph_copy.h"

namespace weft::provider {

/// The largest parts that Weft takes, such that no path leaves a part and comes back. Each of the other nodes gets its
/// `obstacle`.
std::vector<Part> partition(GraphCopy& graph, const Compiler& compiler);

}  // namespace weft::provider
