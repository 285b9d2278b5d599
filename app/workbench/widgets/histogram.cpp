#include "widgets/histogram.h"

#include "format.h"
#include "theme.h"

namespace weft::workbench {

Plot histogram_plot(const measure::Statistics& statistics) {
  Series columns{"", Series::Form::columns, theme().hue(0)};
  for (const int64_t count : statistics.histogram) {
    const double low = statistics.low + static_cast<double>(columns.points.size()) * statistics.width;
    const QString tooltip = QString("%1 to %2: %3")
                                .arg(QString::number(low, 'g', 4), QString::number(low + statistics.width, 'g', 4),
                                     count_text(count, "element"));
    columns.points.push_back({low + statistics.width / 2, static_cast<double>(count), tooltip});
  }
  return {.x = {"Value"},
          .y = {.label = "Elements", .logarithmic = true, .whole = true},
          .series = {columns},
          .when_empty = "No element is finite."};
}

}  // namespace weft::workbench
