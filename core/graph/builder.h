#pragma once

#include <functional>
#include <unordered_map>

#include "graph/graph.h"

namespace weft::graph {

/// An input of a compute definition that is being written.
struct Source {
  size_t number = 0;
  DType type = DType::f32;
  ir::Shape shape;
  ir::Expr operator()(ir::Indices indices) const { return ir::operand(number, type, std::move(indices)); }
};

using Definition = std::function<ir::Expr(const std::vector<Source>& inputs, const ir::Indices& axes)>;
using Formula = std::function<ir::Expr(const std::vector<ir::Expr>& elements)>;

/// Appends operators to a graph, each with its compute definition. Shapes that disagree throw `ErrorKind::invalid`.
/// A cast, reshape, transpose, slice, broadcast or concatenation that changes nothing returns its input.
class Builder {
 public:
  explicit Builder(Graph& graph);

  Graph& graph() { return graph_; }
  /// Valid until the next tensor is added.
  const Tensor& operator[](TensorId id) const { return graph_[id]; }
  /// Operators from now on come from `origins`, and their results are named after `name`.
  void set_origin(std::vector<NodeId> origins, std::string name);
  void rename(TensorId tensor, const std::string& name);

  TensorId input(const std::string& name, DType type, ir::Shape shape);
  void output(const std::string& name, TensorId tensor);
  TensorId constant(ConstantPtr values);
  TensorId constant(Array values);

  /// Any definition: a `Reduce` if it holds a reduction, else a `Gather`.
  TensorId compute(std::string label, DType type, ir::Shape shape, std::vector<TensorId> inputs,
                   const Definition& definition);
  /// Broadcasts its inputs.
  TensorId elementwise(std::string label, DType type, std::vector<TensorId> inputs, const Formula& formula);
  TensorId unary(ir::Op op, TensorId x);
  TensorId binary(ir::Op op, TensorId left, TensorId right);
  /// Rounds to a 16-bit float only where the result is stored.
  TensorId cast(TensorId x, DType type);

  /// `source` gives the input's indices over `axes_of(shape)`.
  TensorId index_map(std::string label, TensorId x, ir::Shape shape, ir::Indices source,
                     std::optional<ir::Indices> inverse = std::nullopt);
  TensorId reshape(TensorId x, ir::Shape shape);
  TensorId transpose(TensorId x, const std::vector<size_t>& permutation);
  TensorId slice(TensorId x, size_t axis, const ir::Expr& start, const ir::Expr& count, int64_t step = 1);
  TensorId broadcast(TensorId x, ir::Shape shape);
  TensorId concat(std::vector<TensorId> inputs, size_t axis);

  TensorId reduce(ir::Op combine, TensorId x, const std::vector<size_t>& axes, bool keep_dimensions);
  /// A sum divided by the count, in one operator.
  TensorId mean(TensorId x, const std::vector<size_t>& axes, bool keep_dimensions);
  TensorId matmul(TensorId a, TensorId b);
  /// Sets the attributes that say which operands it has.
  TensorId linear(const Linear::Operands& operands, Linear attributes, DType type);
  TensorId convolution(TensorId x, TensorId weight, Convolution attributes);
  /// `extents` are the result's spatial ones.
  TensorId transposed_convolution(TensorId x, TensorId weight, TransposedConvolution attributes,
                                  const ir::Shape& extents);
  TensorId norm(TensorId x, Norm attributes);
  TensorId row_sums(TensorId x);
  TensorId moments(TensorId sums, Moments attributes);
  TensorId softmax(TensorId x, size_t axis);
  TensorId attention(TensorId q, TensorId k, TensorId v, std::optional<TensorId> bias, Attention attributes);
  /// The fifth input of an `Attention`, from its bias of rank 4.
  TensorId key_spans(TensorId bias);
  TensorId append(TensorId fresh, const CacheView& view);
  /// `more` are its inputs after the counts.
  TensorId cached_attention(TensorId q, const CacheView& view, CachedAttention attributes,
                            const std::vector<TensorId>& more = {});

  // Procedures. Their kinds describe the inputs, none of which may have an extent that is always zero.

  TensorId recurrence(std::vector<TensorId> inputs, Recurrence attributes);
  TensorId sort(TensorId keys, const ir::Expr& count);
  TensorId merge(TensorId keys, TensorId shifts, Merge attributes);
  TensorId scan(TensorId x, ir::Op combine);
  TensorId compaction(TensorId flags, TensorId counts, const ir::Expr& count);
  TensorId suppression(std::vector<TensorId> inputs);
  TensorId scatter(std::vector<TensorId> inputs, Scatter attributes);
  TensorId roi_align(std::vector<TensorId> inputs, RoiAlign attributes, const ir::Shape& bins);

  /// Accepts what is provable, refuses what is provably false, and leaves the rest to be checked on each run.
  void require(const ir::Expr& condition, const std::string& message);
  /// The shape that both broadcast to. Only a constant 1 stretches: other extents are required to agree.
  ir::Shape common_shape(const ir::Shape& left, const ir::Shape& right);

  // Control flow, as control.h describes it.

  /// Operators and requirements from now on go to that block. At first they go to the last.
  void set_block(BlockId block) { block_ = block; }
  /// Ends the last block with a control, and returns that control's number.
  size_t control(Action action);
  /// A tensor for a `Move` to write.
  TensorId variable(DType type, ir::Shape shape) { return add_tensor(name_, type, std::move(shape)); }
  /// A name for `found_symbol` that is not taken, after the results' own.
  std::string symbol_name() const;
  /// A new symbol, for a control to give its value.
  ir::Expr found_symbol(std::string name, ir::Interval range, int64_t typical);
  ir::Expr random_symbol();

  /// How much of each thing the graph has.
  struct Checkpoint {
    size_t tensors, operators, controls, symbols, requirements;
  };
  Checkpoint checkpoint() const;
  /// Removes all that was added since.
  void roll_back(const Checkpoint& checkpoint);

 private:
  std::string unique_name(const std::string& name);
  static void check_size(const std::string& name, const ir::Shape& shape);
  TensorId add_tensor(const std::string& name, DType type, ir::Shape shape);
  TensorId add(std::string label, Kind kind, DType type, ir::Shape shape, std::vector<TensorId> inputs,
               const Definition& definition);
  /// `variant` tells it from others of its label. `sketch` treats floats as it does, for the rules of precision.
  TensorId procedure(const std::string& label, Kind kind, DType type, ir::Shape shape, std::vector<TensorId> inputs,
                     const std::string& variant = {}, const Definition& sketch = {});
  TensorId reduction(std::string label, ir::Op combine, TensorId x, const std::vector<size_t>& axes,
                     bool keep_dimensions, bool average);
  DType common_type(const std::vector<TensorId>& tensors) const;

  Graph& graph_;
  BlockId block_;
  std::vector<NodeId> origins_;
  std::string name_ = "t";
  std::unordered_map<std::string, int> names_;  ///< Each name in use, and the last suffix tried after it.
};

}  // namespace weft::graph
