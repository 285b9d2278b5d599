#pragma once

#include "graph/kinds/kind.h"

namespace weft::graph {

/// Greedy non-maximum suppression in rows of N boxes, the best first. It gives booleans [R, N]: which are kept.
///
/// Its inputs are the corners [R, 4, N] in f32 (the two least coordinates, then the greatest), how many boxes of each
/// row take part [R] in i32, the intersection over union above which a kept box suppresses a later one [1] in f32, and
/// the most that a row keeps [1] in i32.
struct Suppression {
  static constexpr Traits traits = {.procedure = true, .rereads = true};
  static std::optional<Form> form(const Graph& graph, const Operator& op);
  static void run(const std::vector<Array>& inputs, Array& result);
};

}  // namespace weft::graph
