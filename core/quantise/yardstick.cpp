#include "quantise/yardstick.h"

#include <algorithm>
#include <unordered_set>

#include "ir/rewrite.h"

namespace weft::quantise {
namespace {

using Names = std::unordered_set<std::string>;

std::vector<std::string> reads_of(const onnx::Node& node) {
  std::vector<std::string> names = node.inputs;
  names.insert(names.end(), node.captures.begin(), node.captures.end());
  std::erase(names, "");
  return names;
}

bool any_in(const Names& set, const std::vector<std::string>& names) {
  return std::ranges::any_of(names, [&](const std::string& name) { return set.contains(name); });
}

class Finder {
 public:
  Finder(const Topology& topology, const onnx::Imported& imported) : topology_(topology), imported_(imported) {
    for (const Layer& layer : find_layers(topology)) {
      for (const Product& product : layer.products) {
        if (imported.tensors.contains(topology.nodes()[product.node].outputs[0])) products_.insert(product.node);
      }
    }
  }

  Yardstick run() && {
    const std::vector<onnx::Node>& nodes = topology_.nodes();
    const std::vector<bool> leads_to_layer = find_nodes_before_layers();
    for (size_t id = 0; id < nodes.size(); ++id) {
      const std::vector<std::string> reads = reads_of(nodes[id]);
      const std::vector<std::string>& results = nodes[id].outputs;
      const bool is_imported =
          std::ranges::any_of(results, [&](const std::string& name) { return imported_.tensors.contains(name); });
      if (!products_.contains(id) && (!any_in(affected_, reads) || topology_.is(id, {"Shape", "Size"}))) continue;
      affected_.insert(results.begin(), results.end());
      if (ranks(id) || any_in(ranked_, reads)) ranked_.insert(results.begin(), results.end());
      if (leads_to_layer[id] || !(any_in(selected_, reads) || (is_imported && selects(id)))) continue;
      selected_.insert(results.begin(), results.end());
      if (result_.selection.empty()) result_.selection = nodes[id].name;
    }
    for (const graph::Port& port : imported_.graph.outputs)
      selected_.contains(port.name) ? go_back(port.name) : add(port.name);
    if (std::ranges::none_of(imported_.graph.outputs,
                             [&](const graph::Port& port) { return selected_.contains(port.name); })) {
      result_.selection.clear();
    }
    return std::move(result_);
  }

 private:
  std::vector<bool> find_nodes_before_layers() const {
    const std::vector<onnx::Node>& nodes = topology_.nodes();
    std::vector<bool> before(nodes.size());
    Names needed;
    for (size_t id = nodes.size(); id-- > 0;) {
      before[id] = products_.contains(id) || any_in(needed, nodes[id].outputs);
      if (!before[id]) continue;
      for (const std::string& name : reads_of(nodes[id])) needed.insert(name);
    }
    return before;
  }

  bool has_found_extent(const std::string& tensor) const {
    const auto info = imported_.tensors.find(tensor);
    const auto is_found = [&](const ir::Expr& symbol) { return imported_.graph.found.contains(symbol->name); };
    return info != imported_.tensors.end() && std::ranges::any_of(info->second.shape, [&](const ir::Expr& extent) {
             return std::ranges::any_of(ir::free_variables(extent), is_found);
           });
  }

  /// Whether it orders rows by their scores. A TopK that only ends a classifier picks no rows.
  bool ranks(size_t id) const {
    if (topology_.is(id, {"NonMaxSuppression"})) return true;
    const auto is_node = [&](const Use& use) { return use.node < topology_.nodes().size(); };
    const std::vector<std::string>& results = topology_.nodes()[id].outputs;
    return topology_.is(id, {"TopK"}) && results.size() > 1 &&
           std::ranges::any_of(topology_.readers(results[1]), is_node);
  }

  bool selects(size_t id) const {
    const auto is_found = [&](const std::string& name) { return has_found_extent(name); };
    return ranks(id) || topology_.is(id, {"NonZero", "Compress", "Unique"}) ||
           (topology_.is(id, {"If", "Loop"}) && std::ranges::any_of(topology_.nodes()[id].outputs, is_found));
  }

  /// Adds the float tensors that `tensor` is selected, compared or copied from. So the scores count as one tensor if
  /// the model takes them apart by class, and boxes in pixels do not drown the scores that they are joined to.
  void go_back(const std::string& tensor) {
    std::vector<std::string> open = {tensor};
    while (!open.empty()) {
      const std::string name = std::move(open.back());
      open.pop_back();
      const std::optional<size_t> id = topology_.producer(name);
      if (!id || !affected_.contains(name) || !visited_.insert(name).second) continue;
      const auto info = imported_.tensors.find(name);
      const bool copies = !products_.contains(*id) &&
                          topology_.is(id, {"Concat", "Gather", "Slice", "Split", "Reshape", "Flatten", "Squeeze",
                                            "Unsqueeze", "Transpose", "Expand", "Identity", "Cast"});
      if (!selected_.contains(name) && !copies && info != imported_.tensors.end() && is_float(info->second.type)) {
        add(name);
      } else {
        std::ranges::copy(reads_of(topology_.nodes()[*id]), std::back_inserter(open));
      }
    }
  }

  void add(const std::string& tensor) {
    if (std::ranges::count(result_.tensors, tensor) > 0) return;
    if (const auto info = imported_.tensors.find(tensor); ranked_.contains(tensor) && info != imported_.tensors.end()) {
      const ir::Shape& shape = info->second.shape;
      const auto rows = std::ranges::find_if(shape, [](const ir::Expr& extent) { return extent.as_integer() != 1; });
      if (shape.end() - rows > 1) result_.row_axes[result_.tensors.size()] = rows - shape.begin();
    }
    result_.tensors.push_back(tensor);
  }

  const Topology& topology_;
  const onnx::Imported& imported_;
  std::set<size_t> products_;  ///< The nodes of all layers.
  Names affected_;             ///< Quantising changes their values.
  Names ranked_;               ///< They come after a node that `ranks`.
  Names selected_;             ///< They come after a selection that no layer follows.
  Names visited_;
  Yardstick result_;
};

}  // namespace

Yardstick find_yardstick(const Topology& topology, const onnx::Imported& imported) {
  return Finder(topology, imported).run();
}

}  // namespace weft::quantise
