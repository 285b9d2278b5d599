#include "passes/join_reads.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>

#include "graph/builder.h"
#include "ir/rewrite.h"

// Everything gets a level: how many waits must come before it. The controls are then put in the order of their levels.
// Only a read, and an assignment that is its symbols' only one, may move. Any other control has a level of its own.

namespace weft::passes {
namespace {

using graph::BlockId;
using graph::Control;
using graph::Graph;
using graph::Read;
using graph::TensorId;

struct Levels {
  std::vector<int> controls;
  std::vector<int> requirements;
};

Levels find_levels(const Graph& graph) {
  std::map<std::string, int> givers;
  for (const Control& control : graph.controls) {
    for (const ir::Expr& symbol : control.symbols()) ++givers[symbol->name];
  }
  std::map<std::string, int> symbols;
  const auto level_of = [&](const std::vector<ir::Expr>& expressions, int level) {
    for (const ir::Expr& expr : expressions) {
      for (const ir::Expr& variable : ir::free_variables(expr)) {
        if (ir::is_symbol(variable)) level = std::max(level, symbols[variable->name]);
      }
    }
    return level;
  };
  const auto has_one_giver = [&](const ir::Expr& symbol) { return givers[symbol->name] == 1; };

  Levels levels{.requirements = std::vector<int>(graph.requirements.size())};
  std::multimap<BlockId, size_t> requirements;
  for (size_t i = 0; i < graph.requirements.size(); ++i) requirements.emplace(graph.requirements[i].block, i);
  std::vector<int> tensors(graph.tensors.size());
  int least = 0;
  int greatest = 0;
  auto op = graph.operators.begin();
  for (BlockId block = 0;; ++block) {
    for (auto [entry, end] = requirements.equal_range(block); entry != end; ++entry) {
      levels.requirements[entry->second] = level_of({graph.requirements[entry->second].condition}, least);
    }
    if (block == std::ssize(graph.controls)) return levels;
    for (; op != graph.operators.end() && op->block == block; ++op) {
      int& level = tensors[op->output] = level_of(graph[op->output].shape, level_of({op->body}, least));
      for (const TensorId input : op->inputs) level = std::max(level, tensors[input]);
    }
    const Control& control = graph.controls[block];
    const auto* assign = control.as<graph::Assign>();
    const bool may_move = std::ranges::all_of(control.symbols(), has_one_giver);
    int level = greatest + 1;
    if (may_move && control.as<Read>() != nullptr) {
      level = std::max(least, tensors[*control.source()]) + 1;
    } else if (may_move && assign != nullptr && !assign->symbols.empty()) {
      level = level_of(assign->values, least);
    } else {
      least = level;
    }
    greatest = std::max(greatest, level);
    levels.controls.push_back(level);
    for (const ir::Expr& symbol : control.symbols()) symbols[symbol->name] = level;
  }
}

/// For each new control, the old ones that it stands for.
std::vector<std::vector<size_t>> new_order(const Graph& graph, const std::vector<int>& levels) {
  std::vector<size_t> order(levels.size());
  std::iota(order.begin(), order.end(), size_t{0});
  // Within a level, a control that cannot move comes first anyway, and assignments must follow the reads.
  const auto key = [&](size_t i) { return std::pair(levels[i], graph.controls[i].as<Read>() == nullptr); };
  std::ranges::stable_sort(order, {}, key);
  std::vector<std::vector<size_t>> groups;
  for (const size_t i : order) {
    const bool joins = graph.controls[i].as<Read>() != nullptr && !groups.empty() && key(groups.back()[0]) == key(i);
    if (!joins) groups.emplace_back();
    groups.back().push_back(i);
  }
  return groups;
}

/// An operator stays after all the controls that it followed, unless a read needs it sooner.
void renumber_blocks(Graph& graph, const Levels& levels, const std::vector<std::vector<size_t>>& groups) {
  std::vector<BlockId> blocks(graph.controls.size() + 1);
  std::vector<BlockId> needed_by(graph.tensors.size(), static_cast<BlockId>(groups.size()));
  std::map<int, BlockId> level_ends = {{0, 0}};
  for (BlockId place = 0; place < std::ssize(groups); ++place) {
    for (const size_t old : groups[place]) {
      blocks[old + 1] = level_ends[levels.controls[old]] = place + 1;
      if (const auto* read = graph.controls[old].as<Read>()) {
        needed_by[read->tensor] = std::min(needed_by[read->tensor], place);
      }
    }
  }
  for (size_t i = 1; i < blocks.size(); ++i) blocks[i] = std::max(blocks[i], blocks[i - 1]);
  for (graph::Operator& op : std::views::reverse(graph.operators)) {
    op.block = std::min(blocks[op.block], needed_by[op.output]);
    for (const TensorId input : op.inputs) needed_by[input] = std::min(needed_by[input], op.block);
  }
  // An operator that has moved may rely on any requirement of its level.
  for (size_t i = 0; i < graph.requirements.size(); ++i) {
    BlockId& block = graph.requirements[i].block;
    block = std::min(blocks[block], level_ends.at(levels.requirements[i]));
  }
}

Control joined(graph::Builder& builder, const std::vector<size_t>& reads, BlockId block) {
  Graph& graph = builder.graph();
  const Control& first = graph.controls[reads[0]];
  if (reads.size() == 1) return first;
  const graph::Uses uses(graph);
  std::vector<graph::NodeId> origins;
  for (const size_t number : reads) {
    const graph::OperatorId producer = uses.producer[*graph.controls[number].source()];
    if (producer < 0) continue;
    const std::vector<graph::NodeId>& own = graph.operators[producer].origins;
    origins.insert(origins.end(), own.begin(), own.end());
  }
  std::ranges::sort(origins);
  origins.erase(std::ranges::unique(origins).begin(), origins.end());
  builder.set_origin(origins, graph[*first.source()].name + "_joined");
  builder.set_block(block);

  Read all;
  std::vector<TensorId> parts;
  for (const size_t number : reads) {
    const Read& read = *graph.controls[number].as<Read>();
    parts.push_back(builder.reshape(read.tensor, {std::ssize(read.symbols)}));
    all.symbols.insert(all.symbols.end(), read.symbols.begin(), read.symbols.end());
  }
  all.tensor = builder.concat(std::move(parts), 0);
  const std::string others =
      reads.size() == 2 ? graph.controls[reads[1]].title : fmt::format("{} others", reads.size() - 1);
  graph.history.push_back(
      {"join_reads", fmt::format("The host waits once for the extents of {} and {}.", first.title, others), origins});
  return {std::move(all), fmt::format("{} or {}", first.title, others)};
}

}  // namespace

void join_reads(Graph& graph) {
  if (graph.controls.size() < 2) return;
  const Levels levels = find_levels(graph);
  const std::vector<std::vector<size_t>> groups = new_order(graph, levels.controls);
  if (groups.size() == graph.controls.size()) return;
  graph::Builder builder(graph);
  renumber_blocks(graph, levels, groups);
  std::vector<Control> controls;
  controls.reserve(groups.size());
  for (const std::vector<size_t>& group : groups) {
    controls.push_back(joined(builder, group, static_cast<BlockId>(controls.size())));
  }
  graph.controls = std::move(controls);
  sort_by_block(graph);
}

}  // namespace weft::passes
