#pragma once

#include <QWidget>

#include "workspace.h"

class QComboBox;
class QLabel;

namespace weft::workbench {

/// A view of the workspace. It is refreshed after the changes that it follows, but only while it shows.
class Panel : public QWidget {
 public:
  Panel(Workspace& workspace, unsigned follows);

 protected:
  /// `parts` have changed since the last call.
  virtual void refresh(unsigned parts) = 0;
  /// What to say instead of the content; empty if there is content. By default, that needs a kernel.
  virtual QString hint() const;
  void set_content(QWidget* content);
  /// Enables the widget only while something can be measured.
  void enable_when_measurable(QWidget* widget);

  /// A list that chooses the inputs which the workspace runs the model on.
  QComboBox* make_input_choice();
  /// The selected one.
  const project::ModelKernel& kernel() const { return compilation().kernels[workspace_.kernel()]; }
  const project::Compilation& compilation() const { return *workspace_.compilation(); }
  const project::Document& document() const { return workspace_.document(); }
  /// Tells how to get times, or why there can be none.
  QString how_to_measure(const QString& advice) const;

  bool event(QEvent* event) override;

  Workspace& workspace_;

 private:
  void catch_up();

  unsigned pending_ = changed::all;
  QLabel* hint_;
  QWidget* content_ = nullptr;
};

// The panels under the graph.
Panel* make_kernels_panel(Workspace& workspace);
Panel* make_timeline_panel(Workspace& workspace);
Panel* make_memory_panel(Workspace& workspace);
Panel* make_tensor_panel(Workspace& workspace);
Panel* make_advice_panel(Workspace& workspace);
Panel* make_sweep_panel(Workspace& workspace);
Panel* make_candidates_panel(Workspace& workspace);
Panel* make_tuning_panel(Workspace& workspace);
Panel* make_baselines_panel(Workspace& workspace);
Panel* make_roofline_panel(Workspace& workspace);
Panel* make_mapping_panel(Workspace& workspace);
Panel* make_source_panel(Workspace& workspace);
Panel* make_accuracy_panel(Workspace& workspace);
Panel* make_runs_panel(Workspace& workspace);
Panel* make_changes_panel(Workspace& workspace);
Panel* make_export_panel(Workspace& workspace);
Panel* make_log_panel(Workspace& workspace);

// Those beside it.
Panel* make_outline_panel(Workspace& workspace);
Panel* make_passes_panel(Workspace& workspace);
Panel* make_inspector_panel(Workspace& workspace);

}  // namespace weft::workbench
