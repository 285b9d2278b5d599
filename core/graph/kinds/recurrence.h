#pragma once

#include "graph/kinds/kind.h"

namespace weft::graph {

/// The steps of a recurrent layer with its usual activations, for D directions of H units in a batch of B.
///
/// Its inputs are what the sequence adds to each gate [T, B, D, gates * H], the weights of the hidden state
/// [D, gates * H, H], the bias under a GRU's reset gate [D, H], the first states [states, B, D, H] and the sequences'
/// lengths [B] in i32. Its result [T + states, B, D, H] holds each step's output, and then the last states. Steps past
/// a sequence's length give zeros, as do the last states of an empty one. Gates lie in ONNX's order.
struct Recurrence {
  enum class Cell : uint8_t {
    tanh,
    relu,
    gru,  ///< With its reset gate applied after the matmul.
    lstm,
  };
  Cell cell = Cell::lstm;
  bool reverse = false;  ///< Whether the first direction runs backwards. A second always does.

  int64_t gates() const { return cell == Cell::lstm ? 4 : (cell == Cell::gru ? 3 : 1); }

  static constexpr Traits traits = {.procedure = true};
  static double flops(const Graph& graph, const Operator& op);
  std::optional<Form> form(const Graph& graph, const Operator& op) const;
  void run(const std::vector<Array>& inputs, Array& result) const;
};

}  // namespace weft::graph
