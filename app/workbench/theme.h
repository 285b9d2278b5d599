#pragma once

#include <QColor>
#include <QIcon>

namespace weft::workbench {

/// What a piece of text says about its subject.
enum class Tone : uint8_t { normal, muted, good, warning, bad };

/// Colours by meaning. The hues are Okabe and Ito's, which stay apart under colour blindness, and good and bad are blue
/// and vermilion rather than green and red.
struct Theme {
  bool dark = false;
  QColor window;
  QColor base;  ///< Behind tables, plots and the graph.
  QColor text;
  QColor muted;
  QColor line;
  QColor edge;
  QColor accent;
  QColor warning;
  QColor bad;

  QColor tone(Tone tone) const;
  /// One of seven hues: blue, orange, green, purple, sky blue, vermilion, yellow.
  QColor hue(size_t index) const;
  /// From grey at 0, through orange, to vermilion at 1.
  QColor heat(double share) const;
  /// A little of a colour on `base`, for `text` to be read on.
  QColor tint(const QColor& colour, double strength) const;
};

const Theme& light_theme();
/// The one in use.
const Theme& theme();
/// Restyles the whole application.
void use_theme(bool dark);

/// `resources/icons/NAME.svg`, which follows the theme's text colour.
QIcon icon(const QString& name);

}  // namespace weft::workbench
