#pragma once

#include "ir/kernel.h"

namespace weft::schedule {

/// A rewrite of a kernel's body.
struct Transform {
  /// Applied to each expression that a statement holds.
  std::function<ir::Expr(const ir::Expr&)> expression;
  /// Then given each store and each performed call. It appends what replaces the statement.
  std::function<void(ir::Statement, ir::Block&)> effect;
  /// Applied to the buffer of each declaration.
  std::function<ir::Buffer(const ir::Buffer&)> buffer = [](const ir::Buffer& same) { return same; };
};

/// Also drops the branches and loops that the rewrite has decided or emptied.
ir::Block transformed(const ir::Block& block, const Transform& transform);

}  // namespace weft::schedule
