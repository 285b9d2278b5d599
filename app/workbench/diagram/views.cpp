#include "diagram/views.h"

#include "compiler/regions.h"
#include "format.h"
#include "graph/quantiser.h"
#include "ir/print.h"
#include "links.h"

namespace weft::workbench {
namespace {

QStringList common_prefix(const QStringList& a, const QStringList& b) {
  return a.first(std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin());
}

QString shape_text(const ir::Shape& shape) {
  QStringList extents;
  for (const ir::Expr& extent : shape) extents << to_text(ir::to_string(extent));
  return extents.isEmpty() ? "scalar" : extents.join("×");
}

/// Joins items by the names of the tensors that they read and write.
class Builder {
 public:
  explicit Builder(const QString& unit) { diagram_.unit = unit; }

  int wire(const std::string& tensor) {
    const auto [found, is_new] = wires_.try_emplace(tensor, static_cast<int>(diagram_.wires.size()));
    if (is_new) diagram_.wires.push_back({Subject::tensor(tensor)});
    return found->second;
  }

  QString region(const QString& title) { return *diagram_.regions.insert(title).first; }

  void set_stroke(const std::string& tensor, Stroke stroke) { diagram_.wires[wire(tensor)].stroke = stroke; }

  void add(Item item, const std::vector<std::string>& reads, const std::vector<std::string>& writes) {
    const int id = static_cast<int>(diagram_.items.size());
    diagram_.items.push_back(std::move(item));
    for (const std::string& tensor : std::set(reads.begin(), reads.end())) {
      if (const auto found = writers_.find(tensor); found != writers_.end()) {
        diagram_.links.push_back({found->second, id, wire(tensor)});
      }
    }
    for (const std::string& tensor : writes) {
      if (!tensor.empty()) writers_[tensor] = id;
    }
  }

  void add_terminal(const std::string& name, const std::string& tensor, const QString& type, bool input) {
    const std::vector<std::string> tensors{tensor};
    add({.form = Item::Form::terminal, .title = to_text(name), .detail = type, .subject = Subject::tensor(tensor)},
        input ? std::vector<std::string>() : tensors, input ? tensors : std::vector<std::string>());
  }

  /// An item that its exporter gave no scope joins the one that it sits in the middle of.
  Diagram finish() {
    std::vector<Item>& items = diagram_.items;
    std::vector<QStringList> before(items.size());
    std::vector<QStringList> after(items.size());
    const auto nearest = [&](int id, const auto& far) { return items[id].scope.isEmpty() ? far[id] : items[id].scope; };
    for (const Link& link : diagram_.links) {
      if (QStringList scope = nearest(link.from, before); !scope.isEmpty()) before[link.to] = std::move(scope);
    }
    std::for_each(diagram_.links.rbegin(), diagram_.links.rend(), [&](const Link& link) {
      if (QStringList scope = nearest(link.to, after); !scope.isEmpty()) after[link.from] = std::move(scope);
    });
    for (size_t id = 0; id < items.size(); ++id) {
      if (items[id].scope.isEmpty() && items[id].computes()) items[id].scope = common_prefix(before[id], after[id]);
    }
    return std::move(diagram_);
  }

