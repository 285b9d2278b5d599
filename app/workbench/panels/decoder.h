#pragma once

#include "panels/panel.h"

namespace weft::workbench {

Panel* make_decoder_panel(Workspace& workspace);

}  // namespace weft::workbench
