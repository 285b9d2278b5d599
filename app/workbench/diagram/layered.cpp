#include "diagram/layered.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

namespace weft::workbench::layered {
namespace {

/// A node, or the place where an edge passes a layer.
struct Vertex {
  QSizeF size;
  bool passing = false;
  bool free_ports = false;
  int layer = 0;
  int order = 0;
  double x = 0;         ///< Of its centre.
  std::vector<int> up;  ///< Segments.
  std::vector<int> down;
};

struct End {
  int vertex = 0;
  std::optional<double> port;
};

/// The part of an edge between two adjacent layers.
struct Segment {
  End upper;
  End lower;
  int wire = 0;
};

/// Vertices that straight segments join, and that move as one.
struct Column {
  std::vector<int> vertices;
  std::vector<std::pair<int, double>> left;  ///< Other columns, and the least distance to them.
  std::vector<std::pair<int, double>> right;
  double x = 0;
};

std::vector<int> assign_layers(const std::vector<Node>& nodes, const std::vector<Edge>& edges) {
  const int count = static_cast<int>(nodes.size());
  std::vector<std::vector<int>> successors(count);
  std::vector<size_t> predecessors(count);
  for (const Edge& edge : edges) {
    successors[edge.from].push_back(edge.to);
    ++predecessors[edge.to];
  }
  std::vector<int> layers(count);
  int last = 0;
  for (int node = 0; node < count; ++node) {
    if (nodes[node].pin == Pin::none) last = std::max(last, layers[node] = std::max(layers[node], 1));
    for (int next : successors[node]) layers[next] = std::max(layers[next], layers[node] + 1);
  }
  // The longest path leaves every source at the top, however late it is read.
  for (int node = count - 1; node >= 0; --node) {
    if (nodes[node].pin == Pin::bottom) layers[node] = last + 1;
    if (nodes[node].pin != Pin::none || successors[node].size() <= predecessors[node]) continue;
    layers[node] = last;
    for (int next : successors[node]) layers[node] = std::min(layers[node], layers[next] - 1);
  }
  return layers;
}

class Layout {
 public:
  Layout(const std::vector<Node>& nodes, const std::vector<Edge>& edges, const Spacing& spacing)
      : spacing_(spacing), node_count_(nodes.size()) {
    const std::vector<int> layers = assign_layers(nodes, edges);
    layers_.resize(*std::max_element(layers.begin(), layers.end()) + 1);
    for (size_t node = 0; node < nodes.size(); ++node) {
      vertices_.push_back({.size = nodes[node].size, .layer = layers[node]});
    }
    for (const Edge& edge : edges) chains_.push_back(cut(edge));
  }

  Drawing draw() {
    order_depth_first();
    reduce_crossings();
    for (Vertex& vertex : vertices_) {
      spread_ports(vertex, vertex.up, &Segment::lower, &Segment::upper);
      spread_ports(vertex, vertex.down, &Segment::upper, &Segment::lower);
    }
    form_columns();
    pack_columns();
    for (int pass = 0; pass < 8; ++pass) shorten_edges();
    return drawing();
  }

 private:
  /// Cuts an edge at every layer that it passes, and shares what its wire already has.
  std::vector<int> cut(const Edge& edge) {
    std::vector<int> chain;
    End upper{edge.from, edge.from_port};
    const int last = vertices_[edge.to].layer;
    for (int layer = vertices_[edge.from].layer + 1; layer <= last; ++layer) {
      const auto [found, is_new] = shared_.try_emplace({upper.vertex, edge.wire, layer == last ? edge.to : -1},
                                                       static_cast<int>(segments_.size()));
      if (is_new) {
        End lower{edge.to, edge.to_port};
        if (layer < last) {
          lower = {static_cast<int>(vertices_.size()), 0};
          vertices_.push_back({.size = {0, 0}, .passing = true, .layer = layer});
        }
        vertices_[upper.vertex].down.push_back(found->second);
        vertices_[lower.vertex].up.push_back(found->second);
        segments_.push_back({upper, lower, edge.wire});
      }
      chain.push_back(found->second);
      upper = segments_[found->second].lower;
    }
    return chain;
  }

  void order_depth_first() {
    std::vector<bool> seen(vertices_.size());
    std::vector<int> stack(node_count_);
    std::iota(stack.rbegin(), stack.rend(), 0);
    while (!stack.empty()) {
      const int id = stack.back();
      stack.pop_back();
      if (seen[id]) continue;
      seen[id] = true;
      Vertex& vertex = vertices_[id];
      vertex.order = static_cast<int>(layers_[vertex.layer].size());
      layers_[vertex.layer].push_back(id);
      std::for_each(vertex.down.rbegin(), vertex.down.rend(),
                    [&](int segment) { stack.push_back(segments_[segment].lower.vertex); });
    }
  }

