#pragma once

#include "graph/kinds/kind.h"

namespace weft::graph {

/// The running sums or products along the middle dimension of [R, N, I]. Each includes its own element.
struct Scan {
  ir::Op combine = ir::Op::add;

  static constexpr Traits traits = {.procedure = true};
  std::optional<Form> form(const Graph& graph, const Operator& op) const;
  void run(const std::vector<Array>& inputs, Array& result) const;
};

}  // namespace weft::graph
