#pragma once

#include <QStringList>
#include <set>
#include <vector>

#include "subject.h"

namespace weft::workbench {

/// What an operator does, as far as colour tells.
enum class Family : uint8_t { product, reduction, elementwise, movement, unsupported };

enum class Role : uint8_t { prologue, anchor, epilogue };

/// How an item differs from the model that it is compared with.
enum class Mark : uint8_t { none, added, removed, changed };

/// How an edge is drawn.
enum class Stroke : uint8_t {
  plain,
  forcible,  ///< A boundary that the user may remove.
  decided,   ///< One that the user made or removed.
};

/// A tensor, with all the edges that carry it.
struct Wire {
  Subject subject;
  Stroke stroke = Stroke::plain;
};

struct Link {
  int from = 0;
  int to = 0;  ///< Greater than `from`.
  int wire = 0;
};

/// An operator inside a hull.
struct Chip {
  QString title;
  Subject subject;
  Role role = Role::anchor;
  Family family = Family::elementwise;
};

struct Item {
  enum class Form : uint8_t {
    node,
    kernel,
    hull,      ///< A fusion group, with its chips.
    terminal,  ///< An input or an output of the model.
    stub,      ///< Stands for the far end of an edge that is not drawn.
  };

  Form form = Form::node;
  QString title;
  QString detail;
  QStringList scope;  ///< Outermost first.
  Subject subject;
  Family family = Family::elementwise;
  int group = -1;       ///< The one whose colour and time it shows.
  bool absent = false;  ///< It lies beyond a cut.
  Mark mark = Mark::none;
  std::vector<Chip> chips;
  std::vector<Link> chip_links;

  bool computes() const { return form != Form::terminal && form != Form::stub; }
};

/// A graph to be drawn, free of what it is a graph of.
struct Diagram {
  std::vector<Item> items;  ///< Producers first.
  std::vector<Link> links;
  std::vector<Wire> wires;
  QString unit;               ///< What an item is called: "node".
  std::set<QString> regions;  ///< The scopes that are loops or sides of branches. They are drawn however small.
};

/// A part of the hierarchy: an item, or a scope that can be opened and closed.
struct Block {
  int item = -1;
  QString title;
  QString key;  ///< The same for the same scope in every diagram of a model.
  int parent = -1;
  int depth = 0;
  std::vector<int> children;  ///< Producers first: no edge leads from a later child to an earlier one.
  int size = 0;               ///< The items in it that compute.
  int repeats = 0;            ///< If its children repeat the block before it, how many they are.
  bool open_at_first = false;
  bool region = false;
};

/// A diagram, arranged for reading.
struct Nesting {
  Diagram diagram;            ///< With stubs in place of large fan-outs.
  std::vector<Block> blocks;  ///< The first is the whole, and a parent comes before its children.
  std::vector<int> block_of;  ///< Of each item.
};

/// Nests items by scope. Scopes too small to help are dropped, those that interleave are cut in pieces, repeated ones
/// are folded, and no block has more children than can be laid out at once.
Nesting nest(Diagram diagram);

}  // namespace weft::workbench
