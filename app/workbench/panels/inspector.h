#pragma once

#include "widgets/page.h"
#include "workspace.h"

namespace weft::workbench {

/// What the user can do with a subject now.
std::vector<Offer> offers_for(Workspace& workspace, const Subject& subject);
/// A few lines about it, for a tooltip.
QString summary_of(const Workspace& workspace, const Subject& subject);

}  // namespace weft::workbench
