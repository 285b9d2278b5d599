#pragma once

#include "graph/graph.h"
#include "ir/rewrite.h"

// The reference evaluator: it interprets compute definitions, and sums in float64.

namespace weft::graph {

/// The graph's outputs, in order. A symbol that `symbols` lacks takes its value from the inputs' shapes.
std::vector<Array> evaluate(const Graph& graph, const std::vector<Array>& inputs, const ir::SymbolValues& symbols = {});

/// The elements of one tensor at some row-major positions, computing only what those need.
std::vector<double> evaluate_at(const Graph& graph, const std::vector<Array>& inputs, TensorId tensor,
                                const std::vector<int64_t>& positions, const ir::SymbolValues& symbols = {});
/// Likewise, for inputs that may be recipes, of which it computes no more than it reads.
std::vector<double> evaluate_recipes_at(const Graph& graph, const std::vector<ConstantPtr>& inputs, TensorId tensor,
                                        const std::vector<int64_t>& positions, const ir::SymbolValues& symbols = {});

}  // namespace weft::graph
