#pragma once

#include <unordered_set>

#include "ir/kernel.h"

// What the emitters ask about expressions and vector loops. Nothing here depends on the target.

namespace weft::codegen {

using ExprSet = std::unordered_set<ir::Expr, ir::ExprHash>;
using ExprPredicate = std::function<bool(const ir::Expr&)>;

/// Calls `descend` once on each node, parents first, and enters the nodes for which it returns true.
void walk(const ir::Expr& expr, const ExprPredicate& descend);

/// The nodes that `expr` uses more than once and evaluates whichever way its selects go, smallest first. Those that
/// are `known` count as leaves.
std::vector<ir::Expr> common_subexpressions(const ir::Expr& expr, const ExprPredicate& known);

/// Whether it neither loads nor calls, and so may be evaluated anywhere.
bool is_pure(const ir::Expr& expr);
/// Whether the element is inside the buffer, whatever conditions stand around the access.
bool is_always_inside(const ir::Buffer& buffer, const ir::Expr& index);

/// Whether it holds a caller's booleans. Any byte but 0 is true there, while C++ allows only 1.
inline bool holds_bytes(const ir::Buffer& buffer) {
  return buffer->type == DType::boolean && buffer->scope == ir::Scope::global;
}

/// The operands of nested `and`s.
std::vector<ir::Expr> conjuncts(const ir::Expr& condition);
ir::Expr conjunction(const std::vector<ir::Expr>& terms);

/// The body of a vector loop with `position` for its variable, in which `lane` alone varies. Pure index and boolean
/// lets are substituted so that strides show, and a comparison on which all lanes agree no longer uses `lane`.
ir::Block expose_lanes(const ir::For& loop, const ir::Expr& position, const ir::Expr& lane);

/// The index of the first lane, if `index` has stride 1 in `lane`.
std::optional<ir::Expr> run_start(const ir::Expr& index, const ir::Expr& lane);
/// A condition without `lane` that says whether `edge` holds in every lane, if `edge` is monotonic in the lane.
std::optional<ir::Expr> in_every_lane(const ir::Expr& edge, const ir::Expr& lane);

/// Whether `node` rounds an f32 to the nearest i8 or u8, which takes fewer instructions than its two steps.
bool rounds_to_byte(const ir::Expr& node);

}  // namespace weft::codegen
