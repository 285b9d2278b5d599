#pragma once

#include <functional>

#include "onnx/context.h"

// Loops and branches over tensors, for the lowerings. A body may be built several times, and only the last is kept.

namespace weft::onnx {

using Tensors = std::vector<TensorId>;

struct Iteration {
  Tensors carried;  ///< For the next iteration. Extents may change, and ranks may not.
  Tensors stacked;  ///< Each has one shape in all iterations.
  ir::Expr again = ir::boolean(true);
};

struct LoopResults {
  Tensors carried;
  Tensors stacked;  ///< With a new first dimension, for the iterations.
};

using LoopBody = std::function<Iteration(const ir::Expr& step, const Tensors& carried)>;

/// Runs `body` up to `trips` times, until it says not to go `again`.
LoopResults build_loop(Context& context, const ir::Expr& trips, const Tensors& initial, const LoopBody& body);
/// Runs `body`, which is about `nodes` nodes and always goes again, `trips` times. A short loop is unrolled.
LoopResults repeat(Context& context, const ir::Expr& trips, int64_t nodes, const Tensors& initial,
                   const LoopBody& body);

/// Whether an extent uses none of the symbols that were made since the checkpoint.
bool is_from_outside(Context& c, const ir::Expr& extent, const Context::Checkpoint& start);

using Side = std::function<Tensors()>;

/// Runs one side. If their results differ in number, type or rank, it adds nothing to the graph, and returns nothing.
std::optional<Tensors> build_branch(Context& context, const ir::Expr& condition, const Side& if_true,
                                    const Side& if_false);

}  // namespace weft::onnx
