#include "widgets/chart.h"

#include "widgets/qt_keywords.h"
// After the keywords.
#include <qcustomplot.h>
#undef slots

#include "format.h"
#include "widgets/parts.h"

namespace weft::workbench {
namespace {

using Form = Series::Form;

struct Span {
  double low = HUGE_VAL;
  double high = -HUGE_VAL;

  void include(double value, bool logarithmic) {
    if (!std::isfinite(value) || (logarithmic && value <= 0)) return;
    low = std::min(low, value);
    high = std::max(high, value);
  }
};

double column_width(const Series& series) {
  return series.points.size() < 2 ? 1 : series.points[1].x - series.points[0].x;
}

/// On a logarithmic axis, a count of one must still show.
double floor_of_columns(const Plot& plot) { return plot.y.logarithmic ? 0.5 : 0; }

/// Leaves out each label that would touch the one before it.
template <class Ticker>
class Sparse : public Ticker {
 public:
  explicit Sparse(const QCPAxis& axis) : axis_(axis) {}

  void generate(const QCPRange& range, const QLocale& locale, QChar format, int precision, QVector<double>& ticks,
                QVector<double>* sub_ticks, QVector<QString>* labels) override {
    Ticker::generate(range, locale, format, precision, ticks, sub_ticks, labels);
    const QFontMetrics metrics(axis_.tickLabelFont());
    const bool across = axis_.orientation() == Qt::Horizontal;
    double taken = -HUGE_VAL;
    for (int i = 0; labels != nullptr && i < labels->size(); ++i) {
      // A power of ten is drawn about one letter wider than it is written.
      const double half = (across ? metrics.horizontalAdvance(labels->at(i) + 'M') : metrics.ascent()) / 2.0;
      const double middle = axis_.coordToPixel(ticks[i]) * axis_.pixelOrientation();
      if (middle - half < taken) {
        (*labels)[i].clear();
      } else {
        taken = middle + half;
      }
    }
  }

