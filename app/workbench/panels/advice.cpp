// The panels that say what to try: the findings, and the model at other sizes.

#include <QCheckBox>
#include <QLineEdit>

#include "format.h"
#include "panels/panel.h"
#include "widgets/chart.h"
#include "widgets/page.h"
#include "widgets/parts.h"
#include "widgets/table_view.h"

namespace weft::workbench {
namespace {

class AdvicePanel : public Panel {
 public:
  explicit AdvicePanel(Workspace& workspace) : Panel(workspace, changed::results | changed::activity) {
    auto* find = make_button("Find What to Try", "Time the model, and compare it with each change that may help",
                             [this] { workspace_.advise(); });
    enable_when_measurable(find);
    try_ = make_button("Try", "Make the selected change, and keep it only if the model is faster",
                       [this] { workspace_.try_findings(chosen_); });
    try_all_ = make_button("Try All", "Try each finding in turn", [this] { workspace_.try_findings(std::nullopt); });
    state_->setObjectName("State of the advice");
    set_content(
        headed(control_row({make_input_choice(), find, try_, try_all_, state_}), side_by_side(table_, page_, 0.62)));
    table_->on_chosen = [this](int finding) { choose(finding); };
  }

 private:
  const std::vector<advice::Finding>& findings() const { return workspace_.advice().findings; }

  void choose(size_t finding) {
    chosen_ = finding;
    refresh(changed::results);
    for (const std::string& name : findings()[finding].kernels) {
      if (const auto kernel = project::find_kernel(compilation(), name)) return workspace_.select_kernel(*kernel);
    }
  }

  void refresh(unsigned parts) override {
    if (chosen_ >= findings().size()) chosen_ = 0;
    const auto can_try = [](const advice::Finding& finding) { return finding.change.exists(); };
    try_->setEnabled(workspace_.can_measure() && !findings().empty() && can_try(findings()[chosen_]));
    try_all_->setEnabled(workspace_.can_measure() && std::ranges::any_of(findings(), can_try));
    if (parts == changed::activity) return;

    const Advised& advised = workspace_.advice();
    const bool stale = !advised.fingerprint.empty() && advised.fingerprint != workspace_.fingerprint();
    state_->set_tone(stale ? Tone::warning : Tone::muted);
    state_->setText(stale ? "The model has changed since: these figures are out of date." : "");
    Rows rows{.table = report::advice_table(findings()),
              .current = findings().empty() ? -1 : static_cast<int>(chosen_)};
    rows.table.columns.insert(rows.table.columns.end() - 1, report::Column{"Tried"});
    for (int row = 0; row < std::ssize(findings()); ++row) {
      const auto attempt = advised.attempts.find(findings()[row].title);
      const bool tried = attempt != advised.attempts.end();
      const char* outcome = !tried                        ? ""
                            : !attempt->second.comparison ? "no change"
                            : attempt->second.kept        ? "kept"
                                                          : "undone";
      rows.table.rows[row].back() = std::string(outcome);
      rows.table.rows[row].emplace_back(prose(findings()[row].title).toStdString());
      rows.cell_tones[{row, 2}] = Tone::muted;
      if (stale) rows.tones[row] = Tone::muted;
    }
    table_->show_rows(std::move(rows));
    table_->setVisible(!findings().empty());
    page_->show_page(describe_finding(), false);
  }

  Page describe_finding() const {
    const Advised& advised = workspace_.advice();
    Page page;
    if (findings().empty()) {
      page.paragraph(advised.fingerprint.empty()
                         ? how_to_measure("Press Find What to Try. Weft times the model, measures the changes that may "
                                          "help, and ranks them by the time at stake.")
                         : "There is nothing to try: no change was faster, and no kernel stands out.",
                     Tone::muted);
      return page;
    }
    const advice::Finding& finding = findings()[chosen_];
    page.heading(prose(finding.title));
    page.explanation(to_text(finding.why));
    if (const auto attempt = advised.attempts.find(finding.title); attempt != advised.attempts.end()) {
      page.paragraph(prose(describe(attempt->second)), attempt->second.kept ? Tone::good : Tone::normal);
    } else if (finding.gain) {
      page.paragraph("With the change, the model was " + to_text(describe(*finding.gain)) + '.', Tone::good);
    } else if (finding.kind == "random_inputs") {
      page.paragraph("Choose your inputs in the list on the left, and press Find What to Try again.", Tone::muted);
    } else {
      page.paragraph("No gain is measured yet. The time above the roofline is the most that it could be.", Tone::muted);
    }
    return page;
  }

