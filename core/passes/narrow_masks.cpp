// Exporters spell a padding mask as [batch, 1, queries, keys], though all its rows are equal. Attention then reads as
// many bytes of mask as of keys and values.

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "passes/definitions.h"
#include "passes/passes.h"
#include "support/error.h"

namespace weft::passes {
namespace {

using ir::Expr;

/// A mask that takes more than this to compute is left as it is.
constexpr uint32_t max_nodes = 1000;
constexpr int max_depth = 16;

bool is_uniform_along(const graph::Constant& constant, size_t axis) {
  const graph::Array values = graph::materialize(constant);
  size_t slice = size_of(values.type());
  for (size_t i = axis + 1; i < constant.shape.size(); ++i) slice *= constant.shape[i];
  const auto bytes = values.bytes();
  for (size_t start = slice; start < bytes.size(); start += slice) {
    const bool is_first = start / slice % constant.shape[axis] == 0;
    if (!is_first && std::memcmp(&bytes[start], &bytes[start - slice], slice) != 0) return false;
  }
  return true;
}

/// True or false for a comparison of positions that their bounds settle, such as `arange(n) >= 0`. Else itself.
Expr decided(const Expr& comparison) {
  std::vector<Expr> sides;
  for (const Expr& side : comparison->args) {
    const bool is_position =
        side->op == ir::Op::cast && side->type == DType::i64 && side->args[0]->type == DType::index;
    const bool is_small =
        side->type == DType::i64 && side.as_integer() && side.as_integer() > INT32_MIN && side.as_integer() < INT32_MAX;
    if (!is_position && !is_small) return comparison;
    sides.push_back(is_position ? side->args[0] : Expr(side.as_integer().value_or(0)));
  }
  const Expr result = ir::simplify(ir::with_args(comparison, std::move(sides)));
  return result->op == ir::Op::constant ? result : comparison;
}

/// The definition of `mask`, through all that computes it at each `row`. Nothing if the row matters.
std::optional<Operator> without_row(const Rewriter& graph, TensorId mask, const Expr& row) {
  Operator op{.inputs = {mask}, .output = mask};
  op.body = ir::operand(0, graph[mask].type, ir::axes_of(graph[mask].shape));
  for (int depth = 0; depth < max_depth && op.body->size <= max_nodes; ++depth) {
    std::set<TensorId> by_row;
    op.body = ir::simplify(ir::rewrite(op.body, [&](const Expr& node) {
      if (is_comparison(node->op)) return decided(node);
      if (node->op != ir::Op::operand) return node;
      const graph::Tensor& input = graph[input_of(op, node)];
      ir::Indices place = node->args;
      for (size_t axis = 0; axis < place.size(); ++axis) {
        if (!ir::uses(place[axis], row)) continue;
        if (input.constant && is_uniform_along(*input.constant, axis)) {
          place[axis] = 0;
        } else if (const Operator* producer = graph.producer(input_of(op, node));
                   producer != nullptr && producer->injective()) {
          by_row.insert(producer->output);
        }
      }
      return ir::with_args(node, std::move(place));
    }));
    if (!ir::uses(op.body, row)) {
      prune_inputs(op);
      return op;
    }
    if (by_row.empty()) break;
    inline_producers(graph, op, [&](TensorId id) { return by_row.contains(id); });
  }
  return std::nullopt;
}

/// One row of the mask, or the mask itself.
TensorId narrowed(Rewriter& graph, TensorId id) {
  const graph::Tensor mask = graph[id];
  const Operator* producer = graph.producer(id);
  if (producer == nullptr || mask.shape.size() < 2) return id;
  const size_t axis = mask.shape.size() - 2;
  const Expr row = ir::axes_of(mask.shape)[axis];
  if (mask.shape[axis].as_integer() == 1 || !ir::uses(producer->body, row)) return id;
  const std::optional<Operator> op = without_row(graph, id, row);
  if (!op) return id;
  ir::Shape shape = mask.shape;
  shape[axis] = 1;
  graph::Builder& builder = graph.build();
  builder.set_origin(producer->origins, mask.name + "_row");
  const TensorId one_row =
      builder.compute("mask", mask.type, shape, op->inputs,
                      [&](const std::vector<graph::Source>&, const ir::Indices& at) { return ir::at(op->body, at); });
  return graph.fold(one_row);
}

}  // namespace

void narrow_masks(Graph& graph) {
  std::map<std::pair<graph::BlockId, TensorId>, TensorId> masks;
  Rewriter::sweep(graph, "narrow_masks", [&](Rewriter& rewriter, const Operator& original) {
    if (original.as<graph::Attention>() == nullptr || original.inputs.size() != 4) return;
    const TensorId mask = original.inputs[3];
    const auto [entry, added] = masks.try_emplace({original.block, mask});
    if (added) entry->second = narrowed(rewriter, mask);
    if (entry->second == mask) return;
    Operator op = original;
    op.inputs[3] = rewriter.build().broadcast(entry->second, ir::Shape(rewriter[mask].shape));
    rewriter.redefine(std::move(op),
                      fmt::format("All rows of the mask `{}` are equal, so one is computed.", rewriter[mask].name));
  });
}

}  // namespace weft::passes