 private:
  Diagram diagram_;
  std::unordered_map<std::string, int> wires_;
  std::unordered_map<std::string, int> writers_;
};

/// For each node, the heaviest family among the operators that it became.
std::vector<Family> node_families(const project::Import& import) {
  std::vector<Family> families(nodes(import).size(), Family::movement);
  for (const graph::Operator& op : import.onnx.graph.operators) {
    for (graph::NodeId node : op.origins) families[node] = std::min(families[node], family_of(op));
  }
  for (const onnx::Unsupported& unsupported : import.onnx.unsupported) {
    if (unsupported.node >= 0) families[unsupported.node] = Family::unsupported;
  }
  return families;
}

/// For each node, whether the part of the model that the settings choose goes without it.
std::vector<bool> cut_off(const onnx::Body& body, const project::Settings& settings) {
  std::vector<bool> result(body.nodes.size());
  if (settings.cut.empty() && settings.start.empty()) return result;
  std::set<std::string> needed(settings.cut.begin(), settings.cut.end());
  for (size_t i = 0; settings.cut.empty() && i < body.outputs.size(); ++i) needed.insert(body.outputs[i].name);
  const auto is_needed = [&](const std::string& name) {
    return !name.empty() && needed.contains(name) && std::ranges::count(settings.start, name) == 0;
  };
  for (size_t id = body.nodes.size(); id-- > 0;) {
    const onnx::Node& node = body.nodes[id];
    result[id] = std::ranges::none_of(node.outputs, is_needed);
    if (result[id]) continue;
    needed.insert(node.inputs.begin(), node.inputs.end());
    needed.insert(node.captures.begin(), node.captures.end());
  }
  return result;
}

Item node_item(const project::Import& import, graph::NodeId id) {
  const onnx::Node& node = nodes(import)[id];
  Item item{.title = to_text(node.type), .scope = to_texts(node.scope), .subject = Subject::node(id)};
  const auto first = node.outputs.empty() ? import.onnx.tensors.end() : import.onnx.tensors.find(node.outputs[0]);
  if (first != import.onnx.tensors.end()) item.detail = shape_text(first->second.shape);
  return item;
}

std::vector<std::string> reads_of(const onnx::Node& node) {
  std::vector<std::string> reads = node.inputs;
  reads.insert(reads.end(), node.captures.begin(), node.captures.end());
  return reads;
}

QStringList scope_of(const project::Compilation& compilation, const graph::Operator& op) {
  std::optional<QStringList> scope;
  for (graph::NodeId node : op.origins) {
    const onnx::Node& origin = nodes(*compilation.import)[node];
    if (origin.scope.empty() || is_folded(*compilation.import, origin)) continue;
    scope = scope ? common_prefix(*scope, to_texts(origin.scope)) : to_texts(origin.scope);
  }
  return scope.value_or(QStringList());
}

void add_chips(const graph::Graph& graph, const fusion::Group& group, Builder& builder, Item& hull) {
  std::map<graph::TensorId, int> writers;
  for (const fusion::Member& member : group.members) {
    const graph::Operator& op = graph.operators[member.op];
    const int chip = static_cast<int>(hull.chips.size());
    const Role role = member.role == fusion::Role::anchor     ? Role::anchor
                      : member.role == fusion::Role::prologue ? Role::prologue
                                                              : Role::epilogue;
    hull.chips.push_back({to_text(op.label), Subject::op(member.op), role, family_of(op)});
    for (graph::TensorId input : std::set(op.inputs.begin(), op.inputs.end())) {
      if (writers.contains(input)) hull.chip_links.push_back({writers[input], chip, builder.wire(graph[input].name)});
    }
    writers[op.output] = chip;
  }
}

Diagram group_diagram(const project::Compilation& compilation, const project::Decisions& decisions, Item::Form form) {
  const graph::Graph& graph = compilation.graph;
  const auto names = [&](const std::vector<graph::TensorId>& tensors) {
    std::vector<std::string> result;
    for (graph::TensorId tensor : tensors) result.push_back(graph[tensor].name);
    return result;
  };
  Builder builder("kernel");
  for (const graph::Port& port : graph.inputs) {
    builder.add_terminal(port.name, graph[port.tensor].name, type_text(graph[port.tensor]), true);
  }

  // A concatenation that launches nothing is drawn just before it is first read.
  std::map<graph::TensorId, graph::OperatorId> undrawn;
  for (graph::OperatorId op : compilation.partition.in_place) undrawn[graph.operators[op].output] = op;
  const std::function<void(graph::TensorId)> draw_concatenation = [&](graph::TensorId tensor) {
    const auto entry = undrawn.extract(tensor);
    if (!entry) return;
    const graph::Operator& op = graph.operators[entry.mapped()];
    for (graph::TensorId input : op.inputs) draw_concatenation(input);
    builder.add({.title = to_text(op.label),
                 .detail = "in place: no kernel",
                 .scope = scope_of(compilation, op),
                 .subject = Subject::op(entry.mapped()),
                 .family = Family::movement},
                names(op.inputs), names({op.output}));
  };

  const auto enclosures = project::enclosures_of(graph);
  const auto regions_around = [&](graph::BlockId place) {
    QStringList titles;
    for (const project::Enclosure& enclosure : enclosures[place]) titles << builder.region(to_text(enclosure.title));
    return titles;
  };
  // A move takes a tensor into a loop, on to its next iteration, or out of a region.
  graph::BlockId block = 0;
  const auto draw_moves_before = [&](graph::BlockId end) {
    for (; block < end; ++block) {
      const auto* move = graph.controls[block].as<graph::Move>();
      if (move == nullptr) continue;
      constexpr std::array titles = {"enter", "carry", "carry", "stack", "result"};
      builder.add({.title = titles[static_cast<size_t>(move->role)],
                   .detail = type_text(graph[move->to]),
                   .scope = regions_around(block),
                   .subject = Subject::tensor(graph[move->to].name),
                   .family = Family::movement},
                  names({move->from, move->to}), names({move->to}));
    }
  };

  for (int id = 0; id < std::ssize(compilation.partition.groups); ++id) {
    const fusion::Group& group = compilation.partition.groups[id];
    const project::ModelKernel& kernel = compilation.kernels[compilation.kernel_of[id]];
    const graph::Operator& anchor = graph.operators[group.anchor];
    draw_moves_before(anchor.block);
    const QStringList around = regions_around(anchor.block);
    for (graph::TensorId input : group.inputs) draw_concatenation(input);
    Item item{.form = form,
              .title = to_text(kernel.name),
              .detail = to_text(project::problem_text(kernel)),
              .scope = around.isEmpty() ? scope_of(compilation, anchor) : around,
              .subject = Subject::group(id),
              .family = family_of(anchor),
              .group = id};
    if (form == Item::Form::hull) add_chips(graph, group, builder, item);
    builder.add(std::move(item), names(group.inputs), names(group.outputs));
  }
  draw_moves_before(static_cast<graph::BlockId>(graph.controls.size()));
  for (const graph::Port& port : graph.outputs) {
    draw_concatenation(port.tensor);
    builder.add_terminal(port.name, graph[port.tensor].name, type_text(graph[port.tensor]), false);
  }

  for (const fusion::Boundary& boundary : compilation.partition.boundaries) {
    if (boundary.forcible) builder.set_stroke(graph[boundary.tensor].name, Stroke::forcible);
  }
  for (const std::string& tensor : decisions.split) builder.set_stroke(tensor, Stroke::decided);
  for (const std::string& tensor : decisions.fuse) builder.set_stroke(tensor, Stroke::decided);
  return builder.finish();
}

}  // namespace

Family family_of(const graph::Operator& op) {
  if (op.traits().matmul_operands > 0 || graph::rounds_in_blocks(op)) return Family::product;
  if (op.traits().elementwise) return Family::elementwise;
  return op.injective() ? Family::movement : Family::reduction;
}

Diagram model_diagram(const project::Import& import, const project::Compilation* compilation,
                      const project::Settings& settings) {
  const onnx::Body& body = import.model->onnx.graph;
  const std::vector<Family> families = node_families(import);
  const std::vector<bool> absent = cut_off(body, settings);
  std::map<graph::NodeId, QString> obstacles;
  for (const onnx::Unsupported& entry : import.onnx.unsupported) {
    const bool unreadable = !import.model->onnx.missing_weights.empty();
    obstacles.emplace(entry.node, !entry.fault ? "unsupported" : unreadable ? "weights missing" : "fault");
  }
  Builder builder("node");
  for (const onnx::Declaration& input : body.inputs) {
    builder.add_terminal(input.name, input.name, type_text(import, input.name), true);
  }
  for (int id = 0; id < std::ssize(body.nodes); ++id) {
    const onnx::Node& node = body.nodes[id];
    if (families[id] != Family::unsupported && is_folded(import, node)) continue;
    Item item = node_item(import, id);
    item.family = families[id];
    item.group = compilation ? group_of(*compilation, Subject::node(id)) : -1;
    if (obstacles.contains(id)) item.detail = obstacles.at(id);
    if (absent[id]) item.detail = "cut off";
    item.absent = absent[id];
    builder.add(std::move(item), reads_of(node), node.outputs);
    for (const std::string& output : node.outputs) {
      const bool starts = std::ranges::count(settings.start, output) > 0;
      if (!starts && std::ranges::count(settings.cut, output) == 0) continue;
      builder.set_stroke(output, Stroke::decided);
      builder.add({.form = Item::Form::terminal,
                   .title = starts ? "The model starts here" : "The model ends here",
                   .detail = type_text(import, output),
                   .scope = to_texts(node.scope),
                   .subject = Subject::tensor(output)},
                  {output}, starts ? std::vector{output} : std::vector<std::string>());
    }
  }
  for (const onnx::Declaration& output : body.outputs) {
    builder.add_terminal(output.name, output.name, type_text(import, output.name), false);
  }
  return builder.finish();
}

Diagram changes_diagram(const project::ModelDifferences& differences) {
  const project::Import& before = *differences.before;
  const project::Import& after = *differences.after;
  std::map<graph::NodeId, const project::Difference*> marked;
  std::set<graph::NodeId> removed;
  for (const project::Difference& difference : differences.differences) {
    if (difference.after >= 0) marked[difference.after] = &difference;
    if (difference.after < 0 && difference.before >= 0) removed.insert(difference.before);
  }
  // The earlier model's tensors take their twins' names, and a removed node is drawn after the last node that it reads.
  struct Place {
    std::string name;
    graph::NodeId follows = -1;
  };
  std::unordered_map<std::string, Place> places;
  std::multimap<graph::NodeId, graph::NodeId> insertions;
  for (graph::NodeId id = 0; id < std::ssize(nodes(before)); ++id) {
    const onnx::Node& node = nodes(before)[id];
    const graph::NodeId twin = differences.twins[id];
    graph::NodeId follows = twin;
    if (removed.contains(id)) {
      for (const std::string& name : reads_of(node))
        follows = std::max(follows, places.contains(name) ? places[name].follows : -1);
      insertions.emplace(follows, id);
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const bool has_twin = twin >= 0 && i < nodes(after)[twin].outputs.size();
      places[node.outputs[i]] = {has_twin ? nodes(after)[twin].outputs[i] : node.outputs[i] + " (removed)", follows};
    }
  }
  const auto renamed = [&](std::vector<std::string> names) {
    for (std::string& name : names) name = places.contains(name) ? places[name].name : name;
    return names;
  };

  Builder builder("node");
  const auto insert_after = [&](graph::NodeId place) {
    for (auto [entry, end] = insertions.equal_range(place); entry != end; ++entry) {
      const onnx::Node& node = nodes(before)[entry->second];
      Item item = node_item(before, entry->second);
      item.subject = Subject::removed_node(entry->second);
      item.detail = "removed";
      item.mark = Mark::removed;
      builder.add(std::move(item), renamed(reads_of(node)), renamed(node.outputs));
    }
  };
  std::vector<graph::NodeId> twins(nodes(after).size(), -1);
  for (graph::NodeId id = 0; id < std::ssize(differences.twins); ++id) {
    if (differences.twins[id] >= 0) twins[differences.twins[id]] = id;
  }
  const onnx::Body& body = after.model->onnx.graph;
  for (const onnx::Declaration& input : body.inputs)
    builder.add_terminal(input.name, input.name, type_text(after, input.name), true);
  insert_after(-1);
  for (graph::NodeId id = 0; id < std::ssize(body.nodes); ++id) {
    if (is_folded(after, body.nodes[id])) continue;
    Item item = node_item(after, id);
    if (marked.contains(id)) {
      item.mark = twins[id] < 0 ? Mark::added : Mark::changed;
      item.detail = twins[id] < 0 ? "added" : "changed";
    }
    std::vector<std::string> reads = reads_of(body.nodes[id]);
    for (const std::string& name :
         twins[id] < 0 ? std::vector<std::string>() : renamed(reads_of(nodes(before)[twins[id]]))) {
      if (name.ends_with(" (removed)")) reads.push_back(name);
    }
    builder.add(std::move(item), reads, body.nodes[id].outputs);
    insert_after(id);
  }
  for (const onnx::Declaration& output : body.outputs)
    builder.add_terminal(output.name, output.name, type_text(after, output.name), false);
  return builder.finish();
}

Diagram optimised_diagram(const project::Compilation& compilation, const project::Decisions& decisions) {
  return group_diagram(compilation, decisions, Item::Form::hull);
}

Diagram kernel_diagram(const project::Compilation& compilation, const project::Decisions& decisions) {
  return group_diagram(compilation, decisions, Item::Form::kernel);
}

}  // namespace weft::workbench
