#pragma once

#include "onnx/import.h"

// A dimension that no option binds may follow from others, as a mask's length does from the cache's and the prompt's.

namespace weft::onnx {

/// By a dimension's name: its extent, in the symbols of dimensions that have ranges.
using Relations = std::map<std::string, ir::Expr>;

/// Whether a graph requires its dimensions to be equal to anything, which may be a size that was only assumed.
bool requires_equality(const graph::Graph& graph);

/// What the graph requires the symbols of those names to be.
Relations find_relations(const graph::Graph& graph, const std::set<std::string>& unknowns);

}  // namespace weft::onnx
