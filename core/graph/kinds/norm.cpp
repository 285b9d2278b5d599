#include "graph/kinds/norm.h"

#include <functional>

#include "graph/builder.h"
#include "graph/kinds/toolkit.h"
#include "ir/shape.h"

namespace weft::graph {

using ir::Expr;
using ir::Op;

TensorId Builder::norm(TensorId x, Norm attributes) {
  const ir::Shape shape = graph_[x].shape;
  const DType type = arithmetic_type(graph_[x].type);
  const Expr count =
      ir::cast(type, ir::element_count({shape.begin() + static_cast<ptrdiff_t>(attributes.axis), shape.end()}));
  return add(attributes.centred ? "norm" : "rms_norm", attributes, graph_[x].type, shape, {x},
             [&](const std::vector<Source>& in, const ir::Indices& axes) {
               const auto mean_of = [&](const std::function<Expr(const Expr&)>& term) {
                 return reduce_over(Op::add, in[0], axes, attributes.axis, shape.size(), term) / count;
               };
               const Expr mean = mean_of(std::identity());
               const auto centre = [&](const Expr& element) { return attributes.centred ? element - mean : element; };
               const Expr variance = mean_of([&](const Expr& element) { return centre(element) * centre(element); });
               return centre(in[0](axes)) / ir::unary(Op::sqrt, variance + ir::real(attributes.epsilon, type));
             });
}

double Norm::flops(const Graph& graph, const Operator& op) { return 5 * count_of(graph[op.output].shape); }

std::optional<Form> Norm::form(const Graph& graph, const Operator& op) const {
  const ir::Shape& shape = graph[op.output].shape;
  if (shape.empty() || !suits_templates(graph, op)) return std::nullopt;
  return Form{"norm",
              rows_of(graph, op, axis, shape.size()),
              {{"epsilon", ir::real(epsilon)}, {"centred", ir::boolean(centred)}, {"run", shape.back()}}};
}

}  // namespace weft::graph
