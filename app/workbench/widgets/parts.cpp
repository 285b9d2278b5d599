#include "widgets/parts.h"

#include <QDialog>
#include <QFileDialog>
#include <QFileInfo>
#include <QHelpEvent>
#include <QPainter>
#include <QSettings>
#include <QToolTip>

#include "format.h"

namespace weft::workbench {
namespace {

std::string run(QFileDialog& dialog) {
  if (dialog.exec() != QDialog::Accepted) return {};
  const QString path = dialog.selectedFiles().front();
  QSettings().setValue("folder", QFileInfo(path).absolutePath());
  return path.toStdString();
}

QString last_folder() { return QSettings().value("folder").toString(); }

}  // namespace

ElidedLabel::ElidedLabel() {
  setTextFormat(Qt::PlainText);
  setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
}

void ElidedLabel::set_tone(Tone tone) {
  tone_ = tone;
  update();
}

bool ElidedLabel::event(QEvent* event) {
  if (event->type() != QEvent::ToolTip) return QLabel::event(event);
  QToolTip::showText(static_cast<QHelpEvent*>(event)->globalPos(), tooltip_text(text()), this);
  return true;
}

void ElidedLabel::paintEvent(QPaintEvent*) {
  QPainter painter(this);
  painter.setPen(theme().tone(tone_));
  painter.drawText(contentsRect(), static_cast<int>(alignment()),
                   fontMetrics().elidedText(text().simplified(), Qt::ElideMiddle, contentsRect().width()));
}

QLabel* make_hint() {
  auto* hint = new QLabel;
  hint->setObjectName("hint");
  hint->setTextFormat(Qt::PlainText);
  hint->setAlignment(Qt::AlignCenter);
  hint->setWordWrap(true);
  hint->setMargin(16);
  hint->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Ignored);
  hint->setAutoFillBackground(true);
  hint->setBackgroundRole(QPalette::Base);
  hint->setForegroundRole(QPalette::PlaceholderText);
  return hint;
}

QPushButton* make_button(const QString& text, const QString& tooltip, std::function<void()> action) {
  auto* button = new QPushButton(text);
  button->setToolTip(tooltip_text(tooltip));
  button->setAutoDefault(false);
  QObject::connect(button, &QPushButton::clicked, button, std::move(action));
  return button;
}

QComboBox* make_choice(const QString& name, const QStringList& options, std::function<void(int)> action) {
  auto* box = new QComboBox;
  box->setObjectName(name);
  box->setAccessibleName(name);
  box->setToolTip(name);
  box->setSizeAdjustPolicy(QComboBox::AdjustToContents);
  box->setMaxVisibleItems(20);
  box->addItems(options);
  QObject::connect(box, &QComboBox::activated, box, std::move(action));
  return box;
}

void set_options(QComboBox& box, const QStringList& options, int current) {
  bool same = box.count() == options.size();
  for (int i = 0; same && i < box.count(); ++i) same = box.itemText(i) == options[i];
  if (!same) {
    box.clear();
    box.addItems(options);
  }
  if (box.currentIndex() != current) box.setCurrentIndex(current);
}

QVBoxLayout* column(std::initializer_list<QWidget*> widgets) {
  auto* layout = new QVBoxLayout;
  layout->setContentsMargins({});
  layout->setSpacing(0);
  for (QWidget* widget : widgets) layout->addWidget(widget);
  return layout;
}

QWidget* control_row(std::initializer_list<QWidget*> widgets) {
  auto* row = new QWidget;
  row->setSizePolicy(QSizePolicy::Preferred, QSizePolicy::Fixed);
  auto* layout = new QHBoxLayout(row);
  layout->setContentsMargins(6, 3, 6, 3);
  for (QWidget* widget : widgets) {
    widget ? layout->addWidget(widget, dynamic_cast<ElidedLabel*>(widget) ? 1 : 0) : layout->addStretch(1);
  }
  return row;
}

QWidget* headed(QWidget* controls, QWidget* content) {
  auto* whole = new QWidget;
  auto* layout = column({controls, content});
  layout->setStretch(1, 1);
  whole->setLayout(layout);
  return whole;
}

QSplitter* side_by_side(QWidget* left, QWidget* right, double share) {
  auto* splitter = new QSplitter;
  splitter->addWidget(left);
  splitter->addWidget(right);
  splitter->setSizes({static_cast<int>(1e4 * share), static_cast<int>(1e4 * (1 - share))});
  return splitter;
}

std::string ask_file_to_open(QWidget* parent, const QString& title, const QString& filter) {
  QFileDialog dialog(parent, title, last_folder(), filter + ";;All files (*)");
  dialog.setFileMode(QFileDialog::ExistingFile);
  return run(dialog);
}

std::string ask_folder(QWidget* parent, const QString& title) {
  QFileDialog dialog(parent, title, last_folder());
  dialog.setFileMode(QFileDialog::Directory);
  dialog.setOption(QFileDialog::ShowDirsOnly);
  return run(dialog);
}

std::string ask_file_to_save(QWidget* parent, const QString& title, const QString& suggestion,
                             const QStringList& filters) {
  const auto extension = [](const QString& filter) { return filter.section('*', -1).chopped(1); };
  QFileDialog dialog(parent, title, last_folder());
  dialog.setAcceptMode(QFileDialog::AcceptSave);
  dialog.setNameFilters(filters);
  dialog.setDefaultSuffix(extension(filters.front()));
  QObject::connect(&dialog, &QFileDialog::filterSelected,
                   [&](const QString& filter) { dialog.setDefaultSuffix(extension(filter)); });
  dialog.selectFile(suggestion + extension(filters.front()));
  std::string path = run(dialog);
  const auto fits = [&](const QString& filter) { return path.ends_with(extension(filter).toStdString()); };
  if (path.empty() || std::any_of(filters.begin(), filters.end(), fits)) return path;
  return path + extension(dialog.selectedNameFilter()).toStdString();
}

}  // namespace weft::workbench
