#include "quantise/placement.h"

#include <algorithm>

namespace weft::quantise {
namespace {

/// Whether each element of its result is one of its inputs' elements.
bool only_selects(const Topology& topology, std::optional<size_t> id) {
  if (topology.is(id, {"Concat"})) return true;
  if (!topology.is(id, {"MaxPool", "Resize", "Upsample"})) return false;
  const onnx::Node& node = topology.nodes()[*id];
  const auto* mode = find_attribute<std::string>(node, "mode");
  return node.outputs.size() == 1 && (mode == nullptr || *mode == "nearest");
}

class Placer {
 public:
  Placer(const Topology& topology, const std::vector<Layer>& layers,
         const std::function<bool(const std::string&)>& has_link)
      : topology_(topology), has_link_(has_link) {
    for (const Layer& layer : layers) {
      if (layer.kind == LayerKind::table) continue;
      result_.pairs[layer.tensor] = {layer.tensor, layer.tensor};
      if (layer.kind == LayerKind::convolution) shareable_.insert(layer.tensor);
      for (const Product& product : layer.products) {
        result_.reads.insert({product.node, 0});
        if (layer.kind == LayerKind::convolution) convolutions_[product.node] = layer.tensor;
      }
    }
  }

  Placement run() && {
    // Backwards, so that all the readers of a node's result have been decided.
    for (size_t id = topology_.nodes().size(); id-- > 0;) {
      if (topology_.is(id, {"Add"})) place_on_shortcut(id);
      if (only_selects(topology_, id) || topology_.is(id, {"AveragePool"})) place_before(id);
    }
    return std::move(result_);
  }

 private:
  /// The layer of the quantised convolution that makes a tensor.
  const std::string* maker_of(const std::string& tensor) const {
    std::optional<size_t> id = topology_.producer(tensor);
    if (topology_.is(id, {"BatchNormalization"})) id = topology_.producer(topology_.nodes()[*id].inputs.at(0));
    const auto found = id ? convolutions_.find(*id) : convolutions_.end();
    return found == convolutions_.end() ? nullptr : &found->second;
  }

  /// Has an input read the codes that its tensor has, or new ones if it is the only reader.
  void read_codes(const Use& use, const std::string& tensor, const Pair& otherwise) {
    if (!result_.pairs.contains(tensor) && topology_.readers(tensor).size() == 1 && topology_.depth(tensor) > 1 &&
        (otherwise.is_exact || has_link_(tensor))) {
      result_.pairs[tensor] = otherwise;
      shareable_.insert(tensor);
    }
    if (shareable_.contains(tensor)) result_.reads.insert(use);
  }

  /// The sum joins the epilogue of the longer branch, which stays in floats, and loads the shorter one.
  void place_on_shortcut(size_t id) {
    const std::vector<std::string>& inputs = topology_.nodes()[id].inputs;
    if (inputs.size() != 2) return;
    const size_t shorter = topology_.depth(inputs[0]) < topology_.depth(inputs[1]) ? 0 : 1;
    const std::string& shortcut = inputs[shorter];
    const std::string* layer = maker_of(inputs[1 - shorter]);
    if (layer == nullptr || (maker_of(shortcut) == nullptr && !shareable_.contains(shortcut))) return;
    read_codes({id, shorter}, shortcut, {shortcut, *layer, true});
  }

  void place_before(size_t id) {
    const onnx::Node& node = topology_.nodes()[id];
    const auto takes_codes = [&](const Use& use) { return result_.reads.contains(use); };
    if (!shareable_.contains(node.outputs[0]) ||
        !std::ranges::all_of(topology_.readers(node.outputs[0]), takes_codes)) {
      return;
    }
    Pair after = result_.pairs.at(node.outputs[0]);
    after.is_exact = true;
    for (size_t input = 0; input < (node.type == "Concat" ? node.inputs.size() : 1); ++input) {
      const std::string& tensor = node.inputs.at(input);
      read_codes({id, input}, tensor, only_selects(topology_, id) ? after : Pair{tensor, after.layer, true});
    }
  }

  const Topology& topology_;
  const std::function<bool(const std::string&)>& has_link_;
  std::map<size_t, std::string> convolutions_;  ///< The layer of each.
  std::set<std::string> shareable_;             ///< Tensors whose codes are among convolutions.
  Placement result_;
};

}  // namespace

Placement place_pairs(const Topology& topology, const std::vector<Layer>& layers,
                      const std::function<bool(const std::string&)>& has_link) {
  return Placer(topology, layers, has_link).run();
}

bool is_only_reader(const Topology& topology, const Layer& layer) {
  return topology.readers(layer.tensor).size() == layer.products.size();
}

bool can_smooth(const Topology& topology, const Layer& layer) {
  if (layer.kind == LayerKind::table || layer.shares_weights) return false;
  if (layer.kind == LayerKind::matmul) return true;
  std::optional<size_t> producer = topology.producer(layer.tensor);
  // A positive factor for each channel passes through max pooling, so it can be applied before that.
  if (topology.is(producer, {"MaxPool"})) producer = topology.producer(topology.nodes()[*producer].inputs.at(0));
  return is_only_reader(topology, layer) && !only_selects(topology, producer) &&
         !topology.is(producer, {"AveragePool"});
}

}  // namespace weft::quantise
