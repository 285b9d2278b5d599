#include "graph/kinds/reduce.h"

#include <algorithm>

#include "graph/builder.h"
#include "graph/kinds/toolkit.h"
#include "graph/quantiser.h"
#include "ir/rewrite.h"
#include "support/error.h"

namespace weft::graph {
namespace {

using ir::Expr;
using ir::Op;

/// The steps of the costliest reduction, which runs once for each value of the variables that it uses.
double reduction_work(const ir::Expr& body) {
  double most = 0;
  ir::visit(body, [&](const ir::Expr& node) {
    if (node->op != ir::Op::reduce) return;
    ir::Shape extents = {ir::extent_of(node->args[0])};
    for (const ir::Expr& variable : ir::free_variables(node)) {
      if (!ir::is_symbol(variable)) extents.push_back(ir::extent_of(variable));
    }
    most = std::max(most, count_of(extents));
  });
  return most;
}

}  // namespace

TensorId Builder::reduction(std::string label, Op combine, TensorId x, const std::vector<size_t>& axes,
                            bool keep_dimensions, bool average) {
  const ir::Shape from = graph_[x].shape;
  const auto reduced = [&](size_t axis) { return std::ranges::find(axes, axis) != axes.end(); };
  ir::Shape shape;
  for (size_t i = 0; i < from.size(); ++i) {
    if (!reduced(i) || keep_dimensions) shape.push_back(reduced(i) ? 1 : from[i]);
  }
  return add(std::move(label), Reduce{}, graph_[x].type, shape, {x},
             [&](const std::vector<Source>& in, const ir::Indices& out) {
               ir::Indices indices;
               ir::Indices variables;
               Expr count = 1;
               for (size_t i = 0; i < from.size(); ++i) {
                 if (reduced(i)) count = count * from[i];
                 indices.push_back(reduced(i) ? variables.emplace_back(ir::range_variable("r", from[i]))
                                              : out[keep_dimensions ? i : i - variables.size()]);
               }
               const Expr total = ir::reduce(combine, variables, in[0](indices));
               return average ? total / ir::cast(total->type, count) : total;
             });
}

TensorId Builder::reduce(Op combine, TensorId x, const std::vector<size_t>& axes, bool keep_dimensions) {
  std::string label = combine == Op::add ? "sum" : fmt::format("reduce_{}", name_of(combine));
  return reduction(std::move(label), combine, x, axes, keep_dimensions, false);
}

TensorId Builder::mean(TensorId x, const std::vector<size_t>& axes, bool keep_dimensions) {
  return reduction("mean", Op::add, x, axes, keep_dimensions, true);
}

double Reduce::flops(const Graph& graph, const Operator& op) {
  const double per_step = rounds_in_blocks(op) ? 2 : 1;  // As any matmul, it multiplies and adds.
  return std::max(count_of(graph[op.output].shape), per_step * reduction_work(op.body));
}

std::optional<Form> Reduce::form(const Graph& graph, const Operator& op) const {
  if (form_name.empty() || !suits_templates(graph[op.output])) return std::nullopt;
  return Form{form_name, operands_of(graph, op), attributes};
}

}  // namespace weft::graph
