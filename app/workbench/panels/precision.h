#pragma once

#include "panels/panel.h"

namespace weft::workbench {

/// How few bits will do: each layer's error against the time that it saves, and the front of mixes to choose from.
Panel* make_precision_panel(Workspace& workspace);

}  // namespace weft::workbench
