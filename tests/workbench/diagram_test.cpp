#include <gtest/gtest.h>

#include <QPen>
#include <random>

#include "diagram/layered.h"
#include "diagram/paint.h"
#include "workbench/driver/driver.h"

namespace weft::workbench {
namespace {

struct Sketch {
  Diagram diagram{.unit = "node"};

  int add(const QString& title, const QString& scope, const std::vector<int>& sources = {}) {
    const int id = static_cast<int>(diagram.items.size());
    diagram.items.push_back(
        {.title = title, .scope = scope.split('/', Qt::SkipEmptyParts), .subject = Subject::node(id)});
    diagram.wires.push_back({Subject::tensor("t" + std::to_string(id))});
    for (int source : std::set(sources.begin(), sources.end())) diagram.links.push_back({source, id, source});
    return id;
  }

  Scene scene(const Openness& openness = {.others = true}) const {
    start_application();
    return lay_out(std::make_shared<const Nesting>(nest(diagram)), openness, Lettering(QFont()));
  }
};

/// Its scopes interleave, which a real model's seldom do.
Sketch random_sketch(unsigned seed) {
  std::mt19937 random(seed);
  Sketch sketch;
  QString scope;
  for (int id = 0; id < 60; ++id) {
    if (random() % 4 == 0) scope = QStringList{"", "a", "a/x", "a/y", "b", "b/x", "c"}[random() % 7];
    std::vector<int> sources;
    for (unsigned count = random() % 3 + 1; id > 0 && count > 0; --count) {
      sources.push_back(id - 1 - static_cast<int>(random() % std::min(id, random() % 5 == 0 ? 40 : 4)));
    }
    sketch.add(QString(1 + random() % 20, 'n'), scope, sources);
  }
  return sketch;
}

QStringList scope_titles(const Scene& scene) {
  QStringList titles;
  for (const Box& box : scene.boxes) {
    if (!scene.item(box)) titles << box.title + (box.open ? " open" : " closed");
  }
  return titles;
}

TEST(Layout, NoBoxesOverlapAndNoEdgeRunsThroughOne) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    const Scene scene = random_sketch(seed).scene({.others = seed % 4 != 0});
    std::vector<QRectF> solid;
    for (const Box& box : scene.boxes) {
      if (box.open) continue;
      for (const QRectF& other : solid) ASSERT_FALSE(other.intersects(box.rect)) << "seed " << seed;
      solid.push_back(box.rect.adjusted(0.5, 0.5, -0.5, -0.5));
    }
    for (const Route& route : scene.routes) {
      const QPainterPath line =
          QPainterPathStroker(QPen(Qt::black, 0.5, Qt::SolidLine, Qt::FlatCap)).createStroke(route.path());
      for (const QRectF& rect : solid) ASSERT_FALSE(line.intersects(rect)) << "seed " << seed;
    }
  }
}

TEST(Layout, EveryLinkIsDrawnWithoutAGapFromItsSourceToItsTarget) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    const Scene scene = random_sketch(seed).scene();
    std::map<int, QRectF> places;
    for (const Box& box : scene.boxes) places[scene.nesting->blocks[box.block].item] = box.rect.adjusted(-1, -1, 1, 1);
    for (const Link& link : scene.nesting->diagram.links) {
      const std::function<bool(const QRectF&)> arrives_from = [&](const QRectF& start) {
        return std::any_of(scene.routes.begin(), scene.routes.end(), [&](const Route& route) {
          if (route.wire != link.wire || !start.contains(route.points.front())) return false;
          const QPointF end = route.points.back();
          return route.arrives ? places[link.to].contains(end)
                               : arrives_from({end - QPointF(0.1, 0.1), QSizeF(0.2, 0.2)});
        });
      };
      ASSERT_TRUE(arrives_from(places[link.from])) << "seed " << seed << ", " << link.from << " to " << link.to;
    }
  }
}

TEST(Layout, AResidualBlockHasAStraightTrunkAndAShortcutBesideIt) {
  const std::vector<layered::Node> nodes{{{80, 30}}, {{120, 30}}, {{60, 30}}, {{100, 30}}, {{80, 30}}};
  const auto drawing = layered::draw(nodes, {{0, 1, 0}, {1, 2, 1}, {2, 3, 2}, {3, 4, 3}, {0, 4, 0}});
  for (int edge = 0; edge < 4; ++edge)
    EXPECT_NEAR(drawing.routes[edge].front().x(), drawing.routes[edge].back().x(), 0.01);
  EXPECT_GT(drawing.routes[4][1].x(), drawing.nodes[1].right());
}

TEST(Nesting, FoldsRepeatedScopesAndDropsTinyOnes) {
  Sketch sketch;
  int trunk = sketch.add("Input", "stem/conv");
  for (int layer = 0; layer < 5; ++layer) {
    for (const char* type : {"Conv", "Add", "Relu"})
      trunk = sketch.add(type, QString("layer.%1/%2").arg(layer).arg(type), {trunk});
  }
  const Scene scene = sketch.scene({});
  EXPECT_EQ(scope_titles(scene), (QStringList{"layer.0 open", "layer.1 … layer.4 closed"}));
  EXPECT_EQ(scene.boxes.back().detail, "4 more of the same · 12 nodes");
}

TEST(Nesting, DrawsALargeFanOutAsStubs) {
  Sketch sketch;
  int trunk = sketch.add("Mask", "");
  const int mask = trunk;
  for (int layer = 0; layer < 8; ++layer) trunk = sketch.add("Add", "", {trunk, mask});
  const Scene scene = sketch.scene();
  QStringList stubs;
  for (const Box& box : scene.boxes) {
    if (scene.item(box)->form == Item::Form::stub) stubs << box.title;
  }
  EXPECT_EQ(stubs.count("t0"), 8);
  EXPECT_EQ(stubs.count("t0 → 8 readers"), 1);
}

TEST(Nesting, CutsALongFlatGraphIntoParts) {
  Sketch sketch;
  for (int id = 0; id < 1000; ++id) sketch.add("Relu", "", id > 0 ? std::vector{id - 1} : std::vector<int>());
  const QStringList titles = scope_titles(sketch.scene({}));
  ASSERT_EQ(titles.size(), 10);
  EXPECT_EQ(titles.front(), "part 1 of 10 open");
  EXPECT_EQ(titles.back(), "part 10 of 10 closed");
}

}  // namespace
}  // namespace weft::workbench
