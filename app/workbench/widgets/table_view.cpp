#include "widgets/table_view.h"

#include <QApplication>
#include <QClipboard>
#include <QHeaderView>
#include <QKeyEvent>
#include <QPainter>
#include <QScopedValueRollback>
#include <QStyledItemDelegate>
#include <numeric>

#include "format.h"

namespace weft::workbench {
namespace {

constexpr int bar_role = Qt::UserRole;
constexpr int bar_width = 56;

}  // namespace

class TableView::Model : public QAbstractTableModel {
 public:
  using QAbstractTableModel::QAbstractTableModel;

  Rows rows;
  std::vector<int> order;  ///< The table's row at each place.
  std::string sort_column;
  Qt::SortOrder sort_order = Qt::AscendingOrder;

  int column_of(const std::string& title) const {
    const auto& columns = rows.table.columns;
    const auto found =
        std::find_if(columns.begin(), columns.end(), [&](auto& column) { return column.title == title; });
    return found == columns.end() ? -1 : static_cast<int>(found - columns.begin());
  }

  int place_of(int row) const { return static_cast<int>(std::find(order.begin(), order.end(), row) - order.begin()); }

  void replace(Rows next) {
    // A reset would end a click or a scroll, and tables change under the user's hand while tuning.
    const bool same_size =
        next.table.rows.size() == rows.table.rows.size() && next.table.columns.size() == rows.table.columns.size();
    if (!same_size) beginResetModel();
    rows = std::move(next);
    arrange();
    if (!same_size) return endResetModel();
    if (rowCount() > 0) emit dataChanged(index(0, 0), index(rowCount() - 1, columnCount() - 1));
    if (columnCount() > 0) emit headerDataChanged(Qt::Horizontal, 0, columnCount() - 1);
  }

  int rowCount(const QModelIndex& parent = {}) const override {
    return parent.isValid() ? 0 : static_cast<int>(order.size());
  }

  int columnCount(const QModelIndex& parent = {}) const override {
    return parent.isValid() ? 0 : static_cast<int>(rows.table.columns.size());
  }

  QVariant headerData(int section, Qt::Orientation orientation, int role) const override {
    if (orientation != Qt::Horizontal || section >= columnCount()) return {};
    if (role == Qt::TextAlignmentRole) return alignment(section);
    return role == Qt::DisplayRole ? to_text(rows.table.columns[section].title) : QVariant();
  }

  QVariant data(const QModelIndex& index, int role) const override {
    if (!index.isValid()) return {};
    const int row = order[index.row()];
    const project::Cell& cell = rows.table.rows[row][index.column()];
    const auto text = [&] { return to_text(format_cell(cell, rows.table.columns[index.column()].unit)); };
    switch (role) {
      case Qt::DisplayRole: return text().simplified();
      case Qt::ToolTipRole: return std::holds_alternative<std::string>(cell) ? tooltip_text(text()) : QVariant();
      case Qt::TextAlignmentRole: return alignment(index.column());
      case Qt::ForegroundRole: {
        if (const auto own = rows.cell_tones.find({row, index.column()}); own != rows.cell_tones.end()) {
          return theme().tone(own->second);
        }
        return rows.tones.contains(row) ? theme().tone(rows.tones.at(row)) : QVariant();
      }
      case bar_role: {
        const double* value = std::get_if<double>(&cell);
        return index.column() == bar_column_ && value && longest_bar_ > 0 ? *value / longest_bar_ : QVariant();
      }
      default: return {};
    }
  }

 private:
  QVariant alignment(int column) const {
    const bool text = rows.table.columns[column].unit == project::Unit::text;
    return static_cast<int>((text ? Qt::AlignLeft : Qt::AlignRight) | Qt::AlignVCenter);
  }

  const double* number(int row, int column) const {
    const double* value = std::get_if<double>(&rows.table.rows[row][column]);
    return value && std::isfinite(*value) ? value : nullptr;
  }

  void arrange() {
    order.resize(rows.table.rows.size());
    std::iota(order.begin(), order.end(), 0);
    bar_column_ = column_of(rows.bar_column);
    longest_bar_ = 0;
    for (int row = 0; bar_column_ >= 0 && row < rowCount(); ++row) {
      if (const double* value = number(row, bar_column_)) longest_bar_ = std::max(longest_bar_, *value);
    }
    const int column = column_of(sort_column);
    if (column < 0) return;
    const auto cell = [&](int row) -> const project::Cell& { return rows.table.rows[row][column]; };
    const auto end = std::stable_partition(order.begin(), order.end(), [&](int row) {
      return number(row, column) || std::holds_alternative<std::string>(cell(row));
    });
    std::stable_sort(order.begin(), end, [&](int a, int b) {
      return sort_order == Qt::AscendingOrder ? cell(a) < cell(b) : cell(b) < cell(a);
    });
  }

