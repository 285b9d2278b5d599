#include <algorithm>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "passes/definitions.h"
#include "passes/passes.h"
#include "support/error.h"

namespace weft::passes {
namespace {

/// Up to this many elements, storing a broadcast costs nothing worth saving.
constexpr int64_t small_constant = 4096;

int64_t elements_of(const ir::Shape& shape) { return ir::value_of(ir::element_count(shape)); }

/// `shape` with 1 for each axis along which `body` does not vary.
ir::Shape varying_part(const ir::Expr& body, const ir::Shape& shape) {
  ir::Shape part(shape.size(), 1);
  for (const ir::Expr& variable : ir::free_variables(body)) {
    if (const auto position = ir::axis_position(variable)) part[*position] = shape[*position];
  }
  return part;
}

void fold(Rewriter& graph, const Operator& original) {
  if (original.label == widening_label || original.label == border_label || original.traits().procedure) return;
  const auto is_view_of_constant = [&](TensorId id) {
    const Operator* view = graph.producer_as<graph::IndexMap>(id);
    return view != nullptr && graph[view->inputs[0]].constant != nullptr;
  };
  const auto is_known = [&](TensorId id) { return graph[id].constant != nullptr || is_view_of_constant(id); };
  const graph::Tensor result = graph[original.output];
  if (!std::ranges::all_of(original.inputs, is_known) || !ir::fixed_extents(result.shape)) return;

  Operator op = original;
  inline_producers(graph, op, is_view_of_constant);
  const ir::Shape part =
      elements_of(result.shape) > small_constant ? varying_part(op.body, result.shape) : result.shape;
  const bool is_view = original.traits().view && original.inputs == op.inputs;
  if (part != result.shape && is_view && elements_of(graph[op.inputs[0]].shape) <= elements_of(part)) return;
  const graph::ConstantPtr values = recipe_for(graph, op, part);
  if (values == nullptr) return;
  graph::Builder& builder = graph.build();
  graph.replace(builder.broadcast(builder.constant(values), result.shape),
                fmt::format("`{}` depends only on constants.", result.name));
}

}  // namespace

void fold_constants(Graph& graph) { Rewriter::sweep(graph, "fold_constants", fold); }

}  // namespace weft::passes
