#pragma once

#include <QColor>
#include <QStringList>
#include <QWidget>

class QCustomPlot;
class QLabel;

namespace weft::workbench {

struct Point {
  double x = 0;
  double y = 0;
  QString tooltip;
  int id = -1;     ///< What a click on it reports.
  double low = 0;  ///< With `high`, the spread of `y`, if they differ.
  double high = 0;
  QString label;  ///< Written at the end of a bar.
};

struct Series {
  enum class Form : uint8_t {
    points,
    rings,  ///< Marks points of another series.
    line,
    steps,
    bars,     ///< Each from the left to `x`, in the category `y`.
    columns,  ///< Each from the bottom to `y`, at evenly spaced `x`, and touching.
  };

  QString name;  ///< For the legend; empty stays out of it.
  Form form = Form::points;
  QColor colour;
  bool estimate = false;  ///< Dashed and hollow, so that it never looks like a measurement.
  std::vector<Point> points;
};

struct Axis {
  QString label;
  bool time = false;  ///< Its values are microseconds, and it shows them in the unit that suits them.
  bool logarithmic = false;
  bool from_zero = false;
  bool whole = false;      ///< It counts things.
  QStringList categories;  ///< If any, the names of the values 0, 1, 2….
  bool bytes = false;      ///< As `time`, for sizes.
};

struct Plot {
  QString title;
  Axis x;
  Axis y;
  std::vector<Series> series;
  QString when_empty;  ///< Shown instead if no series has a point.
};

/// Draws a `Plot` with QCustomPlot.
class Chart : public QWidget {
 public:
  explicit Chart(const QString& name);

  std::function<void(int id)> on_chosen;

  void show_plot(Plot plot);
  const Plot& plot() const { return plot_; }
  /// Where a point of the plot is in the canvas.
  QPoint position_of(const Point& point) const;
  QWidget* canvas() const;

 private:
  void make_room_for_labels();
  void add_series(const Series& series);
  const Point* point_at(QPoint position) const;

  Plot plot_;
  QPointF scale_{1, 1};   ///< From a point's values to the axes'.
  double least_end_ = 1;  ///< Of the x axis, before labels lengthen it.
  QCustomPlot* canvas_;
  QLabel* title_;
  QLabel* hint_;
};

}  // namespace weft::workbench
