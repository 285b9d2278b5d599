#pragma once

#include <set>
#include <variant>

#include "graph/constant.h"
#include "graph/control.h"
#include "graph/kinds/attention.h"
#include "graph/kinds/cache.h"
#include "graph/kinds/compaction.h"
#include "graph/kinds/concat.h"
#include "graph/kinds/convolution.h"
#include "graph/kinds/elementwise.h"
#include "graph/kinds/gather.h"
#include "graph/kinds/index_map.h"
#include "graph/kinds/linear.h"
#include "graph/kinds/matmul.h"
#include "graph/kinds/moments.h"
#include "graph/kinds/norm.h"
#include "graph/kinds/recurrence.h"
#include "graph/kinds/reduce.h"
#include "graph/kinds/roi_align.h"
#include "graph/kinds/scan.h"
#include "graph/kinds/scatter.h"
#include "graph/kinds/softmax.h"
#include "graph/kinds/sort.h"
#include "graph/kinds/suppression.h"
#include "graph/kinds/transposed_convolution.h"

namespace weft::graph {

using OperatorId = int32_t;  ///< Into `Graph::operators`.
using NodeId = int32_t;      ///< A node of the imported model.

struct Tensor {
  std::string name;  ///< Unique in its graph. It is the model's own text.
  DType type = DType::f32;
  ir::Shape shape;
  ConstantPtr constant;
};

/// Kernels' keys hold a kind's position here, so new kinds go at the end.
using Kind = std::variant<Elementwise, IndexMap, Concat, Gather, Reduce, Matmul, Convolution, Norm, Softmax, Attention,
                          TransposedConvolution, Append, CachedAttention, Linear, Recurrence, Sort, Merge, Scan,
                          Compaction, Suppression, Scatter, RoiAlign, RowSums, Moments>;

struct Operator {
  std::string label;  ///< What it does, as a lower-case identifier: "matmul", "relu", "max_pool".
  Kind kind;
  std::vector<TensorId> inputs;
  TensorId output = -1;
  /// The compute definition: the output's element at `axes_of(shape)`, in the output's arithmetic type. It is rounded
  /// to the tensor's type only where it is stored. It reads inside its inputs, whatever their values.
  /// A procedure has a call here, whose arguments only sketch how it uses its inputs.
  ir::Expr body;
  std::vector<NodeId> origins;
  bool tf32 = false;  ///< Of a matmul: its float32 operands may be rounded to 10 bits of fraction.
  BlockId block = 0;

  template <class K>
  const K* as() const {
    return std::get_if<K>(&kind);
  }
  const Traits& traits() const;
  bool injective() const { return traits().injective; }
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
  BlockId block = 0;  ///< It is checked whenever this one starts.
};

struct Graph {
  std::vector<Tensor> tensors;      ///< Unused ones may remain.
  std::vector<Operator> operators;  ///< By block, and producers first.
  std::vector<Control> controls;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// Each is an extent of an input, or is found while the graph runs, or is `random_symbol()`.
  std::vector<ir::Expr> symbols;
  std::set<std::string> found;  ///< The names of those that controls give their values.
  std::vector<Requirement> requirements;
  std::vector<Change> history;  ///< Every node that is no operator's origin is in one of these.

  const Tensor& operator[](TensorId id) const { return tensors[static_cast<size_t>(id)]; }
};

/// Who writes and who reads each tensor.
struct Uses {
  explicit Uses(const Graph& graph);
  std::vector<OperatorId> producer;              ///< -1 for inputs, constants, and what a `Move` writes.
  std::vector<std::vector<OperatorId>> readers;  ///< Each once, in order.
  std::vector<bool> is_output;                   ///< Also if a control reads it.
};

/// Throws an internal error if the graph breaks a rule of this header.
void verify(const Graph& graph);
/// One line for each operator and control.
std::string to_string(const Graph& graph);

// What an operator's kind says of it, beside its traits.

/// Floating-point operations at the symbols' typical values.
double flops(const Graph& graph, const Operator& op);
/// Its canonical form. Nothing for an operator that only the rule-based kernel can run.
std::optional<Form> form(const Graph& graph, const Operator& op);
/// If the templates of `anchor` can compute `statistic` on their way, the name of the form that says so.
std::optional<std::string> yield(const Graph& graph, const Operator& anchor, const Operator& statistic);
/// Of an operator that multiplies its first input by its second: how many terms each element of the result sums.
std::optional<ir::Expr> summed_terms(const Graph& graph, const Operator& op);
/// Of the same operators.
std::optional<ChannelAxes> channel_axes(const Graph& graph, const Operator& op);
/// Its size for people: "128×768×3072".
std::string problem_text(const Graph& graph, const Operator& op);
ChannelOrder channel_order(const Operator& op);
bool has_free_inputs(const Operator& op);
/// What decides its kernel, and yet is not in its definition.
std::string key(const Operator& op);
/// Of a procedure: fills `result`, which holds zeros, by the plainest method.
void run_procedure(const Operator& op, const std::vector<Array>& inputs, Array& result);

}  // namespace weft::graph
