#include "workbench/driver/driver.h"

#include <QAbstractButton>
#include <QApplication>
#include <QComboBox>
#include <QDialog>
#include <QLabel>
#include <QMenu>
#include <QPushButton>
#include <QTabBar>
#include <QTest>
#include <QTextBrowser>
#include <QWheelEvent>

#include "format.h"
#include "support/file.h"
#include "widgets/code_view.h"

namespace weft::workbench {
namespace {

[[noreturn]] void refuse(const QString& problem) { fail(ErrorKind::failed, "{}", problem.toStdString()); }

QString plain(QString text) { return text.remove('&').remove("…").trimmed(); }

}  // namespace

void start_application() {
  if (qApp) return;
  static const TemporaryFolder home;
  qputenv("XDG_CONFIG_HOME", home.path().c_str());
  qputenv("XDG_DATA_HOME", home.path().c_str());
  if (qEnvironmentVariableIsEmpty("XDG_RUNTIME_DIR")) qputenv("XDG_RUNTIME_DIR", home.path().c_str());
  if (qEnvironmentVariableIsEmpty("QT_QPA_PLATFORM")) qputenv("QT_QPA_PLATFORM", "offscreen");
  qInstallMessageHandler([](QtMsgType, const QMessageLogContext&, const QString& message) {
    // The offscreen platform remarks on each thing that it has no screen for.
    if (!message.startsWith("This plugin does not support")) fprintf(stderr, "%s\n", qPrintable(message));
  });
  QApplication::setAttribute(Qt::AA_DontUseNativeDialogs);
  static std::string name = "weft-workbench";
  static std::array<char*, 2> arguments{name.data(), nullptr};
  static int count = 1;
  // Never destroyed: Qt's own statics would be gone before it.
  new QApplication(count, arguments.data());
  set_up_application();
}

Driver::Driver(const project::Environment& environment, QSize size) : workspace_(environment), window_(workspace_) {
  window_.resize(size);
  window_.show();
  dialog_watch_.callOnTimeout([this] { serve_dialog(); });
  dialog_watch_.start(10);
  QCoreApplication::processEvents();
}

QWidget& Driver::find(const QString& name, const std::function<bool(QWidget*)>& fits) {
  QWidget* root = QApplication::activeModalWidget() ? QApplication::activeModalWidget() : &window_;
  for (QWidget* widget : root->findChildren<QWidget*>(name)) {
    if (widget->isVisible() && fits(widget)) return *widget;
  }
  refuse("nothing called " + name + " shows");
}

void Driver::wait_until(const QString& what, const std::function<bool()>& done, double seconds) {
  const Stopwatch clock;
  while (true) {
    if (dialog_failure_) throw *std::exchange(dialog_failure_, std::nullopt);
    if (done()) return;
    if (clock.seconds() > seconds) refuse("waited in vain for " + what);
    // The watch for dialogs ends each wait within its interval.
    QCoreApplication::processEvents(QEventLoop::WaitForMoreEvents);
    QCoreApplication::sendPostedEvents(nullptr, QEvent::DeferredDelete);
  }
}

void Driver::settle(double seconds) {
  auto* view = static_cast<GraphView*>(window_.findChild<QWidget*>("graph"));
  QCoreApplication::processEvents();
  wait_until(
      "the jobs to end", [&] { return !workspace_.busy() && !view->busy(); }, seconds);
  QCoreApplication::processEvents();
}

QAction& Driver::action(const QString& command) {
  for (QMenu* menu : window_.findChildren<QMenu*>()) {
    for (QAction* found : menu->actions()) {
      const QString text = plain(found->text());
      if (text == command || ((command == "Undo" || command == "Redo") && text.startsWith(command))) {
        if (!found->menu()) return *found;
      }
    }
  }
  refuse("no menu has " + command);
}

bool Driver::is_enabled(const QString& command) { return action(command).isEnabled(); }

void Driver::trigger(const QString& command) {
  if (!is_enabled(command)) refuse(command + " is disabled");
  action(command).trigger();
}

void Driver::click(QWidget& widget, QPoint position) {
  if (!widget.isEnabled()) refuse(widget.objectName() + " is disabled");
  QTest::mouseClick(&widget, Qt::LeftButton, {}, position);
}

void Driver::press(const QString& text) {
  QWidget& button = find(QString(), [&](QWidget* widget) {
    const auto* candidate = qobject_cast<QAbstractButton*>(widget);
    return candidate && plain(candidate->text()) == text;
  });
  if (!button.isEnabled()) refuse(text + " is disabled");
  click(button, button.rect().center());
}

void Driver::choose(const QString& list, const QString& option) {
  auto& box = find<QComboBox>(list);
  const int index = box.findText(option, Qt::MatchStartsWith);
  if (index < 0 || !box.isEnabled()) refuse(list + " does not offer " + option);
  box.setCurrentIndex(index);
  emit box.activated(index);
}

void Driver::type(const QString& field, const QString& text) {
  auto& line = find<QLineEdit>(field);
  line.selectAll();
  line.insert(text);
}

void Driver::show_tab(const QString& tabs, const QString& tab) {
  auto& owner = find<QWidget>(tabs);
  QTabBar* bar = qobject_cast<QTabBar*>(&owner) ? qobject_cast<QTabBar*>(&owner) : owner.findChild<QTabBar*>();
  for (int index = 0; index < bar->count(); ++index) {
    if (bar->tabText(index) != tab || !bar->isTabEnabled(index)) continue;
    if (!bar->isTabVisible(index)) {
      find<QAbstractButton>(bar->tabData(index).toString()).click();
      QCoreApplication::processEvents();
    }
    click(*bar, bar->tabRect(index).center());
    return QCoreApplication::processEvents();
  }
  refuse("there is no tab " + tab);
}

void Driver::click_in_scene(QPointF point) {
  GraphView& view = graph();
  const QPointF middle = QRectF(view.rect()).center();
  if (!QRectF(view.rect()).adjusted(10, 10, -90, -10).contains(view.to_view(point))) {
    QWheelEvent wheel(middle, middle, (middle - view.to_view(point)).toPoint(), {}, {}, {}, Qt::NoScrollPhase, false);
    QApplication::sendEvent(&view, &wheel);
  }
  click(view, view.to_view(point).toPoint());
}

void Driver::click_in_graph(const Subject& subject) {
  const std::shared_ptr<const Scene> scene = graph().scene();
  for (const Route& route : scene->routes) {
    if (!route.arrives || scene->nesting->diagram.wires[route.wire].subject != subject) continue;
    return click_in_scene(route.path().pointAtPercent(0.5));
  }
  for (const Box& box : scene->boxes) {
    if (scene->subject(box) == subject) return click_in_scene({box.rect.center().x(), box.rect.top() + 9});
  }
  refuse("the graph does not show that");
}

void Driver::click_scope(const QString& title) {
  const std::shared_ptr<const Scene> scene = graph().scene();
  for (const Box& box : scene->boxes) {
    if (!scene->item(box) && box.title == title) return click_in_scene(box.rect.topLeft() + QPointF(20, 12));
  }
  refuse("the graph shows no scope " + title);
}

void Driver::click_row(const QString& table, int row) {
  auto& view = find<QTreeView>(table);
  const QModelIndex index = view.model()->index(row, 0);
  if (!index.isValid()) refuse(table + " has no such row");
  view.scrollTo(index);
  click(*view.viewport(), view.visualRect(index).center());
}

void Driver::click_point(const QString& chart, const Point& point) {
  QCoreApplication::processEvents();
  click(*find<Chart>(chart).canvas(), find<Chart>(chart).position_of(point));
}

void Driver::click_link(const QString& text) {
  auto& page = find<QTextBrowser>("Inspector");
  QTextCursor cursor;
  do {
    cursor = page.document()->find(text, cursor, QTextDocument::FindCaseSensitively);
    if (cursor.isNull()) refuse("the inspector has no link " + text);
  } while (!cursor.charFormat().isAnchor());
  cursor.setPosition(cursor.selectionStart() + 1);
  page.setTextCursor(cursor);
  click(*page.viewport(), page.cursorRect(cursor).center());
}

void Driver::answer(std::function<void()> step) { answers_.push_back(std::move(step)); }

void Driver::answer_with_button(const QString& text) {
  answer([this, text] { press(text); });
}

void Driver::answer_with_file(const std::string& path) {
  answer([this, path] {
    type("fileNameEdit", to_text(path));
    static_cast<QDialog*>(QApplication::activeModalWidget())->accept();
  });
}

void Driver::serve_dialog() {
  const QPointer<QDialog> dialog = qobject_cast<QDialog*>(QApplication::activeModalWidget());
  if (!dialog) return;
  const auto failure = error_of([&] {
    if (answers_.empty()) refuse("a dialog was not expected: " + dialog->windowTitle());
    const std::function<void()> step = std::move(answers_.front());
    answers_.pop_front();
    step();
  });
  if (!failure) return;
  dialog_failure_ = failure;
  if (dialog) dialog->reject();
}

void Driver::run(const QString& command) {
  trigger(command);
  settle();
}

void Driver::open(const std::string& path) {
  answer_with_file(path);
  if (workspace_.modified()) answer_with_button("Discard");
  run("Open");
}

void Driver::set_shapes(const std::map<std::string, std::string>& sizes) {
  answer([&] {
    for (const auto& [name, size] : sizes) type(to_text(name), to_text(size));
    press("Apply");
  });
  click(find<QPushButton>("Shapes"), {10, 10});
  settle();
}

void Driver::save_as(const QString& command, const std::string& path) {
  answer_with_file(path);
  run(command);
}

std::string Driver::text(const QString& name) {
  for (QWidget* widget : window_.findChildren<QWidget*>(name)) {
    if (!widget->isVisible()) continue;
    if (const auto* page = qobject_cast<QTextBrowser*>(widget)) return page->toPlainText().toStdString();
    if (const auto* code = dynamic_cast<CodeView*>(widget)) return code->text().toStdString();
    const auto* label = qobject_cast<QLabel*>(widget);
    if (!label) continue;
    if (label->textFormat() == Qt::PlainText) return label->text().toStdString();
    QTextDocument rich;
    rich.setHtml(label->text());
    return rich.toPlainText().toStdString();
  }
  return {};
}

std::vector<std::map<std::string, std::string>> Driver::rows(const QString& table) {
  const QAbstractItemModel& model = *find<QTreeView>(table).model();
  std::vector<std::map<std::string, std::string>> result(model.rowCount());
  for (int row = 0; row < model.rowCount(); ++row) {
    for (int column = 0; column < model.columnCount(); ++column) {
      result[row][model.headerData(column, Qt::Horizontal).toString().trimmed().toStdString()] =
          model.index(row, column).data().toString().toStdString();
    }
  }
  return result;
}

int Driver::row_of(const QString& table, const QString& first_cell) {
  const QAbstractItemModel& model = *find<QTreeView>(table).model();
  for (int row = 0; row < model.rowCount(); ++row) {
    if (model.index(row, 0).data() == first_cell) return row;
  }
  refuse(table + " has no row for " + first_cell);
}

void Driver::require_no_failure() {
  for (const Message& message : workspace_.log()) {
    if (message.tone == Tone::bad) refuse(message.text);
  }
}

void Driver::screenshot(const std::string& path, QWidget* part) {
  QTest::qWait(50);
  make_folders(parent_path(path));
  if (!(part ? part : &window_)->grab().save(to_text(path))) refuse("cannot write " + to_text(path));
}

}  // namespace weft::workbench
