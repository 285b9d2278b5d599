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
constexpr int cell_margin = 5;
constexpr int narrowest_text = 120;
constexpr size_t rows_measured = 300;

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

  /// Returns whether that took a reset.
  bool replace(Rows next) {
    // A reset would end a click or a scroll, and tables change under the user's hand while tuning.
    const bool same_size =
        next.table.rows.size() == rows.table.rows.size() && next.table.columns.size() == rows.table.columns.size();
    if (!same_size) beginResetModel();
    rows = std::move(next);
    arrange();
    if (!same_size) endResetModel();
    if (rowCount() > 0) emit dataChanged(index(0, 0), index(rowCount() - 1, columnCount() - 1));
    if (columnCount() > 0) emit headerDataChanged(Qt::Horizontal, 0, columnCount() - 1);
    return !same_size;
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
    return role == Qt::DisplayRole ? ' ' + to_text(rows.table.columns[section].title) + ' ' : QVariant();
  }

  QVariant data(const QModelIndex& index, int role) const override {
    if (!index.isValid()) return {};
    const int row = order[index.row()];
    const report::Cell& cell = rows.table.rows[row][index.column()];
    const auto text = [&] { return to_text(report::format_cell(cell, rows.table.columns[index.column()].unit)); };
    switch (role) {
      case Qt::DisplayRole: return text().simplified();
      case Qt::ToolTipRole: return std::holds_alternative<std::string>(cell) ? tooltip_text(text()) : QVariant();
      case Qt::TextAlignmentRole: return alignment(index.column());
      case Qt::ForegroundRole: {
        Tone tone = rows.tones.contains(row) ? rows.tones.at(row) : Tone::normal;
        if (const auto own = rows.cell_tones.find({row, index.column()}); own != rows.cell_tones.end()) {
          tone = own->second;
        }
        // A good tone is of the selection's own hue, and would be faint on it.
        return theme().tone(tone == Tone::good && row == rows.current ? Tone::normal : tone);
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
    const bool text = rows.table.columns[column].unit == Unit::text;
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
    const auto cell = [&](int row) -> const report::Cell& { return rows.table.rows[row][column]; };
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
    // The row's background reaches the cell's edges, and its text keeps clear of them.
    if (option.state & QStyle::State_Selected) painter->fillRect(option.rect, option.palette.highlight());
    QStyleOptionViewItem inner = option;
    inner.rect.adjust(cell_margin - 1, 0, 1 - cell_margin, 0);
    inner.state &= ~(QStyle::State_Selected | QStyle::State_HasFocus);
    QStyledItemDelegate::paint(painter, inner, index);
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
  const auto titles = [](const Rows& of) {
    std::string text = of.table.name;
    for (const report::Column& column : of.table.columns) text += column.title;
    return text;
  };
  // Other columns sort the rows anew.
  const bool moved = rows.current != model_->rows.current || titles(rows) != titles(model_->rows);
  const bool was_reset = model_->replace(std::move(rows));
  header()->setSortIndicator(model_->column_of(model_->sort_column), model_->sort_order);
  fit_columns(was_reset);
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

report::Table TableView::table() const {
  report::Table result = model_->rows.table;
  for (size_t place = 0; place < result.rows.size(); ++place) {
    result.rows[place] = model_->rows.table.rows[model_->order[place]];
  }
  return result;
}

/// 0 for a column whose cells are all empty.
int TableView::width_needed(size_t column) {
  const report::Table& table = model_->rows.table;
  const auto width_of = [this](const std::string& text) {
    const auto [entry, is_new] = text_widths_.try_emplace(text);
    if (is_new) entry->second = fontMetrics().horizontalAdvance(to_text(text));
    return entry->second;
  };
  int content = 0;
  for (size_t row = 0; row < std::min(table.rows.size(), rows_measured); ++row) {
    content = std::max(content, width_of(report::format_cell(table.rows[row][column], table.columns[column].unit)));
  }
  const auto is_filled = [&](const auto& row) {
    return row[column] != report::Cell() && row[column] != report::Cell("");
  };
  if (!table.rows.empty() && std::none_of(table.rows.begin(), table.rows.end(), is_filled)) return 0;
  // The last column takes whatever room is left.
  content = std::min(content, column + 1 == table.columns.size() ? 110 : 240);
  const std::string& title = table.columns[column].title;
  if (title == model_->rows.bar_column) content += bar_width + 6;
  return std::max(content, width_of(title) + (title == model_->sort_column ? 16 : 0)) + 2 * cell_margin + 8;
}

void TableView::fit_columns(bool was_reset) {
  if (text_widths_.size() > 20 * rows_measured) text_widths_.clear();
  std::vector<int> widths;
  for (size_t column = 0; column < model_->rows.table.columns.size(); ++column) widths.push_back(width_needed(column));
  // The scroll bar always counts, or its coming and going could change the columns.
  const int room = width() - style()->pixelMetric(QStyle::PM_ScrollBarExtent);
  for (const std::string& title : model_->rows.dispensable) {
    const int column = model_->column_of(title);
    if (column >= 0 && std::accumulate(widths.begin(), widths.end(), 0) > room) widths[column] = 0;
  }
  // Then the widest text gives way, since an elided name says more than a number that is cut off.
  int widest = -1;
  int last = -1;
  const auto is_text = [&](int column) { return model_->rows.table.columns[column].unit == Unit::text; };
  for (int column = 0; column < std::ssize(widths); ++column) {
    if (widths[column] > 0) last = column;
    if (is_text(column) && widths[column] > (widest < 0 ? narrowest_text : widths[widest])) widest = column;
  }
  if (const int excess = std::accumulate(widths.begin(), widths.end(), 0) - room; excess > 0 && widest >= 0) {
    widths[widest] = std::max(narrowest_text, widths[widest] - excess);
  }
  // Widths that the user dragged stay until the contents need others.
  if (widths == widths_ && !was_reset) return;
  widths_ = std::move(widths);
  header()->setStretchLastSection(false);
  for (int column = 0; column < std::ssize(widths_); ++column) {
    setColumnHidden(column, widths_[column] == 0);
    if (widths_[column] > 0) setColumnWidth(column, widths_[column]);
  }
  header()->setStretchLastSection(last >= 0 && is_text(last));
}

void TableView::resizeEvent(QResizeEvent* event) {
  QTreeView::resizeEvent(event);
  fit_columns(false);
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

report::Cell cell_of(const std::optional<double>& value) { return value ? report::Cell(*value) : report::Cell(); }

}  // namespace weft::workbench
