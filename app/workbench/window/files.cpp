// What the main window reads and writes.

#include <QTabWidget>

#include "format.h"
#include "panels/graph_panel.h"
#include "project/samples.h"
#include "support/file.h"
#include "widgets/parts.h"
#include "widgets/table_view.h"
#include "window/dialogs.h"
#include "window/main_window.h"
#include "window/script_editor.h"
#include "window/start_page.h"

namespace weft::workbench {
namespace {

void write(Workspace& workspace, const std::string& path, const std::function<std::string()>& content) {
  if (path.empty() || !workspace.attempt("save " + to_text(file_name(path)), [&] { write_file(path, content()); }))
    return;
  workspace.tell("Saved " + to_text(path) + '.', Tone::normal, false);
}

}  // namespace

void MainWindow::open(const Origin& origin) {
  if (settle_unsaved_work()) workspace_.open(origin);
}

void MainWindow::open_sample(const std::string& name) {
  workspace_.attempt("open the sample", [&] { open({project::sample_path(name)}); });
}

void MainWindow::browse() {
  const std::string path = ask_file_to_open(this, "Open", "Models and projects (*.onnx *.weftproj)");
  if (!path.empty()) open({path});
}

void MainWindow::locate_model(Origin origin, const std::string& model) {
  const QString problem = "The project's model is no longer at " + to_text(model) + '.';
  if (ask(this, "Model Not Found", problem, {"Locate the Model…"}) == 0) {
    origin.model = ask_file_to_open(this, "Locate " + to_text(file_name(model)), "Models (*.onnx)");
    if (!origin.model.empty()) return workspace_.open(origin);
  }
  workspace_.tell(problem, Tone::bad);
}

bool MainWindow::settle_unsaved_work() {
  if (!workspace_.modified()) return true;
  const int answer = ask(this, "Unsaved Work", "Save the decisions and the measurements for " + suggested_name() + '?',
                         {"Save", "Discard"});
  return answer == 1 || (answer == 0 && save());
}

QString MainWindow::suggested_name() const {
  return to_text(
      file_stem(workspace_.project_path().empty() ? workspace_.document().model : workspace_.project_path()));
}

bool MainWindow::save() {
  return workspace_.project_path().empty() ? save_as() : workspace_.save(workspace_.project_path());
}

bool MainWindow::save_as() {
  const std::string path = ask_file_to_save(this, "Save Project", suggested_name(), {"Weft projects (*.weftproj)"});
  if (path.empty() || !workspace_.save(path)) return false;
  remember_file(workspace_.project_path());
  return true;
}

void MainWindow::save_graph() {
  const std::string path = ask_file_to_save(this, "Save Graph", suggested_name(), {"SVG (*.svg)", "PNG (*.png)"});
  write(workspace_, path, [&] {
    const ScenePainter picture = graph_->view().picture();
    return file_extension(path) == ".png" ? picture.png() : picture.svg();
  });
}

void MainWindow::save_table() {
  const auto* view = dynamic_cast<TableView*>(details_->currentWidget()->findChild<QTreeView*>());
  if (!view || !view->isVisible())
    return workspace_.tell("Show a panel that has a table, and then save it.", Tone::warning);
  const report::Table table = view->table();
  write(workspace_, ask_file_to_save(this, "Save Table", to_text(table.name), {"CSV (*.csv)"}),
        [&] { return report::to_csv(table); });
}

void MainWindow::save_report() {
  write(workspace_, ask_file_to_save(this, "Save Report", suggested_name(), {"HTML (*.html)"}), [this] {
    if (!workspace_.compilation()) fail(ErrorKind::failed, "the model is not compiled");
    return report::html_report(*workspace_.compilation(), workspace_.document(),
                               {graph_->view().picture().svg(), workspace_.accuracy()});
  });
}

void MainWindow::open_plugin() {
  const std::string path = ask_file_to_open(this, "Open Plugin", "Weft Script (*.weft)");
  if (path.empty()) return;
  workspace_.attempt("open the plugin", [&] {
    edit_script(workspace_, {to_text(file_stem(path)), to_text(read_file(path)), path});
  });
}

}  // namespace weft::workbench
