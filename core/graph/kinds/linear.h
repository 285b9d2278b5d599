#pragma once

#include "graph/kinds/kind.h"
#include "graph/kinds/norm.h"

namespace weft::graph {

/// [..., K] by a constant [K, N], as one kernel does it on 16-bit tensor cores with more than a `Matmul` can say: the
/// rows may first be normalised, and the weight may be codes of a few bits.
///
/// The inputs are the rows, the weight, and then those of `Operands` that it has, in that order.
struct Linear {
  /// Those that it lacks are -1.
  struct Operands {
    TensorId rows = -1;
    TensorId weight = -1;  ///< Floats, or codes in the low bits of u8. An element is (code - zero) * scale.
    TensorId scales = -1;  ///< [blocks, N]
    TensorId zeros = -1;   ///< [blocks, N], held as the codes are.
    TensorId gain = -1;    ///< [K]. It multiplies a normalised row.
    TensorId shift = -1;   ///< [K]. It is added after that.
    /// The `RowSums` of the rows. With these, a row is only divided by its deviation, and keeps its mean.
    TensorId sums = -1;
  };

  DType operand_type = DType::f16;  ///< What tensor cores multiply.
  std::optional<Norm> norm;         ///< Over the last dimension.
  int bits = 0;                     ///< Of a code: 4 or 8. 0 if the weight holds floats.
  int64_t block = 0;                ///< The rows of the weight that share a scale and a zero: a power of two.
  int64_t zero = 0;                 ///< Of all codes, if there are no `zeros`.
  bool has_scales = false;
  bool has_zeros = false;
  bool has_gain = false;
  bool has_shift = false;
  bool has_sums = false;

  Operands operands(const Operator& op) const;

  static constexpr Traits traits = {.matmul_operands = 2, .permutes_columns = true};
  static double flops(const Graph& graph, const Operator& op);
  std::optional<Form> form(const Graph& graph, const Operator& op) const;
  /// The `Moments` of its rows, from their sums.
  std::optional<std::string> yield(const Graph& graph, const Operator& op, const Operator& statistic) const;
  static ir::Expr summed_terms(const Graph& graph, const Operator& op);
  static std::string problem_text(const Graph& graph, const Operator& op);
  std::string key() const;
};

}  // namespace weft::graph
