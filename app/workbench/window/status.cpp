#include "window/status.h"

#include <QEvent>
#include <QPainter>
#include <QProgressBar>
#include <QToolButton>

#include "format.h"
#include "links.h"
#include "widgets/parts.h"

namespace weft::workbench {
namespace {

QString figure(const QString& name, const QString& value, const QString& note = {}, Tone tone = Tone::normal) {
  return QString("<span style='color:%1'>%2 <b style='color:%3'>%4</b> %5</span>")
      .arg(theme().muted.name(), name, theme().tone(tone).name(), value, note);
}

QString separator() {
  return QString("<span style='color:%1'>&nbsp; &nbsp;|&nbsp; &nbsp;</span>").arg(theme().line.name());
}

QString time_figure(const Workspace& workspace) {
  if (const project::Run* run = workspace.current_run()) {
    QString shape = dimensions_text(*workspace.import(), /*as_timed=*/true);
    if (const int64_t context = workspace.document().settings.context; context > 0)
      shape += QString(" context=%1").arg(context);
    const QString tail = run->p99_us > 0 ? "(p99 " + time_text(run->p99_us) + ") " : "";
    return figure("Latency", time_text(run->median_us),
                  tail + (shape.isEmpty() ? "" : "at " + shape.left(80).toHtmlEscaped()));
  }
  const std::vector<project::Run>& runs = workspace.document().results.runs;
  if (runs.empty()) return figure("Latency", "not measured", {}, Tone::muted);
  return figure("Latency", "<s>" + time_text(runs.back().median_us) + "</s>", "out of date", Tone::muted);
}

QStringList figures(const Workspace& workspace) {
  const QString model = count_text(std::ssize(nodes(*workspace.import())), "node");
  if (const auto unsupported = std::ssize(workspace.import()->onnx.unsupported); unsupported > 0) {
    const auto faults = std::ranges::count_if(workspace.import()->onnx.unsupported, &onnx::Unsupported::fault);
    return {figure("", model),
            figure("", faults > 0 ? count_text(faults, "fault") : QString("%1 unsupported").arg(unsupported), {},
                   Tone::bad)};
  }
  if (!workspace.compilation()) return {figure("", model)};
  QStringList result{time_figure(workspace),
                     figure("", count_text(std::ssize(workspace.compilation()->kernel_of), "kernel"), "from " + model)};
  if (const auto check = workspace.verification()) {
    result << figure("Error", error_text(check->error()) + (check->passed() ? " ✓" : " ✗"), {},
                     check->passed() ? Tone::good : Tone::bad);
  } else {
    result << figure("Error", "not verified", {}, Tone::muted);
  }
  if (const project::Run* run = workspace.current_run()) {
    result << figure("Memory", bytes_text(static_cast<double>(run->memory_bytes)));
  }
  return result;
}

class Summary : public QLabel {
 public:
  explicit Summary(Workspace& workspace) : workspace_(workspace) {
    setObjectName("Summary");
    setTextFormat(Qt::RichText);
    setContentsMargins(8, 1, 8, 3);
    setSizePolicy(QSizePolicy::Expanding, QSizePolicy::Fixed);
    workspace.listen(this, changed::compilation | changed::model | changed::results | changed::checks,
                     [this](unsigned) { refresh(); });
  }

 private:
  void refresh() { setText(workspace_.import() ? figures(workspace_).join(separator()) : ""); }

  void changeEvent(QEvent* event) override {
    if (event->type() == QEvent::PaletteChange) refresh();
    QLabel::changeEvent(event);
  }

  Workspace& workspace_;
};

class Notice : public QWidget {
 public:
  explicit Notice(Workspace& workspace) {
    text_->setObjectName("Notice");
    text_->setTextFormat(Qt::PlainText);
    text_->setWordWrap(true);
    text_->setTextInteractionFlags(Qt::TextSelectableByMouse);
    text_->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Preferred);
    auto* close = new QToolButton;
    close->setIcon(icon("close"));
    close->setAutoRaise(true);
    close->setToolTip("Close this message. The log keeps it.");
    connect(close, &QToolButton::clicked, this, &QWidget::hide);
    auto* layout = new QHBoxLayout(this);
    layout->setContentsMargins(12, 3, 3, 3);
    layout->addWidget(text_, 1);
    layout->addWidget(close, 0, Qt::AlignTop);
    hide();
    workspace.listen(this, changed::log | changed::model | changed::activity, [this, &workspace](unsigned parts) {
      if ((parts & changed::model) || (workspace.busy() && workspace.activity().tuning)) hide();
      for (; seen_ < workspace.log().size(); ++seen_) {
        if (workspace.log()[seen_].prominent) show_message(workspace.log()[seen_]);
      }
    });
  }

 private:
  void show_message(const Message& message) {
    const QString start = message.text.section('\n', 0, 2).left(420);
    text_->setText(start == message.text ? start : start + " … (the log has all of it)");
    tone_ = message.tone;
    show();
    update();
  }

  void paintEvent(QPaintEvent*) override {
    const QColor colour = tone_ == Tone::normal ? theme().edge : theme().tone(tone_);
    QPainter painter(this);
    painter.fillRect(rect(), theme().tint(colour, 0.14));
    painter.fillRect(0, 0, 4, height(), colour);
  }

  QLabel* text_ = new QLabel;
  Tone tone_ = Tone::normal;
  size_t seen_ = 0;
};

/// `before_job` is how many messages there were when the latest job began.
QString activity_text(const Workspace& workspace, size_t before_job) {
  if (!workspace.busy()) {
    const std::vector<Message>& log = workspace.log();
    const bool outdated = log.empty() || (log.size() == before_job && log.back().tone == Tone::bad);
    return outdated ? "" : log.back().text.section(QChar::LineFeed, 0, 0);
  }
  const Activity& activity = workspace.activity();
  QStringList parts{activity.report.stage.empty() ? activity.title + "…" : to_text(activity.report.stage)};
  if (activity.candidates > 0 && !parts[0].contains("candidate")) parts << count_text(activity.candidates, "candidate");
  // A long job has many stages, and the bar and the time left are those of one.
  if (!parts[0].startsWith(activity.title)) parts.prepend(activity.title);
  if (activity.report.seconds_left >= 0) parts << "about " + duration_text(activity.report.seconds_left) + " left";
  return (workspace.paused() ? "Paused: " : "") + parts.join(" · ");
}

}  // namespace

QWidget* make_summary(Workspace& workspace) { return new Summary(workspace); }

QWidget* make_notice(Workspace& workspace) { return new Notice(workspace); }

QWidget* make_activity(Workspace& workspace) {
  auto* text = new ElidedLabel;
  text->setObjectName("Activity");
  auto* bar = new QProgressBar;
  bar->setFixedSize(180, 10);
  bar->setTextVisible(false);
  bar->hide();
  QWidget* row = control_row({bar, text});
  row->layout()->setContentsMargins(6, 0, 6, 0);
  const auto before_job = std::make_shared<size_t>();
  workspace.listen(row, changed::activity | changed::log | changed::results, [=, &workspace](unsigned) {
    if (workspace.busy() && bar->isHidden()) *before_job = workspace.log().size();
    constexpr int steps = 1000;
    const double fraction = workspace.activity().report.fraction;
    text->setText(activity_text(workspace, *before_job));
    text->set_tone(workspace.busy() ? Tone::normal : Tone::muted);
    bar->setVisible(workspace.busy());
    bar->setRange(0, fraction < 0 && workspace.busy() ? 0 : steps);
    bar->setValue(static_cast<int>(fraction * steps));
  });
  return row;
}

}  // namespace weft::workbench
