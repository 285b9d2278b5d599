// The main window's menus and tool bars.

#include <QActionGroup>
#include <QApplication>
#include <QClipboard>
#include <QDockWidget>
#include <QLayout>
#include <QLineEdit>
#include <QMenu>
#include <QMenuBar>
#include <QMessageBox>
#include <QSettings>
#include <QTabWidget>
#include <QToolBar>
#include <QToolButton>

#include "format.h"
#include "panels/graph_panel.h"
#include "project/samples.h"
#include "window/dialogs.h"
#include "window/main_window.h"
#include "window/settings_bar.h"
#include "window/start_page.h"
#include "window/status.h"

namespace weft::workbench {

QAction* MainWindow::add_command(QMenu& menu, const QString& text, const QKeySequence& key,
                                 std::function<void()> action, std::function<bool()> enabled) {
  QAction* command = menu.addAction(text, key);
  connect(command, &QAction::triggered, this, std::move(action));
  if (enabled) {
    workspace_.listen(command, changed::activity | changed::model | changed::compilation | changed::document,
                      [command, enabled = std::move(enabled)](unsigned) { command->setEnabled(enabled()); });
  }
  return commands_[QString(text).remove('&').remove("…")] = command;
}

void MainWindow::add_file_menu() {
  const auto has_model = [this] { return workspace_.import() != nullptr; };
  const auto compiled = [this] { return workspace_.compilation() != nullptr; };
  QMenu& menu = *menuBar()->addMenu("&File");
  add_command(menu, "&Open…", QKeySequence::Open, [this] { browse(); });
  QMenu* recent = menu.addMenu("Open &Recent");
  connect(&menu, &QMenu::aboutToShow, this, [this, recent] {
    recent->clear();
    for (const QString& path : recent_files()) {
      recent->addAction(label_text(path), this, [this, path] { open({path.toStdString()}); });
    }
    recent->setEnabled(!recent->isEmpty());
  });
  QMenu* samples = menu.addMenu("Open Sa&mple");
  for (const project::Sample& sample : project::samples()) {
    samples->addAction(to_text(sample.name), this, [this, name = sample.name] { open_sample(name); });
  }
  add_command(
      menu, "Com&pare with a Model…", {}, [this] { ask_and_compare(this, workspace_); }, has_model);
  menu.addSeparator();
  add_command(
      menu, "&Save Project", QKeySequence::Save, [this] { save(); }, has_model);
  add_command(
      menu, "Save Project &As…", QString("Ctrl+Shift+S"), [this] { save_as(); }, has_model);
  menu.addSeparator();
  add_command(
      menu, "&Export Library…", QString("Ctrl+E"), [this] { ask_and_export(this, workspace_); },
      [this] { return workspace_.ready(); });
  add_command(
      menu, "Save &Graph as SVG or PNG…", {}, [this] { save_graph(); }, has_model);
  add_command(
      menu, "Save &Table as CSV…", {}, [this] { save_table(); }, compiled);
  add_command(
      menu, "Save Report as &HTML…", {}, [this] { save_report(); }, compiled);
  menu.addSeparator();
  const auto close_model = [this] {
    if (settle_unsaved_work()) workspace_.close();
  };
  add_command(menu, "&Close", QKeySequence::Close, close_model, has_model);
  add_command(menu, "&Quit", QString("Ctrl+Q"), [this] { close(); });
}

void MainWindow::add_edit_menu() {
  const auto has_model = [this] { return workspace_.import() != nullptr; };
  QMenu& menu = *menuBar()->addMenu("&Edit");
  menu.addAction(commands_["Undo"] = workspace_.history().createUndoAction(this, "&Undo"));
  menu.addAction(commands_["Redo"] = workspace_.history().createRedoAction(this, "&Redo"));
  commands_["Undo"]->setShortcuts(QKeySequence::Undo);
  commands_["Redo"]->setShortcuts({QKeySequence("Ctrl+Shift+Z"), QKeySequence("Ctrl+Y")});
  menu.addSeparator();
  const auto find = [this] {
    auto* search = details_->currentWidget()->findChild<QLineEdit*>("Find");
    if (!search || !details_->isAncestorOf(focusWidget())) {
      outline_->show();
      static_cast<QTabWidget*>(outline_->widget())->setCurrentIndex(0);
      search = outline_->findChild<QLineEdit*>("Search");
    }
    search->setFocus();
    search->selectAll();
  };
  add_command(menu, "&Find", QKeySequence::Find, find, has_model);
  add_command(
      menu, "&Back to the Last Selection", QKeySequence::Back, [this] { workspace_.select_previous(); }, has_model);
  const auto copy_command = [this] {
    QApplication::clipboard()->setText(export_command(workspace_));
    workspace_.tell("Copied: " + export_command(workspace_));
  };
  add_command(menu, "Copy &weft Command", QString("Ctrl+Shift+C"), copy_command, has_model);
  menu.addSeparator();
  add_command(
      menu, "Open &Plugin…", {}, [this] { open_plugin(); }, has_model);
  const auto remove_plugins = [this] {
    project::Settings settings = workspace_.document().settings;
    settings.plugins.clear();
    workspace_.change_settings("Remove the plugins", settings);
  };
  add_command(menu, "Remove Plugins", {}, remove_plugins,
              [this] { return !workspace_.document().settings.plugins.empty(); });
  add_command(menu, "&Device and Tools…", QString("Ctrl+,"), [this] { edit_environment(this, workspace_); });
}

void MainWindow::add_view_menu() {
  QMenu& menu = *menuBar()->addMenu("&View");
  for (QAction* action : graph_->commands()) {
    if (!action) {
      menu.addSeparator();
      continue;
    }
    menu.addAction(action);
    workspace_.listen(action, changed::model, [this, action](unsigned) { action->setEnabled(!!workspace_.import()); });
  }
  menu.addSeparator();
  for (QDockWidget* dock : {outline_, inspector_, details_dock_}) menu.addAction(dock->toggleViewAction());
  const auto enlarge = [this] {
    const bool large = details_dock_->isVisible() && details_dock_->height() > height() * 45 / 100;
    details_dock_->show();
    resizeDocks({details_dock_}, {large ? height() * 34 / 100 : height()}, Qt::Vertical);
  };
  add_command(menu, "&Enlarge or Shrink the Details", QString("F4"), enlarge, [this] { return !!workspace_.import(); });
  add_command(
      menu, "&Reset Layout", {}, [this] { reset_layout(); }, [this] { return !!workspace_.import(); });
  menu.addSeparator();
  QAction* dark = add_command(menu, "&Dark Theme", {}, [] {
    use_theme(!theme().dark);
    QSettings().setValue("dark", theme().dark);
  });
  dark->setCheckable(true);
  dark->setChecked(theme().dark);
}

void MainWindow::add_tune_menu() {
  const auto can_measure = [this] { return workspace_.can_measure(); };
  const auto has_kernel = [this] { return workspace_.can_measure() && workspace_.kernel() >= 0; };
  QMenu& menu = *menuBar()->addMenu("&Tune");
  const auto tune = [this](const std::vector<project::KernelId>& kernels) {
    if (details_->currentIndex() == 0) show_details("Tuning");
    workspace_.tune(kernels);
  };
  add_command(
      menu, "&Tune", QString("F5"), [tune] { tune({}); }, has_kernel);
  add_command(
      menu, "Tune Selected &Kernel", QString("Ctrl+F5"), [this, tune] { tune({workspace_.kernel()}); }, has_kernel);
  QAction* pause = add_command(
      menu, "&Pause", QString("F6"), [this] { workspace_.set_paused(!workspace_.paused()); },
      [this] { return workspace_.busy() && workspace_.activity().tuning; });
  pause->setCheckable(true);
  workspace_.listen(pause, changed::activity, [this, pause](unsigned) { pause->setChecked(workspace_.paused()); });
  add_command(
      menu, "&Cancel", QString("Shift+F5"), [this] { workspace_.cancel(); }, [this] { return workspace_.busy(); });
  menu.addSeparator();
  add_command(
      menu, "Time the &Model", QString("F7"), [this] { workspace_.record_run(); }, can_measure);
  add_command(
      menu, "C&ompare with Before the Last Change", QString("Shift+F7"), [this] { workspace_.compare_with_previous(); },
      [this] { return workspace_.can_compare_with_previous(); });
  const auto advise = [this] {
    show_details("Advice");
    workspace_.advise();
  };
  add_command(menu, "&Find What to Try", QString("F9"), advise, has_kernel);
  const auto baselines = [this] {
    show_details("Baselines");
    workspace_.measure_baselines({});
  };
  add_command(menu, "Measure &Baselines", {}, baselines, has_kernel);
  menu.addSeparator();
  add_command(
      menu, "&Verify", QString("F8"), [this] { workspace_.verify(); }, can_measure);
  const auto trace = [this] {
    show_details("Accuracy");
    workspace_.trace_accuracy();
  };
  add_command(menu, "Trace &Accuracy", QString("Ctrl+F8"), trace, has_kernel);
  add_command(
      menu, "Ca&librate float16", {}, [this] { workspace_.calibrate(); },
      [=, this] { return has_kernel() && !workspace_.data_path().empty(); });
  menu.addSeparator();
  add_command(
      menu, "Compile A&gain", QString("Ctrl+R"), [this] { workspace_.compile(); },
      [this] { return workspace_.import() && !workspace_.busy(); });
}

void MainWindow::add_help_menu() {
  QMenu& menu = *menuBar()->addMenu("&Help");
  add_command(menu, "&Mouse and Keys", QKeySequence::HelpContents, [this] {
    QMessageBox::information(this, "Mouse and Keys",
                             "<table cellpadding='3'>"
                             "<tr><td>Drag, wheel, arrow keys</td><td>Move the graph</td></tr>"
                             "<tr><td>Ctrl and wheel, or pinch</td><td>Zoom</td></tr>"
                             "<tr><td>Click a node, a kernel or an edge</td><td>Select it everywhere</td></tr>"
                             "<tr><td>Click a scope's title</td><td>Open or close it</td></tr>"
                             "<tr><td>Right-click</td><td>Split, fuse, tune or keep in float32</td></tr>"
                             "<tr><td>F4</td><td>Enlarge the panels below the graph, or shrink them</td></tr>"
                             "<tr><td>Esc</td><td>Back to the whole model</td></tr></table>");
  });
  add_command(menu, "&About Weft", {}, [this] {
    QMessageBox::about(this, "About Weft",
                       "<h3>Weft " WEFT_VERSION
                       "</h3><p>Turns an ONNX model into a fast native library.</p>"
                       "<p>This workbench uses Qt, QCustomPlot and QScintilla, and is under the GPL-3.0. The compiler, "
                       "<code>weft</code> and the libraries that you export are under Apache-2.0.</p>");
  });
}

void MainWindow::add_tool_bars() {
  QToolBar* bar = addToolBar("Tools");
  bar->setObjectName("Tools");
  bar->setIconSize({18, 18});
  bar->setToolButtonStyle(Qt::ToolButtonTextBesideIcon);
  bar->layout()->setSpacing(4);
  const auto add = [&](const QString& command, const QString& picture, const QString& label, const QString& meaning) {
    QAction* action = commands_.at(command);
    action->setIcon(icon(picture));
    action->setIconText(label.isEmpty() ? command : label);
    action->setToolTip(QString("%1 (%2)").arg(meaning, action->shortcut().toString(QKeySequence::NativeText)));
    bar->addAction(action);
    if (label.isEmpty())
      static_cast<QToolButton*>(bar->widgetForAction(action))->setToolButtonStyle(Qt::ToolButtonIconOnly);
  };
  add("Open", "open", "", "Open a model or a project");
  add("Save Project", "save", "", "Save the project");
  add("Undo", "undo", "", "Undo");
  add("Redo", "redo", "", "Redo");
  bar->addSeparator();
  add_settings(*bar, workspace_);
  bar->addSeparator();
  add("Tune", "tune", "Tune", "Find the fastest schedule for every kernel");
  add_budget(*bar, workspace_);
  add("Pause", "pause", "", "Pause or resume tuning");
  add("Cancel", "stop", "", "Cancel, and keep what was found");
  bar->addSeparator();
  add("Time the Model", "time", "Time", "Time the whole model, and keep that as a run");
  add("Find What to Try", "search", "Advise", "List what to try for a faster model");
  add("Verify", "verify", "Verify", "Compare the model's outputs with the reference");
  add("Export Library", "export", "Export", "Export a library");

  addToolBarBreak();
  summary_bar_ = addToolBar("Summary");
  summary_bar_->setObjectName("Summary bar");
  summary_bar_->addWidget(make_summary(workspace_));
  for (QToolBar* fixed : {bar, summary_bar_}) {
    fixed->setMovable(false);
    fixed->toggleViewAction()->setVisible(false);
  }
}

}  // namespace weft::workbench
