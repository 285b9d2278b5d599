#include "window/script_editor.h"

#include <QApplication>
#include <QDialog>
#include <QKeyEvent>
#include <QLineEdit>
#include <QMainWindow>
#include <QRegularExpression>
#include <QShortcut>
#include <QTextBrowser>

#include "format.h"
#include "ir/print.h"
#include "links.h"
#include "measure/check.h"
#include "support/file.h"
#include "widgets/code_view.h"
#include "widgets/parts.h"
#include "window/dialogs.h"
#include "window/script_help.h"

namespace weft::workbench {
namespace {

bool is_identifier(const QString& text) {
  static const QRegularExpression pattern("\\A[A-Za-z_]\\w*(\\.[A-Za-z_]\\w*)*\\z");
  return pattern.match(text).hasMatch();
}

QString attribute_list(const onnx::Node& node) {
  QStringList attributes;
  for (const onnx::Attribute& attribute : node.attributes) {
    if (!is_identifier(to_text(attribute.name))) continue;
    if (std::holds_alternative<int64_t>(attribute.value)) attributes << to_text(attribute.name + ": index");
    if (std::holds_alternative<double>(attribute.value)) attributes << to_text(attribute.name + ": f32");
    if (const auto* list = std::get_if<std::vector<int64_t>>(&attribute.value)) {
      attributes << QString("%1: index[%2]").arg(to_text(attribute.name)).arg(list->size());
    }
    if (const auto* list = std::get_if<std::vector<double>>(&attribute.value)) {
      attributes << QString("%1: f32[%2]").arg(to_text(attribute.name)).arg(list->size());
    }
  }
  return attributes.isEmpty() ? "" : " with " + attributes.join(", ");
}

class ScriptEditor : public QDialog {
 public:
  ScriptEditor(QWidget* parent, Workspace& workspace, const ScriptDraft& draft)
      : QDialog(parent), workspace_(workspace), draft_(draft), seen_(workspace.log().size()) {
    setAttribute(Qt::WA_DeleteOnClose);
    setWindowTitle(to_text(draft.path.empty() ? file() : draft.path));
    resize(QSize(1020, 640).boundedTo(parent->size()));
    code_->show_code(draft.text, CodeView::Language::script);
    code_->allow_editing();
    verdict_->setObjectName("Script verdict");
    QPushButton* apply = make_button("Check and Tune", "Save, check against the formula, and tune in the model (F5)",
                                     [this] { check_and_tune(); });
    apply->setShortcut(Qt::Key_F5);
    QPushButton* keep = make_button("Save", "", [this] { save(); });
    keep->setShortcut(QKeySequence::Save);
    QPushButton* help = make_button("Manual", "Show the manual of Weft Script, at the word under the cursor (F1)",
                                    [this] { show_manual(); });
    help->setShortcut(Qt::Key_F1);
    manual_->setObjectName("Manual");
    manual_->setOpenLinks(false);
    manual_->hide();
    QVBoxLayout* layout = column({control_row({meaning_, make_find(), help}), side_by_side(code_, manual_, 0.55),
                                  control_row({verdict_, keep, apply})});
    layout->setStretch(1, 1);
    setLayout(layout);
    meaning_->setObjectName("Meaning");
    meaning_->set_tone(Tone::muted);
    code_->set_vocabulary(language_vocabulary());
    code_->on_cursor_moved([this] { show_meaning(); });
    code_->setFocus();
    show_meaning();

    pause_.setSingleShot(true);
    pause_.setInterval(250);
    pause_.callOnTimeout([this] { parse(); });
    code_->on_edited([this] { pause_.start(); });
    workspace.listen(this, changed::log | changed::activity, [this, apply](unsigned) {
      apply->setEnabled(workspace_.import() && !workspace_.busy());
      for (; seen_ < workspace_.log().size(); ++seen_) show_message(workspace_.log()[seen_]);
    });
    parse();
  }

  void reject() override {
    if (code_->isModified()) {
      const int answer = ask(this, "Unsaved Script", "Save the script?", {"Save", "Discard"});
      if (answer < 0 || (answer == 0 && !save())) return;
    }
    QDialog::reject();
  }

 protected:
  void keyPressEvent(QKeyEvent* event) override {
    event->key() == Qt::Key_Escape && find_->hasFocus() ? code_->setFocus() : QDialog::keyPressEvent(event);
  }

 private:
  QLineEdit* make_find() {
    find_->setObjectName("Find in the script");
    find_->setPlaceholderText("Find (Ctrl+F)");
    find_->setMaximumWidth(180);
    connect(find_, &QLineEdit::textEdited, this, [this](const QString& text) { code_->find_text(text, false); });
    connect(find_, &QLineEdit::returnPressed, this, [this] { code_->find_text(find_->text(), true); });
    new QShortcut(QKeySequence::FindNext, this, [this] { code_->find_text(find_->text(), true); });
    new QShortcut(QKeySequence::Find, this, [this] {
      find_->setFocus();
      find_->selectAll();
    });
    return find_;
  }

  void show_meaning() {
    const Meaning* meaning = code_->meaning_at_cursor();
    meaning_->setText(meaning ? meaning->signature + (meaning->help.isEmpty() ? "" : " – " + meaning->help)
                              : "The word under the cursor is explained here. Ctrl+Space completes a word.");
  }

