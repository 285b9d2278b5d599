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
      details_(new Details(workspace)) {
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
  qApp->installEventFilter(this);

  const QSettings settings;
  if (!restoreGeometry(settings.value("geometry").toByteArray())) {
    // The window's frame is not known until it shows, and must fit on the screen too.
    resize((screen()->availableSize() - QSize(16, 64)).boundedTo({1600, 1000}));
  }
  layout_ = settings.value("layout").toByteArray();
  workspace.on_missing_model = [this](const Origin& origin, const std::string& model) { locate_model(origin, model); };
  workspace.show_panel = [this](const QString& title) { show_details(title); };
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

  details_dock_ = dock("Details", details_);
  // Its tabs are title enough.
  details_dock_->setTitleBarWidget(new QWidget);
  reset_layout();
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
  details_->show_tab(tab);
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

bool MainWindow::eventFilter(QObject* watched, QEvent* event) {
  // On X11 a text field claims Ctrl+E, for the end of its line.
  if (event->type() != QEvent::ShortcutOverride) return QMainWindow::eventFilter(watched, event);
  const QKeySequence keys(static_cast<QKeyEvent*>(event)->keyCombination());
  if (keys != commands_.at("Export Library")->shortcut()) return false;
  event->ignore();
  return true;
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
