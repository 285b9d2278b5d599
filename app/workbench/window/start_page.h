#pragma once

#include <QScrollArea>

#include "workspace.h"

namespace weft::workbench {

/// What shows while no model is open: the ways to open one.
class StartPage : public QScrollArea {
 public:
  struct Commands {
    std::function<void()> browse;
    std::function<void(const Origin&)> open;
    std::function<void(const std::string&)> open_sample;
  };

  explicit StartPage(Commands commands);

 protected:
  void showEvent(QShowEvent* event) override;

 private:
  void fill();

  Commands commands_;
};

/// The latest first.
QStringList recent_files();
void remember_file(const std::string& path);

}  // namespace weft::workbench
