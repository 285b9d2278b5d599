#pragma once

#include <gtest/gtest.h>

#include <QApplication>
#include <QFile>
#include <QLineEdit>
#include <QPushButton>
#include <QSettings>

#include "links.h"
#include "support/file.h"
#include "workbench/driver/driver.h"
#include "workbench/driver/models.h"

namespace weft::workbench {

inline ::testing::AssertionResult mentions(const std::string& text, std::string_view part) {
  const bool found = text.find(part) != std::string::npos;
  return ::testing::AssertionResult(found) << "'" << part << (found ? "' is in: " : "' is not in: ") << text;
}

/// A window with settings of its own, and a folder for its files.
class Workbench : public ::testing::Test {
 protected:
  Workbench() {
    start_application();
    QSettings().clear();
    restart();
  }

  /// An export compiles the runtime, which is too slow to do for each cache.
  static void share_runtime(const std::string& cache) {
    const std::string compiled = join_path(default_cache_folder(), "runtime");
    make_folders(compiled);
    make_folders(cache);
    QFile::link(QString::fromStdString(compiled), QString::fromStdString(join_path(cache, "runtime")));
  }

  /// Windows share a cache unless one is named, so that a kernel is compiled once for all tests.
  void restart(const std::string& cache = "") {
    static const TemporaryFolder shared;
    project::Environment environment;
    environment.cache = cache.empty() ? shared.path() : cache;
    share_runtime(environment.cache);
    user.reset();
    user = std::make_unique<Driver>(environment);
  }

  /// On the CPU, also where there is a GPU.
  void open_perceptron(const Perceptron& shape = {}) {
    write_perceptron(model, shape);
    user->open(model);
    if (user->workspace().targets().at(0).name != "cpu") choose("Target", "cpu");
  }

  void choose(const QString& list, const QString& option) {
    user->choose(list, option);
    user->settle();
  }

  void split_at(const std::string& tensor) {
    user->click_in_graph(Subject::tensor(tensor));
    user->click_link("Split here");
    user->settle();
  }

  Subject group_with(const std::string& tensor) {
    return Subject::group(group_of(*user->workspace().compilation(), Subject::tensor(tensor)));
  }

  size_t kernel_count() { return user->workspace().compilation()->partition.groups.size(); }

  TemporaryFolder folder;
  std::string model = folder / "perceptron.onnx";
  std::string project_file = folder / "perceptron.weftproj";
  std::unique_ptr<Driver> user;
};

}  // namespace weft::workbench
