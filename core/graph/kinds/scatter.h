#pragma once

#include "graph/kinds/kind.h"

namespace weft::graph {

/// Applies updates [R, U, W], its second input, to data [R, P, W], its first, in their order. The third, [R, U] in i32,
/// gives the place in its row that each aims at; one outside the row is skipped. A fourth input may be a hint: the
/// order that sorts each row of those, as `Merge` gives it.
struct Scatter {
  std::optional<ir::Op> combine;  ///< Without one, an update replaces the element.

  static constexpr Traits traits = {.procedure = true};
  std::optional<Form> form(const Graph& graph, const Operator& op) const;
  void run(const std::vector<Array>& inputs, Array& result) const;
};

}  // namespace weft::graph
