#pragma once

#include <array>

#include "graph/kinds/kind.h"

namespace weft::graph {

/// [N, C, spatial...] by [O, C / groups, filter...]. A bias is an operator of its own.
struct Convolution {
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  ir::Shape pads_before;
  ir::Shape pads_after;
  int64_t groups = 1;

  static constexpr Traits traits = {.matmul_operands = 2, .channel_order = ChannelOrder::last};
  static double flops(const Graph& graph, const Operator& op);
  std::optional<Form> form(const Graph& graph, const Operator& op) const;
  static ir::Expr summed_terms(const Graph& graph, const Operator& op);
  static ChannelAxes channel_axes(const Graph& /*graph*/, const Operator& /*op*/) { return {1, 0}; }
  static std::string problem_text(const Graph& graph, const Operator& op);

  /// Whether, with a weight of that shape, it is a matmul of each pixel's channels.
  bool is_pointwise(const ir::Shape& filter) const;
  /// The form of this convolution over an input, a weight and a result that are views in its own order of dimensions.
  std::optional<Form> form_of(const std::array<FormOperand, 3>& operands, bool tf32) const;
};

}  // namespace weft::graph
