#include "widgets/page.h"

#include <QScrollBar>

#include "format.h"

namespace weft::workbench {
namespace {

QString coloured(const QString& text, Tone tone) {
  return QString("<span style='color:%1'>%2</span>")
      .arg(theme().tone(tone).name(), text.toHtmlEscaped().replace('\n', "<br>"));
}

}  // namespace

void Page::add(const QString& html) {
  if (std::exchange(in_facts_, false)) html_ += "</table>";
  html_ += html;
}

void Page::title(const QString& text, const QString& subtitle) {
  add("<p style='margin:0; font-size:large; font-weight:600'>" + text.toHtmlEscaped() + "</p>");
  add("<p style='margin:1px 0 6px 0'>" + coloured(subtitle, Tone::muted) + "</p>");
}

void Page::heading(const QString& text) {
  add("<p style='margin:12px 0 2px 0; font-weight:600'>" + text.toHtmlEscaped() + "</p>");
}

void Page::paragraph(const QString& text, Tone tone) {
  add("<p style='margin:3px 0'>" + coloured(text, tone) + "</p>");
}

void Page::explanation(const QString& text) {
  QString html;
  bool is_name = false;
  for (const QString& part : text.split('`')) {
    html += is_name ? "<i>" + coloured(short_name(part), Tone::muted) + "</i>" : coloured(part, Tone::normal);
    is_name = !is_name;
  }
  add("<p style='margin:3px 0'>" + html + "</p>");
}

void Page::fact(const QString& name, const QString& value, Tone tone) {
  if (value.isEmpty()) return;
  if (!std::exchange(in_facts_, true)) html_ += "<table width='100%' cellspacing='0' cellpadding='1'>";
  html_ += "<tr><td width='34%'>" + coloured(name, Tone::muted) + "</td><td width='66%'>" + coloured(value, tone) +
           "</td></tr>";
}

QString Page::anchor(Offer offer, const QString& style) {
  offers_.push_back(std::move(offer));
  return QString("<a href='%1' style='text-decoration:none; color:%2; %3'>%4</a>")
      .arg(QString::number(offers_.size() - 1), theme().accent.name(), style, offers_.back().text.toHtmlEscaped());
}

void Page::link(Offer offer, const QString& note) {
  add("<p style='margin:2px 0'>" + anchor(std::move(offer), "") + "&nbsp; " + coloured(note, Tone::muted) + "</p>");
}

void Page::buttons(std::vector<Offer> offers) {
  for (Offer& offer : offers) {
    add(QString("<table cellspacing='0' style='margin:3px 0'><tr><td bgcolor='%1' style='padding:4px 10px'>%2</td></tr>"
                "</table>")
            .arg(theme().tint(theme().accent, 0.16).name(), anchor(std::move(offer), "font-weight:600")));
  }
}

PageView::PageView(const QString& name) {
  setObjectName(name);
  setAccessibleName(name);
  setOpenLinks(false);
  setFrameShape(QFrame::NoFrame);
  setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
  setWordWrapMode(QTextOption::WrapAtWordBoundaryOrAnywhere);
  document()->setDocumentMargin(10);
  connect(this, &QTextBrowser::anchorClicked, this, [this](const QUrl& link) {
    // A copy, since the action may replace the page.
    const std::function<void()> action = page_.offers_.at(link.toString().toUInt()).action;
    action();
  });
}

void PageView::show_page(Page page, bool from_top) {
  page.add("");
  const bool same = page.html_ == page_.html_;
  page_ = std::move(page);
  if (same) return;
  const int position = from_top ? 0 : verticalScrollBar()->value();
  setHtml(page_.html_);
  verticalScrollBar()->setValue(position);
}

}  // namespace weft::workbench
