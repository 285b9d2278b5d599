// The panels that show the search: a kernel's candidates, the curves of tuning, and the choice points that it tried.

#include <QLineEdit>

#include "compiler/regions.h"
#include "format.h"
#include "panels/panel.h"
#include "widgets/chart.h"
#include "widgets/parts.h"
#include "widgets/table_view.h"

namespace weft::workbench {
namespace {

using project::Outcome;
using project::Trial;
using Form = Series::Form;

std::optional<double> parameter_of(const Trial& trial, const std::string& name) {
  for (const auto& [parameter, value] : trial.schedule.choices) {
    if (parameter == name) return static_cast<double>(value);
  }
  return std::nullopt;
}

/// Those of `first` come first.
std::vector<std::string> parameter_names(const project::Schedule& first, const std::vector<Trial>& trials) {
  std::vector<std::string> names;
  for (const auto& [name, value] : first.choices) names.push_back(name);
  for (const Trial& trial : trials) {
    for (const auto& [name, value] : trial.schedule.choices) {
      if (std::find(names.begin(), names.end(), name) == names.end()) names.push_back(name);
    }
  }
  return names;
}

std::set<double> measured_values(const std::vector<Trial>& trials, const std::string& name) {
  std::set<double> values;
  for (const Trial& trial : trials) {
    const auto value = parameter_of(trial, name);
    if (value && trial.outcome == Outcome::measured) values.insert(*value);
  }
  return values;
}

/// The position of the parameter that takes the most values among the measured candidates.
int most_varied(const std::vector<Trial>& trials, const std::vector<std::string>& names) {
  std::vector<size_t> counts;
  for (const std::string& name : names) counts.push_back(measured_values(trials, name).size());
  return static_cast<int>(std::max_element(counts.begin(), counts.end()) - counts.begin());
}

Point point_of(const Trial& trial, int id, double x) {
  return {x,  trial.time.median, to_text(to_string(trial.schedule)) + ": " + time_text(trial.time.median),
          id, trial.time.low,    trial.time.high};
}

/// Times that lie far apart would press the good ones, which matter most, into a line.
Axis time_axis(const std::vector<Point>& points) {
  const auto [least, most] =
      std::minmax_element(points.begin(), points.end(), [](auto& a, auto& b) { return a.y < b.y; });
  const bool wide = !points.empty() && most->y > 4 * least->y;
  return {"Time", true, wide, !wide};
}

class CandidatesPanel : public Panel {
 public:
  explicit CandidatesPanel(Workspace& workspace) : Panel(workspace, changed::results | changed::selection) {
    pin_ = make_button("Pin", "Run the schedule as it is typed, whatever tuning finds, and export it",
                       [this] { pin_typed(); });
    connect(typed_, &QLineEdit::textChanged, this, [this] { show_pin(); });
    auto* measure = make_button("Measure", "Check and time the schedule as it is typed", [this] { measure_typed(); });
    enable_when_measurable(measure);
    typed_->setObjectName("Schedule");
    typed_->setToolTip("Edit the parameters to measure a schedule of your own");
    connect(typed_, &QLineEdit::returnPressed, measure, &QPushButton::click);
    against_ = make_choice("Parameter", {}, [this](int) {
      chosen_parameter_ = against_->currentText();
      chart_->show_plot(plot());
    });
    QWidget* list = headed(control_row({pin_, typed_, measure}), table_);
    list->layout()->addWidget(reason_);
    reason_->set_tone(Tone::warning);
    reason_->setContentsMargins(6, 2, 6, 2);
    set_content(side_by_side(list, headed(control_row({new QLabel("Time against"), against_, nullptr}), chart_), 0.68));
    table_->sort_by("Time", Qt::AscendingOrder);
    table_->on_chosen = chart_->on_chosen = [this](int trial) { workspace_.select_candidate(trials_[trial].schedule); };
  }

