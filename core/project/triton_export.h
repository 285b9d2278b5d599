#pragma once

#include "project/export.h"

namespace weft::project {

/// Exports the library as the next version of a model in the Triton repository `options.folder`. Requests are batched
/// if every port starts with one dimension that ranges from 1, and a run shows that its rows do not affect each other.
Export export_to_triton(measure::Session& session, const std::vector<ExportTarget>& targets,
                        const ExportOptions& options, const Progress& progress = {});

}  // namespace weft::project
