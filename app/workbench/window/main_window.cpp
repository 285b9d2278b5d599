#include "window/main_window.h"

#include <QApplication>
#include <QCloseEvent>
#include <QDialog>
#include <QDir>
#include <QDockWidget>
#include <QDropEvent>
#include <QFontDatabase>
#include <QMimeData>
#include <QScreen>
#include <QSettings>
#include <QStackedWidget>
#include <QStatusBar>
#include <QTabWidget>
#include <QToolBar>

#include "format.h"
#include "panels/graph_panel.h"
#include "support/file.h"
#include "widgets/parts.h"
#include "window/dialogs.h"
#include "window/start_page.h"
#include "window/status.h"

namespace weft::workbench {
namespace {

constexpr int layout_version = 1;

QString dropped_file(const QMimeData& data) {
  return data.urls().size() == 1 ? data.urls()[0].toLocalFile() : QString();
}

}  // namespace

void set_up_application() {
  // A server may have no font at all, so the relocatable archive brings some.
  const QDir fonts(QApplication::applicationDirPath() + "/../lib/weft/fonts");
  for (const QString& file : fonts.entryList({"*.ttf"})) QFontDatabase::addApplicationFont(fonts.filePath(file));
  QApplication::setOrganizationName("weft");
  QApplication::setApplicationName("workbench");
  QApplication::setApplicationVersion(WEFT_VERSION);
  QApplication::setWindowIcon(icon("weft"));
  const bool desktop_is_dark = QApplication::palette().window().color().lightness() < 128;
  use_theme(QSettings().value("dark", desktop_is_dark).toBool());
}

MainWindow::MainWindow(Workspace& workspace)
    : workspace_(workspace),
      recovery_(workspace),
      pages_(new QStackedWidget),
      graph_(new GraphPanel(workspace)),
      details_(new QTabWidget) {
  setAcceptDrops(true);
  pages_->addWidget(new StartPage({[this] { browse(); }, [this](const Origin& origin) { open(origin); },
                                   [this](const std::string& name) { open_sample(name); }}));
  pages_->addWidget(graph_);
  setCentralWidget(headed(make_notice(workspace), pages_));
  statusBar()->addWidget(make_activity(workspace), 1);
  add_docks();
  add_file_menu();
  add_edit_menu();
  add_view_menu();
  add_tune_menu();
  add_help_menu();
  add_tool_bars();

  const QSettings settings;
  if (!restoreGeometry(settings.value("geometry").toByteArray())) {
    resize(screen()->availableSize().boundedTo({1600, 1000}));
  }
  layout_ = settings.value("layout").toByteArray();
  workspace.on_missing_model = [this](const Origin& origin, const std::string& model) { locate_model(origin, model); };
  workspace.on_missing_worker = [this] {
    const QString question = "“" + to_text(workspace_.environment().worker) +
                             "” finds no Weft of this version. Copy this one into your cache folder there?";
    if (ask(this, "No Weft on the Host", question, {"Copy Weft"}) == 0) workspace_.install_worker();
  };
  workspace.listen(this, changed::model | changed::document, [this](unsigned parts) { follow_workspace(parts); });
  workspace.close();
}

void MainWindow::add_docks() {
  const auto dock = [this](const QString& title, QWidget* content) {
    auto* result = new QDockWidget(title, this);
    result->setObjectName(title + " dock");
    result->setWidget(content);
    return result;
  };
  auto* lists = new QTabWidget;
  lists->setObjectName("Lists");
  lists->setDocumentMode(true);
  lists->setTabPosition(QTabWidget::South);
  lists->addTab(make_outline_panel(workspace_), "Nodes");
  lists->addTab(make_passes_panel(workspace_), "Passes");
  outline_ = dock("Outline", lists);
  inspector_ = dock("Inspector", make_inspector_panel(workspace_));

  details_->setObjectName("Details");
  details_->setDocumentMode(true);
  details_->addTab(make_kernels_panel(workspace_), "Kernels");
  details_->addTab(make_candidates_panel(workspace_), "Candidates");
  details_->addTab(make_tuning_panel(workspace_), "Tuning");
  details_->addTab(make_mapping_panel(workspace_), "Tiles");
  details_->addTab(make_source_panel(workspace_), "Source");
  details_->addTab(make_baselines_panel(workspace_), "Baselines");
  details_->addTab(make_roofline_panel(workspace_), "Roofline");
  details_->addTab(make_accuracy_panel(workspace_), "Accuracy");
  details_->addTab(make_runs_panel(workspace_), "Runs");
  details_->addTab(make_log_panel(workspace_), "Log");
  details_->setCornerWidget(make_kernel_chooser());
  details_dock_ = dock("Details", details_);
  // Its tabs are title enough.
  details_dock_->setTitleBarWidget(new QWidget);
  reset_layout();
}

QWidget* MainWindow::make_kernel_chooser() {
  QComboBox* box = make_choice("Selected kernel", {}, [this](int kernel) { workspace_.select_kernel(kernel); });
  box->setFixedWidth(340);
  box->setSizeAdjustPolicy(QComboBox::AdjustToMinimumContentsLengthWithIcon);
  workspace_.listen(box, changed::compilation | changed::selection, [this, box](unsigned parts) {
    if (!(parts & changed::compilation)) return box->setCurrentIndex(workspace_.kernel());
    QStringList names;
    for (size_t id = 0; id < workspace_.choices().size(); ++id) {
      const project::ModelKernel& kernel = workspace_.compilation()->kernels[id];
      names << to_text(kernel.name + "  " + project::problem_text(kernel));
    }
    set_options(*box, names, workspace_.kernel());
  });
  QWidget* row = control_row({new QLabel("Kernel"), box});
  row->layout()->setContentsMargins(0, 0, 4, 1);
  return row;
}

void MainWindow::reset_layout() {
  for (const auto& [dock, area] :
       {std::pair(outline_, Qt::LeftDockWidgetArea), std::pair(inspector_, Qt::RightDockWidgetArea),
        std::pair(details_dock_, Qt::BottomDockWidgetArea)}) {
    dock->setFloating(false);
    addDockWidget(area, dock);
    dock->show();
  }
  resizeDocks({outline_, inspector_}, {width() * 17 / 100, width() * 24 / 100}, Qt::Horizontal);
  resizeDocks({details_dock_}, {height() * 34 / 100}, Qt::Vertical);
}

void MainWindow::show_details(const QString& tab) {
  details_dock_->show();
  for (int index = 0; index < details_->count(); ++index) {
    if (details_->tabText(index) == tab) details_->setCurrentIndex(index);
  }
}

void MainWindow::follow_workspace(unsigned parts) {
  const bool has_model = workspace_.import() != nullptr;
  const std::string& path = workspace_.project_path().empty() ? workspace_.document().model : workspace_.project_path();
  setWindowTitle(has_model ? to_text(path).section('/', -2).replace("[*]", "[*][*]") + "[*] – Weft" : "Weft[*]");
  setWindowModified(workspace_.modified());
  if (!(parts & changed::model)) return;
  if (has_model) remember_file(path);
  if (has_model && pages_->currentWidget() != graph_) {
    if (!restoreState(layout_, layout_version)) reset_layout();
    summary_bar_->show();
  } else if (!has_model) {
    if (pages_->currentWidget() == graph_) layout_ = saveState(layout_version);
    for (QWidget* part : std::initializer_list<QWidget*>{outline_, inspector_, details_dock_, summary_bar_})
      part->hide();
  }
  pages_->setCurrentIndex(has_model ? 1 : 0);
  for (QDockWidget* dock : {outline_, inspector_, details_dock_}) dock->toggleViewAction()->setEnabled(has_model);
}

void MainWindow::closeEvent(QCloseEvent* event) {
  for (QDialog* editor : findChildren<QDialog*>(Qt::FindDirectChildrenOnly)) {
    if (!editor->close()) return event->ignore();
  }
  if (!settle_unsaved_work()) return event->ignore();
  if (workspace_.origin().recovered) Recovery::discard(workspace_.origin().source);
  workspace_.close();
  QSettings settings;
  settings.setValue("geometry", saveGeometry());
  settings.setValue("layout", layout_);
}

void MainWindow::dragEnterEvent(QDragEnterEvent* event) {
  if (!dropped_file(*event->mimeData()).isEmpty()) event->acceptProposedAction();
}

void MainWindow::dropEvent(QDropEvent* event) {
  event->acceptProposedAction();
  // A question about unsaved work must not hold up the program that the file came from.
  QTimer::singleShot(0, this, [this, path = dropped_file(*event->mimeData()).toStdString()] { open({path}); });
}

}  // namespace weft::workbench
