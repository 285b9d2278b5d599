#include "diagram/scene.h"

#include <QFontMetricsF>
#include <QHash>
#include <QPolygonF>
#include <set>

#include "diagram/layered.h"
#include "format.h"

namespace weft::workbench {
namespace {

constexpr double padding = Lettering::padding;
constexpr double widest_text = 260;

/// Measures and elides, once for each distinct text.
class Ruler {
 public:
  explicit Ruler(const QFont& font) : metrics_(font) {}

  double fit(QString& text) {
    auto& [elided, width] = known_[text];
    if (width == 0) {
      elided = metrics_.elidedText(text.simplified(), Qt::ElideMiddle, widest_text);
      width = std::ceil(metrics_.horizontalAdvance(elided));
    }
    text = elided;
    return width;
  }

 private:
  QFontMetricsF metrics_;
  QHash<QString, std::pair<QString, double>> known_;
};

/// A block, laid out about its own corner.
struct Fragment {
  Box box;
  std::vector<Box> chips;
  std::vector<Route> routes;
  std::map<int, double> entries;  ///< Where each wire crosses the top, from the centre.
  std::map<int, double> exits;
};

/// The edges that an open block draws, between its children and its border.
struct Wiring {
  static constexpr int border = -1;
  std::set<std::tuple<int, int, int>> edges;  ///< From, to and wire.
};

std::optional<double> port(const std::map<int, double>& ports, int wire) {
  const auto found = ports.find(wire);
  return found == ports.end() ? std::nullopt : std::optional(found->second);
}

class Placer {
 public:
  Placer(const Nesting& nesting, const Openness& openness, const Lettering& lettering)
      : diagram_(nesting.diagram),
        blocks_(nesting.blocks),
        fragments_(blocks_.size()),
        wiring_(blocks_.size()),
        title_(lettering.title),
        text_(lettering.text),
        small_(lettering.small) {
    std::vector<int> visible;
    for (int id = 0; id < static_cast<int>(blocks_.size()); ++id) {
      const Block& block = blocks_[id];
      if (id > 0 && !is_open(block.parent)) continue;
      fragments_[id].box = {.block = id, .open = id == 0 || (block.item < 0 && openness.is_open(block))};
      visible.push_back(id);
    }
    for (const Link& link : diagram_.links) connect(nesting.block_of[link.from], nesting.block_of[link.to], link.wire);
    std::for_each(visible.rbegin(), visible.rend(), [&](int id) { place(blocks_[id], fragments_[id]); });
  }

  void collect(Scene& scene, int id, QPointF origin) {
    Fragment& fragment = fragments_[id];
    fragment.box.rect.translate(origin);
    origin = fragment.box.rect.topLeft();
    if (id == 0) {
      scene.size = fragment.box.rect.size();
    } else {
      scene.boxes.push_back(fragment.box);
    }
    for (Box& chip : fragment.chips) {
      chip.rect.translate(origin);
      scene.boxes.push_back(std::move(chip));
    }
    for (Route& route : fragment.routes) {
      for (QPointF& point : route.points) point += origin;
      route.bounds =
          QPolygonF(QList<QPointF>(route.points.begin(), route.points.end())).boundingRect().adjusted(-5, -5, 5, 5);
      scene.routes.push_back(std::move(route));
    }
    if (!is_open(id)) return;
    for (int child : blocks_[id].children) collect(scene, child, origin);
  }

 private:
  bool is_open(int id) const { return fragments_[id].box.open; }

  /// Climbs from both ends of a link to the block that holds both, and gives each open block on the way its share.
  void connect(int from, int to, int wire) {
    const auto add = [&](int parent, int source, int target) {
      if (is_open(parent)) wiring_[parent].edges.emplace(source, target, wire);
    };
    while (blocks_[from].parent != blocks_[to].parent) {
      if (blocks_[from].depth >= blocks_[to].depth) {
        add(blocks_[from].parent, from, Wiring::border);
        from = blocks_[from].parent;
      } else {
        add(blocks_[to].parent, Wiring::border, to);
        to = blocks_[to].parent;
      }
    }
    add(blocks_[from].parent, from, to);
  }

  void place(const Block& block, Fragment& fragment) {
    Box& box = fragment.box;
    if (box.open) {
      place_open_scope(block, fragment);
    } else if (block.item >= 0) {
      place_item(diagram_.items[block.item], fragment);
    } else {
      box.title = block.title;
      box.detail = count_text(block.size, diagram_.unit);
      if (block.repeats > 0) box.detail = QString("%1 more of the same · %2").arg(block.repeats).arg(box.detail);
      const double width = std::max(title_.fit(box.title) + 14, small_.fit(box.detail) + Lettering::time_width);
      box.rect.setSize({width + 2 * padding, 44});
    }
  }

