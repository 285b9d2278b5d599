// The panels that look at whole runs: accuracy, the comparison of two runs, and the log.

#include <QInputDialog>
#include <QPlainTextEdit>

#include "format.h"
#include "links.h"
#include "panels/panel.h"
#include "widgets/chart.h"
#include "widgets/parts.h"
#include "widgets/table_view.h"

namespace weft::workbench {
namespace {

using Form = Series::Form;

constexpr size_t most_bars = 6;

class AccuracyPanel : public Panel {
 public:
  explicit AccuracyPanel(Workspace& workspace)
      : Panel(workspace, changed::checks | changed::selection | changed::document) {
    auto* trace =
        make_button("Trace", "Compare what each kernel stores with the reference, without changing the fusion",
                    [this] { workspace_.trace_accuracy(); });
    enable_when_measurable(trace);
    jump_ = make_button("Go to First Divergence", "Select the first kernel whose result is off",
                        [this] { select(*workspace_.accuracy()->first_divergence); });
    keep_ = make_button("", "Compute and store the selected group in float32", [this] {
      workspace_.keep_in_float32(selected_group(), !workspace_.is_kept_in_float32(selected_group()));
    });
    remedy_ = make_button("Apply Remedy", "Keep in float32 the tensors that the trace tried, and saw mend the fault",
                          [this] { workspace_.apply_remedy(); });
    calibrate_ =
        make_button("Calibrate", "Keep in float32 the tensors that overflow or underflow float16 on your inputs",
                    [this] { workspace_.calibrate(); });
    calibrate_->setObjectName("Calibrate");
    reduce_ = make_button("Reduce…",
                          "Shrink the model to a few nodes that still fail, and save those with their inputs", [this] {
                            const std::string folder = ask_folder(this, "Folder for the Reduced Model");
                            if (!folder.empty()) workspace_.reduce(folder);
                          });
    enable_when_measurable(reduce_);
    verdict_->setObjectName("Verdict");
    set_content(headed(control_row({make_input_choice(), calibrate_, trace, jump_, keep_, remedy_, reduce_, verdict_}),
                       side_by_side(table_, chart_, 0.55)));
    table_->on_chosen = chart_->on_chosen = [this](int row) { select(row); };
  }

 private:
  fusion::GroupId selected_group() const { return group_of(compilation(), workspace_.selection()); }

  void select(size_t row) {
    if (workspace_.accuracy()) workspace_.select(Subject::group(workspace_.accuracy()->tensors.at(row).group));
  }

  void refresh(unsigned) override {
    const project::AccuracyTrace trace = workspace_.accuracy().value_or(project::AccuracyTrace());
    const fusion::GroupId group = selected_group();
    jump_->setEnabled(trace.first_divergence.has_value());
    remedy_->setVisible(trace.remedy.has_value());
    calibrate_->setVisible(project::stores_float16(compilation()));
    calibrate_->setEnabled(!workspace_.data_path().empty());
    keep_->setEnabled(group >= 0 && can_keep_in_float32(compilation()));
    keep_->setText(group >= 0 && workspace_.is_kept_in_float32(group) ? "Release from float32" : "Keep in float32");

    Rows rows{.table = report::accuracy_table(compilation(), trace)};
    Series within{"within the limit", Form::points, theme().hue(0)};
    Series beyond{"beyond it", Form::points, theme().hue(5)};
    Series selected{"", Form::rings, theme().text};
    for (int row = 0; row < std::ssize(trace.tensors); ++row) {
      const project::TensorAccuracy& tensor = trace.tensors[row];
      const bool off = tensor.overflows > 0 || !(tensor.error <= trace.limit);
      if (off) rows.tones[row] = Tone::bad;
      if (tensor.group == group && (rows.current < 0 || row == trace.first_divergence)) rows.current = row;
      // A logarithmic axis has no place for an exact result, or for one that is not finite.
      const double error = std::isfinite(tensor.error) ? std::clamp(tensor.error, 1e-9, 10.0) : 10;
      const Point point{row + 1.0, error, to_text(tensor.tensor) + ": " + error_text(tensor.error), row};
      (off ? beyond : within).points.push_back(point);
      if (tensor.group == group) selected.points.push_back(point);
    }
    Series limit{"limit", Form::line, theme().muted, true};
    if (!trace.tensors.empty())
      limit.points = {{0, trace.limit}, {static_cast<double>(trace.tensors.size()), trace.limit}};
    const auto verification = workspace_.verification();
    reduce_->setVisible(verification && !verification->passed());
    if (!workspace_.accuracy() && verification) rows = {.table = report::verification_table(*verification)};
    table_->show_rows(std::move(rows));
    chart_->show_plot({"",
                       {"Stored tensors, in the order computed", false, false, true, true},
                       {"Relative error", false, true},
                       {limit, within, beyond, selected},
                       how_to_measure("Choose inputs and press Trace to see the error after each kernel.")});
    show_verdict(trace);
  }