 private:
  const QCPAxis& axis_;
};

QSharedPointer<QCPAxisTicker> ticker_for(const QCPAxis& target, const Axis& axis, const QCPRange& range,
                                         const QFontMetrics& metrics) {
  if (!axis.categories.isEmpty()) {
    auto names = QSharedPointer<QCPAxisTickerText>::create();
    for (int i = 0; i < axis.categories.size(); ++i) {
      names->addTick(i, metrics.elidedText(axis.categories[i], Qt::ElideMiddle, 170));
    }
    return names;
  }
  if (axis.whole && !axis.logarithmic) {
    auto whole = QSharedPointer<Sparse<QCPAxisTickerFixed>>::create(target);
    whole->setScaleStrategy(QCPAxisTickerFixed::ssMultiples);
    return whole;
  }
  if (!axis.logarithmic) return QSharedPointer<Sparse<QCPAxisTicker>>::create(target);
  auto ticker = QSharedPointer<Sparse<QCPAxisTickerText>>::create(target);
  // QCustomPlot marks only powers of ten, of which a short axis may have none.
  const double decades = std::log10(range.upper / range.lower);
  const std::vector<double> steps = decades < 1     ? std::vector<double>{1, 1.5, 2, 3, 5, 7}
                                    : decades < 2.2 ? std::vector<double>{1, 2, 5}
                                                    : std::vector<double>{1};
  const int stride = 1 + static_cast<int>(decades / 7);
  for (int power = qFloor(std::log10(range.lower)); power <= std::log10(range.upper); power += stride) {
    for (double step : steps) {
      const double value = step * std::pow(10, power);
      if (axis.whole && value != std::floor(value)) continue;
      ticker->addTick(value, value < 1e-3 ? QString("%1e%2").arg(step).arg(power) : QString::number(value));
    }
  }
  return ticker;
}

/// Returns what its values are to be multiplied by.
double set_up(QCPAxis& target, const Axis& axis, Span span, double room_at_end, const QFont& font) {
  if (span.low > span.high) span = {1, 1};
  const QStringList units = axis.time    ? QStringList{"µs", "ms", "s"}
                            : axis.bytes ? QStringList{"B", "kB", "MB", "GB"}
                                         : QStringList();
  int unit = 0;
  while (unit + 1 < units.size() && span.high >= 2e3 * std::pow(1e3, unit)) ++unit;
  const double scale = std::pow(1e-3, unit);
  QCPRange range(axis.from_zero ? std::min(span.low * scale, 0.0) : span.low * scale, span.high * scale);
  if (!axis.categories.isEmpty()) {
    range = {-0.6, static_cast<double>(axis.categories.size()) - 0.4};
  } else if (axis.logarithmic) {
    const double room = std::max(1.25, std::pow(range.upper / range.lower, 0.06));
    range = {range.lower / room, range.upper * room};
  } else {
    const double size = range.size() > 0 ? range.size() : std::max(std::abs(range.upper), 1.0);
    range = {range.lower - (axis.from_zero && range.lower == 0 ? 0 : 0.06 * size), range.upper + room_at_end * size};
  }
  const bool logarithmic = axis.logarithmic && axis.categories.isEmpty();
  target.setScaleType(logarithmic ? QCPAxis::stLogarithmic : QCPAxis::stLinear);
  target.setRange(range);
  target.setTicker(ticker_for(target, axis, range, QFontMetrics(font)));
  target.ticker()->setTickCount(4);
  target.setLabel(units.isEmpty() ? axis.label : axis.label + " (" + units[unit] + ')');
  target.setLabelFont(font);
  target.setTickLabelFont(font);
  target.setLabelColor(theme().muted);
  target.setTickLabelColor(axis.categories.isEmpty() ? theme().muted : theme().text);
  target.setLabelPadding(2);
  target.setBasePen(theme().line);
  target.setTickPen(Qt::NoPen);
  target.setSubTicks(false);
  target.grid()->setPen(axis.categories.isEmpty() ? QPen(theme().tint(theme().line, 0.55), 0) : QPen(Qt::NoPen));
  target.grid()->setZeroLinePen(target.grid()->pen());
  return scale;
}

}  // namespace

Chart::Chart(const QString& name) : canvas_(new QCustomPlot), title_(new ElidedLabel), hint_(make_hint()) {
  setObjectName(name);
  setAccessibleName(name);
  setMinimumSize(260, 110);
  setAutoFillBackground(true);
  setBackgroundRole(QPalette::Base);
  title_->setAlignment(Qt::AlignCenter);
  title_->setContentsMargins(6, 4, 6, 0);
  auto* layout = column({title_, canvas_, hint_});
  layout->setStretch(1, 1);
  layout->setStretch(2, 1);
  setLayout(layout);

  // Under the plot, where it hides no point.
  canvas_->setAutoAddPlottableToLegend(false);
  auto* strip = new QCPLayoutGrid;
  canvas_->plotLayout()->addElement(1, 0, strip);
  canvas_->plotLayout()->setRowSpacing(0);
  canvas_->plotLayout()->setRowStretchFactor(1, 0.001);
  strip->addElement(0, 0, new QCPLayoutElement(canvas_));
  strip->addElement(0, 1, canvas_->legend);
  strip->addElement(0, 2, new QCPLayoutElement(canvas_));
  strip->setColumnStretchFactor(1, 0.001);
  canvas_->legend->setFillOrder(QCPLayoutGrid::foColumnsFirst);
  canvas_->legend->setBorderPen(Qt::NoPen);
  canvas_->legend->setBrush(Qt::NoBrush);
  canvas_->legend->setIconSize(18, 10);
  canvas_->legend->setIconTextPadding(3);
  canvas_->legend->setMargins({0, 0, 0, 2});
  canvas_->axisRect()->setMinimumMargins({8, 8, 12, 2});

  connect(canvas_, &QCustomPlot::afterLayout, this, [this] { make_room_for_labels(); });
  connect(canvas_, &QCustomPlot::mouseMove, this, [this](QMouseEvent* event) {
    const Point* point = point_at(event->pos());
    canvas_->setCursor(point && point->id >= 0 && on_chosen ? Qt::PointingHandCursor : Qt::ArrowCursor);
    QToolTip::showText(event->globalPosition().toPoint(), point ? tooltip_text(point->tooltip) : QString(), canvas_);
  });
  connect(canvas_, &QCustomPlot::mousePress, this, [this](QMouseEvent* event) {
    const Point* point = point_at(event->pos());
    if (point && point->id >= 0 && on_chosen) on_chosen(point->id);
  });
}

void Chart::show_plot(Plot plot) {
  plot_ = std::move(plot);
  std::erase_if(plot_.series, [](const Series& series) { return series.points.empty(); });
  title_->setText(plot_.title);
  title_->setVisible(!plot_.title.isEmpty());
  hint_->setText(plot_.when_empty);
  hint_->setVisible(plot_.series.empty());
  canvas_->setVisible(!plot_.series.empty());
  canvas_->clearPlottables();
  canvas_->clearItems();

  Span x;
  Span y;
  for (const Series& series : plot_.series) {
    for (const Point& point : series.points) {
      x.include(point.x, plot_.x.logarithmic);
      y.include(point.y, plot_.y.logarithmic);
      if (series.form != Form::columns) continue;
      for (const double side : {-0.5, 0.5}) x.include(point.x + side * column_width(series), false);
      y.include(floor_of_columns(plot_), false);
    }
  }
  QFont small = font();
  small.setPointSizeF(small.pointSizeF() * 0.9);
  scale_ = {set_up(*canvas_->xAxis, plot_.x, x, 0.06, small), set_up(*canvas_->yAxis, plot_.y, y, 0.08, small)};
  least_end_ = canvas_->xAxis->range().upper;
  canvas_->yAxis->setRangeReversed(!plot_.y.categories.isEmpty());
  canvas_->setBackground(theme().base);
  canvas_->legend->setFont(small);
  canvas_->legend->setTextColor(theme().muted);
  for (const Series& series : plot_.series) add_series(series);
  canvas_->legend->setVisible(canvas_->legend->itemCount() > 0);
  canvas_->replot(QCustomPlot::rpQueuedReplot);
}

/// The labels' widths are in pixels, so the axis's end can be chosen only once its length is known.
void Chart::make_room_for_labels() {
  const QFontMetrics metrics(canvas_->legend->font());
  const double length = canvas_->axisRect()->width();
  const double start = canvas_->xAxis->range().lower;
  double end = least_end_;
  for (const Series& series : plot_.series) {
    for (const Point& point : series.points) {
      if (point.label.isEmpty()) continue;
      const double share = std::max(1 - metrics.horizontalAdvance(point.label) / length, 0.2);
      end = std::max(end, start + (std::max(point.x * scale_.x(), 0.0) - start) / share);
    }
  }
  canvas_->xAxis->setRangeUpper(end);
  canvas_->axisRect()->update(QCPLayoutElement::upPreparation);
}

void Chart::add_series(const Series& series) {
  QVector<double> x;
  QVector<double> y;
  QVector<double> below;
  QVector<double> above;
  for (const Point& point : series.points) {
    x << point.x * scale_.x();
    y << point.y * scale_.y();
    below << (point.high > point.low ? (point.y - point.low) * scale_.y() : qQNaN());
    above << (point.high > point.low ? (point.high - point.y) * scale_.y() : qQNaN());
    if (point.label.isEmpty()) continue;
    auto* text = new QCPItemText(canvas_);
    text->position->setCoords(std::max(x.back(), 0.0), y.back());
    text->setPositionAlignment(Qt::AlignLeft | Qt::AlignVCenter);
    text->setPadding({5, 0, 0, 0});
    text->setText(point.label);
    text->setFont(canvas_->legend->font());
    text->setColor(theme().text);
    text->setClipToAxisRect(false);
  }
  const QPen pen(series.colour, series.form == Form::bars ? 1 : 1.8, series.estimate ? Qt::DashLine : Qt::SolidLine);
  QCPAbstractPlottable* drawn = nullptr;
  if (series.form == Form::bars) {
    auto* bars = new QCPBars(canvas_->yAxis, canvas_->xAxis);
    bars->setData(y, x);
    bars->setWidth(0.62);
    bars->setBrush(series.estimate ? QBrush(Qt::NoBrush) : QBrush(series.colour));
    drawn = bars;
  } else if (series.form == Form::columns) {
    auto* columns = new QCPBars(canvas_->xAxis, canvas_->yAxis);
    const double floor = floor_of_columns(plot_);
    for (double& height : y) height = std::max(height - floor, 0.0);
    columns->setBaseValue(floor);
    columns->setData(x, y);
    columns->setWidth(column_width(series) * scale_.x());
    columns->setBrush(series.colour);
    columns->setAntialiased(false);
    drawn = columns;
  } else {
    auto* curve = new QCPCurve(canvas_->xAxis, canvas_->yAxis);
    if (series.form == Form::steps) {
      for (qsizetype i = x.size() - 1; i > 0; --i) {
        x.insert(i, x[i]);
        y.insert(i, y[i - 1]);
      }
    }
    curve->setData(x, y);
    if (series.form == Form::points || series.form == Form::rings) curve->setLineStyle(QCPCurve::lsNone);
    if (series.form == Form::rings) curve->setScatterStyle({QCPScatterStyle::ssCircle, pen, Qt::NoBrush, 14});
    if (series.form == Form::points) {
      curve->setScatterStyle({QCPScatterStyle::ssCircle, series.estimate ? series.colour : theme().base,
                              series.estimate ? theme().base : series.colour, series.estimate ? 6.0 : 8.0});
      auto* spread = new QCPErrorBars(canvas_->xAxis, canvas_->yAxis);
      spread->setDataPlottable(curve);
      spread->setData(below, above);
      spread->setWhiskerWidth(0);
      spread->setPen(QPen(series.colour, 1));
    }
    drawn = curve;
  }
  drawn->setPen(series.form == Form::columns ? QPen(series.colour, 0) : pen);
  drawn->setName(series.name);
  if (!series.name.isEmpty()) drawn->addToLegend();
}

QPoint Chart::position_of(const Point& point) const {
  return {qRound(canvas_->xAxis->coordToPixel(point.x * scale_.x())),
          qRound(canvas_->yAxis->coordToPixel(point.y * scale_.y()))};
}

QWidget* Chart::canvas() const { return canvas_; }

const Point* Chart::point_at(QPoint position) const {
  const Point* nearest = nullptr;
  int reach = 14;
  for (const Series& series : plot_.series) {
    if (series.form != Form::points && series.form != Form::bars && series.form != Form::columns) continue;
    for (const Point& point : series.points) {
      const QPoint offset = position_of(point) - position;
      const int distance = series.form == Form::bars      ? std::abs(offset.y())
                           : series.form == Form::columns ? std::abs(offset.x())
                                                          : offset.manhattanLength();
      if (distance >= reach) continue;
      reach = distance;
      nearest = &point;
    }
  }
  return nearest;
}

}  // namespace weft::workbench
