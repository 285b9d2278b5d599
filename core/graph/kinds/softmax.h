#pragma once

#include "graph/kinds/kind.h"

namespace weft::graph {

/// exp(x) over the sum of exp(x) along `axis`.
struct Softmax {
  size_t axis = 0;

  static constexpr Traits traits = {.normalises = true};
  static double flops(const Graph& graph, const Operator& op);
  std::optional<Form> form(const Graph& graph, const Operator& op) const;
};

}  // namespace weft::graph