  void place_item(const Item& item, Fragment& fragment) {
    Box& box = fragment.box;
    box.title = item.title;
    box.detail = item.detail;
    const double detail = small_.fit(box.detail);
    const double title = item.form == Item::Form::stub ? small_.fit(box.title) : title_.fit(box.title);
    switch (item.form) {
      case Item::Form::stub: box.rect.setSize({title + 2 * padding, 18}); break;
      case Item::Form::terminal: box.rect.setSize({title + detail + 3 * padding + 4, 26}); break;
      case Item::Form::node: box.rect.setSize({std::max({title, detail, 44.0}) + 2 * padding, 38}); break;
      case Item::Form::kernel:
        box.rect.setSize({std::max(title + Lettering::time_width, detail) + 2 * padding, 44});
        break;
      case Item::Form::hull: place_hull(item, title + detail + padding + Lettering::time_width, fragment); break;
    }
  }

  /// The chips are drawn from top to bottom like all else, and then mirrored in the diagonal.
  void place_hull(const Item& item, double header_width, Fragment& fragment) {
    std::vector<layered::Node> nodes;
    for (const Chip& chip : item.chips) {
      Box box{.block = fragment.box.block, .chip = static_cast<int>(nodes.size()), .title = chip.title};
      nodes.push_back({{22, (chip.role == Role::anchor ? title_ : text_).fit(box.title) + 16}});
      fragment.chips.push_back(std::move(box));
    }
    std::vector<layered::Edge> edges;
    for (const Link& link : item.chip_links) edges.push_back({link.from, link.to, link.wire});
    layered::Drawing drawing = layered::draw(nodes, edges, {.nodes = 6, .edges = 6, .layers = 18});
    const QSizeF size = drawing.size.transposed();
    const double width = std::max(header_width, size.width());
    const QPointF origin(padding + (width - size.width()) / 2, Lettering::header + 1);
    for (size_t chip = 0; chip < nodes.size(); ++chip) {
      const QRectF& rect = drawing.nodes[chip];
      fragment.chips[chip].rect = {rect.topLeft().transposed() + origin, rect.size().transposed()};
    }
    for (size_t edge = 0; edge < edges.size(); ++edge) {
      for (QPointF& point : drawing.routes[edge]) point = point.transposed() + origin;
      fragment.routes.push_back({std::move(drawing.routes[edge]), {}, edges[edge].wire, true, true});
    }
    fragment.box.rect.setSize({width + 2 * padding, origin.y() + size.height() + 8});
  }

  void place_open_scope(const Block& block, Fragment& fragment) {
    const auto& wiring = wiring_[fragment.box.block].edges;
    std::vector<layered::Node> nodes;
    std::map<int, int> entries;
    std::map<int, int> exits;
    const auto pin = [&](std::map<int, int>& pins, int wire, layered::Pin side) {
      if (pins.try_emplace(wire, static_cast<int>(nodes.size())).second) nodes.push_back({{0, 0}, side});
      return pins[wire];
    };
    for (const auto& [from, to, wire] : wiring) {
      if (from == Wiring::border) pin(entries, wire, layered::Pin::top);
    }
    // Siblings have consecutive numbers.
    const int shift = static_cast<int>(nodes.size()) - (block.children.empty() ? 0 : block.children.front());
    for (int child : block.children) nodes.push_back({fragments_[child].box.rect.size()});

    std::vector<layered::Edge> edges;
    std::vector<Route>& routes = fragment.routes;
    for (const auto& [from, to, wire] : wiring) {
      layered::Edge edge{from == Wiring::border ? entries[wire] : from + shift,
                         to == Wiring::border ? pin(exits, wire, layered::Pin::bottom) : to + shift, wire};
      if (from != Wiring::border) edge.from_port = port(fragments_[from].exits, wire);
      if (to != Wiring::border) edge.to_port = port(fragments_[to].entries, wire);
      edges.push_back(edge);
      routes.push_back({.wire = wire, .arrives = to != Wiring::border && !is_open(to)});
    }
    layered::Drawing drawing = layered::draw(nodes, edges);

    // The title must end before the first edge comes in.
    fragment.box.title = block.title;
    const double title_end =
        title_.fit(fragment.box.title) + 3 * padding + 4 + (block.region ? Lettering::time_width : 0);
    QPointF origin(1.5 * padding, Lettering::header + (entries.empty() ? 4 : -6));
    for (const auto& [wire, node] : entries) origin.rx() = std::max(origin.x(), title_end - drawing.nodes[node].x());
    const QSizeF size(std::max(title_end, origin.x() + drawing.size.width() + 1.5 * padding),
                      origin.y() + drawing.size.height() + (exits.empty() ? padding : 0));
    fragment.box.rect.setSize(size);
    for (int child : block.children) fragments_[child].box.rect = drawing.nodes[child + shift].translated(origin);
    for (size_t edge = 0; edge < edges.size(); ++edge) {
      auto& points = routes[edge].points = std::move(drawing.routes[edge]);
      for (QPointF& point : points) point += origin;
      if (nodes[edges[edge].from].pin == layered::Pin::top) {
        points.insert(points.begin(), {points.front().x(), 0});
        fragment.entries[edges[edge].wire] = points.front().x() - size.width() / 2;
      }
      if (nodes[edges[edge].to].pin == layered::Pin::bottom) {
        fragment.exits[edges[edge].wire] = points.back().x() - size.width() / 2;
      }
    }
  }

