#pragma once

#include "tuner/choice.h"

// What a user should know of a kernel, beside its schedule. Nothing here needs a device.

namespace weft::tuner {

/// How much of a kernel's space of schedules was searched.
struct Coverage {
  int64_t tried = 0;
  int64_t legal = 0;
};
Coverage coverage_of(const Compilation& compilation, const Document& document, KernelId kernel);

/// How its schedule was chosen: "untuned", "pinned", "only schedule", "tuned, best of 12", or "default, 1 of 30 tried".
std::string basis_text(const Compilation& compilation, const Document& document, KernelId kernel);

/// For each kernel, the microseconds that all its launches add to a run of this compilation.
std::vector<double> times_in(const Run& run, const Compilation& compilation);

/// Whether its work depends on the inputs' values, so that a time on other inputs says little about it.
bool depends_on_data(const Compilation& compilation, KernelId kernel);

}  // namespace weft::tuner
