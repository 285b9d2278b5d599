#pragma once

#include <QMainWindow>

#include "window/details.h"
#include "window/recovery.h"
#include "workspace.h"

class QStackedWidget;

namespace weft::workbench {

class GraphPanel;

/// Names the application, for its settings and its data, and gives it the theme that the user last chose.
void set_up_application();

class MainWindow : public QMainWindow {
 public:
  /// The workspace must outlive it.
  explicit MainWindow(Workspace& workspace);

  /// Each asks first about unsaved work.
  void open(const Origin& origin);
  void open_sample(const std::string& name);

 protected:
  bool eventFilter(QObject* watched, QEvent* event) override;
  void closeEvent(QCloseEvent* event) override;
  void dragEnterEvent(QDragEnterEvent* event) override;
  void dropEvent(QDropEvent* event) override;

 private:
  // main_window.cpp
  void add_docks();
  void reset_layout();
  void follow_workspace(unsigned parts);
  void show_details(const QString& tab);

  // menus.cpp
  QAction* add_command(QMenu& menu, const QString& text, const QKeySequence& key, std::function<void()> action,
                       std::function<bool()> enabled = {});
  void add_file_menu();
  void add_edit_menu();
  void add_view_menu();
  void add_tune_menu();
  void add_help_menu();
  void add_tool_bars();

  // files.cpp
  void browse();
  void locate_model(Origin origin, const std::string& model);
  /// False if the user wants to keep working.
  bool settle_unsaved_work();
  bool save();
  bool save_as();
  void save_graph();
  void save_table();
  void save_report();
  void open_plugin();
  QString suggested_name() const;

  Workspace& workspace_;
  Recovery recovery_;
  QStackedWidget* pages_;
  GraphPanel* graph_;
  Details* details_;
  QToolBar* summary_bar_ = nullptr;
  QDockWidget* outline_ = nullptr;
  QDockWidget* inspector_ = nullptr;
  QDockWidget* details_dock_ = nullptr;
  QByteArray layout_;  ///< Of the docks, while the start page hides them.
  std::map<QString, QAction*> commands_;
};

}  // namespace weft::workbench