  /// An end's place in its layer: the vertex's order, and a fraction for the port.
  double rank(const End& end) const {
    const Vertex& vertex = vertices_[end.vertex];
    return vertex.order + end.port.value_or(0) / (vertex.size.width() + 1);
  }

  std::vector<int> segments_below(const std::vector<int>& layer) const {
    std::vector<int> result;
    for (int id : layer) result.insert(result.end(), vertices_[id].down.begin(), vertices_[id].down.end());
    return result;
  }

  int crossings() const {
    int count = 0;
    for (const auto& layer : layers_) {
      std::vector<std::pair<double, double>> ends;
      for (int id : segments_below(layer)) ends.emplace_back(rank(segments_[id].upper), rank(segments_[id].lower));
      for (size_t a = 0; a < ends.size(); ++a) {
        for (size_t b = 0; b < a; ++b) {
          count += (ends[a].first - ends[b].first) * (ends[a].second - ends[b].second) < 0;
        }
      }
    }
    return count;
  }

  void number(const std::vector<int>& layer) {
    for (size_t order = 0; order < layer.size(); ++order) vertices_[layer[order]].order = static_cast<int>(order);
  }

  /// Vertices with no neighbour on that side keep their places.
  void sort_by_barycentre(std::vector<int>& layer, bool downwards) {
    std::vector<std::pair<double, int>> moving;
    std::vector<int> places;
    for (int id : layer) {
      const std::vector<int>& segments = downwards ? vertices_[id].up : vertices_[id].down;
      if (segments.empty()) continue;
      double sum = 0;
      for (int segment : segments) sum += rank(downwards ? segments_[segment].upper : segments_[segment].lower);
      moving.emplace_back(sum / static_cast<double>(segments.size()), vertices_[id].order);
      places.push_back(vertices_[id].order);
    }
    std::sort(moving.begin(), moving.end());
    const std::vector<int> before = layer;
    for (size_t i = 0; i < moving.size(); ++i) layer[places[i]] = before[moving[i].second];
    number(layer);
  }

  void reduce_crossings() {
    auto best = layers_;
    int fewest = crossings();
    for (int sweep = 0; sweep < 8 && fewest > 0; ++sweep) {
      const bool downwards = sweep % 2 == 0;
      for (size_t i = 0; i < layers_.size(); ++i) {
        sort_by_barycentre(layers_[downwards ? i : layers_.size() - 1 - i], downwards);
      }
      if (const int count = crossings(); count < fewest) {
        fewest = count;
        best = layers_;
      }
    }
    layers_ = std::move(best);
    for (const auto& layer : layers_) number(layer);
  }

  void spread_ports(Vertex& vertex, const std::vector<int>& segments, End Segment::*near, End Segment::*far) {
    std::vector<std::pair<double, int>> wires;
    const auto place_of = [&](int wire) {
      return std::find_if(wires.begin(), wires.end(), [&](const auto& entry) { return entry.second == wire; });
    };
    for (int id : segments) {
      const Segment& segment = segments_[id];
      if (place_of(segment.wire) == wires.end()) wires.emplace_back(rank(segment.*far), segment.wire);
    }
    std::sort(wires.begin(), wires.end());
    const auto count = static_cast<double>(wires.size());
    const double step = std::min(spacing_.edges, vertex.size.width() / (count + 1));
    for (int id : segments) {
      End& end = segments_[id].*near;
      const auto place = static_cast<double>(place_of(segments_[id].wire) - wires.begin());
      if (end.port) continue;
      end.port = (place - (count - 1) / 2) * step;
      vertex.free_ports = true;
    }
  }

  /// Slides a vertex's ports until the straight segment's is in the middle, or each join would shift the trunk.
  void centre_port(int straight, std::vector<int> Vertex::*side, End Segment::*near) {
    const Vertex& vertex = vertices_[(segments_[straight].*near).vertex];
    const double shift = (segments_[straight].*near).port.value_or(0);
    const auto fits = [&](int id) {
      return std::abs((segments_[id].*near).port.value_or(0) - shift) < vertex.size.width() / 2 - 4;
    };
    if (!vertex.free_ports || !std::all_of((vertex.*side).begin(), (vertex.*side).end(), fits)) return;
    for (int id : vertex.*side) (segments_[id].*near).port = (segments_[id].*near).port.value_or(0) - shift;
  }

