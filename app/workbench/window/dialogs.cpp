#include "window/dialogs.h"

#include <QApplication>
#include <QClipboard>
#include <QDialog>
#include <QDialogButtonBox>
#include <QDir>
#include <QFileInfo>
#include <QFormLayout>
#include <QLineEdit>
#include <QMessageBox>
#include <QSettings>

#include "export/package.h"
#include "format.h"
#include "links.h"
#include "support/file.h"
#include "widgets/parts.h"

namespace weft::workbench {
namespace {

/// A dialog of text fields that stays open, with the cause, if what was typed is refused.
class Form : public QDialog {
 public:
  Form(QWidget* parent, const QString& title, const QString& explanation) : QDialog(parent) {
    setWindowTitle(title);
    auto* layout = new QVBoxLayout(this);
    layout->setSizeConstraint(QLayout::SetFixedSize);
    layout->setSpacing(10);
    layout->addWidget(paragraph(explanation));
    layout->addLayout(fields_);
    layout->addWidget(problem_);
    layout->addWidget(buttons);
    problem_->setObjectName("Problem");
    problem_->setStyleSheet("color: " + theme().bad.name());
    problem_->hide();
    connect(buttons, &QDialogButtonBox::rejected, this, &QDialog::reject);
  }

  QLineEdit* field(const QString& name, const QString& value, const QString& placeholder = {},
                   QWidget* beside = nullptr) {
    auto* line = new QLineEdit(value);
    line->setObjectName(name);
    line->setPlaceholderText(placeholder);
    auto* label = new QLabel(fontMetrics().elidedText(name, Qt::ElideMiddle, 220));
    label->setTextFormat(Qt::PlainText);
    auto* row = new QHBoxLayout;
    row->addWidget(line);
    if (beside) row->addWidget(beside);
    fields_->addRow(label, row);
    return line;
  }

  void fact(const QString& name, const QString& value, const QString& warning) {
    QLabel* label = paragraph(warning.isEmpty() ? value : value + '\n' + warning, 440);
    label->setObjectName("Ships: " + name);
    if (!warning.isEmpty()) label->setStyleSheet("color: " + theme().warning.name());
    fields_->addRow(name, label);
  }

  void run(const QString& verb, const std::function<void()>& apply) {
    buttons->button(QDialogButtonBox::Ok)->setText(verb);
    connect(buttons, &QDialogButtonBox::accepted, this, [&] {
      const auto error = error_of(apply);
      if (!error) return accept();
      problem_->setText(prose(error->what()));
      problem_->show();
    });
    exec();
  }

  QDialogButtonBox* buttons = new QDialogButtonBox(QDialogButtonBox::Ok | QDialogButtonBox::Cancel);

 private:
  static QLabel* paragraph(const QString& text, int width = 520) {
    auto* label = new QLabel(text);
    label->setTextFormat(Qt::PlainText);
    label->setWordWrap(true);
    label->setFixedWidth(width);
    return label;
  }