  const Diagram& diagram_;
  const std::vector<Block>& blocks_;
  std::vector<Fragment> fragments_;
  std::vector<Wiring> wiring_;
  Ruler title_;
  Ruler text_;
  Ruler small_;
};

double distance_to_segment(QPointF point, QPointF start, QPointF end) {
  const QPointF along = end - start;
  const double length = QPointF::dotProduct(along, along);
  const double share = length > 0 ? std::clamp(QPointF::dotProduct(point - start, along) / length, 0.0, 1.0) : 0;
  return QLineF(point, start + share * along).length();
}

}  // namespace

bool Openness::is_open(const Block& block) const {
  const auto found = chosen.find(block.key);
  return found != chosen.end() ? found->second : others.value_or(block.open_at_first);
}

Lettering::Lettering(const QFont& base) : title(base), text(base), small(base) {
  // Hinted text does not scale with the boxes around it.
  for (QFont* font : {&title, &text, &small}) {
    font->setHintingPreference(QFont::PreferVerticalHinting);
    font->setPixelSize(font == &small ? 10 : 12);
  }
  title.setBold(true);
}

QPainterPath Route::path() const {
  QPainterPath result(points.front());
  for (size_t i = 1; i < points.size(); ++i) {
    const QPointF step = points[i] - points[i - 1];
    const QPointF tangent = in_hull ? QPointF(step.x() * 0.6, 0) : QPointF(0, step.y() * 0.6);
    if (std::abs(in_hull ? step.y() : step.x()) < 0.01) {
      result.lineTo(points[i]);
    } else {
      result.cubicTo(points[i - 1] + tangent, points[i] - tangent, points[i]);
    }
  }
  return result;
}

const Item* Scene::item(const Box& box) const {
  const int item = nesting->blocks[box.block].item;
  return item < 0 ? nullptr : &nesting->diagram.items[item];
}

Subject Scene::subject(const Box& box) const {
  const Item* found = item(box);
  if (!found) return {};
  return box.chip < 0 ? found->subject : found->chips[box.chip].subject;
}

const Box* Scene::box_at(QPointF point) const {
  const auto found =
      std::find_if(boxes.rbegin(), boxes.rend(), [&](const Box& box) { return box.rect.contains(point); });
  return found == boxes.rend() ? nullptr : &*found;
}

const Route* Scene::route_at(QPointF point, double reach) const {
  const Route* nearest = nullptr;
  for (const Route& route : routes) {
    if (!route.bounds.adjusted(-reach, -reach, reach, reach).contains(point)) continue;
    for (const QPolygonF& line : route.path().toSubpathPolygons()) {
      for (qsizetype i = 1; i < line.size(); ++i) {
        const double distance = distance_to_segment(point, line[i - 1], line[i]);
        if (distance >= reach) continue;
        reach = distance;
        nearest = &route;
      }
    }
  }
  return nearest;
}

Scene lay_out(std::shared_ptr<const Nesting> nesting, const Openness& openness, const Lettering& lettering) {
  Scene scene{.nesting = std::move(nesting)};
  Placer(*scene.nesting, openness, lettering).collect(scene, 0, {});
  return scene;
}

}  // namespace weft::workbench