  void show_verdict(const project::AccuracyTrace& trace) {
    verdict_->set_tone(trace.first_divergence ? Tone::bad : Tone::good);
    if (trace.tensors.empty()) return verdict_->clear();
    if (!trace.first_divergence) return verdict_->setText("No kernel's error passes " + error_text(trace.limit) + '.');
    const project::TensorAccuracy& first = trace.tensors[*trace.first_divergence];
    const QString name = to_text(compilation().kernels[compilation().kernel_of[first.group]].name);
    verdict_->setText(
        first.overflows > 0
            ? QString("%1 is the first to overflow, in %2.").arg(name, count_text(first.overflows, "element"))
            : QString("%1 is the first to diverge, by %2.").arg(name, error_text(first.error)));
  }

  TableView* table_ = new TableView("Accuracy");
  Chart* chart_ = new Chart("Error after each kernel");
  ElidedLabel* verdict_ = new ElidedLabel;
  QPushButton* reduce_;
  QPushButton* jump_;
  QPushButton* keep_;
  QPushButton* remedy_;
  QPushButton* calibrate_;
};

/// For a run beside itself.
report::Table without_comparison(report::Table table) {
  const std::map<std::string, std::string> titles{
      {"Kernels after", "Kernel"}, {"After", "Time"}, {"First node", "First node"}};
  for (size_t column = table.columns.size(); column-- > 0;) {
    if (const auto kept = titles.find(table.columns[column].title); kept != titles.end()) {
      table.columns[column].title = kept->second;
      continue;
    }
    table.columns.erase(table.columns.begin() + static_cast<ptrdiff_t>(column));
    for (auto& row : table.rows) row.erase(row.begin() + static_cast<ptrdiff_t>(column));
  }
  return table;
}

class RunsPanel : public Panel {
 public:
  explicit RunsPanel(Workspace& workspace) : Panel(workspace, changed::results | changed::selection) {
    auto* record = make_button("Time the Model", "Time the model as it is now, and keep that as a run",
                               [this] { workspace_.record_run(); });
    enable_when_measurable(record);
    before_ = make_choice("Run before", {}, [this](int) { compare(); });
    after_ = make_choice("Run after", {}, [this](int) { compare(); });
    for (QComboBox* box : {before_, after_}) box->setMaximumWidth(240);
    rename_ = make_button("Rename…", "Name the second run", [this] { rename(); });
    auto* now = make_button("Compare Now", "Time the model in turns with itself as it was before the last change",
                            [this] { workspace_.compare_with_previous(); });
    workspace_.listen(now, changed::activity | changed::model,
                      [this, now](unsigned) { now->setEnabled(workspace_.can_compare_with_previous()); });
    verdict_->setObjectName("Comparison");
    set_content(headed(control_row({record, now, before_, new QLabel("→"), after_, rename_, verdict_}),
                       side_by_side(table_, chart_, 0.62)));
    table_->on_chosen = chart_->on_chosen = [this](int row) { select(row); };
  }

 private:
  const std::vector<project::Run>& runs() const { return document().results.runs; }

  void refresh(unsigned) override {
    QStringList names;
    for (const project::Run& run : runs()) names << to_text(run.label + " · " + run.description);
    const int last = static_cast<int>(names.size()) - 1;
    const bool same_runs = before_->count() == names.size();
    set_options(*before_, names, same_runs ? before_->currentIndex() : std::max(last - 1, 0));
    set_options(*after_, names, same_runs ? after_->currentIndex() : last);
    for (QWidget* widget : std::initializer_list<QWidget*>{before_, after_, rename_}) widget->setEnabled(last >= 0);
    compare();
  }

