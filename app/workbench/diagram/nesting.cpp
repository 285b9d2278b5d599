#include <QHash>
#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "diagram/diagram.h"

namespace weft::workbench {
namespace {

constexpr size_t largest_drawn_fan_out = 6;
constexpr int smallest_scope = 3;
constexpr int deepest_scope = 24;
constexpr size_t most_children = 200;
constexpr size_t items_shown_at_first = 160;

Diagram with_stubs(Diagram diagram) {
  std::vector<size_t> fan_out(diagram.wires.size());
  std::vector<std::vector<Link>> arriving(diagram.items.size());
  for (const Link& link : diagram.links) {
    ++fan_out[link.wire];
    arriving[link.to].push_back(link);
  }
  Diagram result{.wires = diagram.wires, .unit = diagram.unit, .regions = diagram.regions};
  const auto add_stub = [&](int wire, const QStringList& scope, const QString& suffix) {
    const Subject& subject = diagram.wires[wire].subject;
    result.items.push_back({.form = Item::Form::stub,
                            .title = QString::fromStdString(subject.name).section('/', -2) + suffix,
                            .scope = scope,
                            .subject = subject});
    return static_cast<int>(result.items.size()) - 1;
  };
  std::vector<std::set<int>> cut_wires(diagram.items.size());
  for (const Link& link : diagram.links) {
    if (fan_out[link.wire] > largest_drawn_fan_out) cut_wires[link.from].insert(link.wire);
  }
  std::vector<int> moved(diagram.items.size());
  for (size_t id = 0; id < diagram.items.size(); ++id) {
    const QStringList scope = diagram.items[id].scope;
    for (Link& link : arriving[id]) {
      link.from = fan_out[link.wire] > largest_drawn_fan_out ? add_stub(link.wire, scope, "") : moved[link.from];
    }
    moved[id] = static_cast<int>(result.items.size());
    result.items.push_back(std::move(diagram.items[id]));
    for (const Link& link : arriving[id]) result.links.push_back({link.from, moved[id], link.wire});
    for (int wire : cut_wires[id]) {
      result.links.push_back({moved[id], add_stub(wire, scope, QString(" → %1 readers").arg(fan_out[wire])), wire});
    }
  }
  return result;
}

/// Items of one block that share their next scope, or one item that has none.
struct Part {
  QString name;
  std::vector<int> items;
};

/// A block before it has its number.
struct Tree {
  int item = -1;
  QString title;
  std::vector<Tree> children;
  int size = 0;
  int repeats = 0;
  size_t signature = 0;  ///< Equal for trees that draw alike.
};

Tree enclose(QString title, std::vector<Tree> children) {
  Tree tree{.title = std::move(title), .children = std::move(children)};
  for (const Tree& child : tree.children) {
    tree.size += child.size;
    if (child.size > 0) tree.signature = qHashMulti(tree.signature, child.signature);
  }
  return tree;
}

std::vector<Tree> take(std::vector<Tree>& trees, size_t first, size_t end) {
  return {std::make_move_iterator(trees.begin() + static_cast<ptrdiff_t>(first)),
          std::make_move_iterator(trees.begin() + static_cast<ptrdiff_t>(end))};
}

std::vector<Tree> fold_repeats(std::vector<Tree> trees) {
  std::vector<Tree> result;
  for (size_t first = 0, end = 0; first < trees.size(); first = end) {
    const auto repeats = [&](const Tree& tree) { return tree.item < 0 && tree.signature == trees[first].signature; };
    end = first + 1;
    while (end < trees.size() && repeats(trees[end])) ++end;
    if (end - first < 3) end = first + 1;
    result.push_back(std::move(trees[first]));
    if (end == first + 1) continue;
    const QString title = trees[first + 1].title + " … " + trees[end - 1].title;
    result.push_back(enclose(title, take(trees, first + 1, end)));
    result.back().repeats = static_cast<int>(end - first - 1);
  }
  return result;
}

std::vector<Tree> limit_children(std::vector<Tree> trees) {
  if (trees.size() <= most_children) return trees;
  constexpr size_t length = most_children / 2;
  const size_t count = (trees.size() + length - 1) / length;
  std::vector<Tree> pieces;
  for (size_t piece = 0; piece < count; ++piece) {
    pieces.push_back(enclose(QString("part %1 of %2").arg(piece + 1).arg(count),
                             take(trees, trees.size() * piece / count, trees.size() * (piece + 1) / count)));
  }
  return limit_children(std::move(pieces));
}

class Nester {
 public:
  explicit Nester(const Diagram& diagram)
      : items_(diagram.items),
        regions_(diagram.regions),
        sources_(items_.size()),
        readers_(items_.size()),
        part_of_(items_.size(), -1) {
    for (const Link& link : diagram.links) {
      sources_[link.to].push_back(link.from);
      readers_[link.from].push_back(link.to);
    }
  }

