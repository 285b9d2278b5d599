#include "compiler/difference.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <deque>
#include <functional>
#include <unordered_map>

#include "compiler/summary.h"
#include "ir/print.h"
#include "support/error.h"
#include "support/hash.h"

namespace weft::compiler {
namespace {

using graph::NodeId;
using Kind = Difference::Kind;

void add_to(Hasher& hasher, const onnx::Node& node, const std::function<std::string(const std::string&)>& input);

void add_to(Hasher& hasher, const onnx::StoredTensor& tensor) {
  hasher.add(tensor.element_type);
  for (const int64_t extent : tensor.shape) hasher.add(extent);
  if (const auto& values = tensor.values ? tensor.values : tensor.codes) hasher.add(values->bytes());
}

/// A subgraph's own names do not count.
void add_to(Hasher& hasher, const onnx::Body& body) {
  std::unordered_map<std::string, size_t> numbers;
  const auto number = [&](const std::string& name) {
    return std::to_string(numbers.try_emplace(name, numbers.size()).first->second);
  };
  for (const onnx::Declaration& input : body.inputs) number(input.name);
  for (const onnx::StoredTensor& tensor : body.initializers) add_to(hasher.add(number(tensor.name)), tensor);
  for (const onnx::Node& node : body.nodes) {
    add_to(hasher, node, number);
    for (const std::string& output : node.outputs) number(output);
  }
  for (const onnx::Declaration& output : body.outputs) hasher.add(number(output.name));
}

/// All of its value, which its text may shorten.
std::string digest_of(const onnx::Attribute& attribute) {
  Hasher hasher;
  std::visit(
      [&]<class T>(const T& value) {
        if constexpr (std::is_same_v<T, onnx::StoredTensor>) {
          add_to(hasher, value);
        } else if constexpr (std::is_same_v<T, std::shared_ptr<const onnx::Body>>) {
          add_to(hasher, *value);
        } else if constexpr (requires { value.begin(); }) {
          for (const auto& item : value) hasher.add(fmt::format("{}", item));
        } else {
          hasher.add(to_string(attribute));
        }
      },
      attribute.value);
  return hasher.digest();
}

std::map<std::string, const onnx::Attribute*> attributes_of(const onnx::Node& node) {
  std::map<std::string, const onnx::Attribute*> attributes;
  for (const onnx::Attribute& attribute : node.attributes) attributes[attribute.name] = &attribute;
  return attributes;
}

void add_to(Hasher& hasher, const onnx::Node& node, const std::function<std::string(const std::string&)>& input) {
  hasher.add(qualified_type(node));
  for (const auto& [name, attribute] : attributes_of(node)) hasher.add(name).add(digest_of(*attribute));
  for (const std::string& name : node.inputs) hasher.add(input(name));
}

/// One of the two models.
struct Side {
  Side(const Import& import, const Progress& progress)
      : import(import), nodes(import.model->onnx.graph.nodes), twins(nodes.size(), -1) {
    for (const onnx::StoredTensor& tensor : import.model->onnx.graph.initializers) {
      progress.checkpoint();
      add_weight(tensor.name, tensor);
    }
    for (NodeId id = 0; id < std::ssize(nodes); ++id)
      is_folded(import, nodes[id]) ? add_folded(nodes[id]) : add_computing(id);
  }

  void add_weight(const std::string& name, const onnx::StoredTensor& tensor) {
    Hasher hasher;
    if (!import.model->onnx.missing_weights.contains(name)) {
      add_to(hasher, tensor);
      stored[name] = &tensor;
    }
    constants[name] = hasher.digest();
  }

  void add_folded(const onnx::Node& node) {
    if (node.outputs.empty()) return;
    const auto* value = node.type == "Constant" && !node.attributes.empty()
                            ? std::get_if<onnx::StoredTensor>(&node.attributes[0].value)
                            : nullptr;
    if (value != nullptr) return add_weight(node.outputs[0], *value);
    if (node.type == "Identity" && stored.contains(node.inputs.at(0)))
      return add_weight(node.outputs[0], *stored.at(node.inputs[0]));
    // Arithmetic on shapes shows in the shapes that it leads to.
    if (!std::ranges::all_of(node.inputs,
                             [&](const std::string& name) { return name.empty() || constants.contains(name); }))
      return;
    Hasher hasher;
    add_to(hasher, node, [&](const std::string& name) { return name.empty() ? name : constants.at(name); });
    for (const std::string& output : node.outputs) constants[output] = hasher.add("output").digest();
  }

