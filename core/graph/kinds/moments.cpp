#include "graph/kinds/moments.h"

#include "graph/builder.h"
#include "graph/kinds/toolkit.h"
#include "ir/simplify.h"

namespace weft::graph {
namespace {

using ir::Expr;
using ir::Op;

/// A row whose variance is below this share of its squared mean is constant as far as 16 bits can tell. All that is
/// left of it is rounding error, which must not be magnified.
constexpr double least_relative_variance = 1e-6;

/// The mean of a row's elements if `power` is 0, and of their squares if it is 1.
Expr mean_of(const Source& sums, ir::Indices at, int64_t power) {
  const Expr run = ir::range_variable("run", sums.shape[0]);
  at.back() = power;
  at.insert(at.begin(), run);
  return ir::reduce(Op::add, run, sums(at)) / ir::cast(DType::f32, sums.shape[0] * RowSums::width);
}

}  // namespace

TensorId Builder::row_sums(TensorId x) {
  ir::Shape shape = graph_[x].shape;
  shape.insert(shape.begin(), ir::simplify(shape.back() / RowSums::width));
  shape.back() = 2;
  return add("row_sums", RowSums{}, DType::f32, std::move(shape), {x},
             [&](const std::vector<Source>& in, const ir::Indices& at) {
               const Expr column = ir::range_variable("column", RowSums::width);
               ir::Indices place(at.begin() + 1, at.end());
               place.back() = at.front() * RowSums::width + column;
               const Expr element = in[0](place);
               return ir::reduce(Op::add, column, element * ir::select(ir::equal(at.back(), 0), ir::real(1), element));
             });
}

double RowSums::flops(const Graph& graph, const Operator& op) { return 3 * count_of(graph[op.inputs[0]].shape); }

Expr Moments::scale(const Source& sums, const ir::Indices& at) const {
  const Expr mean = norm.centred ? mean_of(sums, at, 0) : ir::real(0);
  const Expr variance = mean_of(sums, at, 1) - mean * mean;
  return ir::select(variance < mean * mean * ir::real(least_relative_variance), ir::real(0),
                    1 / ir::unary(Op::sqrt, variance + ir::real(norm.epsilon)));
}

TensorId Builder::moments(TensorId sums, Moments attributes) {
  ir::Shape shape(graph_[sums].shape.begin() + 1, graph_[sums].shape.end());
  return add("moments", attributes, DType::f32, std::move(shape), {sums},
             [&](const std::vector<Source>& in, const ir::Indices& at) {
               const Expr shift = attributes.norm.centred ? -mean_of(in[0], at, 0) : ir::real(0);
               return ir::select(ir::equal(at.back(), 0), ir::real(1), shift) * attributes.scale(in[0], at);
             });
}

double Moments::flops(const Graph& graph, const Operator& op) { return count_of(graph[op.inputs[0]].shape); }

}  // namespace weft::graph