  std::vector<Tree> children(const std::vector<int>& items, int depth) {
    std::vector<Tree> result;
    for (Part& part : in_running_order(split(items, depth))) {
      if (part.name.isNull()) {
        const Item& item = items_[part.items.front()];
        result.push_back(
            {.item = part.items.front(), .size = item.computes(), .signature = qHashMulti(0, item.title, item.detail)});
        continue;
      }
      Tree tree = enclose(part.name, children(part.items, depth + 1));
      if (regions_.contains(part.name) || (tree.size >= smallest_scope && tree.children.size() > 1)) {
        result.push_back(std::move(tree));
        continue;
      }
      for (Tree& child : tree.children) {
        if (child.item < 0 && !child.title.startsWith(part.name) && !regions_.contains(child.title))
          child.title = part.name + '/' + child.title;
        result.push_back(std::move(child));
      }
    }
    return limit_children(fold_repeats(std::move(result)));
  }

 private:
  std::vector<Part> split(const std::vector<int>& items, int depth) const {
    std::vector<Part> parts;
    std::map<QString, size_t> by_name;
    for (int item : items) {
      if (items_[item].scope.size() <= depth || depth == deepest_scope) {
        parts.push_back({.items = {item}});
        continue;
      }
      const auto [found, is_new] = by_name.try_emplace(items_[item].scope[depth], parts.size());
      if (is_new) parts.push_back({.name = found->first.isEmpty() ? "unnamed" : found->first});
      parts[found->second].items.push_back(item);
    }
    return parts;
  }

  /// Runs whole parts while there is one whose inputs are all ready. When there is none, scopes read from each other,
  /// and the earliest gives up the items that can run as a piece of their own.
  std::vector<Part> in_running_order(std::vector<Part> parts) {
    std::vector<int> waiting(parts.size());
    for (size_t part = 0; part < parts.size(); ++part) {
      for (int item : parts[part].items) part_of_[item] = static_cast<int>(part);
    }
    std::set<std::pair<int, int>> ready;  // By first item.
    std::set<std::pair<int, int>> blocked;
    for (int part = 0; part < static_cast<int>(parts.size()); ++part) {
      for (int item : parts[part].items) {
        for (int source : sources_[item]) waiting[part] += part_of_[source] >= 0 && part_of_[source] != part;
      }
      (waiting[part] == 0 ? ready : blocked).emplace(parts[part].items.front(), part);
    }
    std::vector<Part> result;
    while (!ready.empty() || !blocked.empty()) {
      auto& queue = ready.empty() ? blocked : ready;
      const int part = queue.extract(queue.begin()).value().second;
      Part piece{.name = parts[part].name};
      std::erase_if(parts[part].items, [&](int item) {
        const auto pending = [&](int source) { return part_of_[source] >= 0; };
        if (std::any_of(sources_[item].begin(), sources_[item].end(), pending)) return false;
        part_of_[item] = -1;
        piece.items.push_back(item);
        return true;
      });
      if (!parts[part].items.empty()) blocked.emplace(parts[part].items.front(), part);
      for (int item : piece.items) {
        for (int reader : readers_[item]) {
          const int next = part_of_[reader];
          if (next < 0 || next == part || --waiting[next] > 0) continue;
          ready.insert(blocked.extract({parts[next].items.front(), next}));
        }
      }
      result.push_back(std::move(piece));
    }
    return result;
  }

  const std::vector<Item>& items_;
  const std::set<QString>& regions_;
  std::vector<std::vector<int>> sources_;
  std::vector<std::vector<int>> readers_;
  std::vector<int> part_of_;  ///< -1 for items that have run, or lie outside the block.
};

/// Numbers the blocks breadth first, and opens them in that order for as long as the picture stays small.
void flatten(const Tree& root, Nesting& nesting) {
  std::vector<const Tree*> trees{&root};
  nesting.blocks.push_back({.size = root.size, .open_at_first = true});
  size_t shown = root.children.size();
  for (int id = 0; id < static_cast<int>(trees.size()); ++id) {
    std::map<QString, int> pieces;
    for (const Tree& tree : trees[id]->children) {
      const Block& parent = nesting.blocks[id];
      Block block{.item = tree.item, .parent = id, .depth = parent.depth + 1, .size = tree.size};
      if (tree.item >= 0) {
        nesting.block_of[tree.item] = static_cast<int>(trees.size());
      } else {
        const int piece = ++pieces[tree.title];
        block.title = piece == 1 ? tree.title : QString("%1 (%2)").arg(tree.title).arg(piece);
        block.key = parent.key + '/' + block.title;
        block.repeats = tree.repeats;
        block.region = nesting.diagram.regions.contains(tree.title);
        block.open_at_first =
            parent.open_at_first && tree.repeats == 0 && shown + tree.children.size() <= items_shown_at_first;
        if (block.open_at_first) shown += tree.children.size();
      }
      nesting.blocks[id].children.push_back(static_cast<int>(trees.size()));
      nesting.blocks.push_back(std::move(block));
      trees.push_back(&tree);
    }
  }
}

}  // namespace

Nesting nest(Diagram diagram) {
  Nesting nesting{.diagram = with_stubs(std::move(diagram))};
  std::vector<int> all(nesting.diagram.items.size());
  std::iota(all.begin(), all.end(), 0);
  nesting.block_of.resize(all.size());
  flatten(enclose("", Nester(nesting.diagram).children(all, 0)), nesting);
  return nesting;
}

}  // namespace weft::workbench
