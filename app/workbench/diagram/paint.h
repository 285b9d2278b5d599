#pragma once

#include <set>

#include "diagram/scene.h"
#include "theme.h"

class QPaintDevice;
class QPainter;

namespace weft::compiler {
enum class GroupType : uint8_t;
}  // namespace weft::compiler

namespace weft::workbench {

enum class Colouring : uint8_t { by_operator, by_group, by_time, by_type, by_change };

/// What changes in a picture without moving anything.
struct Shading {
  struct Group {
    double microseconds = 0;  ///< 0 if it is not measured.
    bool flagged = false;     ///< Its results diverge.
    compiler::GroupType type{};
  };

  Colouring colouring = Colouring::by_operator;
  std::vector<Group> groups;
  std::set<Subject> selected;
};

QColor family_colour(Family family, const Theme& colours);
QColor type_colour(compiler::GroupType type, const Theme& colours);
QColor mark_colour(Mark mark, const Theme& colours);

/// Paints scenes, with less detail the smaller they are drawn.
class ScenePainter {
 public:
  ScenePainter(std::shared_ptr<const Scene> scene, Shading shading, const Lettering& lettering, const Theme& colours);

  /// Paints what meets `area`, in the scene's coordinates.
  void paint(QPainter& painter, const QRectF& area) const;
  /// As from very far: plain rectangles and lines.
  void paint_outline(QPainter& painter, const QRectF& area) const;
  bool is_selected(const Box& box) const;
  QColor colour_of(const Box& box) const;

  /// The whole scene, as the bytes of a file.
  std::string svg() const;
  std::string png() const;

 private:
  /// What a block's items add up to.
  struct Total {
    double microseconds = 0;
    bool selected = false;
    bool flagged = false;
    bool present = false;
    double weight = 0;  ///< Microseconds, with a kernel's shared evenly among its nodes.
    Mark mark = Mark::none;
    compiler::GroupType type{};  ///< The narrowest.
  };

  void add_up();
  void paint_all(QPaintDevice& device, double scale) const;
  bool is_absent(const Box& box) const;
  void paint_scope(QPainter& painter, const Box& box, double scale) const;
  void paint_box(QPainter& painter, const Box& box, double scale) const;
  void paint_chip(QPainter& painter, const Box& box) const;
  void paint_text(QPainter& painter, const Box& box) const;
  void paint_large_title(QPainter& painter, const Box& box, double scale) const;
  void paint_route(QPainter& painter, const Route& route, double scale) const;

  std::shared_ptr<const Scene> scene_;
  Shading shading_;
  Lettering lettering_;
  Theme colours_;
  std::vector<Total> totals_;
  std::vector<bool> selected_wires_;
  double longest_time_ = 0;
};

}  // namespace weft::workbench