 private:
  void refresh(unsigned) override {
    trials_ = project::trials_of(compilation(), document(), workspace_.kernel());
    parameters_ = parameter_names(choice().schedule, trials_);
    const QStringList names = to_texts(parameters_);
    set_options(*against_, names,
                names.contains(chosen_parameter_) ? static_cast<int>(names.indexOf(chosen_parameter_))
                                                  : most_varied(trials_, parameters_));
    const Rows shown = rows();
    table_->show_rows(shown);
    chart_->show_plot(plot());
    reason_->setText(shown.current < 0 ? "" : prose(trials_[shown.current].reason));
    reason_->setVisible(!reason_->text().isEmpty());
    show_pin();
    if (std::exchange(last_candidate_, workspace_.candidate()) == workspace_.candidate()) return;
    typed_->setText(to_text(to_string(last_candidate_)));
    typed_->setCursorPosition(0);
  }

  const project::Choice& choice() const { return workspace_.choices()[workspace_.kernel()]; }
  bool is_typed(const project::Schedule& schedule) const {
    return typed_->text().simplified() == to_text(to_string(schedule));
  }
  bool is_pinned() const { return choice().basis == project::Basis::pinned && is_typed(choice().schedule); }

  void show_pin() {
    if (workspace_.kernel() < 0) return;
    const auto is_unusable = [&](const Trial& trial) {
      return (trial.outcome == Outcome::rejected || trial.outcome == Outcome::failed) && is_typed(trial.schedule);
    };
    pin_->setText(is_pinned() ? "Unpin" : "Pin");
    pin_->setEnabled(is_pinned() || std::ranges::none_of(trials_, is_unusable));
  }

  void pin_typed() {
    if (is_pinned()) return workspace_.pin(workspace_.kernel(), std::nullopt);
    workspace_.attempt("pin that schedule", [&] {
      workspace_.pin(workspace_.kernel(), project::parse_schedule(typed_->text().toStdString()));
      workspace_.select_candidate(choice().schedule);
    });
  }

  void measure_typed() {
    workspace_.attempt("measure", [&] {
      workspace_.measure_candidate(workspace_.kernel(), project::parse_schedule(typed_->text().toStdString()));
    });
  }

  std::string status_of(const Trial& trial) const {
    if (trial.schedule == choice().schedule) return choice().basis == project::Basis::pinned ? "● pinned" : "● in use";
    return std::string(name_of(trial.outcome));
  }

  Rows rows() const {
    Rows rows{.table = {"candidates_" + kernel().name, "Candidates"}};
    auto& columns = rows.table.columns;
    columns = {{"Template"}, {"Status"}, {"Time", Unit::microseconds}, {"Spread", Unit::percent}};
    const bool sustained = std::ranges::any_of(trials_, [](const Trial& trial) { return trial.sustained_us > 0; });
    if (sustained) columns.push_back({"Sustained", Unit::microseconds});
    for (const std::string& name : parameters_) columns.push_back({name, Unit::count});
    // Before the other templates' parameters, which most rows leave empty.
    const ptrdiff_t resources = std::ssize(columns) - std::ssize(parameters_) + std::ssize(choice().schedule.choices);
    const bool gpu = compilation().target.is_gpu();
    if (gpu) {
      columns.insert(columns.begin() + resources,
                     {{"Registers", Unit::count}, {"Shared", Unit::bytes}, {"Occupancy", Unit::percent}});
    }
    columns.push_back({"Why it was rejected"});
    const auto known = [](auto value) { return value > 0 ? report::Cell(static_cast<double>(value)) : report::Cell(); };
    for (int id = 0; id < std::ssize(trials_); ++id) {
      const Trial& trial = trials_[id];
      const project::Timing& time = trial.time;
      std::vector<report::Cell> row{trial.schedule.name, status_of(trial), known(time.median),
                                    time.high > time.low ? (time.high - time.low) / time.median : report::Cell()};
      if (sustained) row.push_back(known(trial.sustained_us));
      for (const std::string& name : parameters_) row.push_back(cell_of(parameter_of(trial, name)));
      if (gpu) {
        row.insert(row.begin() + resources,
                   {known(trial.registers), known(trial.shared_bytes), known(trial.occupancy)});
      }
      row.emplace_back(prose(trial.reason).toStdString());
      rows.table.rows.push_back(std::move(row));
      if (trial.outcome == Outcome::rejected) rows.tones[id] = Tone::muted;
      if (trial.outcome == Outcome::failed) rows.tones[id] = Tone::bad;
      if (trial.schedule == choice().schedule) rows.tones[id] = Tone::good;
      if (trial.schedule == workspace_.candidate()) rows.current = id;
    }
    return rows;
  }

