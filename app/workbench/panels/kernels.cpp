// The panels that show all kernels: their times, their baselines, and the roofline.

#include <algorithm>

#include "compiler/regions.h"
#include "format.h"
#include "panels/panel.h"
#include "tuner/kernel_status.h"
#include "widgets/chart.h"
#include "widgets/parts.h"
#include "widgets/table_view.h"

namespace weft::workbench {
namespace {

using project::Baseline;
using project::KernelId;
using Form = Series::Form;

constexpr unsigned follows = changed::results | changed::selection;

/// Those that were measured, and the untuned time, which tuning finds on its way.
std::vector<Baseline> baselines_with_untuned(const Workspace& workspace, KernelId kernel) {
  std::vector<Baseline> baselines = project::baselines_of(*workspace.compilation(), workspace.document(), kernel);
  const project::Choice& choice = workspace.choices()[kernel];
  const auto& untuned = choice.untuned_time;
  const bool has_it = std::any_of(baselines.begin(), baselines.end(), [](auto& b) { return b.name == "untuned"; });
  if (untuned && !has_it && choice.basis != project::Basis::untuned)
    baselines.insert(baselines.begin(), {"untuned", untuned->median});
  return baselines;
}

bool is_loss(double own, const Baseline& baseline) {
  return !baseline.estimate && baseline.us && *baseline.us < own * 0.95;
}

Tone tone_against(double own, const Baseline& baseline) {
  return is_loss(own, baseline) ? Tone::bad : baseline.us.value_or(0) > own * 1.05 ? Tone::good : Tone::normal;
}

Plot comparison_plot(const Workspace& workspace, const QString& when_empty) {
  const KernelId kernel = workspace.kernel();
  Plot plot{.title = to_text(workspace.compilation()->kernels[kernel].name) + " alone, against its baselines",
            .x = {"Time", true, false, true},
            .when_empty = when_empty};
  const auto& time = workspace.choices()[kernel].time;
  if (!time) return plot;
  const auto add = [&](const QString& name, double us, const QString& verdict, const QColor& colour,
                       const Baseline& of) {
    const auto row = static_cast<double>(plot.y.categories.size());
    const Point bar{.x = us, .y = row, .tooltip = to_text(of.note), .label = time_text(us) + verdict};
    plot.series.push_back({.form = Form::bars, .colour = colour, .estimate = of.estimate, .points = {bar}});
    plot.y.categories << name;
  };
  add("Weft", time->median, "", theme().hue(0), {});
  for (const Baseline& baseline : baselines_with_untuned(workspace, kernel)) {
    if (!baseline.us) continue;
    const QString verdict = baseline.estimate ? ", an estimate" : "";
    add(to_text(baseline.name), *baseline.us, verdict, is_loss(time->median, baseline) ? theme().hue(5) : theme().edge,
        baseline);
  }
  return plot;
}

class KernelsPanel : public Panel {
 public:
  explicit KernelsPanel(Workspace& workspace) : Panel(workspace, follows) {
    set_content(side_by_side(table_, chart_, 0.66));
    table_->sort_by("Share", Qt::DescendingOrder);
    table_->on_chosen = [this](int kernel) { workspace_.select_kernel(kernel); };
  }

 private:
  void refresh(unsigned) override {
    table_->show_rows({.table = report::kernel_table(compilation(), document()),
                       .bar_column = "Share",
                       .current = workspace_.kernel(),
                       .dispensable = {"Work", "Schedule", "Untuned", "Once alone"}});
    const QString advice = workspace_.current_run() ? "Press Tune, or measure it in Speed Up ▸ Baselines."
                                                    : "Press Time to see each kernel's share of a run.";
    chart_->show_plot(comparison_plot(workspace_, how_to_measure(advice)));
  }

