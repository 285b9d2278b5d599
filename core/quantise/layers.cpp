#include "quantise/layers.h"

#include <algorithm>
#include <map>

namespace weft::quantise {
namespace {

/// A smaller table saves too few bytes to be worth any error.
constexpr int64_t least_table_size = 65536;
/// A convolution of an image's three colours fills no integer dot product, and its error reaches every later layer.
constexpr int64_t least_convolution_channels = 5;

bool is_quantisable(DType type) { return is_float(type) && type != DType::f64; }

bool is_one(const onnx::Node& node, std::string_view attribute) {
  const auto* value = find_attribute<double>(node, attribute);
  return value == nullptr || *value == 1;
}

std::optional<Use> find_bias(const Topology& topology, const Product& product) {
  const onnx::Node& node = topology.nodes()[product.node];
  Use use{product.node, 2};
  if (node.type == "MatMul") {
    const std::vector<Use>& readers = topology.readers(node.outputs[0]);
    if (readers.size() != 1 || !topology.is(readers[0].node, {"Add"})) return std::nullopt;
    use = {readers[0].node, 1 - readers[0].input};
  }
  const std::vector<std::string>& inputs = topology.nodes()[use.node].inputs;
  if (use.input >= inputs.size() || !is_one(node, "alpha") || !is_one(node, "beta")) return std::nullopt;
  const std::optional<Weight> bias = topology.weight(inputs[use.input]);
  return bias && bias->shape() == std::vector{product.outputs()} ? std::optional(use) : std::nullopt;
}

std::optional<Layer> layer_at(const Topology& topology, size_t id) {
  const onnx::Node& node = topology.nodes()[id];
  if (!topology.is(id, {"MatMul", "Gemm", "Conv", "Gather"}) || node.inputs.size() < 2) return std::nullopt;
  const bool looks_up = node.type == "Gather";
  const std::optional<Weight> weight = topology.weight(node.inputs[looks_up ? 0 : 1]);
  if (!weight || weight->stored.size() == 0) return std::nullopt;
  const size_t rank = weight->shape().size();
  Product product{id, *weight};
  if (looks_up) {
    const bool fits = rank == 2 && weight->stored.size() >= least_table_size && integer_attribute(node, "axis", 0) == 0;
    return fits ? std::optional(Layer{node.inputs[0], LayerKind::table, {product}}) : std::nullopt;
  }
  if (topology.depth(node.inputs[0]) == 0) return std::nullopt;
  if (node.type == "Conv") {
    product.groups = integer_attribute(node, "group", 1);
    if (rank < 3 || product.groups < 1 || product.outputs() % product.groups != 0 ||
        product.channels() < least_convolution_channels) {
      return std::nullopt;
    }
  } else {
    if (rank != 2 || integer_attribute(node, "transA", 0) != 0) return std::nullopt;
    product.output_axis = integer_attribute(node, "transB", 0) != 0 ? 0 : 1;
  }
  product.bias = find_bias(topology, product);
  return Layer{node.inputs[0], node.type == "Conv" ? LayerKind::convolution : LayerKind::matmul, {product}};
}

void mark_shared_weights(std::vector<Layer>& layers) {
  std::map<std::string, Layer*> first_readers;
  for (Layer& layer : layers) {
    if (layer.kind == LayerKind::table) continue;
    for (const Product& product : layer.products) {
      Layer* first = first_readers.try_emplace(product.weight.name, &layer).first->second;
      if (first != &layer) first->shares_weights = layer.shares_weights = true;
    }
  }
}

}  // namespace

std::vector<int64_t> Weight::shape() const {
  return transposed ? std::vector{stored.shape()[1], stored.shape()[0]} : stored.shape();
}

Topology::Topology(const onnx::Model& model) : model_(model) {
  const Use outside{nodes().size(), 0};
  for (const onnx::Declaration& input : model.graph.inputs) depths_[input.name] = 1;
  for (const onnx::Declaration& output : model.graph.outputs) readers_[output.name].push_back(outside);
  for (const onnx::StoredTensor& tensor : model.graph.initializers) {
    if (tensor.values) stored_.emplace(tensor.name, *tensor.values);
  }
  for (size_t id = 0; id < nodes().size(); ++id) {
    const onnx::Node& node = nodes()[id];
    int64_t deepest = 0;
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      if (node.inputs[input].empty()) continue;
      readers_[node.inputs[input]].push_back({id, input});
      deepest = std::max(deepest, depth(node.inputs[input]));
    }
    for (const std::string& name : node.captures) {
      readers_[name].push_back(outside);
      deepest = std::max(deepest, depth(name));
    }
    for (const std::string& output : node.outputs) {
      producers_[output] = id;
      if (deepest > 0 && !output.empty()) depths_[output] = deepest + 1;
    }
    const auto* value = is(id, {"Constant"}) ? find_attribute<onnx::StoredTensor>(node, "value") : nullptr;
    if (value != nullptr && value->values) stored_.emplace(node.outputs[0], *value->values);
  }
}

