#pragma once

#include <unordered_map>

#include "onnx/model.h"

// What a model has that can be quantised. Only its main graph counts.

namespace weft::quantise {

/// One input of a node.
struct Use {
  size_t node = 0;
  size_t input = 0;
  auto operator<=>(const Use&) const = default;
};

/// A stored tensor of floats, as a node gets it through any Identity, Cast and Transpose.
struct Weight {
  std::string name;  ///< Of the stored one.
  graph::Array stored;
  DType type = DType::f32;  ///< After the casts.
  bool transposed = false;  ///< Only of rank 2.

  std::vector<int64_t> shape() const;
};

/// Who writes and who reads each tensor. The model must outlive it.
class Topology {
 public:
  explicit Topology(const onnx::Model& model);

  const std::vector<onnx::Node>& nodes() const { return model_.graph.nodes; }
  std::optional<size_t> producer(const std::string& tensor) const;
  /// An output of the graph, and a read from a subgraph, count too, as a node past the last.
  const std::vector<Use>& readers(const std::string& tensor) const;
  /// An initializer's or a Constant node's values.
  std::optional<graph::Array> stored(const std::string& tensor) const;
  std::optional<Weight> weight(const std::string& tensor) const;
  /// The length of the longest path to it from an input; 0 for what depends on no input.
  int64_t depth(const std::string& tensor) const;
  /// Whether that node exists, and has one of these types in ONNX's own domain.
  bool is(std::optional<size_t> node, std::initializer_list<std::string_view> types) const;

 private:
  const onnx::Model& model_;
  std::unordered_map<std::string, size_t> producers_;
  std::unordered_map<std::string, std::vector<Use>> readers_;
  std::unordered_map<std::string, graph::Array> stored_;
  std::unordered_map<std::string, int64_t> depths_;
};

/// A node that reads a weight: a matmul, a convolution, or a lookup in a table.
struct Product {
  size_t node = 0;
  Weight weight;
  size_t output_axis = 0;  ///< Of the weight's shape. Each position along it has its own scale.
  int64_t groups = 1;
  std::optional<Use> bias;  ///< A stored vector that is added to the result, by this node or by its only reader.

  int64_t outputs() const { return weight.shape()[output_axis]; }
  /// Of the activation.
  int64_t channels() const { return weight.shape()[1 - output_axis] * groups; }
};

enum class LayerKind : uint8_t { matmul, convolution, table };

/// The matmuls that read one tensor, such as the query, key and value projections. They share its codes, and Weft may
/// merge them into one kernel, so they are quantised together or not at all.
struct Layer {
  std::string tensor;  ///< The activation, or the table. It names the layer.
  LayerKind kind = LayerKind::matmul;
  std::vector<Product> products;
  bool shares_weights = false;  ///< With another layer. Their codes are stored once, so they cannot suit its data.
};

/// In the order of the nodes.
std::vector<Layer> find_layers(const Topology& topology);

int64_t integer_attribute(const onnx::Node& node, std::string_view name, int64_t otherwise);

template <class Value>
const Value* find_attribute(const onnx::Node& node, std::string_view name) {
  for (const onnx::Attribute& attribute : node.attributes) {
    if (attribute.name == name) return std::get_if<Value>(&attribute.value);
  }
  return nullptr;
}

}  // namespace weft::quantise
