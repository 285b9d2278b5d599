#pragma once

#include "diagram/graph_view.h"
#include "panels/panel.h"

class QComboBox;
class QTabBar;

namespace weft::workbench {

/// The graph in its views, with the controls that belong to it.
class GraphPanel : public Panel {
 public:
  explicit GraphPanel(Workspace& workspace);

  GraphView& view() const { return *view_; }
  /// Choosing a view, opening scopes and zooming, for a menu. A null entry is a separator.
  const std::vector<QAction*>& commands() const { return commands_; }

 private:
  class Legend;
  enum View { model, optimised, kernels, changes };

  QString hint() const override { return {}; }
  void refresh(unsigned parts) override;
  QWidget* make_controls();
  void show_diagram();
  void shade();
  void show_menu(const Subject& subject, QPoint position);

  GraphView* view_;
  QTabBar* tabs_;
  Legend* legend_ = nullptr;
  QComboBox* colouring_ = nullptr;
  std::vector<QAction*> commands_;
  View wanted_ = optimised;  ///< Until there is a compilation, only the model can show.
  project::ModelPtr shown_model_;
  std::shared_ptr<const project::ModelDifferences> shown_differences_;
  Subject revealed_;
};

}  // namespace weft::workbench
