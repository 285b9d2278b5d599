#include <QApplication>
#include <QCommandLineParser>

#include "window/dialogs.h"
#include "window/main_window.h"

using namespace weft::workbench;

namespace {

/// Turns whatever a click throws into a message, where Qt would end the program with the work unsaved.
class Application : public QApplication {
 public:
  using QApplication::QApplication;

  bool notify(QObject* receiver, QEvent* event) override {
    bool handled = false;
    const auto deliver = [&] { handled = QApplication::notify(receiver, event); };
    workspace && event->isInputEvent() ? void(workspace->attempt("do that", deliver)) : deliver();
    return handled;
  }

  Workspace* workspace = nullptr;
};

}  // namespace

int main(int argc, char** argv) {
  Application application(argc, argv);
  set_up_application();

  QCommandLineParser parser;
  parser.setApplicationDescription("Weft's workbench: understand, steer and trust the compilation of an ONNX model.");
  parser.addHelpOption();
  parser.addVersionOption();
  parser.addPositionalArgument("source", "A model (.onnx) or a project (.weftproj).", "[source]");
  parser.addOption({"sample", "Open a built-in sample.", "name"});
  parser.process(application);
  const QStringList sources = parser.positionalArguments();
  if (sources.size() + parser.isSet("sample") > 1) parser.showHelp(2);

  Workspace workspace(stored_environment());
  MainWindow window(workspace);
  window.show();
  if (parser.isSet("sample")) window.open_sample(parser.value("sample").toStdString());
  if (!sources.isEmpty()) window.open({sources.front().toStdString()});
  application.workspace = &workspace;
  const int status = QApplication::exec();
  application.workspace = nullptr;
  return status;
}
