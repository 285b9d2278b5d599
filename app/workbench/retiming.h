#pragma once

#include "workspace.h"

// Timing the whole model: on which inputs, and after a verdict.

namespace weft::workbench {

/// The user's inputs, if their values can change the time. Else none: the model is timed at its typical shapes.
project::Tensors inputs_to_time(const Workspace::Snapshot& now);

/// What to add to a verdict if the model, timed just after it, takes a very different time; else nothing.
QString drift_text(const project::Comparison& verdict, double latency_us);

/// Times the model. If the latency disagrees with the verdict that `message` gave, it repeats that, and says why.
void time_after_verdict(Workspace& workspace, const std::optional<project::Comparison>& verdict,
                        const QString& message);

}  // namespace weft::workbench
