#include "widgets/bars_view.h"

#include <QHelpEvent>
#include <QMouseEvent>
#include <QPainter>
#include <QToolTip>
#include <algorithm>
#include <cmath>

#include "format.h"
#include "theme.h"

namespace weft::workbench {
namespace {

constexpr double margin = 8;
constexpr double axis_height = 20;
constexpr double tallest_row = 24;

}  // namespace

BarsView::BarsView(const QString& name) {
  setObjectName(name);
  setAccessibleName(name);
  setMinimumHeight(axis_height + tallest_row + 2);
}

void BarsView::show_bars(std::vector<Bar> bars) {
  bars_ = std::move(bars);
  double total = 1e-3;
  rows_ = 1;
  for (const Bar& bar : bars_) {
    total = std::max(total, bar.end);
    rows_ = std::max(rows_, bar.row + 1);
  }
  if (std::exchange(total_, total) != total) show_stretch(0, total);
  update();
}

void BarsView::show_stretch(double start, double length) {
  length_ = std::clamp(length, total_ / 1e4, total_);
  start_ = std::clamp(start, 0.0, total_ - length_);
  update();
}

double BarsView::x_of(double time) const { return margin + (time - start_) / length_ * (width() - 2 * margin); }

double BarsView::time_at(double x) const { return start_ + (x - margin) / (width() - 2 * margin) * length_; }

QRectF BarsView::rect_of(const Bar& bar) const {
  const double row = std::min(tallest_row, (height() - axis_height) / rows_);
  return {x_of(bar.start), axis_height + bar.row * row, std::max(1.0, x_of(bar.end) - x_of(bar.start)), row - 1};
}

const Bar* BarsView::bar_at(QPointF point) const {
  const auto found = std::ranges::find_if(bars_, [&](const Bar& bar) { return rect_of(bar).contains(point); });
  return found == bars_.end() ? nullptr : &*found;
}

void BarsView::paint_axis(QPainter& painter) const {
  const double least = length_ * 90 / std::max(width(), 90);
  double step = std::pow(10, std::floor(std::log10(least)));
  step *= least > 5 * step ? 10 : least > 2 * step ? 5 : 2;
  for (int64_t tick = std::llround(std::ceil(start_ / step)); static_cast<double>(tick) * step <= start_ + length_;
       ++tick) {
    const double time = static_cast<double>(tick) * step;
    painter.setPen(theme().line);
    painter.drawLine(QLineF(x_of(time), 2, x_of(time), height()));
    painter.setPen(theme().muted);
    const QString text = tick == 0 ? "0" : time_text(time);
    const QRectF place(x_of(time) + 3, 0, fontMetrics().horizontalAdvance(text) + 2, axis_height);
    if (place.right() < width()) painter.drawText(place, Qt::AlignVCenter, text);
  }
}

void BarsView::paintEvent(QPaintEvent* /*event*/) {
  QPainter painter(this);
  painter.fillRect(rect(), theme().base);
  paint_axis(painter);
  for (const Bar& bar : bars_) {
    const QRectF place = rect_of(bar).intersected(rect());
    if (place.isEmpty()) continue;
    painter.fillRect(place.adjusted(0, 0, place.width() > 3 ? -1 : 0, 0), theme().tint(bar.colour, 0.5));
    painter.setPen(QPen(theme().text, 2));
    if (bar.selected) painter.drawRect(place.adjusted(1, 1, -1, -1));
    if (place.width() < 30 || place.height() < fontMetrics().height() - 3) continue;
    painter.drawText(
        place.adjusted(4, 0, -2, 0), Qt::AlignVCenter,
        fontMetrics().elidedText(bar.label.simplified(), Qt::ElideRight, static_cast<int>(place.width()) - 6));
  }
}

bool BarsView::event(QEvent* event) {
  if (event->type() != QEvent::ToolTip) return QWidget::event(event);
  const auto& help = static_cast<QHelpEvent&>(*event);
  const Bar* bar = bar_at(help.pos());
  QToolTip::showText(help.globalPos(), bar ? tooltip_text(bar->tooltip) : QString(), this);
  return true;
}

void BarsView::wheelEvent(QWheelEvent* event) {
  const double factor = std::pow(1.3, -event->angleDelta().y() / 120.0);
  const double fixed = time_at(event->position().x());
  show_stretch(fixed - (fixed - start_) * factor, length_ * factor);
}

void BarsView::mousePressEvent(QMouseEvent* event) {
  grabbed_ = time_at(event->position().x());
  const Bar* bar = bar_at(event->position());
  if (bar && bar->id >= 0 && on_chosen) on_chosen(int{bar->id});
}

void BarsView::mouseMoveEvent(QMouseEvent* event) {
  show_stretch(start_ + grabbed_ - time_at(event->position().x()), length_);
}

void BarsView::mouseDoubleClickEvent(QMouseEvent* event) {
  const Bar* bar = bar_at(event->position());
  bar ? show_stretch(bar->start, bar->end - bar->start) : show_stretch(0, total_);
  grabbed_ = time_at(event->position().x());
}

}  // namespace weft::workbench
