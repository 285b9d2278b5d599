#include "ir/shape.h"
#include "ir/simplify.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "support/error.h"

namespace weft::passes {
namespace {

/// Whether `part` is a slice of `whole` along `axis` that starts at `start`.
bool is_slice(const Rewriter& graph, TensorId part, TensorId whole, size_t axis, const ir::Expr& start) {
  const Operator* view = graph.producer_as<graph::IndexMap>(part);
  if (view == nullptr || view->inputs[0] != whole || view->body->op != ir::Op::operand) return false;
  ir::Shape shape = graph[part].shape;
  ir::Indices place = ir::axes_of(shape);
  if (shape.size() != graph[whole].shape.size()) return false;
  place[axis] = place[axis] + start;
  shape[axis] = graph[whole].shape[axis];
  return ir::provably_equal(shape, graph[whole].shape) && ir::provably_equal(place, view->body->args);
}

/// How many of the parts from `first` on are all the slices of one tensor, in order; or 0.
size_t slices_of_whole(const Rewriter& graph, const std::vector<TensorId>& parts, size_t first, size_t axis) {
  const Operator* view = graph.producer_as<graph::IndexMap>(parts[first]);
  ir::Expr start = 0;
  for (size_t i = first; view != nullptr && i < parts.size(); ++i) {
    if (!is_slice(graph, parts[i], view->inputs[0], axis, start)) break;
    start = start + graph[parts[i]].shape[axis];
    if (ir::provably_equal(start, graph[view->inputs[0]].shape[axis])) return i + 1 - first;
  }
  return 0;
}

void rejoin(Rewriter& graph, const Operator& op) {
  const auto* concat = op.as<graph::Concat>();
  if (concat == nullptr) return;
  std::vector<TensorId> parts;
  for (size_t i = 0; i < op.inputs.size();) {
    const size_t count = slices_of_whole(graph, op.inputs, i, concat->axis);
    parts.push_back(count > 1 ? graph.producer(op.inputs[i])->inputs[0] : op.inputs[i]);
    i += count > 1 ? count : 1;
  }
  if (parts.size() == op.inputs.size()) return;
  const std::string name = graph[op.output].name;
  graph.replace(graph.build().concat(parts, concat->axis),
                fmt::format("`{}` joins all the slices of a tensor, so it takes that tensor whole.", name));
}

}  // namespace

void rejoin_slices(Graph& graph) { Rewriter::sweep(graph, "rejoin_slices", rejoin); }

}  // namespace weft::passes
