#pragma once

#include "graph/kinds/kind.h"

namespace weft::graph {

/// Where the first K of N booleans that are true lie, in i64; zeros if there are fewer. The second input is a hint: how
/// many are true in each of P parts of ceil(N / P), in i32.
struct Compaction {
  static constexpr Traits traits = {.procedure = true};
  static std::optional<Form> form(const Graph& graph, const Operator& op);
  static void run(const std::vector<Array>& inputs, Array& result);
};

}  // namespace weft::graph
