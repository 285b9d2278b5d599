// What fills the memory: the weights, the state, and the arena over a run.

#include "format.h"
#include "links.h"
#include "panels/panel.h"
#include "report/inspection.h"
#include "widgets/chart.h"
#include "widgets/parts.h"
#include "widgets/table_view.h"

namespace weft::workbench {
namespace {

class MemoryPanel : public Panel {
 public:
  explicit MemoryPanel(Workspace& workspace) : Panel(workspace, changed::results | changed::selection) {
    list_ = make_choice("List", {"Alive at the peak", "Alive at the selected kernel", "Largest weights"},
                        [this](int) { show_use(); });
    caption_->setObjectName("Memory use");
    set_content(headed(control_row({list_, caption_}), side_by_side(table_, chart_, 0.55)));
    table_->on_chosen = [this](int row) {
      if (!listed_.at(row).name.empty()) workspace_.select(Subject::tensor(listed_[row].name));
    };
    chart_->on_chosen = [this](int group) {
      list_->setCurrentIndex(at_selection);
      workspace_.select(Subject::group(group));
    };
  }

 private:
  enum List { at_peak, at_selection, weights };

  /// The plan is made on another thread, for each program. A schedule decides how its weights are packed.
  void refresh(unsigned) override {
    const auto wanted = std::pair(workspace_.compilation(), workspace_.fingerprint());
    if (wanted.first != requested_.first) use_.reset();
    if (std::exchange(requested_, wanted) != wanted) {
      problem_.clear();
      const auto work = [this, compiled = wanted.first, document = document()](const Jobs::Job& job) -> Jobs::Reply {
        return [this, compiled, use = project::memory_use(*compiled, document, job.progress)] {
          if (compiled != workspace_.compilation()) return;
          use_ = use;
          show_use();
        };
      };
      jobs_.start(work, [this](const Error& error) {
        problem_ = "There is no plan: " + prose(error.what());
        use_.reset();
        show_use();
      });
    }
    show_use();
  }

  void show_use() {
    table_->setVisible(use_.has_value());
    if (!use_) {
      caption_->clear();
      return chart_->show_plot({.when_empty = problem_.isEmpty() ? "Planning the memory…" : problem_});
    }
    const QString shape = dimensions_text(*compilation().import);
    caption_->setText(to_text(describe(*use_)) + (shape.isEmpty() ? "" : " For " + shape + '.'));
    // A click on a row selects its tensor, which must not turn the list to another launch.
    if (workspace_.selection().kind != Subject::Kind::tensor || group_ >= std::ssize(use_->alive)) {
      group_ = group_of(compilation(), workspace_.selection());
    }
    const fusion::GroupId group = list_->currentIndex() == at_selection && group_ >= 0 ? group_ : use_->peak();
    listed_ = list_->currentIndex() == weights ? use_->stored : use_->alive_at(group);
    Rows rows{
        .table = report::held_table(compilation(), listed_), .bar_column = "Size", .dispensable = {"Until", "From"}};
    for (int row = 0; row < std::ssize(listed_); ++row) {
      if (Subject::tensor(listed_[row].name) == workspace_.selection()) rows.current = row;
    }
    table_->show_rows(std::move(rows));
    chart_->show_plot(plot(group));
  }

  Plot plot(fusion::GroupId marked) const {
    Series alive{"alive", Series::Form::columns, theme().hue(0)};
    for (fusion::GroupId group = 0; group < std::ssize(use_->alive) && !use_->tensors.empty(); ++group) {
      const auto bytes = static_cast<double>(use_->alive[group]);
      const QString name = to_text(compilation().kernels[compilation().kernel_of[group]].name);
      alive.points.push_back({static_cast<double>(group), bytes, name + ": " + bytes_text(bytes), group});
    }
    if (alive.points.empty()) return {.when_empty = "No tensor passes between kernels, so there is no arena."};
    const auto size = static_cast<double>(use_->arena);
    const Series arena{"the arena's size",
                       Series::Form::line,
                       theme().hue(1),
                       false,
                       {{-0.5, size}, {alive.points.back().x + 0.5, size}}};
    const Point& point = alive.points.at(marked);
    return {(marked == use_->peak() ? "The peak is in " : "In ") + point.tooltip,
            {.label = "Launches, in order", .whole = true},
            {.label = "Memory", .from_zero = true, .bytes = true},
            {alive, arena, {"", Series::Form::rings, theme().text, false, {point}}}};
  }

  std::pair<project::CompilationPtr, std::string> requested_;
  std::optional<project::MemoryUse> use_;
  QString problem_;
  fusion::GroupId group_ = -1;
  std::vector<project::HeldTensor> listed_;
  QComboBox* list_;
  ElidedLabel* caption_ = new ElidedLabel;
  TableView* table_ = new TableView("Memory");
  Chart* chart_ = new Chart("Memory over a run");
  Jobs jobs_;
};

}  // namespace

Panel* make_memory_panel(Workspace& workspace) { return new MemoryPanel(workspace); }

}  // namespace weft::workbench
