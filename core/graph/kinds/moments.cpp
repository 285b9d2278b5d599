#include "graph/kinds/moments.h"

#include "graph/builder.h"
#include "graph/kinds/toolkit.h"

namespace weft::graph {

TensorId Builder::moments(TensorId x, Moments attributes) {
  ir::Shape shape = graph_[x].shape;
  shape.back() = 2;
  return add("moments", attributes, DType::f32, std::move(shape), {x},
             [&](const std::vector<Source>& in, const ir::Indices& at) {
               const ir::Expr numerator =
                   ir::select(ir::equal(at.back(), 0), ir::real(1), -attributes.norm.mean(in[0], at));
               return numerator / attributes.norm.deviation(in[0], at);
             });
}

double Moments::flops(const Graph& graph, const Operator& op) { return 3 * count_of(graph[op.inputs[0]].shape); }

}  // namespace weft::graph
