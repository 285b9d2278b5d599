// What changed since an earlier export of the model.

#include "format.h"
#include "links.h"
#include "panels/panel.h"
#include "report/inspection.h"
#include "widgets/parts.h"
#include "widgets/table_view.h"
#include "window/dialogs.h"

namespace weft::workbench {
namespace {

Subject subject_of(const project::Difference& difference) {
  if (difference.after >= 0) return Subject::node(difference.after);
  if (difference.before >= 0) return Subject::removed_node(difference.before);
  return difference.kind == project::Difference::Kind::removed ? Subject() : Subject::tensor(difference.name);
}

class ChangesPanel : public Panel {
 public:
  explicit ChangesPanel(Workspace& workspace) : Panel(workspace, changed::checks | changed::selection) {
    auto* compare = make_button("Compare with a Model…", "Match this model's graph with an earlier export's",
                                [this] { ask_and_compare(this, workspace_); });
    caption_->setObjectName("Summary of changes");
    auto* layout = column({control_row({compare, caption_}), table_, nothing_});
    layout->setStretch(1, 1);
    layout->setStretch(2, 1);
    auto* content = new QWidget;
    content->setLayout(layout);
    set_content(content);
    table_->on_chosen = [this](int row) {
      workspace_.select(subject_of(workspace_.differences()->differences.at(row)));
    };
  }

 private:
  QString hint() const override { return {}; }

  void refresh(unsigned) override {
    const project::ModelDifferences* found = workspace_.differences().get();
    const bool has_rows = found && !found->differences.empty();
    table_->setVisible(has_rows);
    nothing_->setVisible(!has_rows);
    nothing_->setText(
        found ? to_text(describe(*found))
              : "Choose an earlier export of this model to see which nodes, attributes, shapes and weights differ.");
    if (!found) return caption_->clear();
    caption_->setText("Since " + to_text(found->before->model->path).section('/', -2) + ": " +
                      to_text(describe(*found)));
    Rows rows{.table = report::difference_table(*found)};
    for (int row = 0; row < std::ssize(found->differences); ++row) {
      const project::Difference& difference = found->differences[row];
      rows.cell_tones[{row, 0}] =
          std::array{Tone::good, Tone::bad, Tone::warning}[static_cast<size_t>(difference.kind)];
      if (workspace_.selection() && subject_of(difference) == workspace_.selection()) rows.current = row;
    }
    table_->show_rows(std::move(rows));
  }

  ElidedLabel* caption_ = new ElidedLabel;
  TableView* table_ = new TableView("Differences");
  QLabel* nothing_ = make_hint();
};

}  // namespace

Panel* make_changes_panel(Workspace& workspace) { return new ChangesPanel(workspace); }

}  // namespace weft::workbench
