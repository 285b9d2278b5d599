#include "window/start_page.h"

#include <QFileInfo>
#include <QPainter>
#include <QSettings>

#include "format.h"
#include "project/samples.h"
#include "widgets/parts.h"
#include "window/recovery.h"

namespace weft::workbench {
namespace {

constexpr int most_recent_files = 6;

/// A wide button with a title and a line under it.
class Card : public QPushButton {
 public:
  Card(const QString& title, QString detail, std::function<void()> action) : title_(title), detail_(std::move(detail)) {
    setText(label_text(title));
    setToolTip(tooltip_text(detail_));
    setAttribute(Qt::WA_Hover);
    setAutoDefault(true);  // Enter presses it.
    setCursor(Qt::PointingHandCursor);
    setFixedHeight(2 * fontMetrics().height() + 22);
    setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
    connect(this, &QPushButton::clicked, this, std::move(action));
  }

 private:
  void paintEvent(QPaintEvent*) override {
    QPainter painter(this);
    painter.setRenderHint(QPainter::Antialiasing);
    const bool lit = underMouse() || hasFocus();
    painter.setPen(lit ? theme().accent : theme().line);
    painter.setBrush(theme().tint(theme().accent, underMouse() ? 0.08 : 0));
    painter.drawRoundedRect(QRectF(rect()).adjusted(0.5, 0.5, -0.5, -0.5), 6, 6);
    const QRect inside = rect().adjusted(14, 9, -14, -9);
    painter.setPen(theme().muted);
    painter.drawText(inside, Qt::AlignBottom, fontMetrics().elidedText(detail_, Qt::ElideMiddle, inside.width()));
    QFont bold = font();
    bold.setBold(true);
    painter.setFont(bold);
    painter.setPen(theme().accent);
    painter.drawText(inside, Qt::AlignTop, QFontMetrics(bold).elidedText(title_, Qt::ElideMiddle, inside.width()));
  }

  QString title_;
  QString detail_;
};

QLabel* make_heading(const QString& text, double scale) {
  auto* label = new QLabel(text);
  QFont font = label->font();
  font.setPointSizeF(font.pointSizeF() * scale);
  font.setBold(true);
  label->setFont(font);
  return label;
}

QLayout* make_banner() {
  auto* logo = new QLabel;
  logo->setPixmap(icon("weft").pixmap(QSize(60, 60), logo->devicePixelRatioF()));
  auto* line = new QLabel("Turn an ONNX model into a fast native library, and see every decision on the way.");
  line->setForegroundRole(QPalette::PlaceholderText);
  auto* row = new QHBoxLayout;
  row->setSpacing(16);
  row->addWidget(logo);
  row->addLayout(column({make_heading("Weft", 2.4), line}), 1);
  return row;
}

}  // namespace

StartPage::StartPage(Commands commands) : commands_(std::move(commands)) {
  setWidgetResizable(true);
  setFrameShape(QFrame::NoFrame);
}

void StartPage::showEvent(QShowEvent* event) {
  QScrollArea::showEvent(event);
  fill();
}

void StartPage::fill() {
  auto* content = new QWidget;
  content->setFixedWidth(760);
  auto* layout = new QVBoxLayout(content);
  const auto section = [&](const QString& title) {
    layout->addSpacing(12);
    layout->addWidget(make_heading(title, 1.1));
  };
  layout->addStretch(2);
  layout->addLayout(make_banner());
  layout->addSpacing(16);
  layout->addWidget(new Card("Open a model or a project…",
                             "An .onnx or a .weftproj file. You can also drop one on this window.", commands_.browse));

  const std::vector<Recovery::Draft> drafts = Recovery::drafts();
  if (!drafts.empty()) section("Unsaved work from a workbench that did not close");
  for (const Recovery::Draft& draft : drafts) {
    auto* row = new QHBoxLayout;
    row->addWidget(new Card("Recover " + QFileInfo(draft.title).fileName(), draft.time + " · " + draft.title,
                            [this, draft] { commands_.open(draft.origin); }),
                   1);
    row->addWidget(make_button("Discard", "Delete this unsaved work", [this, draft] {
      Recovery::discard(draft.origin.source);
      QTimer::singleShot(0, this, [this] { fill(); });
    }));
    layout->addLayout(row);
  }

  section("Samples");
  for (const project::Sample& sample : project::samples()) {
    layout->addWidget(new Card(to_text(sample.name), to_text(sample.description),
                               [this, name = sample.name] { commands_.open_sample(name); }));
  }

  const QStringList recent = recent_files();
  if (!recent.isEmpty()) section("Recent");
  auto* grid = new QGridLayout;
  layout->addLayout(grid);
  for (int i = 0; i < recent.size(); ++i) {
    const QFileInfo file(recent[i]);
    const auto open = [this, path = recent[i].toStdString()] { commands_.open({path}); };
    grid->addWidget(new Card(file.fileName(), file.path(), open), i / 2, i % 2);
  }
  layout->addStretch(3);

  auto* page = new QWidget;
  (new QHBoxLayout(page))->addWidget(content);
  setWidget(page);
}

QStringList recent_files() { return QSettings().value("recent").toStringList(); }

void remember_file(const std::string& path) {
  QStringList files = recent_files();
  files.removeAll(to_text(path));
  files.prepend(to_text(path));
  QSettings().setValue("recent", files.mid(0, most_recent_files));
}

}  // namespace weft::workbench
