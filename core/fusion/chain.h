#pragma once

#include <array>

#include "fusion/form.h"

// A chain is two or three convolutions or matmuls, its stages, that run as one kernel and keep the tensors between them
// on the chip. In its group the last stage is the anchor, and the others are part of the prologue.

namespace weft::fusion {

/// The kind of choice point at a tensor between two stages.
inline constexpr const char* chain_choice = "chain";

enum class StageKind : uint8_t {
  pointwise,  ///< Also a matmul by a weight.
  dense,      ///< A convolution in one group, with a window or a stride.
  depthwise,
};

/// Nothing if no chain can hold the operator.
std::optional<StageKind> stage_kind(const graph::Graph& graph, const graph::Operator& op);

/// In a link's formula, the result of the stage before it.
ir::Expr link_input();
/// There too, the element of the one other tensor that it may read, such as a residual.
ir::Expr link_side();

/// Where the form `chain` has its operands that lie in memory, beside its weights and its result.
inline constexpr std::array<size_t, 3> strided_chain_operands = {0, 5, 6};

struct Chain {
  Form form;
  /// The elementwise operators after the dense stage, and after the depthwise one, if another stage follows. Each is a
  /// formula of those two and of constants. An operand's number is its tensor, and axis 0 is the channel.
  std::array<ir::Expr, 2> links;
};

/// Nothing unless each of `stages` reads the one before it at the same pixel and channel, through such a formula.
/// Unless `kept` is -1, it is what the last stage reads, and must be stored too.
std::optional<Chain> chain_of(const graph::Graph& graph, const graph::Uses& uses,
                              const std::vector<graph::OperatorId>& stages, graph::TensorId kept = -1);

}  // namespace weft::fusion
