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