  /// How much a straight segment is worth. The trunk goes before a shortcut, which then bends around it.
  double straightness(const Segment& segment) const {
    const Vertex& upper = vertices_[segment.upper.vertex];
    const Vertex& lower = vertices_[segment.lower.vertex];
    if (upper.down.size() == 1 && lower.up.size() == 1) return upper.passing && lower.passing ? 16 : 8;
    const Vertex& branch = upper.down.size() > 1 ? lower : upper;
    if (upper.passing && lower.passing) return 4;
    const std::vector<int>& siblings = upper.down.size() > 1 ? upper.down : lower.up;
    double middle = 0;
    for (int id : siblings) middle += rank(upper.down.size() > 1 ? segments_[id].lower : segments_[id].upper);
    const double off_centre = std::abs(middle / static_cast<double>(siblings.size()) - branch.order);
    return (branch.passing ? 0.5 : 2) + 1 / (1 + off_centre);
  }

  /// The heaviest set of segments below a layer that neither cross nor share a vertex.
  std::vector<int> straight_segments(const std::vector<int>& layer) const {
    std::vector<int> ids = segments_below(layer);
    // A fork or a join of many branches lies best in the middle of them, in line with none.
    std::erase_if(ids, [&](int id) {
      const Vertex& upper = vertices_[segments_[id].upper.vertex];
      return (upper.down.size() > 2 && !upper.passing) || vertices_[segments_[id].lower.vertex].up.size() > 2;
    });
    const auto precedes = [&](const Segment& a, const Segment& b) {
      return vertices_[a.upper.vertex].order < vertices_[b.upper.vertex].order &&
             vertices_[a.lower.vertex].order < vertices_[b.lower.vertex].order;
    };
    std::vector<double> worth(ids.size());
    std::vector<int> previous(ids.size(), -1);
    int last = -1;
    for (int i = 0; i < static_cast<int>(ids.size()); ++i) {
      for (int j = 0; j < i; ++j) {
        if (worth[j] <= worth[i] || !precedes(segments_[ids[j]], segments_[ids[i]])) continue;
        worth[i] = worth[j];
        previous[i] = j;
      }
      worth[i] += straightness(segments_[ids[i]]);
      if (last < 0 || worth[i] > worth[last]) last = i;
    }
    std::vector<int> result;
    for (; last >= 0; last = previous[last]) result.push_back(ids[last]);
    return result;
  }

  /// Until the columns are placed, a vertex's x is measured from its column's.
  void form_columns() {
    column_of_.assign(vertices_.size(), -1);
    for (const auto& layer : layers_) {
      for (int id : layer) {
        if (column_of_[id] < 0) {
          column_of_[id] = static_cast<int>(columns_.size());
          columns_.emplace_back();
        }
        columns_[column_of_[id]].vertices.push_back(id);
      }
      for (int id : straight_segments(layer)) {
        centre_port(id, &Vertex::down, &Segment::upper);
        centre_port(id, &Vertex::up, &Segment::lower);
        const Segment& segment = segments_[id];
        column_of_[segment.lower.vertex] = column_of_[segment.upper.vertex];
        vertices_[segment.lower.vertex].x =
            vertices_[segment.upper.vertex].x + segment.upper.port.value_or(0) - segment.lower.port.value_or(0);
      }
      for (size_t i = 1; i < layer.size(); ++i) keep_apart(layer[i - 1], layer[i]);
    }
  }

  void keep_apart(int left, int right) {
    const Vertex& a = vertices_[left];
    const Vertex& b = vertices_[right];
    const double gap = a.size.isNull() || b.size.isNull() ? spacing_.edges : spacing_.nodes;
    const double distance = a.x - b.x + (a.size.width() + b.size.width()) / 2 + gap;
    columns_[column_of_[left]].right.emplace_back(column_of_[right], distance);
    columns_[column_of_[right]].left.emplace_back(column_of_[left], distance);
  }

  /// The mean of the leftmost and the rightmost packing, which is feasible as both are.
  void pack_columns() {
    std::vector<int> order;
    std::vector<size_t> waiting;
    for (const Column& column : columns_) {
      if (column.left.empty()) order.push_back(static_cast<int>(waiting.size()));
      waiting.push_back(column.left.size());
    }
    std::vector<double> from_left(columns_.size());
    std::vector<double> from_right(columns_.size());
    for (size_t i = 0; i < order.size(); ++i) {
      for (const auto& [next, distance] : columns_[order[i]].right) {
        from_left[next] = std::max(from_left[next], from_left[order[i]] + distance);
        if (--waiting[next] == 0) order.push_back(next);
      }
    }
    std::for_each(order.rbegin(), order.rend(), [&](int id) {
      for (const auto& [next, distance] : columns_[id].right) {
        from_right[id] = std::max(from_right[id], from_right[next] + distance);
      }
      columns_[id].x = (from_left[id] - from_right[id]) / 2;
    });
  }

