#include "diagram/paint.h"

#include <QBuffer>
#include <QPainter>
#include <QSvgGenerator>
#include <array>

#include "compiler/group_types.h"
#include "format.h"
#include "support/error.h"

namespace weft::workbench {
namespace {

constexpr double padding = Lettering::padding;
// The scales below which the details, the titles and the shapes go.
constexpr double scale_for_details = 0.5;
constexpr double scale_for_titles = 0.22;
constexpr double scale_for_shapes = 0.12;

void draw_text(QPainter& painter, const QRectF& rect, Qt::Alignment alignment, const QString& text, const QFont& font,
               const QColor& colour) {
  painter.setFont(font);
  painter.setPen(colour);
  painter.drawText(rect, static_cast<int>(alignment | Qt::AlignVCenter) | Qt::TextSingleLine | Qt::TextDontClip, text);
}

void draw_frame(QPainter& painter, const QRectF& rect, double radius, const QColor& fill, const QPen& pen) {
  painter.setBrush(fill);
  painter.setPen(pen);
  painter.drawRoundedRect(rect, radius, radius);
}

Mark together(Mark a, Mark b) { return a == Mark::none || a == b ? b : b == Mark::none ? a : Mark::changed; }

/// Points along `direction`, with its tip at `tip`.
void draw_triangle(QPainter& painter, QPointF tip, QPointF direction, const QColor& colour) {
  const QPointF across = direction.transposed() * 0.6;
  const QPointF corners[] = {tip, tip - direction + across, tip - direction - across};
  painter.setPen(Qt::NoPen);
  painter.setBrush(colour);
  painter.drawConvexPolygon(corners, 3);
}

}  // namespace

QColor family_colour(Family family, const Theme& colours) {
  switch (family) {
    case Family::product: return colours.hue(0);
    case Family::reduction: return colours.hue(1);
    case Family::elementwise: return colours.hue(2);
    case Family::unsupported: return colours.bad;
    case Family::movement: break;
  }
  return colours.edge;
}

QColor type_colour(compiler::GroupType type, const Theme& colours) {
  return std::array{colours.hue(1), colours.hue(2), colours.hue(3), colours.hue(0)}[static_cast<size_t>(type)];
}

QColor mark_colour(Mark mark, const Theme& colours) {
  return std::array{colours.edge, colours.hue(0), colours.hue(5), colours.hue(1)}[static_cast<size_t>(mark)];
}

ScenePainter::ScenePainter(std::shared_ptr<const Scene> scene, Shading shading, const Lettering& lettering,
                           const Theme& colours)
    : scene_(std::move(scene)), shading_(std::move(shading)), lettering_(lettering), colours_(colours) {
  for (const auto& group : shading_.groups) longest_time_ = std::max(longest_time_, group.microseconds);
  for (const Wire& wire : scene_->nesting->diagram.wires) {
    selected_wires_.push_back(shading_.selected.contains(wire.subject));
  }
  add_up();
}

void ScenePainter::add_up() {
  const Nesting& nesting = *scene_->nesting;
  totals_.resize(nesting.blocks.size());
  std::map<int, int> items_of_group;
  for (const Item& item : nesting.diagram.items) ++items_of_group[item.group];
  for (size_t id = totals_.size() - 1; id > 0; --id) {
    const Block& block = nesting.blocks[id];
    Total& total = totals_[id];
    if (block.item >= 0) {
      const Item& item = nesting.diagram.items[block.item];
      total.selected = shading_.selected.contains(item.subject);
      total.mark = item.mark;
      total.present = item.computes() && !item.absent;
      total.flagged = item.family == Family::unsupported;
      if (item.group >= 0 && item.group < std::ssize(shading_.groups)) {
        // A kernel's time cannot be shared out among its nodes, but for the colour of the modules that they lie in.
        total.weight = shading_.groups[item.group].microseconds / items_of_group[item.group];
        if (item.form != Item::Form::node) total.microseconds = shading_.groups[item.group].microseconds;
        total.flagged |= shading_.groups[item.group].flagged;
        total.type = shading_.groups[item.group].type;
      }
    }
    Total& parent = totals_[block.parent];
    parent = {
        parent.microseconds + total.microseconds, parent.selected || total.selected, parent.flagged || total.flagged,
        parent.present || total.present,          parent.weight + total.weight,      together(parent.mark, total.mark),
        std::max(parent.type, total.type)};
  }
  for (const Box& box : scene_->boxes) {
    if (!box.open) longest_time_ = std::max(longest_time_, totals_[box.block].weight);
  }
}

bool ScenePainter::is_selected(const Box& box) const {
  return box.chip >= 0 ? shading_.selected.contains(scene_->subject(box)) : !box.open && totals_[box.block].selected;
}

bool ScenePainter::is_absent(const Box& box) const {
  return scene_->nesting->blocks[box.block].size > 0 && !totals_[box.block].present;
}

QColor ScenePainter::colour_of(const Box& box) const {
  if (shading_.colouring == Colouring::by_change) return mark_colour(totals_[box.block].mark, colours_);
  const Item* item = scene_->item(box);
  if (!item && !box.open && shading_.colouring == Colouring::by_time && longest_time_ > 0) {
    return colours_.heat(totals_[box.block].weight / longest_time_);
  }
  if (!item && !box.open && shading_.colouring == Colouring::by_type && !shading_.groups.empty()) {
    return type_colour(totals_[box.block].type, colours_);
  }
  if (!item || !totals_[box.block].present) return colours_.edge;
  if (shading_.colouring == Colouring::by_operator || item->family == Family::unsupported) {
    return family_colour(box.chip < 0 ? item->family : item->chips[box.chip].family, colours_);
  }
  if (item->group < 0 || item->group >= std::ssize(shading_.groups)) return colours_.edge;
  const Shading::Group& group = shading_.groups[item->group];
  if (shading_.colouring == Colouring::by_group) return colours_.hue(item->group);
  if (shading_.colouring == Colouring::by_type) return type_colour(group.type, colours_);
  return colours_.heat(longest_time_ > 0 ? group.microseconds / longest_time_ : 0);
}

void ScenePainter::paint(QPainter& painter, const QRectF& area) const {
  const double scale = std::min(painter.transform().m11(), painter.transform().m22());
  if (scale < scale_for_shapes) return paint_outline(painter, area);
  painter.setRenderHint(QPainter::Antialiasing, scale >= scale_for_titles);
  const QRectF reach = area.adjusted(-8, -8, 8, 8);
  for (const Box& box : scene_->boxes) {
    if (!box.rect.intersects(reach)) continue;
    if (box.open) {
      paint_scope(painter, box, scale);
    } else if (box.chip < 0) {
      paint_box(painter, box, scale);
    } else if (scale >= scale_for_details) {
      paint_chip(painter, box);
    }
  }
  for (bool selected : {false, true}) {
    for (const Route& route : scene_->routes) {
      if (selected_wires_[route.wire] != selected || !route.bounds.intersects(area)) continue;
      if (!route.in_hull || scale >= scale_for_details) paint_route(painter, route, scale);
    }
  }
}

void ScenePainter::paint_outline(QPainter& painter, const QRectF& area) const {
  const QTransform transform = painter.transform();
  painter.save();
  painter.resetTransform();
  painter.setRenderHint(QPainter::Antialiasing, false);
  QRect last;
  for (const Box& box : scene_->boxes) {
    if (box.chip >= 0 || !box.rect.intersects(area)) continue;
    const QRectF exact = transform.mapRect(box.rect);
    const QRect rect(exact.topLeft().toPoint(), exact.size().toSize().expandedTo({1, 1}));
    if (!box.open && !is_selected(box) && last.contains(rect)) continue;
    if (!box.open) last = rect;
    const int depth = scene_->nesting->blocks[box.block].depth;
    painter.fillRect(rect, box.open           ? colours_.tint(colours_.text, depth % 2 ? 0.05 : 0.09)
                           : is_selected(box) ? colours_.text
                                              : colours_.tint(colour_of(box), 0.7));
  }
  std::vector<QLineF> lines;
  for (const Route& route : scene_->routes) {
    if (route.in_hull || route.bounds.height() * transform.m22() < 4 || !route.bounds.intersects(area)) continue;
    for (size_t i = 1; i < route.points.size(); ++i) {
      lines.push_back(transform.map(QLineF(route.points[i - 1], route.points[i])));
    }
  }
  painter.setPen(colours_.tint(colours_.edge, 0.6));
  painter.drawLines(lines.data(), static_cast<int>(lines.size()));
  painter.restore();
}

void ScenePainter::paint_scope(QPainter& painter, const Box& box, double scale) const {
  // Qt fills a shape far larger than the window slowly, so a scope is a plain rectangle.
  const int depth = scene_->nesting->blocks[box.block].depth;
  const bool smooth = painter.testRenderHint(QPainter::Antialiasing);
  painter.setRenderHint(QPainter::Antialiasing, false);
  painter.fillRect(box.rect, colours_.tint(colours_.text, depth % 2 ? 0.03 : 0.055));
  const bool region = scene_->nesting->blocks[box.block].region;
  painter.setPen(region ? QPen(colours_.hue(3), 1.5) : QPen(colours_.line, 0));
  painter.setBrush(Qt::NoBrush);
  painter.drawRect(box.rect);
  painter.setRenderHint(QPainter::Antialiasing, smooth);
  if (scale < scale_for_titles) return;
  const QRectF header(box.rect.topLeft(), QSizeF(box.rect.width(), Lettering::header));
  draw_triangle(painter, {header.left() + padding + 3, header.center().y() + 3}, {0, 6}, colours_.muted);
  const double microseconds = totals_[box.block].microseconds;
  draw_text(painter, header.adjusted(padding + 12, 0, 0, 0), Qt::AlignLeft,
            region && microseconds > 0 ? box.title + "  " + time_text(microseconds) : box.title, lettering_.title,
            region ? colours_.text : colours_.muted);
}

void ScenePainter::paint_box(QPainter& painter, const Box& box, double scale) const {
  const Item* item = scene_->item(box);
  const QColor colour = colour_of(box);
  const double radius = item && !item->computes() ? box.rect.height() / 2 : 6;
  QPen pen(colours_.tint(colour, 0.8), 1);
  if (is_absent(box)) pen.setStyle(Qt::DotLine);
  const Mark mark = totals_[box.block].mark;
  if (mark != Mark::none) pen = QPen(colour, 2, mark == Mark::removed ? Qt::DashLine : Qt::SolidLine);
  if (totals_[box.block].flagged) pen = QPen(colours_.bad, 2, Qt::DashLine);
  if (is_selected(box)) {
    const double margin = std::max(4.0, 2 / scale);
    draw_frame(painter, box.rect.adjusted(-margin, -margin, margin, margin), radius + margin,
               colours_.tint(colours_.accent, 0.3), Qt::NoPen);
    pen = QPen(totals_[box.block].flagged ? colours_.bad : colours_.accent, 2, pen.style());
  }
  if (scene_->nesting->blocks[box.block].repeats > 0) {
    for (double shift : {6, 3}) {
      draw_frame(painter, box.rect.translated(shift, shift), radius, colours_.base, colours_.tint(colour, 0.6));
    }
  }
  double strength = (item ? item->form != Item::Form::hull : shading_.colouring == Colouring::by_time) ? 0.2 : 0.11;
  if (shading_.colouring == Colouring::by_type) strength = 0.2;
  if (shading_.colouring == Colouring::by_change) strength = mark == Mark::none ? 0.06 : 0.3;
  if (!totals_[box.block].present) strength = 0;
  if (scale < scale_for_details || shading_.colouring == Colouring::by_time) strength *= 1.8;
  draw_frame(painter, box.rect, radius, colours_.tint(colour, strength), pen);
  if (scale >= scale_for_details) {
    paint_text(painter, box);
  } else if (scale >= scale_for_titles) {
    paint_large_title(painter, box, scale);
  }
}

void ScenePainter::paint_text(QPainter& painter, const Box& box) const {
  const Item* item = scene_->item(box);
  const QRectF inside = box.rect.adjusted(padding, 0, -padding, 0);
  const QRectF upper = inside.adjusted(0, 3, 0, -inside.height() / 2 + 1);
  const QRectF lower = inside.adjusted(0, inside.height() / 2, 0, -4);
  const auto title = [&](const QRectF& rect, Qt::Alignment alignment) {
    draw_text(painter, rect, alignment, box.title, lettering_.title, is_absent(box) ? colours_.muted : colours_.text);
  };
  const auto detail = [&](const QRectF& rect, Qt::Alignment alignment) {
    draw_text(painter, rect, alignment, box.detail, lettering_.small, colours_.muted);
  };
  const auto time = [&](const QRectF& rect) {
    const double microseconds = totals_[box.block].microseconds;
    if (microseconds > 0)
      draw_text(painter, rect, Qt::AlignRight, time_text(microseconds), lettering_.text, colours_.text);
  };
  if (!item) {
    draw_triangle(painter, {upper.left() + 7, upper.center().y()}, {6, 0}, colours_.muted);
    title(upper.adjusted(14, 0, 0, 0), Qt::AlignLeft);
    detail(lower, Qt::AlignLeft);
    return time(lower);
  }
  switch (item->form) {
    case Item::Form::stub:
      draw_text(painter, inside, Qt::AlignHCenter, box.title, lettering_.small, colours_.muted);
      break;
    case Item::Form::terminal:
      title(inside.adjusted(2, 0, 0, 0), Qt::AlignLeft);
      detail(inside.adjusted(0, 0, -2, 0), Qt::AlignRight);
      break;
    case Item::Form::node:
      title(upper, Qt::AlignHCenter);
      detail(lower, Qt::AlignHCenter);
      break;
    case Item::Form::kernel:
      title(upper, Qt::AlignLeft);
      detail(lower, Qt::AlignLeft);
      time(upper);
      break;
    case Item::Form::hull: {
      const QRectF header(inside.topLeft(), QSizeF(inside.width(), Lettering::header));
      title(header, Qt::AlignLeft);
      detail(header.adjusted(QFontMetricsF(lettering_.title).horizontalAdvance(box.title) + padding, 1, 0, 0),
             Qt::AlignLeft);
      time(header);
      break;
    }
  }
}

/// From afar a box shows its title alone, as large as it fits.
void ScenePainter::paint_large_title(QPainter& painter, const Box& box, double scale) const {
  QFont font = lettering_.text;
  font.setPixelSize(static_cast<int>(std::min(box.rect.height() * 0.6, 11 / scale)));
  const QString title = QFontMetricsF(font).elidedText(box.title, Qt::ElideMiddle, box.rect.width() - 6);
  draw_text(painter, box.rect, Qt::AlignHCenter, title, font, colours_.text);
}

/// The anchor is solid, an epilogue tinted, and a prologue hollow and dashed, so that roles need no colour.
void ScenePainter::paint_chip(QPainter& painter, const Box& box) const {
  const Role role = scene_->item(box)->chips[box.chip].role;
  const QColor colour = colour_of(box);
  if (is_selected(box)) draw_frame(painter, box.rect.adjusted(-3, -3, 3, 3), 7, colours_.base, {colours_.text, 1.5});
  const bool anchor = role == Role::anchor;
  const QColor fill = anchor ? colour : colours_.tint(colour, role == Role::epilogue ? 0.32 : 0);
  draw_frame(painter, box.rect, 4, fill, {colour, 1, role == Role::prologue ? Qt::DashLine : Qt::SolidLine});
  const QColor on_anchor = qGray(fill.rgb()) < 140 ? Qt::white : Qt::black;
  draw_text(painter, box.rect, Qt::AlignHCenter, box.title, anchor ? lettering_.title : lettering_.text,
            anchor ? on_anchor : colours_.text);
}

void ScenePainter::paint_route(QPainter& painter, const Route& route, double scale) const {
  const Stroke stroke = scene_->nesting->diagram.wires[route.wire].stroke;
  const bool selected = selected_wires_[route.wire];
  QPen pen(colours_.edge, scale < scale_for_details ? 0 : 1.2, Qt::SolidLine, Qt::FlatCap);
  if (stroke == Stroke::forcible) pen.setDashPattern({4, 2.5});
  if (stroke == Stroke::decided) pen = QPen(colours_.warning, 2.4, Qt::SolidLine, Qt::FlatCap);
  if (selected) {
    pen.setColor(colours_.accent);
    pen.setWidthF(std::max(2.6, 2 / scale));
  }
  painter.strokePath(route.path(), pen);
  if (!route.arrives || scale < scale_for_titles) return;
  const double length = pen.widthF() > 2 ? 8 : 6;
  draw_triangle(painter, route.points.back(), route.in_hull ? QPointF(length, 0) : QPointF(0, length), pen.color());
}

void ScenePainter::paint_all(QPaintDevice& device, double scale) const {
  const QRectF area({0, 0}, scene_->size);
  QPainter painter(&device);
  painter.scale(scale, scale);
  painter.fillRect(area.adjusted(0, 0, 1 / scale, 1 / scale), colours_.base);
  paint(painter, area);
}

std::string ScenePainter::svg() const {
  QBuffer bytes;
  QSvgGenerator generator;
  generator.setOutputDevice(&bytes);
  generator.setTitle("Graph");
  generator.setDescription("Drawn by Weft");
  generator.setResolution(96);
  generator.setSize(scene_->size.toSize());
  generator.setViewBox(QRectF({0, 0}, scene_->size));
  paint_all(generator, 1);
  return bytes.data().toStdString();
}

std::string ScenePainter::png() const {
  constexpr double longest_side = 32000;  // Qt paints on no larger image.
  constexpr double most_pixels = 64e6;
  const QSizeF size = scene_->size;
  const double scale = std::min({2.0, longest_side / std::max(size.width(), size.height()),
                                 std::sqrt(most_pixels / (size.width() * size.height()))});
  QImage image((size * scale).toSize().expandedTo({1, 1}), QImage::Format_RGB32);
  paint_all(image, scale);
  QBuffer bytes;
  if (!image.save(&bytes, "PNG")) fail(ErrorKind::failed, "cannot make a PNG of the graph: save it as SVG instead");
  return bytes.data().toStdString();
}

}  // namespace weft::workbench
