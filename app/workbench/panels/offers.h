#pragma once

#include "widgets/page.h"
#include "workspace.h"

// The actions that the inspector shows as buttons, and the graph in its menus.

namespace weft::workbench {

/// What the user can do with a subject now.
std::vector<Offer> offers_for(Workspace& workspace, const Subject& subject);

/// With no tensors, it returns to the whole model.
Offer end_model_at(Workspace& workspace, const QString& text, const std::vector<std::string>& tensors);
/// The window's way to do what the reason advises with an option of `weft`; else, to write the operator.
std::vector<Offer> remedies(Workspace& workspace, const onnx::Unsupported& entry);
/// `where` completes the words "Split …".
std::vector<Offer> fusion_offers(Workspace& workspace, const std::string& tensor, const QString& where);
/// For a choice point of any kind but fusion's, which has offers of its own.
std::vector<Offer> choice_offers(Workspace& workspace, const project::ChoiceFamily& family, const std::string& tensor);

/// Whether a tensor passes from one operator to the next without being stored.
bool is_fused(const project::Compilation& compilation, graph::TensorId tensor);

}  // namespace weft::workbench