  void show_manual() {
    const Meaning* meaning = code_->meaning_at_cursor();
    manual_->setVisible(manual_->isHidden() || meaning != nullptr);
    if (manual_->document()->isEmpty()) manual_->setMarkdown(script_manual());
    if (!meaning) return;
    // The reference follows the tutorial, so the search runs from the end.
    manual_->moveCursor(QTextCursor::End);
    manual_->find(meaning->signature, QTextDocument::FindBackward | QTextDocument::FindCaseSensitively);
  }

  std::string file() const {
    return draft_.path.empty() ? draft_.name.toStdString() + ".weft" : file_name(draft_.path);
  }

  void parse() {
    const auto work = [this, file = file(), text = code_->text().toStdString(),
                       compilation = workspace_.compilation()](const Jobs::Job& job) -> Jobs::Reply {
      script::Registry registry = compilation ? compilation->registry : script::Registry::built_in();
      registry.add(file, text);
      job.send([this, vocabulary = vocabulary_of(registry, file)] { code_->set_vocabulary(vocabulary); });
      project::proofread(registry, file);
      return [this] { show_message({"No mistake so far. F5 checks its results, and tunes it.", Tone::muted, true}); };
    };
    jobs_.start(work, [this](const Error& error) { show_message({prose(error.what()), Tone::bad, true}); });
  }

  /// A mistake in this file reads "FILE:LINE:COLUMN: CAUSE", wherever in a message it stands.
  void show_message(const Message& message) {
    if (!message.prominent) return;
    verdict_->setText(message.text);
    verdict_->set_tone(message.tone);
    const auto place =
        QRegularExpression(QRegularExpression::escape(to_text(file())) + ":(\\d+):(\\d+): (.*)").match(message.text);
    code_->mark_mistake(place.captured(1).toInt(), place.captured(2).toInt(), place.captured(3));
  }

  bool save() {
    if (draft_.path.empty()) draft_.path = ask_file_to_save(this, "Save Plugin", draft_.name, {"Weft Script (*.weft)"});
    const auto write = [this] { write_file(draft_.path, code_->text().toStdString()); };
    if (draft_.path.empty() || !workspace_.attempt("save the script", write)) return false;
    code_->setModified(false);
    setWindowTitle(to_text(draft_.path));
    return true;
  }

  void check_and_tune() {
    pause_.stop();
    jobs_.abandon();
    if (!save() || !workspace_.import()) return;
    show_message({"Checking…", Tone::muted, true});
    workspace_.try_plugin(draft_.path);
  }

  Workspace& workspace_;
  ScriptDraft draft_;
  size_t seen_;  ///< Messages of the log.
  CodeView* code_ = new CodeView("Script");
  ElidedLabel* verdict_ = new ElidedLabel;
  ElidedLabel* meaning_ = new ElidedLabel;
  QLineEdit* find_ = new QLineEdit;
  QTextBrowser* manual_ = new QTextBrowser;
  QTimer pause_;
  Jobs jobs_;
};

}  // namespace

ScriptDraft operator_skeleton(const project::Import& import, graph::NodeId id) {
  const onnx::Node& node = nodes(import)[id];
  QStringList parameters;
  QStringList comments;
  QStringList extents;  // Those that are equal in this node get one name.
  QString result = "T[...R]";
  QStringList coordinates{"r"};
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    if (node.inputs[input].empty()) continue;
    const auto found = import.onnx.tensors.find(node.inputs[input]);
    QStringList shape;
    for (const ir::Expr& extent : found == import.onnx.tensors.end() ? ir::Shape() : found->second.shape) {
      const QString size = to_text(ir::to_string(extent));
      if (!extents.contains(size)) extents << size;
      shape << QString("N%1").arg(extents.indexOf(size));
    }
    const bool first = parameters.isEmpty();
    const QString type = QString("%1[%2]").arg(first ? "T" : QString("T%1").arg(input), shape.join(", "));
    parameters << QString("x%1: in %2").arg(parameters.size()).arg(type);
    comments << QString("# x%1 is %2 in this model.\n")
                    .arg(comments.size())
                    .arg(type_text(import, node.inputs[input]).simplified());
    if (!first) continue;
    result = type;
    coordinates.clear();
    while (coordinates.size() < shape.size()) coordinates << QString("i%1").arg(coordinates.size());
  }
  QString body;
  for (size_t output = 0; output < node.outputs.size(); ++output) {
    parameters << QString("y%1: out %2").arg(output).arg(result);
    body += QString("  y%1[%2] = x0[%2]\n").arg(output).arg(coordinates.join(", "));
  }
  const QString type = to_text(onnx::qualified_type(node));
  const QString name = is_identifier(type) ? type : '"' + type.simplified().remove('"') + '"';
  return {is_identifier(type) ? to_text(node.type).toLower() : "operator",
          comments.join("") + "# Give each output its shape, and say what its elements are.\noperator " + name + '(' +
              parameters.join(", ") + ')' + attribute_list(node) + " {\n" + body + "}\n"};
}

void edit_script(Workspace& workspace, const ScriptDraft& draft) {
  for (QWidget* window : QApplication::topLevelWidgets()) {
    if (qobject_cast<QMainWindow*>(window)) return (new ScriptEditor(window, workspace, draft))->show();
  }
}

}  // namespace weft::workbench
