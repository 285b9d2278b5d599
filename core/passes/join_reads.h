#pragma once

#include "graph/graph.h"

namespace weft::passes {

/// Extents from data that do not depend on each other are read together, so that the host waits for a GPU only once.
void join_reads(graph::Graph& graph);

}  // namespace weft::passes
