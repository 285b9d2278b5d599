#pragma once

#include "panels/panel.h"

namespace weft::workbench {

Panel* make_decoder_panel(Workspace& workspace);
/// Chooses which of a language model's entries the window shows. It is hidden for any other model.
QWidget* make_entry_choice(Workspace& workspace);

}  // namespace weft::workbench
