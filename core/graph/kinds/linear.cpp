#include "graph/kinds/linear.h"

#include <array>
#include <utility>

#include "graph/builder.h"
#include "graph/kinds/toolkit.h"
#include "ir/shape.h"

namespace weft::graph {
namespace {

using ir::Expr;
using ir::Op;

/// Each optional input, in order, with the attribute that says whether it is there.
constexpr std::array<std::pair<TensorId Linear::Operands::*, bool Linear::*>, 5> optional_inputs = {{
    {&Linear::Operands::scales, &Linear::has_scales},
    {&Linear::Operands::zeros, &Linear::has_zeros},
    {&Linear::Operands::gain, &Linear::has_gain},
    {&Linear::Operands::shift, &Linear::has_shift},
    {&Linear::Operands::sums, &Linear::has_sums},
}};

/// `sources` are consumed in the order of the inputs.
Expr linear_element(const Linear& linear, const std::vector<Source>& sources, ir::Indices at) {
  const Expr column = at.back();
  const Expr k = at.back() = ir::range_variable("k", sources[0].shape.back());
  auto next = sources.begin() + 2;

  Expr weight = sources[1]({k, column});
  if (linear.bits > 0) {
    const auto field = [&](const Expr& byte) {
      return ir::cast(DType::f32, binary(Op::bit_and, ir::cast(DType::i32, byte), (1 << linear.bits) - 1));
    };
    const ir::Indices block = {k / linear.block, column};
    const Expr scale = linear.has_scales ? (*next++)(block) : ir::real(1);
    const Expr zero = linear.has_zeros ? (*next++)(block) : ir::real(static_cast<double>(linear.zero));
    weight = (field(weight) - (is_float(zero->type) ? zero : field(zero))) * scale;
  }

  Expr element = sources[0](at);
  if (linear.has_sums)
    return ir::reduce(Op::add, k, element * weight) * Moments{*linear.norm}.scale(sources.back(), at);
  if (linear.norm) element = linear.norm->element(sources[0], at);
  if (linear.has_gain) element = element * (*next++)({k});
  if (linear.has_shift) element = element + (*next)({k});
  return ir::reduce(Op::add, k, element * weight);
}

}  // namespace

TensorId Builder::linear(const Linear::Operands& operands, Linear attributes, DType type) {
  std::vector<TensorId> inputs = {operands.rows, operands.weight};
  for (const auto& [tensor, present] : optional_inputs) {
    attributes.*present = operands.*tensor >= 0;
    if (attributes.*present) inputs.push_back(operands.*tensor);
  }
  ir::Shape shape = graph_[operands.rows].shape;
  shape.back() = graph_[operands.weight].shape[1];
  const char* label = !attributes.norm ? "matmul" : attributes.norm->centred ? "norm_matmul" : "rms_norm_matmul";
  return add(label, attributes, type, std::move(shape), std::move(inputs),
             [&](const std::vector<Source>& in, const ir::Indices& at) { return linear_element(attributes, in, at); });
}

Linear::Operands Linear::operands(const Operator& op) const {
  Operands result{op.inputs[0], op.inputs[1]};
  size_t next = 2;
  for (const auto& [tensor, present] : optional_inputs) {
    if (this->*present) result.*tensor = op.inputs[next++];
  }
  return result;
}

double Linear::flops(const Graph& graph, const Operator& op) { return Matmul::flops(graph, op); }

std::optional<Form> Linear::form(const Graph& graph, const Operator& op) const {
  if (!suits_templates(graph[op.output])) return std::nullopt;
  const Operands given = operands(op);
  const size_t last = graph[op.output].shape.size() - 1;
  const std::vector<Dimensions> rows = {{}, between(0, last), {last}};
  const std::vector<Dimensions> matrix = {{}, {0}, {1}};
  if (has_sums) {
    return Form{"scaled_matmul",
                {regroup(graph, given.rows, rows), regroup(graph, given.weight, matrix),
                 regroup(graph, given.sums, {{0}, between(1, last + 1), {last + 1}}), regroup(graph, op.output, rows)},
                {{"centred", ir::boolean(norm->centred)}, {"epsilon", ir::real(norm->epsilon)}}};
  }
  const ir::Shape& weight = graph[given.weight].shape;
  const ir::Shape table = {bits > 0 ? ir::ceil_div(weight[0], block) : 1, weight[1]};
  return Form{"fused_linear",
              {regroup(graph, given.rows, rows), regroup(graph, given.weight, matrix),
               regroup(graph, given.scales, table, matrix), regroup(graph, given.zeros, table, matrix),
               regroup(graph, given.gain, {weight[0]}, {{0}}), regroup(graph, given.shift, {weight[0]}, {{0}}),
               regroup(graph, op.output, rows)},
              {{"bfloat", ir::boolean(operand_type == DType::bf16)},
               {"normalise", ir::boolean(norm.has_value())},
               {"centred", ir::boolean(norm && norm->centred)},
               {"only_scales", ir::boolean(false)},  // Plugins may still ask.
               {"epsilon", ir::real(norm ? norm->epsilon : 0)},
               {"bits", bits},
               {"block", block},
               {"zero", zero},
               {"has_scales", ir::boolean(has_scales)},
               {"has_zeros", ir::boolean(has_zeros)},
               {"fractional_zeros", ir::boolean(has_zeros && is_float(graph[given.zeros].type))},
               {"has_gain", ir::boolean(has_gain)},
               {"has_shift", ir::boolean(has_shift)}}};
}

std::optional<std::string> Linear::yield(const Graph& graph, const Operator& op, const Operator& statistic) const {
  const auto* moments = statistic.as<Moments>();
  const bool suits =
      has_sums && moments != nullptr && moments->norm == norm && statistic.inputs[0] == operands(op).sums;
  return suits && form(graph, op) ? std::optional("scaled_matmul") : std::nullopt;
}

Expr Linear::summed_terms(const Graph& graph, const Operator& op) { return Matmul::summed_terms(graph, op); }

std::string Linear::problem_text(const Graph& graph, const Operator& op) { return Matmul::problem_text(graph, op); }

std::string Linear::key() const { return std::string(name_of(operand_type)); }

}  // namespace weft::graph
