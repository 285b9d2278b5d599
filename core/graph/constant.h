#pragma once

#include "graph/array.h"
#include "ir/expr.h"

namespace weft::graph {

struct Constant;
using ConstantPtr = std::shared_ptr<const Constant>;

/// Values known at compile time: stored ones, or a recipe over other constants that runs only when they are needed.
struct Constant {
  DType type = DType::f32;
  std::vector<int64_t> shape;
  Array stored;                     ///< If there is no `body`.
  ir::Expr body;                    ///< A compute definition without symbols.
  std::vector<ConstantPtr> inputs;  ///< Its operands.
  int depth = 0;                    ///< Of the recipes within recipes.
};

ConstantPtr make_constant(Array values);
/// A recipe that would lie too deep for the stack is run at once.
ConstantPtr derive_constant(DType type, std::vector<int64_t> shape, ir::Expr body, std::vector<ConstantPtr> inputs);

/// Runs the recipe. Finite values that are too large for a 16-bit float become its largest, and so stay finite.
Array materialize(const Constant& constant);

}  // namespace weft::graph
