#include "passes/definitions.h"

#include <algorithm>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"

namespace weft::passes {
namespace {

using ir::Expr;
using ir::Op;

/// A chain of casts longer than this hides a pattern, and so costs no more than linear time.
constexpr int max_casts = 4;

Expr renumbered(const Expr& body, const std::function<size_t(size_t)>& number) {
  return ir::rewrite(body, [&](const Expr& node) {
    if (node->op != Op::operand) return node;
    const size_t wanted = number(node->integer);
    return wanted == static_cast<size_t>(node->integer) ? node : ir::operand(wanted, node->type, node->args);
  });
}

}  // namespace

bool uses_symbols(const Expr& body) { return std::ranges::any_of(ir::free_variables(body), ir::is_symbol); }

void prune_inputs(Operator& op) {
  std::vector<bool> read(op.inputs.size());
  ir::visit(op.body, [&](const Expr& node) {
    if (node->op == Op::operand) read[node->integer] = true;
  });
  std::vector<TensorId> inputs;
  std::unordered_map<TensorId, size_t> numbers;
  for (size_t i = 0; i < read.size(); ++i) {
    if (read[i] && numbers.emplace(op.inputs[i], inputs.size()).second) inputs.push_back(op.inputs[i]);
  }
  op.body = renumbered(op.body, [&](size_t number) { return numbers.at(op.inputs[number]); });
  op.inputs = std::move(inputs);
}

void inline_producers(const Rewriter& graph, Operator& op, const std::function<bool(TensorId)>& wanted) {
  std::vector<Expr> bodies(op.inputs.size());
  for (size_t i = 0; i < bodies.size(); ++i) {
    if (!wanted(op.inputs[i])) continue;
    const Operator& producer = *graph.producer(op.inputs[i]);
    bodies[i] = renumbered(producer.body, [&](size_t number) { return op.inputs.size() + number; });
    op.inputs.insert(op.inputs.end(), producer.inputs.begin(), producer.inputs.end());
  }
  if (op.inputs.size() == bodies.size() && std::ranges::none_of(bodies, &Expr::defined)) return;
  op.body = ir::rewrite(op.body, [&](const Expr& node) {
    if (node->op != Op::operand || !bodies[node->integer].defined()) return node;
    return ir::simplify(ir::at(bodies[node->integer], node->args));
  });
  prune_inputs(op);
}

bool is_identity(const Rewriter& graph, const Operator& op) {
  if (op.body->op != Op::operand || op.as<graph::Append>() != nullptr) return false;  // That writes to a cache too.
  const graph::Tensor& input = graph[input_of(op, op.body)];
  const graph::Tensor& output = graph[op.output];
  return input.type == output.type && ir::provably_equal(input.shape, output.shape) &&
         ir::provably_equal(op.body->args, ir::axes_of(output.shape));
}

graph::ConstantPtr recipe_for(const Rewriter& graph, const Operator& op, const ir::Shape& shape) {
  std::vector<graph::ConstantPtr> inputs;
  for (const TensorId input : op.inputs) {
    if (inputs.emplace_back(graph[input].constant) == nullptr) return nullptr;
  }
  const auto extents = ir::fixed_extents(shape);
  if (!extents || uses_symbols(op.body)) return nullptr;
  return graph::derive_constant(graph[op.output].type, *extents, op.body, std::move(inputs));
}

std::optional<ChannelAxes> weight_channels(const Graph& graph, const Operator& op) {
  const std::optional<ChannelAxes> axes = channel_axes(graph, op);
  if (!axes) return std::nullopt;
  const graph::Tensor& weight = graph[op.inputs[1]];
  return weight.constant && is_float(weight.type) && !is_code(weight.type) ? axes : std::nullopt;
}

bool is_per_channel(const graph::Tensor& tensor, size_t rank, size_t axis) {
  if (tensor.constant == nullptr || tensor.shape.size() > rank) return false;
  const size_t first = rank - tensor.shape.size();
  for (size_t d = first; d < rank; ++d) {
    if (d != axis && tensor.constant->shape[d - first] != 1) return false;
  }
  return true;
}

Formula::Formula(const Rewriter& graph, TensorId tensor) : graph_(&graph) { open(tensor); }

Formula::Formula(const Rewriter& graph, const Operator& op, const Expr& expr) : graph_(&graph), op_(&op), expr_(expr) {
  if (expr->op == Op::operand) open(input_of(op, expr));
}

void Formula::open(TensorId tensor) {
  tensor_ = tensor;
  expr_ = {};
  for (int casts = 0; casts <= max_casts; ++casts) {
    op_ = graph_->producer_as<graph::Elementwise>(tensor_);
    if (op_ == nullptr) return;
    if (op_->body->op != Op::operand) {
      expr_ = op_->body;
      return;
    }
    if ((*graph_)[input_of(*op_, op_->body)].shape != (*graph_)[tensor_].shape) return;
    tensor_ = input_of(*op_, op_->body);
  }
}

}  // namespace weft::passes
