#pragma once

#include <set>
#include <unordered_map>

#include "graph/graph.h"
#include "onnx/model.h"

namespace weft::script {
class Registry;
}

namespace weft::onnx {

/// The sizes that a dimension may take: one if `min == max`, else it becomes a symbol.
struct Extent {
  int64_t min = 1;
  int64_t max = 1;
  std::optional<int64_t> typical;  ///< Where kernels are tuned; `max` if absent.

  static Extent fixed(int64_t size) { return {size, size, std::nullopt}; }
  bool operator==(const Extent&) const = default;
};

struct ImportOptions {
  std::map<std::string, Extent>
      dimensions;  ///< By `Dimension::name`, as `INPUT[AXIS]`, or by the name of a found symbol.
  std::map<std::string, std::vector<Extent>> shapes;  ///< By input name.
  /// Data by input name. It gives an input's shape where nothing above does. Its values are used only where a shape
  /// depends on them; such an input stays in the graph, with the values in `Port::required`. One of
  /// `Body::optional_inputs` that is named here or in `shapes` becomes an input, after those that the model needs.
  std::map<std::string, graph::Array> data;
  std::set<std::string> bound;  ///< The inputs of `data` that the user has fixed, so that they may decide a branch too.
  std::vector<std::string> cut;  ///< If any, these tensors are the outputs, and only what they need is imported.
  bool recurrent_loops = false;  ///< Whether each recurrent layer is a loop, even where one kernel could run it.
  const script::Registry* plugins = nullptr;  ///< Its formulas come before the model's functions and Weft's operators.
  /// Makes GroupQueryAttention one `graph::CachedAttention`. It is for one sequence without padding, as decoders are
  /// recognised.
  bool whole_attention = false;
  /// These tensors become inputs, and what only they need is left out. Each has the shape that the model gives it,
  /// unless `shapes` or `data` names it.
  std::vector<std::string> start;
  Faults faults = Faults::refuse;
};

/// An open dimension of the inputs, and what it was taken to be.
struct BoundDimension {
  std::string name;
  Extent extent;
  bool assumed = false;  ///< No option bound it: 1 for a batch, 224 for an image's side, else 128.
};

/// What the import found a tensor of the model to be.
struct TensorInfo {
  DType type = DType::f32;
  ir::Shape shape;
  graph::TensorId tensor = -1;  ///< -1 if the graph never needed it as a tensor.
  bool constant = false;        ///< A weight, or computed from weights alone.
  bool from_shapes = false;     ///< Arithmetic on extents, which the import has done.
};

struct Unsupported {
  graph::NodeId node = -1;  ///< -1 for an input, or the model as a whole.
  std::string reason;       ///< A sentence that names the node and its type.
  bool fault = false;       ///< The model is wrong there, and Weft lacks nothing.
};

struct Imported {
  /// If anything is unsupported, it lacks what depends on that, and is only for showing.
  graph::Graph graph;
  std::vector<BoundDimension> dimensions;
  std::unordered_map<std::string, TensorInfo> tensors;  ///< By the model's names; not those behind an unsupported node.
  std::vector<Unsupported> unsupported;
  std::vector<std::string> suggested_cut;  ///< The last tensors before what is unsupported.
};

/// Lowers the model to a graph. A model or an option that is wrong throws `ErrorKind::invalid`; what Weft lacks is
/// listed in the result.
Imported import_model(const Model& model, const ImportOptions& options = {});

/// Throws `ErrorKind::unsupported`, with a line for each cause and the suggested cut, unless the list is empty. If it
/// holds a fault, that is thrown as `ErrorKind::invalid`.
void require_supported(const Imported& imported);

}  // namespace weft::onnx
