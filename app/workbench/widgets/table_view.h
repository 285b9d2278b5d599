#pragma once

#include <QTreeView>

#include "report/report.h"
#include "theme.h"

namespace weft::workbench {

/// A table, and how to show it.
struct Rows {
  report::Table table;
  std::string bar_column;     ///< The title of a column that also shows its values as bars.
  std::map<int, Tone> tones;  ///< By row.
  std::map<std::pair<int, int>, Tone> cell_tones;
  int current = -1;
  /// Titles of columns that show elsewhere too. They give way, in this order, while the table is too wide.
  std::vector<std::string> dispensable;
};

/// Shows any table: sorted by a click, numbers with their units, and the row order that it was given kept for callers.
class TableView : public QTreeView {
 public:
  explicit TableView(const QString& name);

  /// The user chose this row of the table.
  std::function<void(int)> on_chosen;

  void show_rows(Rows rows);
  /// Until the user sorts otherwise. Empty cells always come last.
  void sort_by(const std::string& column, Qt::SortOrder order);
  /// In the order shown.
  report::Table table() const;

 protected:
  void currentChanged(const QModelIndex& current, const QModelIndex& previous) override;
  void focusInEvent(QFocusEvent* event) override;
  void keyPressEvent(QKeyEvent* event) override;
  void resizeEvent(QResizeEvent* event) override;

 private:
  class Model;
  class Delegate;

  /// Hides those that are empty.
  void fit_columns(bool was_reset);

  int width_needed(size_t column);

  Model* model_;
  std::map<std::string, int> text_widths_;
  std::vector<int> widths_;  ///< What each column's contents need.
  bool updating_ = false;
};

/// An empty cell for a value that is absent.
report::Cell cell_of(const std::optional<double>& value);

}  // namespace weft::workbench
