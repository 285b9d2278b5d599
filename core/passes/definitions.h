#pragma once

#include "passes/rewriter.h"

// Reading and editing compute definitions.

namespace weft::passes {

/// Which of `op`'s inputs an `operand` node reads.
inline TensorId input_of(const Operator& op, const ir::Expr& operand) { return op.inputs[operand->integer]; }

/// Symbols in the extents of reductions count, but not those in the extents of axes.
bool uses_symbols(const ir::Expr& body);
/// Drops the inputs that the body does not read, and merges those that are one tensor.
void prune_inputs(Operator& op);
/// Computes the inputs that `wanted` picks, which must have producers, where `op` reads them.
void inline_producers(const Rewriter& graph, Operator& op, const std::function<bool(TensorId)>& wanted);
/// Whether `op` gives its only input unchanged, in shape and type too.
bool is_identity(const Rewriter& graph, const Operator& op);
/// What `op` computes over `shape`, if that is known at compile time; else null.
graph::ConstantPtr recipe_for(const Rewriter& graph, const Operator& op, const ir::Shape& shape);

using graph::ChannelAxes;
/// Nothing unless `op` is a matmul of floats with a constant weight.
std::optional<ChannelAxes> weight_channels(const Graph& graph, const Operator& op);
/// Whether `tensor` is a constant that broadcasts to `rank` dimensions and varies along no axis but `axis`.
bool is_per_channel(const graph::Tensor& tensor, size_t rank, size_t axis);

/// A part of an Elementwise operator's formula. It sees through the Elementwise operators that feed it, so a pattern
/// matches however the arithmetic is divided among operators.
class Formula {
 public:
  /// The elements of a tensor.
  Formula(const Rewriter& graph, TensorId tensor);
  /// The whole formula of an Elementwise operator.
  Formula(const Rewriter& graph, const Operator& op) : Formula(graph, op, op.body) {}

  bool is(ir::Op op) const { return expr_.defined() && expr_->op == op; }
  Formula operator[](size_t argument) const { return {*graph_, *op_, expr_->args[argument]}; }
  std::optional<double> number() const { return expr_.defined() ? expr_.as_real() : std::nullopt; }
  /// The earliest tensor that holds these values, or -1 if they are only a step in a formula.
  TensorId tensor() const { return tensor_; }
  bool same_tensor(const Formula& other) const { return tensor_ >= 0 && tensor_ == other.tensor_; }
  /// The operator that gives these values, if it is of that kind.
  template <class Kind>
  const Operator* producer_as() const {
    return tensor_ >= 0 ? graph_->producer_as<Kind>(tensor_) : nullptr;
  }

 private:
  Formula(const Rewriter& graph, const Operator& op, const ir::Expr& expr);
  void open(TensorId tensor);

  const Rewriter* graph_;
  const Operator* op_ = nullptr;
  ir::Expr expr_;  ///< Never an `operand`. Undefined if no Elementwise operator computes the values.
  TensorId tensor_ = -1;
};

}  // namespace weft::passes
