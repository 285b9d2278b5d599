#pragma once

#include <QFont>
#include <QPainterPath>
#include <map>
#include <memory>

#include "diagram/diagram.h"

namespace weft::workbench {

/// The scopes that the user opened or closed, by `Block::key`.
struct Openness {
  std::map<QString, bool> chosen;
  std::optional<bool> others;  ///< Absent: as `Block::open_at_first` says.

  bool is_open(const Block& block) const;
};

/// The type and the measures that laying out and painting agree on.
struct Lettering {
  explicit Lettering(const QFont& base);
  QFont title;
  QFont text;
  QFont small;

  static constexpr double header = 24;  ///< The height of a hull's or an open scope's title.
  static constexpr double padding = 10;
  static constexpr double time_width = 62;
};

/// A block or a chip, in its place.
struct Box {
  QRectF rect;
  int block = 0;
  int chip = -1;
  bool open = false;
  QString title;  ///< Elided to fit.
  QString detail;
};

/// An edge, or the part of one that lies in one scope.
struct Route {
  std::vector<QPointF> points;
  QRectF bounds;
  int wire = 0;
  bool arrives = false;  ///< It ends at a box, and not at an open scope's border.
  bool in_hull = false;  ///< It runs from left to right.

  QPainterPath path() const;
};

/// A nesting, laid out.
struct Scene {
  std::shared_ptr<const Nesting> nesting;
  QSizeF size;
  std::vector<Box> boxes;  ///< Each before those that lie on it.
  std::vector<Route> routes;

  /// Null for a scope.
  const Item* item(const Box& box) const;
  /// None for a scope.
  Subject subject(const Box& box) const;
  /// The topmost.
  const Box* box_at(QPointF point) const;
  /// The nearest within reach.
  const Route* route_at(QPointF point, double reach) const;
};

/// Safe on any thread.
Scene lay_out(std::shared_ptr<const Nesting> nesting, const Openness& openness, const Lettering& lettering);

}  // namespace weft::workbench
