#pragma once

#include <QTextBrowser>

#include "theme.h"

namespace weft::workbench {

/// Something that the user can do, by a link, a button or a menu entry.
struct Offer {
  QString text;
  std::function<void()> action;
};

/// A page of prose, facts and links. Every string that it is given stays text.
class Page {
 public:
  void title(const QString& text, const QString& subtitle);
  void heading(const QString& text);
  void paragraph(const QString& text, Tone tone = Tone::normal);
  /// A paragraph of the compiler's, which has names between backquotes.
  void explanation(const QString& text);
  /// Nothing, if the value is empty.
  void fact(const QString& name, const QString& value, Tone tone = Tone::normal);
  void link(Offer offer, const QString& note = {});
  void buttons(std::vector<Offer> offers);

 private:
  friend class PageView;

  void add(const QString& html);
  QString anchor(Offer offer, const QString& style);

  QString html_;
  bool in_facts_ = false;
  std::vector<Offer> offers_;
};

class PageView : public QTextBrowser {
 public:
  explicit PageView(const QString& name);
  /// It stays scrolled as it is, unless `from_top`.
  void show_page(Page page, bool from_top);

 private:
  Page page_;
};

}  // namespace weft::workbench