  int bar_column_ = -1;
  double longest_bar_ = 0;
};

class TableView::Delegate : public QStyledItemDelegate {
 public:
  using QStyledItemDelegate::QStyledItemDelegate;

  void paint(QPainter* painter, const QStyleOptionViewItem& option, const QModelIndex& index) const override {
    QStyledItemDelegate::paint(painter, option, index);
    const QVariant share = index.data(bar_role);
    if (!share.isValid()) return;
    QRectF bar = option.rect.adjusted(10, 6, 0, -6);
    bar.setWidth(std::clamp(share.toDouble() * (bar_width - 4), 1.0, 1.0 * bar_width));
    painter->fillRect(bar, theme().tint(theme().accent, 0.65));
  }

  QSize sizeHint(const QStyleOptionViewItem& option, const QModelIndex& index) const override {
    return QStyledItemDelegate::sizeHint(option, index) + QSize(0, 6);
  }
};

TableView::TableView(const QString& name) : model_(new Model(this)) {
  setObjectName(name);
  setAccessibleName(name);
  setModel(model_);
  setItemDelegate(new Delegate(this));
  setRootIsDecorated(false);
  setUniformRowHeights(true);
  setAlternatingRowColors(true);
  setAllColumnsShowFocus(true);
  setTextElideMode(Qt::ElideMiddle);
  setFrameShape(QFrame::NoFrame);
  header()->setSectionsClickable(true);
  header()->setSectionsMovable(false);
  header()->setSortIndicatorShown(true);
  connect(header(), &QHeaderView::sectionClicked, this,
          [this](int column) { sort_by(model_->rows.table.columns[column].title, header()->sortIndicatorOrder()); });
}

void TableView::show_rows(Rows rows) {
  const QScopedValueRollback updating(updating_, true);
  const bool moved = rows.current != model_->rows.current || rows.table.name != model_->rows.table.name;
  model_->replace(std::move(rows));
  header()->setSortIndicator(model_->column_of(model_->sort_column), model_->sort_order);
  fit_columns();
  const QModelIndex current = model_->index(model_->place_of(model_->rows.current), 0);
  setAutoScroll(false);
  selectionModel()->setCurrentIndex(current, QItemSelectionModel::ClearAndSelect | QItemSelectionModel::Rows);
  setAutoScroll(true);
  if (!current.isValid()) clearSelection();
  if (moved && current.isValid()) scrollTo(current);
}

void TableView::sort_by(const std::string& column, Qt::SortOrder order) {
  model_->sort_column = column;
  model_->sort_order = order;
  show_rows(model_->rows);
}

project::Table TableView::table() const {
  project::Table result = model_->rows.table;
  for (size_t place = 0; place < result.rows.size(); ++place) {
    result.rows[place] = model_->rows.table.rows[model_->order[place]];
  }
  return result;
}

void TableView::fit_columns() {
  const project::Table& table = model_->rows.table;
  std::vector<int> widths;
  for (size_t column = 0; column < table.columns.size(); ++column) {
    std::string longest;
    for (const auto& row : table.rows) {
      std::string text = format_cell(row[column], table.columns[column].unit);
      if (text.size() > longest.size()) longest = std::move(text);
    }
    const std::string& title = table.columns[column].title;
    const int bar = title == model_->rows.bar_column && !longest.empty() ? bar_width + 6 : 0;
    const int arrow = title == model_->sort_column ? 16 : 0;
    const int content = std::min(fontMetrics().horizontalAdvance(to_text(longest)), column == 0 ? 220 : 420);
    widths.push_back(std::max(content + bar, fontMetrics().horizontalAdvance(to_text(title)) + arrow) + 16);
  }
  // Widths that the user dragged stay until the contents need others.
  if (widths == widths_) return;
  widths_ = std::move(widths);
  for (int column = 0; column < std::ssize(widths_); ++column) setColumnWidth(column, widths_[column]);
}

void TableView::currentChanged(const QModelIndex& current, const QModelIndex& previous) {
  QTreeView::currentChanged(current, previous);
  if (updating_ || !current.isValid() || !on_chosen) return;
  model_->rows.current = model_->order[current.row()];
  on_chosen(model_->rows.current);
}

/// Qt would make the first row current, which the user did not choose.
void TableView::focusInEvent(QFocusEvent* event) { QAbstractScrollArea::focusInEvent(event); }

void TableView::keyPressEvent(QKeyEvent* event) {
  if (!event->matches(QKeySequence::Copy) || !currentIndex().isValid()) return QTreeView::keyPressEvent(event);
  QStringList cells;
  for (int column = 0; column < model_->columnCount(); ++column) {
    cells << currentIndex().siblingAtColumn(column).data().toString();
  }
  QApplication::clipboard()->setText(cells.join('\t'));
}

project::Cell cell_of(const std::optional<double>& value) { return value ? project::Cell(*value) : project::Cell(); }

}  // namespace weft::workbench
