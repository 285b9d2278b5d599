#pragma once

#include "graph/kinds/kind.h"

namespace weft::graph {

/// A definition with reductions that no other kind describes: sums, pooling, scans, scatters, sorts.
struct Reduce {
  /// Of an operator that has kernels of its own: their form's name, and what they read as `op.NAME`. It is then an
  /// anchor even without a reduction, and its inputs keep their order.
  std::string form_name;
  std::map<std::string, ir::Expr> attributes;

  static constexpr Traits traits = {.channel_order = ChannelOrder::kept};
  static double flops(const Graph& graph, const Operator& op);
  std::optional<Form> form(const Graph& graph, const Operator& op) const;
  bool has_free_inputs() const { return form_name.empty(); }
  std::string key() const { return form_name; }
};

}  // namespace weft::graph
