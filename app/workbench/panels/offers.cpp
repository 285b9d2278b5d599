#include "panels/offers.h"

#include <QApplication>

#include "format.h"
#include "links.h"
#include "widgets/parts.h"
#include "window/dialogs.h"
#include "window/script_editor.h"

namespace weft::workbench {
namespace {

using Kind = Subject::Kind;

/// A tensor that the part between the other starts and the outputs does not need is refused, with that reason.
Offer start_model_at(Workspace& workspace, const std::string& tensor) {
  return {workspace.document().settings.start.empty() ? "Start the model here" : "Start the model here too",
          [&workspace, tensor] {
            project::Settings settings = workspace.document().settings;
            settings.start.push_back(tensor);
            workspace.change_settings("Start the model at " + to_text(tensor), settings);
          }};
}

/// What can be done with a tensor of the model, but for fusion.
void add_tensor_offers(Workspace& workspace, const std::string& tensor, std::vector<Offer>& offers) {
  offers.push_back({"Show its values", [&workspace] { workspace.show_panel("Tensor"); }});
  const project::Import& import = *workspace.import();
  const auto computes = [&](const onnx::Node& node) {
    return std::ranges::count(node.outputs, tensor) > 0 && !is_folded(import, node);
  };
  const bool is_input = std::ranges::count(import.onnx.graph.inputs, tensor, &graph::Port::name) > 0;
  const bool is_output = std::ranges::count(import.onnx.graph.outputs, tensor, &graph::Port::name) > 0;
  if (is_input || is_output || !import.onnx.tensors.contains(tensor) || std::ranges::none_of(nodes(import), computes))
    return;
  offers.push_back(start_model_at(workspace, tensor));
  offers.push_back(end_model_at(workspace, "End the model here", {tensor}));
}

void choose_values(Workspace& workspace, const std::string& input) {
  const std::string path =
      ask_file_to_open(QApplication::activeWindow(), "Values of " + to_text(input), "Tensors (*.npy *.pb)");
  if (path.empty()) return;
  project::Settings settings = workspace.document().settings;
  settings.bindings[input] = path;
  workspace.change_settings("Fix the values of " + to_text(input), settings);
}

/// A decision for all `count` repeats of its subject, and where there are several, one for this alone.
std::vector<Offer> with_repeats(const QString& text, size_t count, const std::function<void(project::Reach)>& decide) {
  const auto everywhere = [decide] { decide(project::Reach::all_repeats); };
  if (count < 2) return {{text, everywhere}};
  return {{QString("%1, in all %2 repeats").arg(text).arg(count), everywhere},
          {"Only in this one", [decide] { decide(project::Reach::here); }}};
}

}  // namespace

bool is_fused(const project::Compilation& compilation, graph::TensorId tensor) {
  return producer_of(compilation, tensor) >= 0 && !compilation.partition.layouts.contains(tensor);
}

Offer end_model_at(Workspace& workspace, const QString& text, const std::vector<std::string>& tensors) {
  return {text, [&workspace, tensors] {
            project::Settings settings = workspace.document().settings;
            settings.cut = tensors;
            if (tensors.empty()) settings.start.clear();
            workspace.change_settings(
                tensors.empty() ? "Use the whole model" : "End the model at " + to_texts(tensors).join(", "), settings);
          }};
}

std::vector<Offer> remedies(Workspace& workspace, const onnx::Unsupported& entry) {
  for (const onnx::Declaration& input : workspace.import()->model->onnx.graph.inputs) {
    const std::string& name = input.name;
    if (entry.reason.find('`' + name + '`') == std::string::npos) continue;
    if (entry.reason.find("--bind") != std::string::npos) {
      return {{"Choose its values…", [&workspace, name] { choose_values(workspace, name); }}};
    }
    if (entry.reason.find("--shapes") != std::string::npos) {
      return {
          {"Give its shape…", [&workspace, name] { edit_input_shape(QApplication::activeWindow(), workspace, name); }}};
    }
  }
  if (entry.node < 0 || entry.fault) return {};
  return {{"Write this operator",
           [&workspace, node = entry.node] { edit_script(workspace, operator_skeleton(*workspace.import(), node)); }}};
}

std::vector<Offer> fusion_offers(Workspace& workspace, const std::string& tensor, const QString& where) {
  const project::Compilation& compilation = *workspace.compilation();
  const project::Decisions& decisions = workspace.document().decisions;
  const auto offer = [&](const QString& text, void (Workspace::*decide)(const std::string&, project::Reach)) {
    return with_repeats(text, project::repeats_of(compilation, tensor).size(),
                        [&workspace, tensor, decide](project::Reach reach) { (workspace.*decide)(tensor, reach); });
  };
  if (decisions.split.contains(tensor)) return offer("Take back the split", &Workspace::reset_fusion);
  if (decisions.fuse.contains(tensor)) return offer("Take back the forced fusion", &Workspace::reset_fusion);
  const graph::TensorId id = find_tensor(compilation, tensor);
  if (is_fused(compilation, id)) return offer("Split " + where, &Workspace::split);
  const fusion::Boundary* boundary = boundary_at(compilation, id);
  if (boundary && boundary->forcible) return offer("Fuse anyway", &Workspace::fuse);
  return {};
}

std::vector<Offer> choice_offers(Workspace& workspace, const project::ChoiceFamily& family, const std::string& tensor) {
  const bool decided = project::decision_on(workspace.document().decisions, family.kind, tensor).has_value();
  const std::optional<bool> answer = decided ? std::nullopt : std::optional(!family.on);
  return with_repeats(decided     ? "Let Weft decide"
                      : family.on ? "Turn it off"
                                  : "Turn it on",
                      family.tensors.size(), [&workspace, kind = family.kind, tensor, answer](project::Reach reach) {
                        workspace.choose(kind, tensor, answer, reach);
                      });
}

std::vector<Offer> offers_for(Workspace& workspace, const Subject& subject) {
  if (subject.kind == Kind::node) {
    for (const onnx::Unsupported& entry : workspace.import()->onnx.unsupported) {
      if (entry.node == subject.index) return remedies(workspace, entry);
    }
    std::vector<std::string> outputs = nodes(*workspace.import())[subject.index].outputs;
    std::erase_if(outputs, [&](const std::string& name) { return !workspace.import()->onnx.tensors.contains(name); });
    if (outputs.empty()) return {};
    return {{"Show its tensors", [&workspace] { workspace.show_panel("Tensor"); }},
            end_model_at(workspace, "End the model here", outputs)};
  }
  const project::Compilation* compilation = workspace.compilation().get();
  if (subject.kind == Kind::tensor) {
    std::vector<Offer> offers = compilation ? fusion_offers(workspace, subject.name, "here") : std::vector<Offer>();
    add_tensor_offers(workspace, subject.name, offers);
    return offers;
  }
  if (!compilation) return {};
  if (subject.kind == Kind::op) {
    return fusion_offers(workspace, compilation->graph[compilation->graph.operators[subject.index].output].name,
                         "after it");
  }
  std::vector<Offer> offers;
  if (subject.kind != Kind::group) return offers;
  const fusion::GroupId group = subject.index;
  offers.push_back({"What bounds it?", [&workspace] { workspace.show_panel("Kernel"); }});
  if (workspace.can_measure()) {
    offers.push_back(
        {"Tune this kernel", [&workspace, kernel = compilation->kernel_of[group]] { workspace.tune({kernel}); }});
  }
  if (can_keep_in_float32(*compilation)) {
    const bool kept = workspace.is_kept_in_float32(group);
    const auto decide = [&workspace, group, kept](project::Reach reach) {
      workspace.keep_in_float32(group, !kept, reach);
    };
    std::ranges::move(with_repeats(kept ? "Release from float32" : "Keep in float32",
                                   compilation->kernels[compilation->kernel_of[group]].groups.size(), decide),
                      std::back_inserter(offers));
  }
  return offers;
}

}  // namespace weft::workbench
