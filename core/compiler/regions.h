#pragma once

#include "compiler/compilation.h"

// Where kernels lie among a model's loops and branches.

namespace weft::compiler {

/// A loop, or one side of a branch.
struct Enclosure {
  std::string title;  ///< "Loop decode: 16 times", "If gate: else".
  int64_t trips = 1;  ///< At the typical sizes; 1 where only the data knows.
};

/// For each block of the graph, those around it, outermost first.
std::vector<std::vector<Enclosure>> enclosures_of(const graph::Graph& graph);

/// For each group, how often a run launches it. Each side of a branch counts once, as does a loop of no known count.
std::vector<double> group_launches(const Compilation& compilation);
/// The same for each kernel.
std::vector<double> kernel_launches(const Compilation& compilation);

}  // namespace weft::compiler
