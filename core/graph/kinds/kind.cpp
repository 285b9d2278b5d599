// Asks an operator's kind, or gives the default.

#include "graph/kinds/kind.h"

#include <variant>

#include "graph/graph.h"
#include "graph/kinds/toolkit.h"
#include "graph/pixel_sums.h"

namespace weft::graph {

const Traits& Operator::traits() const {
  return std::visit([](const auto& own) -> const Traits& { return own.traits; }, kind);
}

double flops(const Graph& graph, const Operator& op) {
  const auto ask = [&](const auto& kind) -> double {
    if constexpr (requires { kind.flops(graph, op); }) return kind.flops(graph, op);
    return count_of(graph[op.output].shape);
  };
  return std::visit(ask, op.kind);
}

std::optional<Form> form(const Graph& graph, const Operator& op) {
  const auto ask = [&](const auto& kind) -> std::optional<Form> {
    if constexpr (requires { kind.form(graph, op); }) return kind.form(graph, op);
    return std::nullopt;
  };
  return std::visit(ask, op.kind);
}

std::optional<std::string> yield(const Graph& graph, const Operator& anchor, const Operator& statistic) {
  if (is_pixel_sums(statistic)) return pixel_summing_form(graph, anchor, statistic.inputs[0]);
  const auto ask = [&](const auto& kind) -> std::optional<std::string> {
    if constexpr (requires { kind.yield(graph, anchor, statistic); }) return kind.yield(graph, anchor, statistic);
    return std::nullopt;
  };
  return std::visit(ask, anchor.kind);
}

std::optional<ir::Expr> summed_terms(const Graph& graph, const Operator& op) {
  const auto ask = [&](const auto& kind) -> std::optional<ir::Expr> {
    if constexpr (requires { kind.summed_terms(graph, op); }) return kind.summed_terms(graph, op);
    return std::nullopt;
  };
  return std::visit(ask, op.kind);
}

std::optional<ChannelAxes> channel_axes(const Graph& graph, const Operator& op) {
  const auto ask = [&](const auto& kind) -> std::optional<ChannelAxes> {
    if constexpr (requires { kind.channel_axes(graph, op); }) return kind.channel_axes(graph, op);
    return std::nullopt;
  };
  return std::visit(ask, op.kind);
}

std::string problem_text(const Graph& graph, const Operator& op) {
  const auto ask = [&](const auto& kind) -> std::string {
    if constexpr (requires { kind.problem_text(graph, op); }) return kind.problem_text(graph, op);
    return times_text(graph[op.injective() || op.inputs.empty() ? op.output : op.inputs[0]].shape);
  };
  return std::visit(ask, op.kind);
}

ChannelOrder channel_order(const Operator& op) {
  const auto ask = [&](const auto& kind) -> ChannelOrder {
    if constexpr (requires { kind.channel_order(); }) return kind.channel_order();
    return kind.traits.channel_order;
  };
  return std::visit(ask, op.kind);
}

bool has_free_inputs(const Operator& op) {
  const auto ask = [&](const auto& kind) -> bool {
    if constexpr (requires { kind.has_free_inputs(); }) return kind.has_free_inputs();
    return kind.traits.free_inputs;
  };
  return std::visit(ask, op.kind);
}

std::string key(const Operator& op) {
  const auto ask = [&](const auto& kind) -> std::string {
    if constexpr (requires { kind.key(); }) return kind.key();
    return {};
  };
  return std::visit(ask, op.kind);
}

void run_procedure(const Operator& op, const std::vector<Array>& inputs, Array& result) {
  const auto ask = [&](const auto& kind) {
    if constexpr (requires { kind.run(inputs, result); }) kind.run(inputs, result);
  };
  std::visit(ask, op.kind);
}

}  // namespace weft::graph
