#pragma once

#include "widgets/page.h"
#include "workspace.h"

namespace weft::workbench {

/// A few lines about a subject, for a tooltip.
QString summary_of(const Workspace& workspace, const Subject& subject);

}  // namespace weft::workbench
