// What an export would ship, and what is left to do before it.

#include "format.h"
#include "panels/panel.h"
#include "widgets/page.h"
#include "widgets/parts.h"
#include "window/dialogs.h"

namespace weft::workbench {
namespace {

class ExportPanel : public Panel {
 public:
  explicit ExportPanel(Workspace& workspace)
      : Panel(workspace, changed::results | changed::checks | changed::activity) {
    export_ = make_button("Export Library…", "Write the library, load it and check it",
                          [this] { ask_and_export(this, workspace_); });
    set_content(headed(control_row({export_, nullptr}), side_by_side(facts_, steps_, 0.5)));
  }

 private:
  QString hint() const override { return workspace_.compilation() ? "" : Panel::hint(); }

  void refresh(unsigned) override {
    export_->setEnabled(workspace_.ready());
    Page facts;
    Page steps;
    bool all_done = true;
    for (const auto& fact : project::preview_export(compilation(), document()).facts) {
      facts.fact(to_text(fact.name), to_text(fact.value), fact.warning.empty() ? Tone::normal : Tone::warning);
      const std::optional<Offer> step = step_for(fact);
      all_done = all_done && fact.warning.empty() && !step;
      if (!fact.warning.empty()) steps.paragraph(to_text(fact.warning), Tone::warning);
      if (step) steps.buttons({*step});
    }
    if (all_done && workspace_.can_measure()) steps.paragraph("Nothing is left to do before the export.", Tone::good);
    if (!workspace_.device_obstacle().empty()) steps.paragraph(how_to_measure({}), Tone::muted);
    facts_->show_page(facts, false);
    steps_->show_page(steps, false);
  }

  /// What would settle a fact.
  std::optional<Offer> step_for(const project::ExportPreview::Fact& fact) {
    if (fact.name == "Shapes" && !fact.warning.empty())
      return Offer{"Set the shapes…", [this] { edit_shapes(this, workspace_); }};
    if (!workspace_.can_measure()) return std::nullopt;
    if (fact.name == "Kernels" && !fact.warning.empty()) return Offer{"Tune", [this] { workspace_.tune({}); }};
    if (fact.name == "Error" && !workspace_.verification()) return Offer{"Verify", [this] { workspace_.verify(); }};
    if (fact.name == "Latency" && !workspace_.current_run())
      return Offer{"Time the model", [this] { workspace_.record_run(); }};
    return std::nullopt;
  }

  QPushButton* export_;
  PageView* facts_ = new PageView("What will ship");
  PageView* steps_ = new PageView("Before the export");
};

}  // namespace

Panel* make_export_panel(Workspace& workspace) { return new ExportPanel(workspace); }

}  // namespace weft::workbench
