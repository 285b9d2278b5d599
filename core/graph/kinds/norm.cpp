#include "graph/kinds/norm.h"

#include <functional>

#include "graph/builder.h"
#include "graph/kinds/toolkit.h"
#include "ir/shape.h"

namespace weft::graph {
namespace {

using ir::Expr;
using ir::Op;

Expr row_mean(const Norm& norm, const Source& x, const ir::Indices& at, const std::function<Expr(const Expr&)>& term) {
  const Expr count = ir::element_count({x.shape.begin() + static_cast<ptrdiff_t>(norm.axis), x.shape.end()});
  return reduce_over(Op::add, x, at, norm.axis, x.shape.size(), term) / ir::cast(arithmetic_type(x.type), count);
}

/// Takes the mean of the row of `at` from a value, if the norm does.
std::function<Expr(const Expr&)> centring(const Norm& norm, const Source& x, const ir::Indices& at) {
  if (!norm.centred) return std::identity();
  return [mean = row_mean(norm, x, at, std::identity())](const Expr& value) { return value - mean; };
}

Expr deviation_around(const Norm& norm, const Source& x, const ir::Indices& at,
                      const std::function<Expr(const Expr&)>& centre) {
  const Expr variance = row_mean(norm, x, at, [&](const Expr& value) { return centre(value) * centre(value); });
  return ir::unary(Op::sqrt, variance + ir::real(norm.epsilon, arithmetic_type(x.type)));
}

}  // namespace

Expr Norm::deviation(const Source& x, const ir::Indices& at) const {
  return deviation_around(*this, x, at, centring(*this, x, at));
}

Expr Norm::element(const Source& x, const ir::Indices& at) const {
  const auto centre = centring(*this, x, at);
  return centre(x(at)) / deviation_around(*this, x, at, centre);
}

TensorId Builder::norm(TensorId x, Norm attributes) {
  return add(attributes.centred ? "norm" : "rms_norm", attributes, graph_[x].type, graph_[x].shape, {x},
             [&](const std::vector<Source>& in, const ir::Indices& axes) { return attributes.element(in[0], axes); });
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
