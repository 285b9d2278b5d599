#include "graph/kinds/softmax.h"

#include "graph/builder.h"
#include "graph/kinds/toolkit.h"

namespace weft::graph {

using ir::Expr;
using ir::Op;

TensorId Builder::softmax(TensorId x, size_t axis) {
  return add("softmax", Softmax{axis}, graph_[x].type, graph_[x].shape, {x},
             [&](const std::vector<Source>& in, const ir::Indices& axes) {
               const Expr peak = reduce_over(Op::max, in[0], axes, axis, axis + 1);
               const auto weight = [&](const Expr& element) { return ir::unary(Op::exp, element - peak); };
               return weight(in[0](axes)) / reduce_over(Op::add, in[0], axes, axis, axis + 1, weight);
             });
}

double Softmax::flops(const Graph& graph, const Operator& op) { return 5 * count_of(graph[op.output].shape); }

std::optional<Form> Softmax::form(const Graph& graph, const Operator& op) const {
  if (!suits_templates(graph, op)) return std::nullopt;
  return Form{"softmax", rows_of(graph, op, axis, axis + 1)};
}

}  // namespace weft::graph
