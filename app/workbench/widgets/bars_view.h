#pragma once

#include <QWidget>
#include <functional>
#include <vector>

namespace weft::workbench {

/// A stretch of time in a row.
struct Bar {
  double start = 0;  ///< In microseconds.
  double end = 0;
  int row = 0;
  QString label;
  QString tooltip;
  QColor colour;
  int id = -1;  ///< What a click on it reports.
  bool selected = false;
};

/// Draws a timeline, or a flame graph. The wheel zooms, dragging moves, and a double click fits a bar, or all of them.
class BarsView : public QWidget {
 public:
  explicit BarsView(const QString& name);

  std::function<void(int id)> on_chosen;

  void show_bars(std::vector<Bar> bars);
  const std::vector<Bar>& bars() const { return bars_; }
  QRectF rect_of(const Bar& bar) const;

 protected:
  bool event(QEvent* event) override;
  void paintEvent(QPaintEvent* event) override;
  void wheelEvent(QWheelEvent* event) override;
  void mousePressEvent(QMouseEvent* event) override;
  void mouseMoveEvent(QMouseEvent* event) override;
  void mouseDoubleClickEvent(QMouseEvent* event) override;

 private:
  double x_of(double time) const;
  double time_at(double x) const;
  const Bar* bar_at(QPointF point) const;
  void show_stretch(double start, double length);
  void paint_axis(QPainter& painter) const;

  std::vector<Bar> bars_;
  int rows_ = 1;
  double total_ = 1;
  double start_ = 0;  ///< With `length_`, the stretch in view.
  double length_ = 1;
  double grabbed_ = 0;  ///< The time under the mouse while it drags.
};

}  // namespace weft::workbench