  void compare() {
    const project::Run none;
    const project::Run& before = runs().empty() ? none : runs()[before_->currentIndex()];
    const project::Run& after = runs().empty() ? none : runs()[after_->currentIndex()];
    const std::vector<project::MatchedKernels> matches = project::compare_runs(before, after);
    const std::string node = selected_node();
    Rows rows{.table = report::comparison_table(before, after)};
    if (&before == &after) rows.table = without_comparison(std::move(rows.table));
    const bool alone = &before == &after && !runs().empty();
    Plot plot{.title = alone ? "The longest launches. A second run is compared with this one" : "",
              .x = {alone ? "Time" : "Change in time", true, false, true},
              .when_empty = runs().empty()
                                ? how_to_measure("Time the model, change something, and time it again to compare the "
                                                 "runs kernel by kernel.")
                                : "No kernel's time differs."};
    if (&before != &after) plot.title = "The largest changes";
    Series faster{"", Form::bars, theme().hue(0)};
    Series slower{"", Form::bars, theme().hue(5)};
    std::vector<Point> bars;
    nodes_.clear();
    for (int row = 0; row < std::ssize(matches); ++row) {
      const project::MatchedKernels& match = matches[row];
      const project::KernelTime& first =
          match.after.empty() ? before.kernels[match.before[0]] : after.kernels[match.after[0]];
      nodes_.push_back(first.nodes.empty() ? "" : first.nodes.back());
      for (size_t kernel : match.after) {
        const auto& covered = after.kernels[kernel].nodes;
        if (std::count(covered.begin(), covered.end(), node) > 0) rows.current = row;
      }
      const double us = match.after_us - (alone ? 0 : match.before_us);
      if (us != 0) bars.push_back({.x = us, .tooltip = to_text(first.name), .id = row});
    }
    std::stable_sort(bars.begin(), bars.end(), [](auto& a, auto& b) { return std::abs(a.x) > std::abs(b.x); });
    bars.resize(std::min(bars.size(), most_bars));
    for (Point& bar : bars) {
      bar.y = static_cast<double>(plot.y.categories.size());
      bar.label = time_text(std::abs(bar.x));
      if (!alone) bar.label += bar.x < 0 ? " less" : " more";
      (alone || bar.x < 0 ? faster : slower).points.push_back(bar);
      plot.y.categories << bar.tooltip;
    }
    plot.series = {faster, slower};
    table_->show_rows(std::move(rows));
    chart_->show_plot(std::move(plot));
    show_verdict(before, after);
  }

  void show_verdict(const project::Run& before, const project::Run& after) {
    verdict_->set_tone(Tone::muted);
    if (runs().empty()) return verdict_->clear();
    if (&before == &after) return verdict_->setText(time_text(after.median_us) + " on " + to_text(after.device));
    verdict_->setText(QString("%1 → %2, %3. For a verdict, press Compare Now.")
                          .arg(time_text(before.median_us), time_text(after.median_us),
                               before.device == after.device ? "timed at different moments" : "on different devices"));
  }

  std::string selected_node() const {
    const Subject& selection = workspace_.selection();
    if (selection.kind == Subject::Kind::node) return nodes(*workspace_.import())[selection.index].name;
    const fusion::GroupId group = group_of(compilation(), selection);
    const auto names = group < 0 ? std::vector<std::string>() : project::node_names(compilation(), group);
    return names.empty() ? "" : names.back();
  }

  void select(int row) {
    const auto& all = nodes(*workspace_.import());
    const auto found = std::find_if(all.begin(), all.end(), [&](auto& node) { return node.name == nodes_[row]; });
    if (found != all.end()) workspace_.select(Subject::node(static_cast<int>(found - all.begin())));
  }

  void rename() {
    const size_t run = after_->currentIndex();
    const QString label =
        QInputDialog::getText(this, "Rename Run", "Name:", QLineEdit::Normal, to_text(runs()[run].label));
    if (!label.isEmpty()) workspace_.rename_run(run, label.toStdString());
  }

  std::vector<std::string> nodes_;  ///< One for each row.
  TableView* table_ = new TableView("Runs");
  Chart* chart_ = new Chart("Changes between runs");
  ElidedLabel* verdict_ = new ElidedLabel;
  QComboBox* before_;
  QComboBox* after_;
  QPushButton* rename_;
};

class LogPanel : public Panel {
 public:
  explicit LogPanel(Workspace& workspace) : Panel(workspace, changed::log) {
    text_->setObjectName("Log");
    text_->setReadOnly(true);
    text_->setFrameShape(QFrame::NoFrame);
    set_content(text_);
  }

 private:
  QString hint() const override { return {}; }

  void refresh(unsigned) override {
    text_->clear();
    QTextCursor cursor(text_->document());
    QTextCharFormat format;
    for (const Message& message : workspace_.log()) {
      if (!cursor.atStart()) cursor.insertBlock();
      format.setForeground(theme().muted);
      cursor.insertText(message.time + "   ", format);
      format.setForeground(theme().tone(message.tone));
      cursor.insertText(message.text, format);
    }
    text_->setTextCursor(cursor);
  }

  QPlainTextEdit* text_ = new QPlainTextEdit;
};

}  // namespace

Panel* make_accuracy_panel(Workspace& workspace) { return new AccuracyPanel(workspace); }
Panel* make_runs_panel(Workspace& workspace) { return new RunsPanel(workspace); }
Panel* make_log_panel(Workspace& workspace) { return new LogPanel(workspace); }

}  // namespace weft::workbench