  void add_computing(NodeId id) {
    computing.push_back(id);
    for (const std::string& name : nodes[id].inputs) {
      if (!name.empty() && !constants.contains(name)) readers[name].push_back(id);
    }
    for (const std::string& name : nodes[id].outputs) producers[name] = id;
  }

  /// Empty if it has none.
  std::string weights_of(NodeId id) const {
    std::string digests;
    for (const std::string& name : nodes[id].inputs) digests += constants.contains(name) ? constants.at(name) : "";
    return digests;
  }

  std::string type_of(const std::string& tensor) const {
    const auto found = import.onnx.tensors.find(tensor);
    return found == import.onnx.tensors.end()
               ? ""
               : std::string(name_of(found->second.type)) + ir::to_string(found->second.shape);
  }

  std::vector<NodeId> readers_of(const std::string& tensor) const {
    return readers.contains(tensor) ? readers.at(tensor) : std::vector<NodeId>();
  }

  NodeId producer_of(const std::string& tensor) const {
    return !tensor.empty() && producers.contains(tensor) ? producers.at(tensor) : -1;
  }

  const Import& import;
  const std::vector<onnx::Node>& nodes;
  std::vector<NodeId> twins;
  std::vector<NodeId> computing;
  std::unordered_map<std::string, std::string> constants;  ///< Their digests.
  std::unordered_map<std::string, const onnx::StoredTensor*> stored;
  std::unordered_map<std::string, NodeId> producers;
  std::unordered_map<std::string, std::vector<NodeId>> readers;
};

/// Pairs the nodes that a key tells apart, and spreads from each pair to its neighbours.
class Matcher {
 public:
  Matcher(Side& before, Side& after) : before_(before), after_(after) {}

  void run() {
    const Key by_weights = [](const Side& side, NodeId id) { return side.weights_of(id); };
    const Key by_name = [](const Side& side, NodeId id) { return side.nodes[id].name; };
    const Key by_place = [](const Side& side, NodeId id) {
      return fmt::format("{} {}", fmt::join(side.nodes[id].scope, "/"),
                         side.nodes[id].outputs.empty() ? "" : side.type_of(side.nodes[id].outputs[0]));
    };
    const Key by_type = [](const Side&, NodeId) { return "any"; };
    pair_by(by_weights, before_.computing, after_.computing, false);
    const onnx::Body& old_body = before_.import.model->onnx.graph;
    const onnx::Body& new_body = after_.import.model->onnx.graph;
    link_ports(old_body.inputs, new_body.inputs);
    link_ports(old_body.outputs, new_body.outputs);
    spread({by_weights, by_type, by_place, by_name}, false);
    for (const Key& key : {by_place, by_name}) {
      pair_by(key, before_.computing, after_.computing, false);
      spread({by_weights, by_type, by_place, by_name}, false);
    }
    // What is still alike in every way is paired in order.
    pending_.assign(linked_.begin(), linked_.end());
    spread({by_type}, true);
  }

 private:
  using Key = std::function<std::string(const Side&, NodeId)>;

  void link(const std::string& before, const std::string& after) {
    if (linked_.emplace(before, after).second) pending_.emplace_back(before, after);
  }

  void link_ports(const std::vector<onnx::Declaration>& before, const std::vector<onnx::Declaration>& after) {
    for (size_t i = 0; i < before.size(); ++i) {
      if (std::ranges::count(after, before[i].name, &onnx::Declaration::name) > 0) {
        link(before[i].name, before[i].name);
      } else if (before.size() == after.size()) {
        link(before[i].name, after[i].name);
      }
    }
  }

  void pair(NodeId before, NodeId after) {
    if (before_.twins[before] >= 0 || after_.twins[after] >= 0) return;
    before_.twins[before] = after;
    after_.twins[after] = before;
    for (const auto list : {&onnx::Node::inputs, &onnx::Node::outputs}) {
      const std::vector<std::string>& old_names = before_.nodes[before].*list;
      const std::vector<std::string>& new_names = after_.nodes[after].*list;
      for (size_t i = 0; i < std::min(old_names.size(), new_names.size()); ++i) link(old_names[i], new_names[i]);
    }
  }

  /// Only nodes of one type are ever paired.
  void pair_by(const Key& key, const std::vector<NodeId>& before, const std::vector<NodeId>& after, bool in_order) {
    const auto sort = [&](const Side& side, const std::vector<NodeId>& ids) {
      std::map<std::string, std::set<NodeId>> sorted;
      for (const NodeId id : ids) {
        if (id < 0 || side.twins[id] >= 0) continue;
        if (const std::string text = key(side, id); !text.empty())
          sorted[qualified_type(side.nodes[id]) + ' ' + text].insert(id);
      }
      return sorted;
    };
    const auto others = sort(after_, after);
    for (const auto& [text, ids] : sort(before_, before)) {
      const auto found = others.find(text);
      if (found == others.end() || (!in_order && ids.size() + found->second.size() > 2)) continue;
      for (auto a = ids.begin(), b = found->second.begin(); a != ids.end() && b != found->second.end(); ++a, ++b)
        pair(*a, *b);
    }
  }

