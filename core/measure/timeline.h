#pragma once

#include "measure/measure.h"

// Where the time of one run went.

namespace weft::measure {

using tuner::Span;

/// From the first launch's start to the last one's end.
double length_of(const std::vector<Span>& timeline);

/// What each launch adds to the run. Time that launches share goes to the one that ends first, since the others may
/// only be waiting for it. So these add up to the length of the run, less its gaps.
std::vector<double> contributions(const std::vector<Span>& timeline);

/// A row for each launch, such that those in one row do not overlap.
std::vector<int> lanes_of(const std::vector<Span>& timeline);

/// A box of a flame graph: a module of the model, or a kernel within one.
struct Frame {
  std::string name;
  double us = 0;                ///< The sum of its children's, if it has any.
  fusion::GroupId group = -1;   ///< For a kernel, its first launch in this module.
  std::vector<Frame> children;  ///< In the order that they first run.
};

/// The run by module. Each kernel counts toward the module of its anchor. The root is the run's whole length, so the
/// time in which no kernel ran is a frame too. The run must be one of this compilation.
Frame flame_graph(const Compilation& compilation, const Run& run);

}  // namespace weft::measure
