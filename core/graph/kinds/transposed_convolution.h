#pragma once

#include "graph/kinds/kind.h"

namespace weft::graph {

/// [N, C, spatial...] by [O, C / groups, filter...], where tap k of the filter adds input position i into position
/// i * stride + k * dilation - pad of the result. Its form is an ordinary convolution of stride 1, which computes the
/// stride's phases as more output channels, and so multiplies no zeros between the input's elements.
struct TransposedConvolution {
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  ir::Shape pads_before;
  int64_t groups = 1;

  static constexpr Traits traits = {.matmul_operands = 2, .channel_order = ChannelOrder::last};
  double flops(const Graph& graph, const Operator& op) const;
  std::optional<Form> form(const Graph& graph, const Operator& op) const;
  ir::Expr summed_terms(const Graph& graph, const Operator& op) const;
  static ChannelAxes channel_axes(const Graph& /*graph*/, const Operator& /*op*/) { return {1, 0}; }
  static std::string problem_text(const Graph& graph, const Operator& op);
};

}  // namespace weft::graph
