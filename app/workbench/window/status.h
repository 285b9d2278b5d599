#pragma once

#include "workspace.h"

// The strips that say where things stand.

namespace weft::workbench {

/// Latency, kernels, error and memory, in one line.
QWidget* make_summary(Workspace& workspace);
/// The latest prominent message, until the user closes it.
QWidget* make_notice(Workspace& workspace);
/// The job at hand and its progress, for the status bar.
QWidget* make_activity(Workspace& workspace);

}  // namespace weft::workbench
