#pragma once

#include <QLineEdit>
#include <deque>

#include "diagram/graph_view.h"
#include "widgets/chart.h"
#include "widgets/table_view.h"
#include "window/main_window.h"

namespace weft::workbench {

/// Starts Qt once: offscreen unless `QT_QPA_PLATFORM` says otherwise, and with settings that are not the user's.
void start_application();

/// Uses the real window as a person does: by its menus, buttons, dialogs and mouse. What a person could not do, such
/// as pressing a disabled button, throws.
class Driver {
 public:
  explicit Driver(const project::Environment& environment = {}, QSize size = {1366, 768});

  Workspace& workspace() { return workspace_; }
  MainWindow& window() { return window_; }
  GraphView& graph() { return find<GraphView>("graph"); }

  /// The widget of this name and type, which must show.
  template <class Widget>
  Widget& find(const QString& name) {
    return static_cast<Widget&>(find(name, [](QWidget* widget) { return dynamic_cast<Widget*>(widget) != nullptr; }));
  }

  void wait_until(const QString& what, const std::function<bool()>& done, double seconds = 600);
  /// Until no job runs, and the window shows the outcome.
  void settle(double seconds = 1800);

  // Each of these acts, and returns at once.

  /// A menu's entry, by its text.
  void trigger(const QString& command);
  bool is_enabled(const QString& command);
  /// A button, in the open dialog if there is one.
  void press(const QString& text);
  /// The first option that begins so.
  void choose(const QString& list, const QString& option);
  void type(const QString& field, const QString& text);
  void show_tab(const QString& tabs, const QString& tab);
  void click(QWidget& widget, QPoint position);
  /// A node, a kernel, an operator or an edge; it scrolls there first.
  void click_in_graph(const Subject& subject);
  void click_scope(const QString& title);
  /// Counted in the order shown.
  void click_row(const QString& table, int row);
  void click_point(const QString& chart, const Point& point);
  void click_link(const QString& text);

  /// Says what to do with the next dialog. Answers are used in order.
  void answer(std::function<void()> step);
  void answer_with_button(const QString& text);
  void answer_with_file(const std::string& path);

  // These wait for the outcome.

  void run(const QString& command);
  void open(const std::string& path);
  void set_shapes(const std::map<std::string, std::string>& sizes);
  void save_as(const QString& command, const std::string& path);

  /// Of a label, the inspector or the source; empty if it is hidden.
  std::string text(const QString& name);
  /// The cells as they show, by the column's title.
  std::vector<std::map<std::string, std::string>> rows(const QString& table);
  /// The place of the row that begins with `first_cell`, for tables whose order follows from measured times.
  int row_of(const QString& table, const QString& first_cell);
  /// Throws if the log holds a failure.
  void require_no_failure();
  void screenshot(const std::string& path, QWidget* part = nullptr);

 private:
  QWidget& find(const QString& name, const std::function<bool(QWidget*)>& fits);
  QAction& action(const QString& command);
  void serve_dialog();
  void click_in_scene(QPointF point);

  Workspace workspace_;
  MainWindow window_;
  QTimer dialog_watch_;
  std::deque<std::function<void()>> answers_;
  std::optional<Error> dialog_failure_;
};

}  // namespace weft::workbench
