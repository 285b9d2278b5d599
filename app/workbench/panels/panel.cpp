#include "panels/panel.h"

#include <QEvent>

#include "format.h"
#include "widgets/parts.h"

namespace weft::workbench {

Panel::Panel(Workspace& workspace, unsigned follows) : workspace_(workspace), hint_(make_hint()) {
  setLayout(column({hint_}));
  workspace.listen(this, follows | changed::model | changed::compilation, [this](unsigned parts) {
    pending_ |= parts;
    catch_up();
  });
}

void Panel::set_content(QWidget* content) {
  content_ = content;
  layout()->addWidget(content);
}

QString Panel::hint() const {
  if (!workspace_.obstacle().isEmpty()) return "The model is not compiled. The inspector says why.";
  if (!workspace_.compilation()) return "Compiling…";
  return workspace_.kernel() < 0 ? "This model needs no kernel." : "";
}

void Panel::enable_when_measurable(QWidget* widget) {
  workspace_.listen(widget, changed::activity,
                    [this, widget](unsigned) { widget->setEnabled(workspace_.can_measure()); });
}

QComboBox* Panel::make_input_choice() {
  QComboBox* box = make_choice("Inputs", {}, [](int) {});
  box->setMaximumWidth(260);
  const auto show = [this, box](unsigned) {
    QStringList options{"Random inputs", "From a folder…", "From an .npz file…"};
    if (!workspace_.data_path().empty()) options << to_text(workspace_.data_path()).section('/', -2);
    set_options(*box, options, workspace_.data_path().empty() ? 0 : 3);
  };
  connect(box, &QComboBox::activated, this, [this, show](int option) {
    show(0);
    if (option == 0) return workspace_.use_data("");
    if (option > 2) return;
    const std::string path = option == 1 ? ask_folder(this, "Folder of Inputs (input_N.pb or NAME.npy)")
                                         : ask_file_to_open(this, "Inputs", "NumPy archives (*.npz)");
    if (!path.empty()) workspace_.use_data(path);
  });
  workspace_.listen(box, changed::checks | changed::model, show);
  show(0);
  return box;
}

QString Panel::how_to_measure(const QString& advice) const {
  const std::string& obstacle = workspace_.device_obstacle();
  if (obstacle.empty()) return advice;
  return "Not measured: " + prose(obstacle) + ".\nFor a server's device, choose “Another machine…” as the target.";
}

bool Panel::event(QEvent* event) {
  if (event->type() == QEvent::PaletteChange) pending_ |= changed::results | changed::log;
  const bool handled = QWidget::event(event);
  if (event->type() == QEvent::Show || event->type() == QEvent::PaletteChange) catch_up();
  return handled;
}

void Panel::catch_up() {
  if (!isVisible() || pending_ == 0 || !workspace_.import()) return;
  hint_->setText(hint());
  const bool has_content = hint_->text().isEmpty();
  hint_->setVisible(!has_content);
  content_->setVisible(has_content);
  if (has_content) workspace_.attempt("update a panel", [this] { refresh(std::exchange(pending_, 0)); });
}

}  // namespace weft::workbench
