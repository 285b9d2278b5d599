#pragma once

#include "project/project.h"

// The first release neither chained kernels nor sliced early. Where that would now take work from a kernel that a
// project has pinned or chosen a schedule for, the project gets a decision that turns it off.

namespace weft::project {

/// Keeps the repeats of pinned kernels from being sliced. Returns a sentence on what it decided, or nothing.
std::string keep_pinned_repeats(const Compilation& compilation, Document& document, const Progress& progress);

/// Likewise keeps kernels with chosen schedules out of chains. `compile` itself does that for pinned ones.
std::string keep_chosen_kernels(const Compilation& compilation, Document& document, const Progress& progress);

}  // namespace weft::project
