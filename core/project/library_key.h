#pragma once

#include "project/document.h"

namespace weft::project {

/// Stands for all that an export depends on but the schedules and Weft itself, so that a library can be kept and found
/// again. External weights count by their paths, sizes and times.
std::string library_key(const compiler::Compilation& compilation, const Document& document);

}  // namespace weft::project
