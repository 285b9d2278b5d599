#pragma once

#include <QImage>
#include <QWidget>

#include "script/template.h"

namespace weft::workbench {

/// Draws a task mapping as a grid of tasks, coloured and numbered by the worker that owns each.
class MappingView : public QWidget {
 public:
  MappingView();

  /// Gets a sentence about the task under the pointer.
  std::function<void(const QString&)> on_described;

  /// On a GPU the workers are threads, and those of one warp share a hue. On the CPU they are register tiles.
  void show_mapping(const script::MappingUse& mapping, bool gpu);

 protected:
  void paintEvent(QPaintEvent* event) override;
  void mouseMoveEvent(QMouseEvent* event) override;

 private:
  /// Where the tasks are drawn.
  QRectF grid() const;
  int owner(int row, int column) const { return owners_[static_cast<size_t>(row) * columns_ + column]; }
  QColor colour_of(int worker) const;
  void paint_cells(QPainter& painter, const QRectF& area) const;
  void describe(int row, int column);

  std::vector<int32_t> owners_;
  int rows_ = 0;  ///< All dimensions but the last.
  int columns_ = 0;
  bool gpu_ = false;
  int shown_worker_ = 0;
};

}  // namespace weft::workbench
