#pragma once

#include <unordered_map>

#include "graph/constant.h"
#include "ir/rewrite.h"

namespace weft::graph {

/// The interpreter recurses through recipes, so none may lie deeper than this.
inline constexpr int max_recipe_depth = 48;

/// Runs recipes, for `materialize` and for the reference evaluator. An operand's recipe, or a reduction, is computed
/// where it is read if that happens no more often than it has elements, and otherwise once into a table.
class Interpreter {
 public:
  Interpreter(ir::SymbolValues symbols, bool keep_finite) : symbols_(std::move(symbols)), keep_finite_(keep_finite) {}

  Array whole(const Constant& constant);
  std::vector<ir::Scalar> at(const Constant& constant, const std::vector<int64_t>& positions);

 private:
  class Compiler;
  Array run(const Constant& recipe, bool guarded);

  ir::SymbolValues symbols_;
  bool keep_finite_;
  std::unordered_map<const Constant*, Array> tables_;
};

}  // namespace weft::graph
