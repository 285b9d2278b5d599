#pragma once

#include <map>
#include <variant>

#include "graph/constant.h"

namespace weft::graph {

using TensorId = int32_t;    ///< Into `Graph::tensors`; stable through the passes.
using OperatorId = int32_t;  ///< Into `Graph::operators`.
using NodeId = int32_t;      ///< A node of the imported model.

struct Tensor {
  std::string name;  ///< Unique in its graph. It is the model's own text.
  DType type = DType::f32;
  ir::Shape shape;
  ConstantPtr constant;
};

// The kinds of operator. The first four are injective: their definitions hold no reduction.

/// Reads each input at the output's own position, or broadcast to it.
struct Elementwise {};

/// Copies one element of its only input, at indices that are arithmetic on the axes.
struct IndexMap {
  /// Where each input element goes, over the input's axes, if each goes to exactly one place.
  std::optional<ir::Indices> inverse;
};

struct Concat {
  size_t axis = 0;
};

/// Any other definition without a reduction: a gather, padding, resizing, a range.
struct Gather {};

/// Any other definition with reductions: sums, pooling, scans, scatters, sorts.
struct Reduce {
  /// Of a custom operator that has kernels of its own: its name, and what they read as `op.NAME`. It is then an anchor
  /// even without a reduction, and its inputs keep their order.
  std::string form;
  std::map<std::string, ir::Expr> attributes;
};

/// [..., M, K] by [..., K, N], with the leading dimensions broadcast.
struct Matmul {};

/// [N, C, spatial...] by [O, C / groups, filter...]. A bias is an operator of its own.
struct Convolution {
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  ir::Shape pads_before;
  ir::Shape pads_after;
  int64_t groups = 1;
};

/// (x - mean) / sqrt(variance + epsilon) over the dimensions from `axis` on. Scale and bias are operators of their own.
struct Norm {
  size_t axis = 0;
  double epsilon = 0;
  bool centred = true;  ///< False for an RMS norm, whose mean is taken as zero.
};

struct Softmax {
  size_t axis = 0;
};

/// softmax(scale * q kᵀ + bias) v, for q [B, H, S, D], k [B, G, T, D], v [B, G, T, E] and an optional bias that
/// broadcasts to [B, H, S, T]. Head h uses key head h / (H / G).
struct Attention {
  double scale = 1;
  bool zero_masked_rows = false;  ///< A row whose softmax is NaN, as when all of it is masked, has weights of zero.
};

using Kind = std::variant<Elementwise, IndexMap, Concat, Gather, Reduce, Matmul, Convolution, Norm, Softmax, Attention>;

struct Operator {
  std::string label;  ///< What it does, as a lower-case identifier: "matmul", "relu", "max_pool".
  Kind kind;
  std::vector<TensorId> inputs;
  TensorId output = -1;
  /// The compute definition: the output's element at `axes_of(shape)`, in the output's arithmetic type. It is rounded
  /// to the tensor's type only where it is stored. It reads inside its inputs, whatever their values.
  ir::Expr body;
  std::vector<NodeId> origins;
  bool tf32 = false;  ///< Of a product: its float32 operands may be rounded to 10 bits of fraction.

  template <class K>
  const K* as() const {
    return std::get_if<K>(&kind);
  }
  bool injective() const { return as<Elementwise>() || as<IndexMap>() || as<Concat>() || as<Gather>(); }
};

/// An input or an output, under the name that callers know.
struct Port {
  std::string name;
  TensorId tensor = -1;
  ConstantPtr required;  ///< Of an input that determines a shape: the values that each run must give it.
};

/// Something that a pass, or the import, did to nodes of the model.
struct Change {
  std::string pass;
  std::string description;  ///< A sentence with the facts.
  std::vector<NodeId> nodes;
};

/// What the symbols must satisfy, beyond their ranges, for the model's shapes to agree.
struct Requirement {
  ir::Expr condition;
  std::string message;
};

struct Graph {
  std::vector<Tensor> tensors;      ///< Unused ones may remain.
  std::vector<Operator> operators;  ///< Producers first.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<ir::Expr> symbols;  ///< Each is an extent of an input.
  std::vector<Requirement> requirements;
  std::vector<Change> history;  ///< Every node that is no operator's origin is in one of these.

  const Tensor& operator[](TensorId id) const { return tensors[static_cast<size_t>(id)]; }
};

/// Who writes and who reads each tensor.
struct Uses {
  explicit Uses(const Graph& graph);
  std::vector<OperatorId> producer;              ///< -1 for inputs and constants.
  std::vector<std::vector<OperatorId>> readers;  ///< Each once, in order.
  std::vector<bool> is_output;
};

/// Throws an internal error if the graph breaks a rule of this header.
void verify(const Graph& graph);
/// One line for each operator.
std::string to_string(const Graph& graph);
/// Floating-point operations at the symbols' typical values.
double flops(const Graph& graph, const Operator& op);

}  // namespace weft::graph
