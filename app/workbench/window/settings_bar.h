#pragma once

#include "workspace.h"

class QToolBar;

namespace weft::workbench {

/// Adds the choices of target, precision and shapes.
void add_settings(QToolBar& bar, Workspace& workspace);
/// Adds the choice of how long tuning may take.
void add_budget(QToolBar& bar, Workspace& workspace);

}  // namespace weft::workbench