  QFormLayout* fields_ = new QFormLayout;
  QLabel* problem_ = paragraph("");
};

std::string text_of(const QLineEdit* line) { return line->text().trimmed().toStdString(); }

std::vector<std::string> commands_in(const std::string& list) {
  std::vector<std::string> commands;
  for (const QString& command : to_text(list).split(';')) {
    if (!command.trimmed().isEmpty()) commands.push_back(command.trimmed().toStdString());
  }
  return commands;
}

std::string default_name(const Workspace& workspace) {
  return exporting::library_name(file_stem(workspace.document().model));
}

QString default_folder(const Workspace& workspace) {
  return QDir(QSettings().value("exports", QDir::homePath()).toString()).filePath(to_text(default_name(workspace)));
}

QString export_command(const Workspace& workspace, const std::string& folder, const std::string& name) {
  project::Document document = workspace.document();
  // Only a project can hold a quantisation.
  if (document.settings.quantisation && !workspace.project_path().empty() && !workspace.modified()) {
    document = {.model = workspace.project_path()};
  }
  return to_text(project::command_line(document, "export", {"-o", folder, "--name", name}));
}

}  // namespace

void edit_shapes(QWidget* parent, Workspace& workspace) {
  const auto dimensions = workspace.import()->onnx.dimensions;
  Form form(parent, "Shapes",
            "Give each open dimension a size (8), or a range (1..32) for one library that takes all of it. A range is "
            "tuned at several sizes, and shown at the smallest or where you say (1..32@8).");
  std::vector<QLineEdit*> fields;
  for (const onnx::BoundDimension& dimension : dimensions) {
    fields.push_back(form.field(to_text(dimension.name), to_text(project::to_string(dimension.extent)), {},
                                dimension.assumed ? new QLabel("Weft's guess") : nullptr));
  }
  form.run("Apply", [&] {
    project::Settings settings = workspace.document().settings;
    release_shapes(*workspace.import(), settings);
    for (size_t i = 0; i < fields.size(); ++i) {
      settings.dimensions[dimensions[i].name] = project::parse_extent(text_of(fields[i]));
    }
    workspace.change_settings("Change the shapes", settings);
  });
}

void edit_input_shape(QWidget* parent, Workspace& workspace, const std::string& input) {
  Form form(parent, "Shape", "The model does not say what shape this input has. Give its sizes, as in 1x3x224x224.");
  QLineEdit* field = form.field(to_text(input), {});
  form.run("Apply", [&] {
    project::Settings settings = workspace.document().settings;
    settings.shapes[input] = project::parse_shapes("shape:" + text_of(field)).begin()->second;
    workspace.change_settings("Give " + to_text(input) + " a shape", settings);
  });
}

project::Environment stored_environment() {
  const auto value = [](const char* key) { return QSettings().value(key).toString().toStdString(); };
  project::Environment environment;
  environment.worker = value("worker");
  environment.helpers = commands_in(value("helpers"));
  environment.cache = value("cache");
  environment.python = value("python");
  return environment;
}

void edit_environment(QWidget* parent, Workspace& workspace) {
  project::Environment environment = workspace.environment();
  Form form(parent, "Device and Tools",
            "Kernels run in a worker. To use a server's GPU, give the command that starts one there, such as "
            "“ssh gpu1”. These settings stay on this machine, and are not saved in projects.");
  QLineEdit* worker = form.field("Worker command", to_text(environment.worker), "this machine");
  QLineEdit* helpers =
      form.field("More workers for tuning", to_texts(environment.helpers).join("; "), "ssh gpu2; ssh gpu3");
  QLineEdit* cache = form.field("Tuning cache", to_text(environment.cache), to_text(default_cache_folder()));
  QLineEdit* python = form.field("Python with ONNX Runtime", to_text(environment.python), "python3");
  form.run("Apply", [&] {
    environment.worker = text_of(worker);
    environment.helpers = commands_in(text_of(helpers));
    environment.cache = text_of(cache);
    environment.python = text_of(python);
    workspace.set_environment(environment);
    QSettings settings;
    settings.setValue("worker", to_text(environment.worker));
    settings.setValue("helpers", helpers->text());
    settings.setValue("cache", to_text(environment.cache));
    settings.setValue("python", to_text(environment.python));
  });
}

void ask_and_compare(QWidget* parent, Workspace& workspace) {
  const std::string path = ask_file_to_open(parent, "The Earlier Model", "Models and projects (*.onnx *.weftproj)");
  if (path.empty()) return;
  workspace.show_panel("Changes");
  workspace.compare_with_model(path);
}

void ask_and_export(QWidget* parent, Workspace& workspace) {
  Form form(parent, "Export Library",
            "Writes a shared library with its C header, its weights, an example and a Python module. The library is "
            "loaded and checked before it replaces an earlier one.");
  for (const auto& fact : project::preview_export(*workspace.compilation(), workspace.document()).facts) {
    form.fact(to_text(fact.name), to_text(fact.value), to_text(fact.warning));
  }
  QLineEdit* folder = nullptr;
  folder = form.field("Folder", default_folder(workspace), {}, make_button("Browse…", "", [&] {
                        const std::string chosen = ask_folder(&form, "Export To");
                        if (!chosen.empty()) folder->setText(to_text(chosen));
                      }));
  QLineEdit* name = form.field("Name", to_text(default_name(workspace)));
  const auto copy = [&] {
    QApplication::clipboard()->setText(export_command(workspace, text_of(folder), text_of(name)));
  };
  form.buttons->addButton(make_button("Copy Command", "Copy the weft command that does the same", copy),
                          QDialogButtonBox::ResetRole);
  form.run("Export", [&] {
    if (text_of(folder).empty()) fail(ErrorKind::invalid, "Choose a folder.");
    if (const std::string valid = exporting::library_name(text_of(name)); valid != text_of(name)) {
      fail(ErrorKind::invalid, "The name must be an identifier in C and in Python, such as “{}”.", valid);
    }
    if (!workspace.ready()) fail(ErrorKind::invalid, "Another job is running. Export when it has ended.");
    QSettings().setValue("exports", QFileInfo(folder->text()).absolutePath());
    workspace.export_library(text_of(folder), text_of(name));
  });
}

QString export_command(const Workspace& workspace) {
  return export_command(workspace, default_folder(workspace).toStdString(), default_name(workspace));
}

int ask(QWidget* parent, const QString& title, const QString& text, const QStringList& answers) {
  QMessageBox box(QMessageBox::Question, title, text, QMessageBox::Cancel, parent);
  box.setTextFormat(Qt::PlainText);
  QList<QAbstractButton*> buttons;
  for (const QString& answer : answers) {
    buttons << box.addButton(answer, buttons.isEmpty() ? QMessageBox::AcceptRole : QMessageBox::DestructiveRole);
  }
  box.setDefaultButton(static_cast<QPushButton*>(buttons.front()));
  box.exec();
  return static_cast<int>(buttons.indexOf(box.clickedButton()));
}

}  // namespace weft::workbench