  Plot plot() const {
    const std::string parameter = against_->currentText().toStdString();
    const std::set<double> values = measured_values(trials_, parameter);
    Plot plot{.x = {to_text(parameter)},
              .when_empty = parameters_.empty() ? "This kernel has no parameters to plot."
                                                : how_to_measure("Press Tune to measure the candidates.")};
    for (double value : values) plot.x.categories << QString::number(value);
    Series measured{"", Form::points, theme().hue(0)};
    Series selected{"", Form::rings, theme().text};
    for (int id = 0; id < std::ssize(trials_); ++id) {
      const auto value = parameter_of(trials_[id], parameter);
      if (!value || trials_[id].outcome != Outcome::measured) continue;
      // Side by side, since many candidates share a value.
      const double x = static_cast<double>(std::distance(values.begin(), values.find(*value))) + (id % 7 - 3) * 0.05;
      measured.points.push_back(point_of(trials_[id], id, x));
      if (trials_[id].schedule == workspace_.candidate()) selected.points.push_back(measured.points.back());
    }
    plot.y = time_axis(measured.points);
    plot.series = {measured, selected};
    return plot;
  }

  std::vector<Trial> trials_;
  std::vector<std::string> parameters_;
  QString chosen_parameter_;
  project::Schedule last_candidate_;
  TableView* table_ = new TableView("Candidates");
  Chart* chart_ = new Chart("Time against a parameter");
  ElidedLabel* reason_ = new ElidedLabel;  ///< The table's last column may be out of sight.
  QLineEdit* typed_ = new QLineEdit;
  QPushButton* pin_;
  QComboBox* against_;
};

/// The inspector has all of it.
std::string brief_outcome(const project::ChoiceTrial& trial) {
  if (!trial.comparison || !trial.note.empty()) return trial.kept ? "Kept" : "Not kept";
  const project::Verdict verdict = trial.comparison->verdict();
  const double ratio = trial.comparison->ratio;
  const std::string change = verdict == project::Verdict::same
                                 ? "no different"
                                 : fmt::format("{:.2f}× {}", std::max(ratio, 1 / ratio), name_of(verdict));
  return (trial.kept ? "Kept: " : "Not kept: ") + change;
}

class TuningPanel : public Panel {
 public:
  explicit TuningPanel(Workspace& workspace) : Panel(workspace, changed::results | changed::selection) {
    set_content(side_by_side(side_by_side(model_, kernel_, 0.5), choices_, 0.56));
    choices_->on_chosen = [this](int row) { workspace_.select(Subject::tensor(choice_tensors_.at(row))); };
    kernel_->on_chosen = [this](int trial) { workspace_.select_candidate(trials_[trial].schedule); };
  }

 private:
  void refresh(unsigned) override {
    trials_ = project::trials_of(compilation(), document(), workspace_.kernel());
    model_->show_plot(model_curve());
    kernel_->show_plot(kernel_curve());
    show_choices();
  }

  void show_choices() {
    Rows rows{.table = report::choice_table(compilation(), document()), .dispensable = {"Tensor"}};
    const std::vector<project::ChoiceTrial> tried = project::choice_trials_of(compilation(), document());
    choice_tensors_.clear();
    for (int row = 0; row < std::ssize(rows.table.rows); ++row) {
      std::vector<report::Cell>& cells = rows.table.rows[row];
      choice_tensors_.push_back(std::get<std::string>(cells[2]));
      cells.back() = prose(std::get<std::string>(cells.back())).toStdString();
      if (row < std::ssize(tried)) {
        rows.tones[row] = tried[row].kept ? Tone::good : Tone::muted;
        cells.back() = brief_outcome(tried[row]);
      }
      if (workspace_.selection() == Subject::tensor(choice_tensors_.back())) rows.current = row;
    }
    choices_->setVisible(!choice_tensors_.empty());
    choices_->show_rows(std::move(rows));
  }

