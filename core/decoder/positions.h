#pragma once

#include <optional>
#include <vector>

#include "decoder/decoder.h"
#include "ir/rewrite.h"

namespace weft::decoder {

/// The only axis whose extent is the number of new tokens, if no other extent has a symbol.
std::optional<size_t> token_axis_of(const ir::Shape& shape);

/// What a mask does to a query, by how far each key lies before it.
struct Visibility {
  int64_t window = 0;       ///< As `graph::CachedAttention` has it.
  graph::ConstantPtr bias;  ///< As `Layer` has it; null if it is all zero.
};

/// Studies the tensors of a decoder's graph that depend on no data, by evaluating them. Each result is checked at other
/// numbers of past and new tokens than it was taken from, and a tensor that does not fit is `ErrorKind::unsupported`.
class Positions {
 public:
  /// The graph's symbols reach `most_new` new tokens, and enough past ones to fill the context with those.
  Positions(graph::Graph graph, int64_t context, int64_t most_new);

  bool depends_on_data(TensorId tensor) const { return on_data_[tensor]; }
  /// Whether its shape or its values change with the number of past tokens, or with the length of the source.
  bool moves(TensorId tensor) const { return moves_[tensor]; }

  /// Throws `ErrorKind::invalid` if the context passes the end of a table that the model looks its positions up in.
  void check_context() const;
  PositionTable tabulate(TensorId tensor);
  /// Of the bias [.., heads or 1, new, past + new] of a causal attention. `known` is what the operator hides by itself.
  /// Adding one number to a whole row changes no softmax, unless that has sinks.
  Visibility visibility(TensorId bias, const std::optional<graph::CachedAttention>& known) const;
  /// If the tensor is one answer for all sequences up to some length close to `near`, and another for all longer ones,
  /// gives that length and the first answer.
  std::optional<std::pair<int64_t, graph::Array>> switch_of(TensorId test, int64_t near);
  /// Throws unless the tensor holds the number of past and new tokens.
  void require_total(TensorId tensor) const;
  /// Throws unless a bias is the same everywhere, and so does nothing.
  void require_uniform(TensorId bias) const;

 private:
  /// Points of the symbols, from a first prompt to the end of the context.
  std::vector<ir::SymbolValues> probes() const;
  ir::SymbolValues point(int64_t past, int64_t fresh) const;
  ir::SymbolValues last_point() const { return point(context_ - piece_, piece_); }
  graph::Array values_at(TensorId tensor, const ir::SymbolValues& symbols);
  std::vector<double> all_at(TensorId tensor, const ir::SymbolValues& symbols) const;
  /// One query's row of a bias, for each head.
  std::vector<std::vector<double>> rows_at(TensorId bias, const ir::SymbolValues& symbols, int64_t query) const;
  [[noreturn]] void refuse(TensorId tensor, std::string_view complaint) const;

  graph::Graph graph_;
  int64_t context_;
  int64_t piece_;  ///< The most new tokens to evaluate at.
  std::vector<bool> on_data_;
  std::vector<bool> moves_;
};

}  // namespace weft::decoder