std::optional<size_t> Topology::producer(const std::string& tensor) const {
  const auto found = producers_.find(tensor);
  return found == producers_.end() ? std::nullopt : std::optional(found->second);
}

const std::vector<Use>& Topology::readers(const std::string& tensor) const {
  static const std::vector<Use> none;
  const auto found = readers_.find(tensor);
  return found == readers_.end() ? none : found->second;
}

std::optional<graph::Array> Topology::stored(const std::string& tensor) const {
  const auto found = stored_.find(tensor);
  return found == stored_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Weight> Topology::weight(const std::string& tensor) const {
  constexpr int most_steps = 8;
  const std::map<int64_t, DType> cast_types = {{1, DType::f32}, {10, DType::f16}, {16, DType::bf16}};
  std::string name = tensor;
  std::optional<DType> type;
  bool transposed = false;
  for (int step = 0; step < most_steps; ++step) {
    if (const auto values = stored(name)) {
      if (!is_quantisable(values->type()) || (transposed && values->shape().size() != 2)) break;
      return Weight{name, *values, type.value_or(values->type()), transposed};
    }
    const std::optional<size_t> id = producer(name);
    if (!is(id, {"Identity", "Cast", "Transpose"}) || nodes()[*id].inputs.empty()) break;
    const onnx::Node& node = nodes()[*id];
    if (node.type == "Cast") {
      const auto to = cast_types.find(integer_attribute(node, "to", 0));
      if (to == cast_types.end()) break;
      type = type.value_or(to->second);
    } else if (node.type == "Transpose") {
      const auto* order = find_attribute<std::vector<int64_t>>(node, "perm");
      if (transposed || (order != nullptr && *order != std::vector<int64_t>{1, 0})) break;
      transposed = true;
    }
    name = node.inputs[0];
  }
  return std::nullopt;
}

int64_t Topology::depth(const std::string& tensor) const {
  const auto found = depths_.find(tensor);
  return found == depths_.end() ? 0 : found->second;
}

bool Topology::is(std::optional<size_t> node, std::initializer_list<std::string_view> types) const {
  return node && *node < nodes().size() && nodes()[*node].domain.empty() && !nodes()[*node].outputs.empty() &&
         std::ranges::count(types, nodes()[*node].type) > 0;
}

std::vector<Layer> find_layers(const Topology& topology) {
  std::vector<Layer> layers;
  std::unordered_map<std::string, size_t> places;
  for (size_t id = 0; id < topology.nodes().size(); ++id) {
    std::optional<Layer> found = layer_at(topology, id);
    if (!found) continue;
    const auto [place, is_new] = places.try_emplace(found->tensor, layers.size());
    if (is_new) {
      layers.push_back(std::move(*found));
    } else if (Layer& layer = layers[place->second];
               layer.kind == found->kind && layer.products[0].channels() == found->products[0].channels()) {
      layer.products.push_back(found->products[0]);
    }
  }
  mark_shared_weights(layers);
  return layers;
}

int64_t integer_attribute(const onnx::Node& node, std::string_view name, int64_t otherwise) {
  const auto* value = find_attribute<int64_t>(node, name);
  return value != nullptr ? *value : otherwise;
}

}  // namespace weft::quantise