  TableView* table_ = new TableView("Kernels");
  Chart* chart_ = new Chart("Kernel against baselines");
};

class BaselinesPanel : public Panel {
 public:
  explicit BaselinesPanel(Workspace& workspace) : Panel(workspace, follows) {
    auto* all = make_button("Measure All", "Measure every kernel unfused, and in the vendor's library",
                            [this] { workspace_.measure_baselines({}); });
    auto* one = make_button("Measure Selected", "Measure the selected kernel's baselines",
                            [this] { workspace_.measure_baselines({workspace_.kernel()}); });
    auto* runtime = make_button("Time ONNX Runtime", "Time the whole model in ONNX Runtime, on this machine",
                                [this] { workspace_.measure_onnx_runtime(); });
    for (QWidget* button : {all, one, runtime}) enable_when_measurable(button);
    whole_model_->setObjectName("Whole model");
    set_content(headed(control_row({all, one, runtime, whole_model_}), side_by_side(table_, chart_, 0.62)));
    table_->sort_by("Weft", Qt::DescendingOrder);
    table_->on_chosen = [this](int kernel) { workspace_.select_kernel(kernel); };
  }

 private:
  void refresh(unsigned) override {
    table_->show_rows(rows());
    chart_->show_plot(comparison_plot(workspace_, how_to_measure("Press Measure All to compare the kernels.")));
    describe_whole_model();
  }

  /// Each baseline has a column for its time, and one for Weft's speed-up over it unless it is an estimate.
  Rows rows() const {
    Rows rows{.table = {"baselines", "Baselines", {{"Kernel"}, {"Weft", Unit::microseconds}}},
              .current = workspace_.kernel()};
    auto& columns = rows.table.columns;
    std::map<std::string, int> column_of;
    for (bool estimates : {false, true}) {
      for (KernelId id = 0; id < std::ssize(compilation().kernels); ++id) {
        for (const Baseline& baseline : baselines_with_untuned(workspace_, id)) {
          if (baseline.estimate != estimates || !column_of.try_emplace(baseline.name, columns.size()).second) continue;
          columns.push_back({baseline.name + (estimates ? " (estimate)" : ""), Unit::microseconds});
          if (estimates) rows.dispensable.push_back(columns.back().title);
          if (!estimates) columns.push_back({"÷ Weft", Unit::ratio});
        }
      }
    }
    for (KernelId id = 0; id < std::ssize(compilation().kernels); ++id) {
      const project::ModelKernel& kernel = compilation().kernels[id];
      const auto& time = workspace_.choices()[id].time;
      std::vector<report::Cell>& row = rows.table.rows.emplace_back(1, kernel.name);
      row.resize(columns.size());
      if (time) row[1] = time->median;
      for (const Baseline& baseline : baselines_with_untuned(workspace_, id)) {
        const int column = column_of[baseline.name];
        row[column] = cell_of(baseline.us);
        if (baseline.estimate) rows.cell_tones[{id, column}] = Tone::muted;
        if (baseline.estimate || !baseline.us || !time) continue;
        row[column + 1] = *baseline.us / time->median;
        rows.cell_tones[{id, column + 1}] = tone_against(time->median, baseline);
      }
    }
    return rows;
  }

  void describe_whole_model() {
    QStringList sentences;
    Tone tone = Tone::normal;
    const project::Run* run = workspace_.current_run();
    for (const Baseline& baseline : run ? run->baselines : std::vector<Baseline>()) {
      if (baseline.comparison) {
        tone = tone_of(*baseline.comparison);
        sentences << QString("In turns with %1, the whole model is %2. %3")
                         .arg(to_text(baseline.name), to_text(describe(*baseline.comparison)), to_text(baseline.note));
      } else if (baseline.us) {
        sentences << QString("%1 took %2 at another time.").arg(to_text(baseline.name), time_text(*baseline.us));
      } else {
        sentences << prose(baseline.note);
      }
    }
    whole_model_->setText(sentences.join(' '));
    whole_model_->set_tone(tone);
  }

  TableView* table_ = new TableView("Baselines");
  Chart* chart_ = new Chart("Baselines chart");
  ElidedLabel* whole_model_ = new ElidedLabel;
};

class RooflinePanel : public Panel {
 public:
  explicit RooflinePanel(Workspace& workspace) : Panel(workspace, follows) {
    auto* measure = make_button("Measure the Roofline", "Measure the device's limits, and place the kernels under them",
                                [this] { measure_roofline(); });
    enable_when_measurable(measure);
    caption_->setObjectName("Ceilings");
    set_content(headed(control_row({measure, caption_}), chart_));
    chart_->on_chosen = [this](int kernel) { workspace_.select_kernel(kernel); };
  }

