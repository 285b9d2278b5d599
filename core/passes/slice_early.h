#pragma once

#include "graph/choices.h"

namespace weft::passes {

/// The choice point of `slice_early`, at each slice. It only saves work, so the tuner does not reverse it.
inline constexpr const char* slice_choice = "slice_early";

/// Operators whose result is read only in a thin slice compute only that slice.
void slice_early(graph::Graph& graph, graph::Chooser& chooser);

}  // namespace weft::passes
