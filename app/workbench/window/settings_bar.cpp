#include "window/settings_bar.h"

#include <QAbstractItemView>
#include <QToolBar>

#include "format.h"
#include "links.h"
#include "widgets/parts.h"
#include "window/dialogs.h"

namespace weft::workbench {
namespace {

using passes::Precision;

constexpr std::array precisions{Precision::model, Precision::fp32, Precision::tf32, Precision::fp16, Precision::bf16};

/// The targets on offer, and the document's own if it is none of them.
std::vector<project::TargetOption> target_options(const Workspace& workspace) {
  std::vector<project::TargetOption> options = workspace.targets();
  const std::string& own = workspace.document().settings.target;
  const auto found = std::find_if(options.begin(), options.end(), [&](auto& option) { return option.name == own; });
  if (found == options.end() && !own.empty()) options.push_back({own, {}, workspace.device_obstacle()});
  return options;
}

void show_targets(QComboBox& box, const Workspace& workspace) {
  const std::string& own = workspace.document().settings.target;
  const project::Compilation* compilation = workspace.compilation().get();
  QStringList names;
  int current = -1;
  for (project::TargetOption& option : target_options(workspace)) {
    const bool in_use = own.empty() ? !compilation || (option.target.backend == compilation->target.backend &&
                                                       option.target.architecture == compilation->target.architecture)
                                    : option.name == own;
    if (in_use && current < 0) {
      current = static_cast<int>(names.size());
      if (compilation) option.target = compilation->target;
    }
    // A typical GPU's name only repeats its architecture, and would push the rest out of the box.
    const bool has_name = !option.target.name.empty() && !option.target.name.starts_with("typical");
    names << to_text(option.name + (has_name ? ": " + option.target.name : "")) +
                 (option.obstacle.empty() ? "" : " (not here)");
  }
  set_options(box, names << "Another machine…", current);
  box.setToolTip(tooltip_text("Target: " + box.currentText() + '\n' + to_text(workspace.device_obstacle())));
  box.view()->setMinimumWidth(box.view()->sizeHintForColumn(0) + 24);
}

}  // namespace

void add_settings(QToolBar& bar, Workspace& workspace) {
  QComboBox* target = make_choice("Target", {}, [&](int index) {
    const std::vector<project::TargetOption> options = target_options(workspace);
    if (index == std::ssize(options)) {
      show_targets(*bar.findChild<QComboBox*>("Target"), workspace);
      return edit_environment(bar.window(), workspace);
    }
    project::Settings settings = workspace.document().settings;
    settings.target = options[index].name;
    workspace.change_settings("Target " + to_text(settings.target), settings);
  });
  target->setFixedWidth(208);
  target->setPlaceholderText("Target");

  QStringList names{"as the model"};
  for (size_t i = 1; i < precisions.size(); ++i) names << to_text(std::string(project::name_of(precisions[i])));
  QComboBox* precision = make_choice("Precision", names, [&, names](int index) {
    project::Settings settings = workspace.document().settings;
    settings.precision = precisions[index];
    workspace.change_settings("Precision " + names[index], settings);
  });

  QPushButton* shapes =
      make_button("", "Set the sizes of the open dimensions", [&] { edit_shapes(bar.window(), workspace); });
  shapes->setObjectName("Shapes");
  for (QWidget* widget : std::initializer_list<QWidget*>{target, precision, shapes}) bar.addWidget(widget);

  const auto refresh = [=, &workspace](unsigned parts) {
    const project::Import* import = workspace.import().get();
    // While an edit is on its way, the lists keep showing what the user chose.
    if (parts == changed::activity && workspace.busy()) return;
    target->setEnabled(import);
    precision->setEnabled(import);
    shapes->setEnabled(import && !import->onnx.dimensions.empty());
    show_targets(*target, workspace);
    const auto* const chosen = std::find(precisions.begin(), precisions.end(), workspace.document().settings.precision);
    if (!precision->view()->isVisible()) precision->setCurrentIndex(static_cast<int>(chosen - precisions.begin()));
    const QString sizes = shapes->isEnabled() ? dimensions_text(*import) : "fixed shapes";
    shapes->setText(' ' + label_text(shapes->fontMetrics().elidedText(sizes, Qt::ElideMiddle, 230)) + ' ');
  };
  workspace.listen(target, changed::document | changed::model | changed::compilation | changed::activity, refresh);
  refresh(changed::all);
}

void add_budget(QToolBar& bar, Workspace& workspace) {
  static constexpr std::array seconds{0, 10, 30, 60, 300, 1800};
  bar.addWidget(make_choice("Tuning budget",
                            {"until done", "for 10 s", "for 30 s", "for 1 min", "for 5 min", "for 30 min"},
                            [&](int index) { workspace.budget_seconds = seconds[index]; }));
}

}  // namespace weft::workbench