  double x_of(const End& end) const {
    return columns_[column_of_[end.vertex]].x + vertices_[end.vertex].x + end.port.value_or(0);
  }

  /// Moves each column towards the columns that it is joined to, as far as its neighbours allow.
  void shorten_edges() {
    for (Column& column : columns_) {
      double pull = 0;
      int count = 0;
      const auto add = [&](const End& near, const End& far) {
        if (column_of_[near.vertex] == column_of_[far.vertex]) return;
        pull += x_of(far) - x_of(near);
        ++count;
      };
      for (int id : column.vertices) {
        for (int segment : vertices_[id].up) add(segments_[segment].lower, segments_[segment].upper);
        for (int segment : vertices_[id].down) add(segments_[segment].upper, segments_[segment].lower);
      }
      if (count > 0) column.x += pull / count;
      for (const auto& [other, distance] : column.left) column.x = std::max(column.x, columns_[other].x + distance);
      for (const auto& [other, distance] : column.right) column.x = std::min(column.x, columns_[other].x - distance);
    }
  }

  /// The top and the bottom of each layer. Edges that run far sideways get more room to do so.
  std::vector<std::pair<double, double>> bands() const {
    std::vector<std::pair<double, double>> result;
    double top = 0;
    double gap = 0;
    for (const auto& layer : layers_) {
      double height = 0;
      double run = 0;
      for (int id : layer) height = std::max(height, vertices_[id].size.height());
      for (int id : segments_below(layer)) {
        run = std::max(run, std::abs(x_of(segments_[id].upper) - x_of(segments_[id].lower)));
      }
      if (height == 0) top -= gap / 2;  // Only pins.
      result.emplace_back(top, top + height);
      gap = layer.empty() ? 0 : spacing_.layers * (height == 0 ? 0.5 : 1) + std::min(run / 10, 2 * spacing_.layers);
      top += height + gap;
    }
    return result;
  }

  Drawing drawing() const {
    double left = HUGE_VAL;
    double right = -HUGE_VAL;
    for (int id = 0; id < static_cast<int>(vertices_.size()); ++id) {
      left = std::min(left, x_of({id}) - vertices_[id].size.width() / 2);
      right = std::max(right, x_of({id}) + vertices_[id].size.width() / 2);
    }
    const auto band = bands();
    Drawing result{.size = {right - left, band.back().second}};
    for (int id = 0; id < static_cast<int>(node_count_); ++id) {
      const Vertex& vertex = vertices_[id];
      result.nodes.emplace_back(QPointF(x_of({id}) - vertex.size.width() / 2 - left, band[vertex.layer].first),
                                vertex.size);
    }
    for (const auto& chain : chains_) {
      const End& start = segments_[chain.front()].upper;
      std::vector<QPointF> route{{x_of(start) - left, result.nodes[start.vertex].bottom()}};
      for (int id : chain) {
        const Segment& segment = segments_[id];
        const int layer = vertices_[segment.upper.vertex].layer;
        if (id != chain.back() && std::abs(x_of(segment.upper) - x_of(segment.lower)) < 0.01) continue;
        if (band[layer].second > route.back().y()) route.emplace_back(route.back().x(), band[layer].second);
        route.emplace_back(x_of(segment.lower) - left, band[layer + 1].first);
      }
      result.routes.push_back(std::move(route));
    }
    return result;
  }

  Spacing spacing_;
  size_t node_count_;
  std::vector<Vertex> vertices_;
  std::vector<Segment> segments_;
  std::map<std::tuple<int, int, int>, int> shared_;
  std::vector<std::vector<int>> chains_;  ///< The segments of each edge.
  std::vector<std::vector<int>> layers_;
  std::vector<Column> columns_;
  std::vector<int> column_of_;
};

}  // namespace

Drawing draw(const std::vector<Node>& nodes, const std::vector<Edge>& edges, const Spacing& spacing) {
  return nodes.empty() ? Drawing{.size = {0, 0}} : Layout(nodes, edges, spacing).draw();
}

}  // namespace weft::workbench::layered
