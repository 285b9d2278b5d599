#pragma once

#include <QPointF>
#include <QRectF>
#include <optional>
#include <vector>

/// Sugiyama's layered drawing of an acyclic graph, from top to bottom, for nodes that have sizes and ports.
namespace weft::workbench::layered {

enum class Pin : uint8_t { none, top, bottom };

struct Node {
  QSizeF size;
  Pin pin = Pin::none;  ///< A pinned node is where an edge crosses the drawing's border.
};

struct Edge {
  int from = 0;
  int to = 0;    ///< Greater than `from`.
  int wire = 0;  ///< Edges of one wire leave a node together, and run together for as long as they can.
  /// From the node's centre. Ports that are not given are spread in the order of their edges.
  std::optional<double> from_port;
  std::optional<double> to_port;
};

struct Spacing {
  double nodes = 24;
  double edges = 14;
  double layers = 26;
};

struct Drawing {
  QSizeF size;
  std::vector<QRectF> nodes;
  /// For each edge, points to be joined by curves with vertical tangents. A route changes its x only between two
  /// layers, where there are no nodes.
  std::vector<std::vector<QPointF>> routes;
};

Drawing draw(const std::vector<Node>& nodes, const std::vector<Edge>& edges, const Spacing& spacing = {});

}  // namespace weft::workbench::layered
