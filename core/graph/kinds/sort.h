#pragma once

#include "graph/kinds/kind.h"

namespace weft::graph {

/// For each row of i32 keys [R, N], where its K least keys are, in order: [R, K] in i32. Equal keys keep their order.
struct Sort {
  static constexpr Traits traits = {.procedure = true};
  static std::optional<Form> form(const Graph& graph, const Operator& op);
  static void run(const std::vector<Array>& inputs, Array& result);
};

/// Sorts each `sorted * ways` neighbouring keys of a row [R, N], or with `ways` of 0 the whole row. Orders are given as
/// shifts: the key for place i lies at i + shift. The second input is a hint, which sorts each `sorted` keys likewise.
struct Merge {
  int64_t sorted = 1;
  int64_t ways = 0;

  static constexpr Traits traits = {.procedure = true, .rereads = true};
  std::optional<Form> form(const Graph& graph, const Operator& op) const;
  void run(const std::vector<Array>& inputs, Array& result) const;
};

}  // namespace weft::graph
