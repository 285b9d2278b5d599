// The panels that look inside the selected candidate: its code, and its task mappings.

#include "format.h"
#include "panels/panel.h"
#include "widgets/code_view.h"
#include "widgets/mapping_view.h"
#include "widgets/parts.h"
#include "widgets/table_view.h"

namespace weft::workbench {
namespace {

/// Generates the candidate on another thread, whenever it is another one.
class CandidatePanel : public Panel {
 protected:
  explicit CandidatePanel(Workspace& workspace) : Panel(workspace, changed::results | changed::selection) {}

  virtual void show_view() = 0;

  /// Of the candidate that `title_` names. Empty if there is none, and `problem_` says why.
  project::CandidateView view_;
  QString title_;
  QString problem_;

 private:
  void refresh(unsigned) override {
    const auto wanted = std::tuple(workspace_.compilation(), workspace_.kernel(), workspace_.candidate());
    if (std::exchange(requested_, wanted) == wanted) return;
    const auto finish = [this, title = to_text(kernel().name + ": " + to_string(workspace_.candidate()))](
                            const project::CandidateView& view, const QString& problem) {
      view_ = view;
      title_ = title;
      problem_ = problem;
      show_view();
    };
    jobs_.start(
        [wanted, finish](const Jobs::Job&) -> Jobs::Reply {
          const auto& [compilation, kernel, schedule] = wanted;
          return [finish, view = project::view_candidate(*compilation, kernel, schedule)] { finish(view, {}); };
        },
        [finish](const Error& error) { finish({}, QString("This candidate has no code: ") + error.what()); });
  }

  std::tuple<project::CompilationPtr, project::KernelId, project::Schedule> requested_;
  Jobs jobs_;
};

class SourcePanel : public CandidatePanel {
 public:
  explicit SourcePanel(Workspace& workspace) : CandidatePanel(workspace) {
    form_ = make_choice("Form of the code", {"Generated source", "IR", "Weft Script"}, [this](int) { show_view(); });
    set_content(headed(control_row({form_, description_}), code_));
  }

 private:
  void show_view() override {
    const bool script = form_->currentIndex() == 2;
    QString code = to_text(script ? view_.script : form_->currentIndex() == 1 ? view_.ir : view_.source);
    if (script && code.isEmpty())
      code = "// A rule-based kernel has no template: it is made from its operators' definitions.";
    code_->show_code(problem_.isEmpty() ? code : "// " + problem_.simplified());
    const QString detail = to_text(script ? view_.script_file : view_.launch);
    description_->setText(detail.isEmpty() ? title_ : title_ + " · " + detail);
  }

  QComboBox* form_;
  ElidedLabel* description_ = new ElidedLabel;
  CodeView* code_ = new CodeView("Source");
};

class MappingPanel : public CandidatePanel {
 public:
  explicit MappingPanel(Workspace& workspace) : CandidatePanel(workspace) {
    auto* picture = new QWidget;
    auto* layout = column({control_row({owner_}), drawing_, nothing_});
    layout->setStretch(1, 1);
    layout->setStretch(2, 1);
    picture->setLayout(layout);
    owner_->setObjectName("Owner");
    set_content(side_by_side(headed(control_row({description_}), table_), picture, 0.42));
    table_->on_chosen = [this](int mapping) { draw(mapping); };
    drawing_->on_described = [this](const QString& text) { owner_->setText(text); };
  }

 private:
  void show_view() override {
    Rows rows{
        .table = {"mappings", "Task mappings", {{"Tasks"}, {"Workers", project::Unit::count}, {"Mapping"}, {"Line"}}}};
    for (const script::MappingUse& mapping : view_.mappings) {
      QStringList extents;
      for (int64_t extent : mapping.shape) extents << QString::number(extent);
      const auto last = std::max_element(mapping.owners.begin(), mapping.owners.end());
      rows.table.rows.push_back(
          {extents.join("×").toStdString(), last == mapping.owners.end() ? project::Cell() : *last + 1.0, mapping.text,
           mapping.source.file ? *mapping.source.file + ':' + std::to_string(mapping.source.line) : ""});
      if (rows.current < 0 || mapping.owners.size() > view_.mappings[rows.current].owners.size()) {
        rows.current = static_cast<int>(rows.table.rows.size()) - 1;
      }
    }
    table_->show_rows(rows);
    description_->setText(view_.launch.empty() ? title_ : title_ + " · " + to_text(view_.launch));
    draw(rows.current);
  }

  void draw(int mapping) {
    drawing_->show_mapping(mapping < 0 ? script::MappingUse() : view_.mappings[mapping], compilation().target.is_gpu());
    drawing_->setVisible(mapping >= 0);
    nothing_->setVisible(mapping < 0);
    nothing_->setText(
        problem_.isEmpty()
            ? "This candidate uses no task mapping. Select a kernel that has a template, such as a matrix product."
            : problem_);
  }

  TableView* table_ = new TableView("Task mappings");
  MappingView* drawing_ = new MappingView;
  QLabel* nothing_ = make_hint();
  ElidedLabel* description_ = new ElidedLabel;
  ElidedLabel* owner_ = new ElidedLabel;
};

}  // namespace

Panel* make_source_panel(Workspace& workspace) { return new SourcePanel(workspace); }
Panel* make_mapping_panel(Workspace& workspace) { return new MappingPanel(workspace); }

}  // namespace weft::workbench