  void spread(const std::vector<Key>& keys, bool in_order) {
    for (; !pending_.empty(); pending_.pop_front()) {
      const auto [before, after] = pending_.front();
      for (const Key& key : keys) {
        pair_by(key, before_.readers_of(before), after_.readers_of(after), in_order);
        pair_by(key, {before_.producer_of(before)}, {after_.producer_of(after)}, in_order);
      }
    }
  }

  Side& before_;
  Side& after_;
  std::set<std::pair<std::string, std::string>> linked_;  ///< Tensors that play the same part.
  std::deque<std::pair<std::string, std::string>> pending_;
};

std::string change_text(const std::string& what, const std::string& before, const std::string& after) {
  return fmt::format("{}: {} → {}", what, before.empty() ? "none" : before, after.empty() ? "none" : after);
}

std::string weight_change(const Side& before, const std::string& old_name, const Side& after, const std::string& name) {
  if (before.type_of(old_name) != after.type_of(name))
    return change_text(name, before.type_of(old_name), after.type_of(name));
  if (before.stored.contains(old_name) && after.stored.contains(name)) {
    const onnx::StoredTensor& old_tensor = *before.stored.at(old_name);
    const onnx::StoredTensor& tensor = *after.stored.at(name);
    if (tensor.values && old_tensor.values && tensor.shape == old_tensor.shape) {
      if (tensor.values->size() <= 8)
        return change_text(name, to_string(onnx::Attribute{"", old_tensor}), to_string(onnx::Attribute{"", tensor}));
      return fmt::format("{}: its values differ by {:.1e}", name,
                         graph::relative_error(*tensor.values, *old_tensor.values));
    }
  }
  return name + ": its values differ, or cannot be read";
}

/// Empty if the node reads the same thing, or if a node that was added or removed explains why it does not.
std::string input_change(const Side& before, const std::string& old_name, const Side& after, const std::string& name,
                         size_t number) {
  if (before.constants.contains(old_name) && after.constants.contains(name)) {
    return before.constants.at(old_name) == after.constants.at(name) ? ""
                                                                     : weight_change(before, old_name, after, name);
  }
  const NodeId old_producer = before.producer_of(old_name);
  const NodeId producer = after.producer_of(name);
  if ((old_producer >= 0 && before.twins[old_producer] < 0) || (producer >= 0 && after.twins[producer] < 0)) return "";
  const auto position = [](const Side& side, NodeId id, const std::string& tensor) -> int64_t {
    if (id >= 0) return std::ranges::find(side.nodes[id].outputs, tensor) - side.nodes[id].outputs.begin();
    const auto& inputs = side.import.model->onnx.graph.inputs;
    const auto input = std::ranges::find(inputs, tensor, &onnx::Declaration::name);
    return input == inputs.end() ? -1 : input - inputs.begin();
  };
  const bool same_source = (old_producer < 0 ? -1 : before.twins[old_producer]) == producer &&
                           (position(before, old_producer, old_name) == position(after, producer, name) ||
                            (producer < 0 && name == old_name));
  return same_source && old_name.empty() == name.empty() ? ""
                                                         : change_text(fmt::format("input {}", number), old_name, name);
}

std::vector<std::string> changes_of(const Side& before, const Side& after, NodeId id) {
  const onnx::Node& old_node = before.nodes[after.twins[id]];
  const onnx::Node& node = after.nodes[id];
  std::vector<std::string> details;
  std::map<std::string, std::array<const onnx::Attribute*, 2>> attributes;
  for (const auto& [name, attribute] : attributes_of(old_node)) attributes[name][0] = attribute;
  for (const auto& [name, attribute] : attributes_of(node)) attributes[name][1] = attribute;
  for (const auto& [name, both] : attributes) {
    if (both[0] != nullptr && both[1] != nullptr && digest_of(*both[0]) == digest_of(*both[1])) continue;
    const auto text = [](const onnx::Attribute* attribute) {
      return attribute != nullptr ? to_string(*attribute) : "";
    };
    details.push_back(text(both[0]) == text(both[1]) ? name + ": its contents differ"
                                                     : change_text(name, text(both[0]), text(both[1])));
  }
  const auto at = [](const std::vector<std::string>& names, size_t i) { return i < names.size() ? names[i] : ""; };
  for (size_t i = 0; i < std::max(old_node.inputs.size(), node.inputs.size()); ++i) {
    std::string change = input_change(before, at(old_node.inputs, i), after, at(node.inputs, i), i);
    if (!change.empty()) details.push_back(std::move(change));
  }
  for (size_t i = 0; i < std::min(old_node.outputs.size(), node.outputs.size()); ++i) {
    const std::string old_type = before.type_of(old_node.outputs[i]);
    const std::string type = after.type_of(node.outputs[i]);
    if (!type.empty() && !old_type.empty() && type != old_type)
      details.push_back(change_text("result", old_type, type));
  }
  return details;
}

void compare_ports(const std::string& type, const std::vector<PortSummary>& before,
                   const std::vector<PortSummary>& after, std::vector<Difference>& differences) {
  for (const PortSummary& port : after) {
    const auto old_port = std::ranges::find(before, port.name, &PortSummary::name);
    if (old_port == before.end()) {
      differences.push_back({Kind::added, -1, -1, port.name, type, {type_text(port)}});
    } else if (type_text(*old_port) != type_text(port)) {
      differences.push_back(
          {Kind::changed, -1, -1, port.name, type, {change_text("type", type_text(*old_port), type_text(port))}});
    }
  }
  for (const PortSummary& port : before) {
    if (std::ranges::count(after, port.name, &PortSummary::name) == 0)
      differences.push_back({Kind::removed, -1, -1, port.name, type, {type_text(port)}});
  }
}

}  // namespace

bool is_folded(const Import& import, const onnx::Node& node) {
  return node.type == "Constant" || std::ranges::all_of(node.outputs, [&](const std::string& name) {
           const auto found = import.onnx.tensors.find(name);
           return found != import.onnx.tensors.end() && (found->second.constant || found->second.from_shapes);
         });
}

std::string_view name_of(Kind kind) {
  return kind == Kind::added ? "added" : kind == Kind::removed ? "removed" : "changed";
}

ModelDifferences compare_models(ImportPtr before, ImportPtr after, const Progress& progress) {
  // A language model's entry has shapes of its own, and it is the two files that are compared.
  if (after->decoder) after = import_model(after->model, {}, {}, onnx::Faults::mark);
  Side old_side(*before, progress);
  Side side(*after, progress);
  Matcher(old_side, side).run();
  ModelDifferences result{std::move(before), std::move(after), old_side.twins};
  const ModelSummary old_summary = summarize(*result.before);
  const ModelSummary summary = summarize(*result.after);
  compare_ports("input", old_summary.inputs, summary.inputs, result.differences);
  compare_ports("output", old_summary.outputs, summary.outputs, result.differences);
  for (const NodeId id : side.computing) {
    progress.checkpoint();
    const bool added = side.twins[id] < 0;
    Difference difference{added ? Kind::added : Kind::changed, side.twins[id], id, side.nodes[id].name,
                          qualified_type(side.nodes[id])};
    if (!added) difference.details = changes_of(old_side, side, id);
    added || !difference.details.empty() ? result.differences.push_back(std::move(difference)) : void(++result.same);
  }
  for (const NodeId id : old_side.computing) {
    const onnx::Node& node = old_side.nodes[id];
    if (old_side.twins[id] < 0) result.differences.push_back({Kind::removed, id, -1, node.name, qualified_type(node)});
  }
  for (const ImportPtr& import : {result.before, result.after}) import->model->require_unchanged();
  return result;
}

ImportPtr import_like(const Import& own, const Settings& settings, const std::string& path) {
  const ModelPtr model = compiler::open_model(path, onnx::Faults::mark);
  Settings alike{.plugins = settings.plugins};
  ImportPtr guessed = import_model(model, alike, {}, onnx::Faults::mark);
  if (own.decoder) return guessed;
  for (const onnx::BoundDimension& dimension : own.onnx.dimensions) {
    if (std::ranges::count(guessed->onnx.dimensions, dimension.name, &onnx::BoundDimension::name) > 0) {
      alike.dimensions[dimension.name] = dimension.extent;
    }
  }
  return alike.dimensions.empty() ? guessed : import_model(model, alike, {}, onnx::Faults::mark);
}

std::string describe(const ModelDifferences& differences) {
  if (differences.differences.empty())
    return fmt::format("No difference: all {} nodes match, with their weights.", differences.same);
  const auto count = [&](Kind kind) { return std::ranges::count(differences.differences, kind, &Difference::kind); };
  return fmt::format("{} added, {} removed, {} changed, and {} the same.", count(Kind::added), count(Kind::removed),
                     count(Kind::changed), differences.same);
}

}  // namespace weft::compiler
