#pragma once

#include "graph/kinds/kind.h"

// A key-value cache is an input [N, T, G, D + E] that kernels write in place. Each of its N slots holds up to T tokens
// of one sequence, and for each token and key head, the key and then the value. A batch row names its slot in
// `slots` [B], and says in `counts` [B] how many tokens that holds, the new ones included.

namespace weft::graph {

/// Gives `fresh` [B, S, G, D + E] unchanged, and also writes it to the cache, as the last S tokens of each row's slot.
/// Its inputs are `fresh`, the cache, the slots and the counts. Whatever reads those tokens from the cache must have
/// the result among its inputs, which orders the two.
struct Append {
  static constexpr Traits traits = {.injective = true, .elementwise = true};
  static double flops(const Graph& /*graph*/, const Operator& /*op*/) { return 0; }
  /// Where an element of the result goes in the cache, given its row's slot and count.
  static ir::Indices place(const Graph& graph, const Operator& op, ir::Indices element, const ir::Expr& slot,
                           const ir::Expr& count);
};

/// Attention of q [B, H, S, D] over the tokens of a cache. It reads none beyond a row's count, and gives [B, H, S, E].
/// Its inputs are q, the cache, the slots and the counts; then a finite bias that broadcasts to [B, H, S, T] and
/// sinks [H], where it has them; and last the result of the `Append` that it follows, if any.
///
/// If it `appends`, S is 1 and it follows none. Its last inputs are then the new token's keys [B, G, 1, D] and values
/// [B, G, 1, E], which it writes to the cache itself, and the rows for each epsilon that it has.
struct CachedAttention {
  double scale = 1;
  bool causal = true;  ///< The queries are the last S tokens, and each sees no later one.
  int64_t window = 0;  ///< Unless 0, a query sees only so many of the latest keys.
  double cap = 0;      ///< Unless 0, a scaled score x becomes cap * tanh(x / cap).
  bool has_bias = false;
  bool has_sinks = false;  ///< Each head has one more key, whose score is its sink and whose value is zero.
  bool appends = false;    ///< Its cache, slots and counts must then be inputs that nothing else writes.
  /// With one, each query or new key is divided by the root of this plus the mean square of a row of its own shape.
  std::optional<double> query_epsilon;
  std::optional<double> key_epsilon;

  static constexpr Traits traits = {.normalises = true, .matmul_operands = 1};
  /// The count at which it is tuned: a step's cache is nearly full, and a prompt's holds little else.
  int64_t typical_count(const Graph& graph, const Operator& op) const;
  double flops(const Graph& graph, const Operator& op) const;
  std::optional<Form> form(const Graph& graph, const Operator& op) const;
  static std::string problem_text(const Graph& graph, const Operator& op);
};

/// The tensors that both kinds take, in this order, after their first input.
struct CacheView {
  TensorId cache = -1;
  TensorId slots = -1;
  TensorId counts = -1;
};

}  // namespace weft::graph
