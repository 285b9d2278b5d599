#pragma once

#include "workspace.h"

namespace weft::workbench {

/// The sizes of the inputs' open dimensions.
void edit_shapes(QWidget* parent, Workspace& workspace);
/// For an input whose shape the model does not declare.
void edit_input_shape(QWidget* parent, Workspace& workspace, const std::string& input);
/// Where the worker runs, and which cache and Python to use. They are the user's, and are never saved in a project.
void edit_environment(QWidget* parent, Workspace& workspace);
project::Environment stored_environment();
void ask_and_compare(QWidget* parent, Workspace& workspace);
void ask_and_export(QWidget* parent, Workspace& workspace);
/// The `weft` command that exports the same library, to where the last one went.
QString export_command(const Workspace& workspace);

/// Shows `text` as plain text, and returns the position of the answer; -1 for Cancel.
int ask(QWidget* parent, const QString& title, const QString& text, const QStringList& answers);

}  // namespace weft::workbench
