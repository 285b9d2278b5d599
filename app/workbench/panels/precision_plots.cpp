#include "panels/precision_plots.h"

#include <algorithm>
#include <cmath>

#include "format.h"
#include "report/quantisation_tables.h"

namespace weft::workbench {
namespace {

using Form = Series::Form;

/// An error that is not finite lies at the axis's end.
constexpr double largest_error = 10;
double plotted(double error) { return std::isfinite(error) ? std::min(error, largest_error) : largest_error; }

QString format_text(const quantise::Outcome& outcome) {
  return to_text(std::string(name_of(outcome.calibrated.format)));
}

/// In per cent.
double share_in_floats(const quantise::Outcome& outcome, const PrecisionStudy::Layers& quantised) {
  double all = 0;
  double floats = 0;
  for (const quantise::LayerReport& layer : outcome.layers) {
    all += static_cast<double>(layer.weights);
    if (!quantised.contains(layer.tensor)) floats += static_cast<double>(layer.weights);
  }
  return 100 * floats / all;
}

}  // namespace

Plot layer_plot(const PrecisionStudy& study, int selected) {
  const quantise::Outcome& outcome = *study.outcome();
  const PrecisionStudy::Layers chosen = study.chosen();
  const bool timed = outcome.layers[0].saved_us.has_value();
  Series quantised{"quantised", Form::points, theme().hue(0)};
  Series floats{"in floats", Form::points, theme().hue(1)};
  Series quantised_estimates{"", Form::points, theme().hue(0), true};
  Series float_estimates{"error estimated", Form::points, theme().hue(1), true};
  Series ring{"", Form::rings, theme().text};
  for (int id = 0; id < std::ssize(outcome.layers); ++id) {
    const quantise::LayerReport& layer = outcome.layers[id];
    const double saved = layer.saved_us.value_or(0);
    const QString gain = !timed      ? count_text(layer.weights, "weight")
                         : saved < 0 ? "loses " + time_text(-saved)
                                     : "saves " + time_text(saved);
    const Point point{std::max(plotted(layer.error.value_or(0)), 1e-7),
                      timed ? saved : static_cast<double>(layer.weights),
                      QString("%1: %2 %3, %4")
                          .arg(to_text(report::layer_name(layer)), layer.estimated ? "estimated error" : "error",
                               error_text(layer.error.value_or(0)), gain),
                      id};
    Series& measured = chosen.contains(layer.tensor) ? quantised : floats;
    Series& estimates = chosen.contains(layer.tensor) ? quantised_estimates : float_estimates;
    (layer.estimated ? estimates : measured).points.push_back(point);
    if (id == selected) ring.points.push_back(point);
  }
  const auto [least, most] = std::ranges::minmax_element(outcome.layers, {}, &quantise::LayerReport::error);
  const bool spans_decades = most->error > 20 * least->error.value_or(0);
  return {.title = "Each layer alone in " + format_text(outcome),
          .x = {.label = "Error", .logarithmic = spans_decades, .from_zero = !spans_decades},
          .y = timed ? Axis{.label = "Saved", .time = true, .from_zero = true}
                     : Axis{.label = "Weights", .logarithmic = true},
          .series = {quantised, floats, quantised_estimates, float_estimates, ring}};
}

Plot range_plot(const quantise::Outcome& outcome, int layer) {
  if (layer < 0) return {.when_empty = "Select a layer to see the values that it reads."};
  const quantise::LayerReport& report = outcome.layers[layer];
  const project::TensorCoding& coding = outcome.calibrated.layers.at(report.tensor);
  const double width =
      (report.greatest - report.least) / static_cast<double>(std::max<size_t>(report.histogram.size(), 1));
  Series columns{"", Form::columns, theme().hue(0)};
  double highest = 1;
  for (size_t bin = 0; bin < report.histogram.size() && width > 0; ++bin) {
    const double low = report.least + static_cast<double>(bin) * width;
    const double count = std::ceil(report.histogram[bin]);
    highest = std::max(highest, count);
    columns.points.push_back({low + width / 2, count,
                              QString("%1 to %2: %3")
                                  .arg(QString::number(low, 'g', 3), QString::number(low + width, 'g', 3),
                                       count_text(std::llround(count), "element"))});
  }
  Plot plot{
      .title = coding.smoothing.empty() ? "The layer's input" : "The layer's input, smoothed",
      .x = {"Value"},
      .y = {.label = "Elements", .logarithmic = true},
      .series = {columns},
      .when_empty = report.kind == "table" ? "An embedding table reads no activation." : "Its input is all zeros."};
  if (coding.limit <= 0) return plot;
  const auto mark = [&](const QString& name, double at) {
    plot.series.push_back({name, Form::line, theme().hue(5), false, {{at, 0.5}, {at, highest}}});
  };
  mark("clipped beyond " + QString::number(coding.limit, 'g', 3), coding.limit);
  if (!coding.is_unsigned) mark("", -coding.limit);
  return plot;
}

std::vector<PrecisionStudy::Layers> mixes_of(const PrecisionStudy& study) {
  std::vector<PrecisionStudy::Layers> mixes;
  for (const quantise::Mix& mix : study.outcome()->front) mixes.push_back(mix.layers);
  for (const auto& [layers, assessment] : study.assessed()) mixes.push_back(layers);
  return mixes;
}

Plot front_plot(const PrecisionStudy& study) {
  const quantise::Outcome& outcome = *study.outcome();
  const std::optional<double> float_us = outcome.front[0].estimated_us;
  Series estimates{"estimated", Form::points, theme().muted, true};
  Series measured{"measured", Form::points, theme().hue(0)};
  Series ring{"", Form::rings, theme().text};
  int id = 0;
  const auto add = [&](Series& series, const PrecisionStudy::Layers& layers, double error, double us,
                       const QString& details) {
    series.points.push_back(
        {plotted(error), float_us ? us : share_in_floats(outcome, layers),
         QString("%1 in %2: error %3%4")
             .arg(count_text(std::ssize(layers), "layer"), format_text(outcome), error_text(error), details),
         id++});
    if (study.is_applied() && layers == study.chosen()) ring.points = {series.points.back()};
  };
  for (const quantise::Mix& mix : outcome.front) {
    const double us = mix.estimated_us.value_or(0);
    add(estimates, mix.layers, mix.error, us, float_us ? ", about " + time_text(us) : "");
  }
  for (const auto& [layers, assessment] : study.assessed()) {
    // Times from different moments are comparable only through the float model's, with which each was paired.
    const project::Comparison comparison = assessment.comparison.value_or(project::Comparison());
    const double scale = float_us.value_or(0);
    add(measured, layers, assessment.error, comparison.ratio * scale,
        assessment.comparison ? ", " + to_text(describe(comparison)) : "");
    measured.points.back().low = comparison.low * scale;
    measured.points.back().high = comparison.high * scale;
  }
  return {.title = "Pareto front: click a mix to choose it",
          .x = {.label = "Error", .from_zero = true},
          .y = float_us ? Axis{.label = "Latency", .time = true} : Axis{"Weights in floats (%)"},
          .series = {{"", Form::line, theme().muted, true, estimates.points}, measured, estimates, ring}};
}

}  // namespace weft::workbench
