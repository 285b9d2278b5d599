#include "theme.h"

#include <QApplication>
#include <QIconEngine>
#include <QPainter>
#include <QProxyStyle>
#include <QStyleOption>
#include <QSvgRenderer>
#include <QToolTip>
#include <array>

#include "support/embedded.h"
#include "support/error.h"

namespace weft {
std::span<const EmbeddedFile> icon_files();
}

namespace weft::workbench {
namespace {

bool is_dark = false;

const Theme& dark_theme() {
  static const Theme dark{.dark = true,
                          .window = 0x2a2d32,
                          .base = 0x1c1e22,
                          .text = 0xe4e6ea,
                          .muted = 0x9ea5b0,
                          .line = 0x42464e,
                          .edge = 0x8a919c,
                          .accent = 0x56b4e9,
                          .warning = 0xe6b13d,
                          .bad = 0xff8a50};
  return dark;
}

QColor mix(const QColor& from, const QColor& to, double share) {
  const auto channel = [&](int a, int b) { return qRound(a + (b - a) * share); };
  return {channel(from.red(), to.red()), channel(from.green(), to.green()), channel(from.blue(), to.blue())};
}

QPalette palette_of(const Theme& colours) {
  QPalette palette(colours.dark ? colours.window.lighter(125) : colours.window, colours.window);
  palette.setColor(QPalette::Base, colours.base);
  palette.setColor(QPalette::AlternateBase, colours.tint(colours.text, 0.03));
  palette.setColor(QPalette::ToolTipBase, colours.base);
  palette.setColor(QPalette::Highlight, colours.tint(colours.accent, colours.dark ? 0.36 : 0.24));
  palette.setColor(QPalette::Link, colours.accent);
  palette.setColor(QPalette::PlaceholderText, colours.muted);
  palette.setColor(QPalette::Mid, colours.line);
  for (auto role :
       {QPalette::WindowText, QPalette::Text, QPalette::ButtonText, QPalette::ToolTipText, QPalette::HighlightedText}) {
    palette.setColor(role, colours.text);
    palette.setColor(QPalette::Disabled, role, mix(colours.window, colours.text, 0.38));
  }
  palette.setColor(QPalette::Disabled, QPalette::Light, colours.window);
  return palette;
}

/// Draws at the size and in the colour of the moment, so that it is crisp at any scale and in either theme.
class TintedIcon : public QIconEngine {
 public:
  explicit TintedIcon(QByteArray source) : source_(std::move(source)) {}

  void paint(QPainter* painter, const QRect& rect, QIcon::Mode mode, QIcon::State) override {
    const QColor colour = mode == QIcon::Disabled ? mix(theme().window, theme().text, 0.3) : theme().text;
    QSvgRenderer(QByteArray(source_).replace("currentColor", colour.name().toLatin1())).render(painter, rect);
  }

  QPixmap pixmap(const QSize& size, QIcon::Mode mode, QIcon::State state) override {
    QPixmap result(size);
    result.fill(Qt::transparent);
    QPainter painter(&result);
    paint(&painter, result.rect(), mode, state);
    return result;
  }

  QIconEngine* clone() const override { return new TintedIcon(source_); }

 private:
  QByteArray source_;
};

/// Fusion, which outlines a check box in a shade of the window's colour, and so hides it on a dark one.
class Style : public QProxyStyle {
 public:
  Style() : QProxyStyle("fusion") {}

  void drawPrimitive(PrimitiveElement element, const QStyleOption* option, QPainter* painter,
                     const QWidget* widget) const override {
    QProxyStyle::drawPrimitive(element, option, painter, widget);
    if (element != PE_IndicatorCheckBox || !theme().dark) return;
    painter->save();
    painter->setPen(theme().muted);
    painter->setBrush(Qt::NoBrush);
    painter->drawRect(option->rect.adjusted(0, 0, -1, -1));
    painter->restore();
  }
};

}  // namespace

QColor Theme::tone(Tone tone) const { return std::array{text, muted, accent, warning, bad}[static_cast<size_t>(tone)]; }

QColor Theme::hue(size_t index) const {
  static constexpr std::array<QRgb, 7> hues{0x0072b2, 0xe69f00, 0x009e73, 0xcc79a7, 0x56b4e9, 0xd55e00, 0xc7b91f};
  const QColor colour(hues[index % hues.size()]);
  return dark && index % hues.size() == 0 ? QColor(0x2f8fd6) : colour;
}

QColor Theme::heat(double share) const {
  return share < 0.5 ? mix(edge, hue(1), 2 * share) : mix(hue(1), hue(5), std::min(2 * share - 1, 1.0));
}

QColor Theme::tint(const QColor& colour, double strength) const { return mix(base, colour, strength); }

const Theme& light_theme() {
  static const Theme light{.window = 0xf2f3f5,
                           .base = 0xffffff,
                           .text = 0x1d2127,
                           .muted = 0x626a76,
                           .line = 0xd3d7dd,
                           .edge = 0x7d8590,
                           .accent = 0x0067a3,
                           .warning = 0x9a6700,
                           .bad = 0xbf4b00};
  return light;
}

const Theme& theme() { return is_dark ? dark_theme() : light_theme(); }

void use_theme(bool dark) {
  is_dark = dark;
  // The platform's own style may ignore the palette.
  if (dynamic_cast<Style*>(QApplication::style()) == nullptr) QApplication::setStyle(new Style);
  const QPalette palette = palette_of(theme());
  QApplication::setPalette(palette);
  QToolTip::setPalette(palette);
}

QIcon icon(const QString& name) {
  const std::string file_name = name.toStdString() + ".svg";
  for (const EmbeddedFile& file : icon_files()) {
    if (file.name == file_name) return QIcon(new TintedIcon(QByteArray::fromStdString(std::string(file.content))));
  }
  fail(ErrorKind::internal, "there is no icon {}", file_name);
}

}  // namespace weft::workbench
