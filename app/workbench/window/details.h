#pragma once

#include <QTabWidget>

#include "workspace.h"

class QButtonGroup;

namespace weft::workbench {

/// The panels under the graph. Only the tabs of one of the user's tasks show at a time.
class Details : public QTabWidget {
 public:
  explicit Details(Workspace& workspace);

  /// Also turns to its task.
  void show_tab(const QString& title);

 private:
  void show_task(int task);

  QButtonGroup* tasks_;
  std::vector<int> last_tabs_;  ///< That each task showed.
};

}  // namespace weft::workbench
