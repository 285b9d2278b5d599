#pragma once

#include <optional>

#include "passes/rewriter.h"

namespace weft::passes {

/// gain * norm(x) + shift, where the rows of `x` may have been rearranged or some picked.
struct NormalisedRows {
  graph::Norm norm;
  TensorId x = -1;
  TensorId normalised = -1;  ///< The result of the norm itself.
  ir::Indices place;         ///< In `x`, over the axes of the tensor that is read.
  graph::ConstantPtr gain;   ///< f32 [K], or null for ones.
  graph::ConstantPtr shift;  ///< f32 [K], or null for zeros.
  bool is_shared = false;    ///< Something else reads the norm's result too, so its kernel will stay.
};

/// An input of `reader` in that form, if it has it.
std::optional<NormalisedRows> find_normalised_rows(const Rewriter& graph, const Operator& reader, size_t input = 0);
/// The rows before their norm, as a tensor of `shape`.
TensorId unnormalised(Rewriter& graph, const NormalisedRows& rows, const ir::Shape& shape);

/// Whether a view of `shape`, which reads `source` at `place`, is only a reshape.
bool keeps_order(const ir::Shape& shape, const ir::Shape& source, const ir::Indices& place);

}  // namespace weft::passes
