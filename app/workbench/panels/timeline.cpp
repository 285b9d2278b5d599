// Where the time goes: one run's launches, and the same run by module.

#include "format.h"
#include "links.h"
#include "measure/launch_overhead.h"
#include "panels/panel.h"
#include "report/chrome_trace.h"
#include "support/file.h"
#include "widgets/bars_view.h"
#include "widgets/parts.h"

namespace weft::workbench {
namespace {

class TimelinePanel : public Panel {
 public:
  explicit TimelinePanel(Workspace& workspace) : Panel(workspace, changed::results | changed::selection) {
    auto* time = make_button("Time the Model", "Time the model as it is now, and show one typical run",
                             [this] { workspace_.record_run(); });
    enable_when_measurable(time);
    save_ =
        make_button("Save Trace…", "Save this run in Chrome's trace format, which Perfetto opens", [this] { save(); });
    caption_->setObjectName("Run");
    inputs_ = make_input_choice();
    auto* layout = column({control_row({inputs_, time, save_, caption_}), launches_, modules_, nothing_});
    layout->setStretch(2, 1);
    layout->setStretch(3, 1);
    auto* content = new QWidget;
    content->setLayout(layout);
    set_content(content);
    launches_->on_chosen = [this](int group) { workspace_.select(Subject::group(group)); };
    modules_->on_chosen = [this](int frame) { workspace_.select(Subject(subjects_.at(frame))); };
  }

 private:
  void refresh(unsigned) override {
    const project::Run* run = workspace_.current_run();
    const bool shows = run && !run->timeline.empty();
    inputs_->setVisible(!compilation().graph.controls.empty());  // Only then can the values change the time.
    launches_->setVisible(shows);
    modules_->setVisible(shows);
    nothing_->setVisible(!shows);
    save_->setEnabled(shows);
    nothing_->setText(how_to_measure(document().results.runs.empty()
                                         ? "Press Time the Model to see one run, kernel by kernel and module by module."
                                         : "The last run is out of date. Press Time the Model."));
    if (!shows) return caption_->clear();

    selected_ = counterparts(&compilation(), workspace_.selection());
    show_launches(*run);
    const project::Frame root = project::flame_graph(compilation(), *run);
    caption_->setText(QString("One run of %1, by launch and by module (%2; timed %3).")
                          .arg(time_text(root.us), to_text(run->description), to_text(run->label)));
    std::vector<Bar> bars;
    subjects_.clear();
    add_frames(root, 0, 0, "", root.us, bars);
    modules_->show_bars(std::move(bars));
  }

  QColor colour_of(fusion::GroupId group) const { return theme().hue(compilation().kernel_of[group]); }

  void show_launches(const project::Run& run) {
    const std::vector<int> lanes = project::lanes_of(run.timeline);
    std::vector<Bar> bars;
    if (const double overhead = project::launch_overhead(run.timeline); overhead > 0) {
      const QString tooltip = QString("Launch overhead\n%1 of the run is before its first kernel, or after its last.");
      bars.push_back({0, overhead, 0, project::launch_overhead_name, tooltip.arg(time_text(overhead)), theme().edge});
    }
    for (size_t launch = 0; launch < run.timeline.size(); ++launch) {
      const auto& [kernel, start, end] = run.timeline[launch];
      const auto group = static_cast<int>(kernel);
      const QString name = to_text(run.kernels[group].name);
      const QString tooltip =
          QString("%1\n%2, from %3. It adds %4 to the run.")
              .arg(name, time_text(end - start), time_text(start), time_text(run.kernels[group].us));
      bars.push_back({start, end, lanes[launch], name, tooltip, colour_of(group), group,
                      selected_.contains(Subject::group(group))});
    }
    launches_->setFixedHeight(26 + 22 * std::min(std::ranges::max(lanes) + 1, 3));
    launches_->show_bars(std::move(bars));
  }

  void add_frames(const project::Frame& parent, double start, int row, const std::string& path, double total,
                  std::vector<Bar>& bars) {
    for (const project::Frame& frame : parent.children) {
      const std::string inner = path + frame.name + '/';
      const bool kernel = frame.group >= 0;
      const Subject subject = kernel                   ? Subject::group(frame.group)
                              : frame.children.empty() ? Subject()
                                                       : Subject::module(inner);
      const QString share = QString::number(100 * frame.us / total, 'f', 1) + '%';
      const QString text = QString("%1  %2 (%3)").arg(to_text(frame.name), time_text(frame.us), share);
      bars.push_back({start, start + frame.us, row, text, text, kernel ? colour_of(frame.group) : theme().edge,
                      static_cast<int>(subjects_.size()), subject && subject == workspace_.selection()});
      subjects_.push_back(subject);
      add_frames(frame, start, row + 1, inner, total, bars);
      start += frame.us;
    }
  }

  void save() {
    const std::string trace = report::chrome_trace(*workspace_.current_run());
    const std::string path = ask_file_to_save(this, "Save Trace", "timeline", {"Chrome trace (*.json)"});
    if (path.empty() || !workspace_.attempt("save the trace", [&] { write_file(path, trace); })) return;
    workspace_.tell("Saved " + to_text(path) + '.', Tone::normal, false);
  }

  std::set<Subject> selected_;
  std::vector<Subject> subjects_;  ///< Of the flame graph's bars.
  BarsView* launches_ = new BarsView("Timeline");
  BarsView* modules_ = new BarsView("Flame graph");
  QLabel* nothing_ = make_hint();
  ElidedLabel* caption_ = new ElidedLabel;
  QPushButton* save_;
  QComboBox* inputs_;
};

}  // namespace

Panel* make_timeline_panel(Workspace& workspace) { return new TimelinePanel(workspace); }

}  // namespace weft::workbench
