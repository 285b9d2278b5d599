#pragma once

#include <QLockFile>

#include "workspace.h"

namespace weft::workbench {

/// Keeps a copy of unsaved work on disk for as long as it is unsaved, so that a crash does not lose it.
class Recovery {
 public:
  /// What a workbench that no longer runs has left.
  struct Draft {
    Origin origin;
    QString title;
    QString time;
  };

  explicit Recovery(Workspace& workspace);
  Recovery(const Recovery&) = delete;
  Recovery& operator=(const Recovery&) = delete;
  /// The window has asked about unsaved work by now.
  ~Recovery();

  static std::vector<Draft> drafts();
  static void discard(const std::string& path);

 private:
  void update();

  Workspace& workspace_;
  std::string path_;
  QLockFile lock_;
  QTimer timer_;
  std::optional<Jobs> jobs_{std::in_place};
};

}  // namespace weft::workbench