  size_t chosen_ = 0;
  TableView* table_ = new TableView("Findings");
  PageView* page_ = new PageView("Finding");
  ElidedLabel* state_ = new ElidedLabel;
  QPushButton* try_;
  QPushButton* try_all_;
};

class SweepPanel : public Panel {
 public:
  explicit SweepPanel(Workspace& workspace) : Panel(workspace, changed::results) {
    dimension_ = make_choice("Dimension", {}, [this](int) { suggest_sizes(); });
    sizes_->setObjectName("Sizes");
    sizes_->setToolTip("The sizes to time, such as 1,2,8");
    sizes_->setMaximumWidth(260);
    auto* start = make_button("Sweep", "Compile the model at each size, and time it", [this] { sweep(); });
    enable_when_measurable(start);
    connect(sizes_, &QLineEdit::returnPressed, start, &QPushButton::click);
    set_content(headed(control_row({dimension_, sizes_, runtime_, start, state_}),
                       side_by_side(table_, side_by_side(latency_, throughput_, 0.5), 0.36)));
  }

 private:
  const std::vector<onnx::BoundDimension>& dimensions() const { return workspace_.import()->onnx.dimensions; }

  QString hint() const override {
    if (workspace_.import()->entry == "step" && document().settings.sequences == 1) {
      return "A step of one sequence takes one token. The Generate panel plots its time against the context.\nChoose "
             "more sequences there, or the prompt entry above the graph, to sweep those here.";
    }
    return dimensions().empty() ? "This model's shapes are fixed, so there is no dimension to sweep." : Panel::hint();
  }

  void suggest_sizes() {
    QStringList sizes;
    for (const int64_t size : project::sweep_sizes(dimensions().at(dimension_->currentIndex()).extent)) {
      sizes << QString::number(size);
    }
    sizes_->setText(sizes.join(','));
  }

  void sweep() {
    workspace_.attempt("sweep", [&] {
      workspace_.sweep({dimensions().at(dimension_->currentIndex()).name,
                        project::parse_sizes(sizes_->text().remove(' ').toStdString()), runtime_->isChecked()});
    });
  }

  void refresh(unsigned parts) override {
    if (parts & changed::model) {
      QStringList names;
      for (const onnx::BoundDimension& dimension : dimensions()) names << to_text(dimension.name);
      set_options(*dimension_, names, 0);
      suggest_sizes();
    }
    const Swept& swept = workspace_.swept();
    state_->set_tone(Tone::warning);
    state_->setText(swept.points.empty() || swept.fingerprint == workspace_.fingerprint()
                        ? ""
                        : "The model has changed since: these times are out of date.");
    table_->show_rows({.table = report::sweep_table(swept.dimension, swept.points),
                       .dispensable = {swept.dimension + " per second", "Weft is"}});
    table_->setVisible(!swept.points.empty());
    throughput_->setVisible(!swept.points.empty());
    latency_->show_plot(plot(false));
    throughput_->show_plot(plot(true));
  }

  Plot plot(bool throughput) const {
    const Swept& swept = workspace_.swept();
    const QString name = to_text(swept.dimension);
    Plot plot{.x = {name},
              .y = {throughput ? "Throughput (1/s)" : "Latency", !throughput, false, true},
              .when_empty = how_to_measure("Choose a dimension and press Sweep to time the model at other sizes.")};
    Series weft{"Weft", Series::Form::line, theme().hue(0)};
    Series runtime{"ONNX Runtime", Series::Form::line, theme().hue(1)};
    Series tuned{"tuned", Series::Form::rings, theme().text};
    for (const project::SweepPoint& point : swept.points) {
      const auto at = [&](double us) {
        return Point{static_cast<double>(plot.x.categories.size()),
                     throughput ? 1e6 * static_cast<double>(point.size) / us : us,
                     QString("%1=%2: %3").arg(name, QString::number(point.size), time_text(us))};
      };
      weft.points.push_back(at(point.us));
      if (point.tuned) tuned.points.push_back(at(point.us));
      if (point.onnx_runtime && point.onnx_runtime->us) runtime.points.push_back(at(*point.onnx_runtime->us));
      plot.x.categories << QString::number(point.size);
    }
    plot.series = {weft,
                   {"", Series::Form::points, theme().hue(0), false, weft.points},
                   runtime,
                   {"", Series::Form::points, theme().hue(1), false, runtime.points},
                   tuned};
    return plot;
  }

  QComboBox* dimension_;
  QLineEdit* sizes_ = new QLineEdit;
  QCheckBox* runtime_ = new QCheckBox("With ONNX Runtime");
  ElidedLabel* state_ = new ElidedLabel;
  TableView* table_ = new TableView("Sweep");
  Chart* latency_ = new Chart("Latency over the dimension");
  Chart* throughput_ = new Chart("Throughput over the dimension");
};

}  // namespace

Panel* make_advice_panel(Workspace& workspace) { return new AdvicePanel(workspace); }
Panel* make_sweep_panel(Workspace& workspace) { return new SweepPanel(workspace); }

}  // namespace weft::workbench