  /// Until its first candidate comes, a kernel counts with its untuned time, so that the sum is always over the same
  /// kernels.
  Plot model_curve() const {
    const project::TuningCurve& search = document().results.curve;
    std::map<std::string, project::KernelId> ids;
    for (project::KernelId id = 0; id < std::ssize(compilation().kernels); ++id)
      ids[compilation().kernels[id].key] = id;
    std::vector<project::TuningPoint> points = search.points;
    std::erase_if(points, [&](const project::TuningPoint& point) { return !ids.contains(point.kernel); });
    if (search.device != project::device_label(compilation().target)) points.clear();
    const auto launches = [&, counts = project::kernel_launches(compilation())](const std::string& key) {
      return counts[ids[key]];
    };
    std::map<std::string, double> best;
    double total = 0;
    for (const project::TuningPoint& point : points) {
      const auto& untuned = workspace_.choices()[ids[point.kernel]].untuned_time;
      const auto [entry, is_new] = best.try_emplace(point.kernel, untuned ? untuned->median : point.us);
      if (is_new) total += entry->second * launches(point.kernel);
    }
    Series untuned{"untuned", Form::line, theme().edge};
    Series curve{"best so far", Form::steps, theme().hue(0)};
    if (!points.empty()) {
      untuned.points = {{0, total}, {search.seconds, total}};
      curve.points = {{0, total}};
      for (const project::TuningPoint& point : points) {
        total -= (std::exchange(best[point.kernel], point.us) - point.us) * launches(point.kernel);
        curve.points.push_back({point.seconds, total});
      }
      curve.points.push_back({search.seconds, total});
    }
    return {points.empty() ? ""
                           : QString("%1 of %2, all launches: %3")
                                 .arg(best.size())
                                 .arg(count_text(std::ssize(compilation().kernels), "kernel"), time_text(total)),
            {"Tuning time (s)", false, false, true},
            {"Time", true, false, true},
            {untuned, curve},
            how_to_measure("Press Tune, and the model's time falls here as faster schedules are found.")};
  }

  Plot kernel_curve() const {
    Series measured{"candidate", Form::points, theme().edge};
    Series best{"best so far", Form::steps, theme().hue(0)};
    Series selected{"", Form::rings, theme().text};
    for (int id = 0; id < std::ssize(trials_); ++id) {
      const Trial& trial = trials_[id];
      if (trial.outcome != Outcome::measured) continue;
      const auto x = static_cast<double>(measured.points.size() + 1);
      measured.points.push_back(point_of(trial, id, x));
      best.points.push_back({x, std::min(trial.time.median, best.points.empty() ? HUGE_VAL : best.points.back().y)});
      if (trial.schedule == workspace_.candidate()) selected.points.push_back(measured.points.back());
    }
    return {to_text(kernel().name),
            {"Candidates measured", false, false, true, true},
            time_axis(measured.points),
            {best, measured, selected},
            how_to_measure("The selected kernel's candidates appear here as they are measured.")};
  }

  std::vector<Trial> trials_;
  std::vector<std::string> choice_tensors_;  ///< One for each row.
  TableView* choices_ = new TableView("Choice points");
  Chart* model_ = new Chart("Tuning curve");
  Chart* kernel_ = new Chart("Kernel's tuning curve");
};

}  // namespace

Panel* make_candidates_panel(Workspace& workspace) { return new CandidatesPanel(workspace); }
Panel* make_tuning_panel(Workspace& workspace) { return new TuningPanel(workspace); }

}  // namespace weft::workbench