 private:
  /// A launch's mean time in the latest run. None on a GPU, where launches overlap and so add less than they take.
  std::vector<double> launch_times() const {
    const project::Run* run = workspace_.current_run();
    std::vector<double> times(compilation().kernels.size());
    if (!run || run != &document().results.runs.back() || compilation().target.is_gpu()) return times;
    std::ranges::transform(times_in(*run, compilation()), project::kernel_launches(compilation()), times.begin(),
                           std::divides());
    return times;
  }

  void measure_roofline() {
    const bool placed = std::ranges::any_of(launch_times(), [](double us) { return us > 0; });
    workspace_.measure_baselines(placed ? std::vector{workspace_.kernel()} : std::vector<KernelId>());
  }

  void refresh(unsigned) override {
    Series kernels{"kernels, as measured", Form::points, theme().hue(0)};
    const std::vector<double> in_run = launch_times();
    Series selected{"", Form::rings, theme().text};
    for (KernelId id = 0; id < std::ssize(compilation().kernels); ++id) {
      const project::ModelKernel& kernel = compilation().kernels[id];
      const auto& time = workspace_.choices()[id].time;
      const double us = time ? time->median : project::depends_on_data(compilation(), id) ? 0 : in_run[id];
      if (!(us > 0) || kernel.flops <= 0 || kernel.bytes <= 0) continue;
      const QString tooltip = QString("%1: %2 %3, %4/s")
                                  .arg(to_text(kernel.name), time_text(us), time ? "alone" : "in a run",
                                       flops_text(kernel.flops / us * 1e6));
      const double flops = project::flops_of(kernel, workspace_.choices()[id].schedule);
      kernels.points.push_back({flops / kernel.bytes, flops / us / 1e6, tooltip, id});
      if (id == workspace_.kernel()) selected.points.push_back(kernels.points.back());
    }
    Plot plot{
        .x = {"Arithmetic intensity (FLOP per byte)", false, true},
        .y = {"TFLOP/s", false, true},
        .series = {roof(kernels, true), roof(kernels, false), kernels, selected},
        .when_empty = how_to_measure("Press Measure the Roofline to place each kernel under the device's limits.")};
    const auto* ceilings = project::ceilings_of(compilation(), document().results);
    caption_->setText(ceilings
                          ? QString("The device reached %1/s, and %2/s from memory.")
                                .arg(flops_text(ceilings->flops_per_second), bytes_text(ceilings->bytes_per_second))
                          : "The roof is not measured yet.");
    chart_->show_plot(std::move(plot));
  }

  Series roof(const Series& kernels, bool cached) const {
    Series line{cached ? "roof, for data in the cache" : "roof, for data in memory", Form::line,
                cached ? theme().muted : theme().hue(1), true};
    const auto* ceilings = project::ceilings_of(compilation(), document().results);
    if (!ceilings || kernels.points.empty()) return line;
    const double bandwidth = std::max(ceilings->bytes_per_second, cached ? ceilings->cache_bytes_per_second : 0);
    const double ridge = ceilings->flops_per_second / bandwidth;
    double low = ridge / 2;
    double high = ridge * 2;
    for (const Point& point : kernels.points) {
      low = std::min(low, point.x);
      high = std::max(high, point.x);
    }
    for (double x : {low, ridge, high}) line.points.push_back({x, std::min(x, ridge) * bandwidth / 1e12});
    return line;
  }

  Chart* chart_ = new Chart("Roofline");
  ElidedLabel* caption_ = new ElidedLabel;
};

}  // namespace

Panel* make_kernels_panel(Workspace& workspace) { return new KernelsPanel(workspace); }
Panel* make_baselines_panel(Workspace& workspace) { return new BaselinesPanel(workspace); }
Panel* make_roofline_panel(Workspace& workspace) { return new RooflinePanel(workspace); }

}  // namespace weft::workbench
