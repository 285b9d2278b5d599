#include "graph/kinds/matmul.h"

#include "graph/builder.h"
#include "graph/kinds/toolkit.h"
#include "ir/print.h"
#include "ir/shape.h"
#include "support/error.h"

namespace weft::graph {
namespace {

using ir::Expr;
using ir::Op;

ir::Shape leading(const ir::Shape& shape, ptrdiff_t dropped) { return {shape.begin(), shape.end() - dropped}; }

Form matmul_form(const Graph& graph, const Operator& op) {
  const ir::Shape& c = graph[op.output].shape;
  const ir::Shape& b = graph[op.inputs[1]].shape;
  const size_t row = c.size() - 2;
  ir::Shape left = c;
  left.back() = graph[op.inputs[0]].shape.back();
  ir::Shape right = c;
  right[row] = left.back();
  if (ir::element_count({b.begin(), b.end() - 2}).as_integer() == 1) {
    const std::vector<Dimensions> rows = {{}, between(0, row + 1), {row + 1}};
    return {"matmul",
            {regroup(graph, op.inputs[0], left, rows), regroup(graph, op.inputs[1], right, {{}, {row}, {row + 1}}),
             regroup(graph, op.output, rows)}};
  }
  const std::vector<Dimensions> batched = {between(0, row), {row}, {row + 1}};
  return {"matmul",
          {regroup(graph, op.inputs[0], left, batched), regroup(graph, op.inputs[1], right, batched),
           regroup(graph, op.output, batched)}};
}

}  // namespace

TensorId Builder::matmul(TensorId a, TensorId b) {
  const ir::Shape left = graph_[a].shape;
  const ir::Shape right = graph_[b].shape;
  const std::string problem = fmt::format("{} cannot multiply {}", ir::to_string(left), ir::to_string(right));
  require(ir::boolean(left.size() >= 2 && right.size() >= 2), problem + ": each needs two dimensions");
  require(ir::equal(left.back(), right[right.size() - 2]), problem + ": the inner dimensions differ");
  ir::Shape shape = common_shape(leading(left, 2), leading(right, 2));
  shape.push_back(left[left.size() - 2]);
  shape.push_back(right.back());
  const std::optional<DType> accumulator = accumulator_of(graph_[a], graph_[b]);
  const DType type = accumulator ? *accumulator : common_type({a, b});
  return add("matmul", Matmul{}, type, shape, {a, b}, [&](const std::vector<Source>& in, const ir::Indices& axes) {
    const Expr k = ir::range_variable("k", left.back());
    ir::Indices row = ir::broadcast_indices(leading(axes, 2), leading(left, 2));
    ir::Indices column = ir::broadcast_indices(leading(axes, 2), leading(right, 2));
    row.insert(row.end(), {axes[axes.size() - 2], k});
    column.insert(column.end(), {k, axes.back()});
    return ir::reduce(Op::add, k,
                      ir::cast(arithmetic_type(type), in[0](row)) * ir::cast(arithmetic_type(type), in[1](column)));
  });
}

double Matmul::flops(const Graph& graph, const Operator& op) {
  return 2 * count_of(graph[op.output].shape) * count_of({summed_terms(graph, op)});
}

std::optional<Form> Matmul::form(const Graph& graph, const Operator& op) {
  if (!suits_templates(graph, op)) return std::nullopt;
  Form result = matmul_form(graph, op);
  result.attributes["tf32"] = ir::boolean(op.tf32);
  return with_operand_width(graph, op, std::move(result));
}

std::optional<std::string> Matmul::yield(const Graph& graph, const Operator& op, const Operator& statistic) {
  if (statistic.as<RowSums>() == nullptr || statistic.inputs[0] == op.inputs[0]) return std::nullopt;
  const Tensor& weight = graph[op.inputs[1]];
  const bool suits = weight.constant && weight.shape.size() == 2 && is_half(weight.type) &&
                     graph[op.inputs[0]].type == weight.type &&
                     graph[statistic.inputs[0]].shape.back() == weight.shape[1];
  return suits && form(graph, op) ? std::optional("summing_matmul") : std::nullopt;
}

Expr Matmul::summed_terms(const Graph& graph, const Operator& op) { return graph[op.inputs[0]].shape.back(); }

ChannelAxes Matmul::channel_axes(const Graph& graph, const Operator& op) {
  return {graph[op.output].shape.size() - 1, graph[op.inputs[1]].shape.size() - 1};
}

std::string Matmul::problem_text(const Graph& graph, const Operator& op) {
  ir::Shape shape = graph[op.output].shape;
  while (shape.size() > 2 && is_one(shape.front())) shape.erase(shape.begin());
  shape.push_back(summed_terms(graph, op));
  return times_text(shape);
}

}  // namespace weft::graph
