#include "widgets/mapping_view.h"

#include <QMouseEvent>
#include <QPainter>

#include "format.h"
#include "theme.h"

namespace weft::workbench {
namespace {

constexpr int warp_size = 32;

}  // namespace

MappingView::MappingView() {
  setObjectName("mapping");
  setAccessibleName("Task mapping");
  setMouseTracking(true);
  setAttribute(Qt::WA_Hover);
  setMinimumSize(240, 80);
}

void MappingView::show_mapping(const script::MappingUse& mapping, bool gpu) {
  const int columns = mapping.shape.empty() ? 1 : static_cast<int>(mapping.shape.back());
  if (mapping.owners == owners_ && columns == columns_) return update();
  owners_ = mapping.owners;
  columns_ = columns;
  rows_ = columns_ > 0 ? static_cast<int>(owners_.size()) / columns_ : 0;
  gpu_ = gpu;
  rows_ > 0 ? describe(0, 0) : on_described({});
  update();
}

/// Cells stretch to the room that there is, up to a size that holds a number.
QRectF MappingView::grid() const {
  const QRectF room = QRectF(rect()).adjusted(36, 20, -10, -8);
  return {room.topLeft(), QSizeF(std::min(room.width(), 44.0 * columns_), std::min(room.height(), 28.0 * rows_))};
}

QColor MappingView::colour_of(int worker) const {
  if (worker < 0) return theme().base;
  // An owner's elements may be every few columns, so they stand out only while the user points at one.
  if (worker == shown_worker_ && underMouse()) return theme().accent;
  if (!gpu_) return theme().tint(theme().hue(worker), 0.45);
  return theme().tint(theme().hue(worker / warp_size), 0.2 + 0.55 * (worker % warp_size) / warp_size);
}

void MappingView::paintEvent(QPaintEvent*) {
  QPainter painter(this);
  painter.fillRect(rect(), theme().base);
  if (rows_ == 0) return;
  const QRectF area = grid();
  QImage image(columns_, rows_, QImage::Format_RGB32);
  std::map<int, QRgb> colours;
  for (int row = 0; row < rows_; ++row) {
    for (int column = 0; column < columns_; ++column) {
      QRgb& colour = colours[owner(row, column)];
      if (colour == 0) colour = colour_of(owner(row, column)).rgb();
      image.setPixel(column, row, colour);
    }
  }
  painter.drawImage(area, image);
  paint_cells(painter, area);

  painter.setPen(theme().muted);
  const QRectF above(area.left(), 0, area.width(), area.top() - 2);
  const QRectF beside(0, area.top(), area.left() - 5, area.height());
  painter.drawText(above, Qt::AlignLeft | Qt::AlignBottom, "0");
  painter.drawText(beside, Qt::AlignRight | Qt::AlignTop, "0");
  if (columns_ > 1) painter.drawText(above, Qt::AlignRight | Qt::AlignBottom, QString::number(columns_ - 1));
  if (rows_ > 1) painter.drawText(beside, Qt::AlignRight | Qt::AlignBottom, QString::number(rows_ - 1));
}

/// Lines between the cells, and their owners' numbers, where there is room for them.
void MappingView::paint_cells(QPainter& painter, const QRectF& area) const {
  const QSizeF cell(area.width() / columns_, area.height() / rows_);
  painter.setPen(theme().base);
  for (int column = 1; cell.width() >= 6 && column < columns_; ++column) {
    painter.drawLine(QLineF(area.topLeft(), area.bottomLeft()).translated(column * cell.width(), 0));
  }
  for (int row = 1; cell.height() >= 6 && row < rows_; ++row) {
    painter.drawLine(QLineF(area.topLeft(), area.topRight()).translated(0, row * cell.height()));
  }
  QFont small = font();
  small.setPixelSize(10);
  painter.setFont(small);
  const int last = *std::max_element(owners_.begin(), owners_.end());
  if (cell.height() < 11 || cell.width() < QFontMetrics(small).horizontalAdvance(QString::number(last)) + 2) return;
  for (int row = 0; row < rows_; ++row) {
    for (int column = 0; column < columns_; ++column) {
      painter.setPen(owner(row, column) == shown_worker_ && underMouse() ? theme().base : theme().text);
      painter.drawText(QRectF(area.topLeft() + QPointF(column * cell.width(), row * cell.height()), cell),
                       Qt::AlignCenter, QString::number(owner(row, column)));
    }
  }
}

void MappingView::mouseMoveEvent(QMouseEvent* event) {
  if (rows_ == 0 || !grid().contains(event->position())) return;
  const QPointF inside = event->position() - grid().topLeft();
  describe(std::min(static_cast<int>(inside.y() / grid().height() * rows_), rows_ - 1),
           std::min(static_cast<int>(inside.x() / grid().width() * columns_), columns_ - 1));
  update();
}

void MappingView::describe(int row, int column) {
  shown_worker_ = owner(row, column);
  const QString element = QString("Element (%1, %2)").arg(row).arg(column);
  if (shown_worker_ < 0) return on_described(element + " belongs to another block.");
  QString worker = QString(gpu_ ? "thread %1" : "register tile %1").arg(shown_worker_);
  if (gpu_) worker += QString(" (warp %1, lane %2)").arg(shown_worker_ / warp_size).arg(shown_worker_ % warp_size);
  on_described(QString("%1 belongs to %2, which has %3. Point at another to see its owner's.%4")
                   .arg(element, worker,
                        count_text(std::count(owners_.begin(), owners_.end(), shown_worker_), "element"),
                        gpu_ ? " Each hue is a warp." : ""));
}

}  // namespace weft::workbench
