#pragma once

#include "workspace.h"

namespace weft::workbench {

/// A text of Weft Script that is to become a plugin.
struct ScriptDraft {
  QString name;  ///< Suggests the file's.
  QString text;
  std::string path;  ///< Empty until it is saved.
};

/// A formula for a node, with the node's own inputs and attributes, that so far copies the first input.
ScriptDraft operator_skeleton(const project::Import& import, graph::NodeId node);

/// Opens an editor in a window of its own. It shows mistakes as the user types, and checks and tunes on one key.
void edit_script(Workspace& workspace, const ScriptDraft& draft);

}  // namespace weft::workbench
