#include "window/details.h"

#include <QButtonGroup>
#include <QTabBar>
#include <QToolButton>

#include "format.h"
#include "panels/decoder.h"
#include "panels/panel.h"
#include "panels/precision.h"
#include "widgets/parts.h"

namespace weft::workbench {
namespace {

QWidget* make_kernel_chooser(Workspace& workspace) {
  QComboBox* box = make_choice("Selected kernel", {}, [&workspace](int kernel) { workspace.select_kernel(kernel); });
  box->setFixedWidth(340);
  box->setSizeAdjustPolicy(QComboBox::AdjustToMinimumContentsLengthWithIcon);
  workspace.listen(box, changed::compilation | changed::selection, [&workspace, box](unsigned parts) {
    if (!(parts & changed::compilation)) return box->setCurrentIndex(workspace.kernel());
    QStringList names;
    for (size_t id = 0; id < workspace.choices().size(); ++id) {
      const project::ModelKernel& kernel = workspace.compilation()->kernels[id];
      names << to_text(kernel.name + "  " + project::problem_text(kernel));
    }
    set_options(*box, names, workspace.kernel());
  });
  QWidget* row = control_row({new QLabel("Kernel"), box});
  row->layout()->setContentsMargins(0, 0, 4, 1);
  return row;
}

}  // namespace

Details::Details(Workspace& workspace) : tasks_(new QButtonGroup(this)) {
  setObjectName("Details");
  setDocumentMode(true);
  QWidget* buttons = control_row({});
  buttons->layout()->setContentsMargins(4, 0, 14, 1);
  buttons->layout()->setSpacing(0);
  const auto add_task = [&](const QString& name, std::initializer_list<std::pair<const char*, Panel*>> panels) {
    const auto task = static_cast<int>(last_tabs_.size());
    last_tabs_.push_back(count());
    for (const auto& [title, panel] : panels) tabBar()->setTabData(addTab(panel, title), name);
    auto* button = new QToolButton;
    button->setObjectName(name);
    button->setText(name);
    button->setCheckable(true);
    button->setAutoRaise(true);
    QFont bold = button->font();
    bold.setBold(true);
    button->setFont(bold);
    tasks_->addButton(button, task);
    buttons->layout()->addWidget(button);
  };
  add_task("Understand", {{"Kernels", make_kernels_panel(workspace)},
                          {"Timeline", make_timeline_panel(workspace)},
                          {"Roofline", make_roofline_panel(workspace)},
                          {"Memory", make_memory_panel(workspace)},
                          {"Tensor", make_tensor_panel(workspace)}});
  add_task("Speed Up", {{"Advice", make_advice_panel(workspace)},
                        {"Tuning", make_tuning_panel(workspace)},
                        {"Precision", make_precision_panel(workspace)},
                        {"Kernel", make_source_panel(workspace)},
                        {"Candidates", make_candidates_panel(workspace)},
                        {"Tiles", make_mapping_panel(workspace)},
                        {"Baselines", make_baselines_panel(workspace)}});
  add_task("Check", {{"Accuracy", make_accuracy_panel(workspace)},
                     {"Runs", make_runs_panel(workspace)},
                     {"Changes", make_changes_panel(workspace)},
                     {"Log", make_log_panel(workspace)}});
  add_task("Ship", {{"Export", make_export_panel(workspace)},
                    {"Sweep", make_sweep_panel(workspace)},
                    {"Generate", make_decoder_panel(workspace)}});
  setCornerWidget(buttons, Qt::TopLeftCorner);
  setCornerWidget(make_kernel_chooser(workspace));
  connect(tasks_, &QButtonGroup::idClicked, this, [this](int task) { show_task(task); });
  show_task(0);
}

void Details::show_task(int task) {
  for (QAbstractButton* button : tasks_->buttons()) {
    if (tabBar()->tabData(currentIndex()) == button->objectName()) last_tabs_[tasks_->id(button)] = currentIndex();
  }
  tasks_->button(task)->setChecked(true);
  // Hiding the current tab would turn to its neighbour, so the new one comes first.
  setTabVisible(last_tabs_[task], true);
  setCurrentIndex(last_tabs_[task]);
  for (int tab = 0; tab < count(); ++tab) {
    const bool belongs = tabBar()->tabData(tab) == tasks_->button(task)->objectName();
    if (belongs != isTabVisible(tab)) setTabVisible(tab, belongs);
  }
}

void Details::show_tab(const QString& title) {
  for (int tab = 0; tab < count(); ++tab) {
    if (tabText(tab) != title) continue;
    show_task(tasks_->id(findChild<QToolButton*>(tabBar()->tabData(tab).toString())));
    setCurrentIndex(tab);
  }
}

}  // namespace weft::workbench
