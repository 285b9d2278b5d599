#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/compilation.h"
#include "plan/build.h"

namespace weft::measure {

/// A language model's embedding table is often its last matmul's weight too. The matmul's schedule decides how that
/// weight is packed, and the lookup then reads the packed copy, so that the table is stored once.
class TiedTables {
 public:
  /// `weights` are those of a plan with the matmul.
  explicit TiedTables(std::vector<plan::Weight> weights) : weights_(std::move(weights)) {}

  /// The compilation with its lookups redirected, for building a plan; nothing if none of its tables is tied.
  std::optional<compiler::Compilation> redirect(const compiler::Compilation& compilation);

  /// Where a stored matrix went in a packed weight. A packing moves *fields*: whole floats, or the halves of bytes.
  /// The field [i, j] of the matrix is the one numbered `rows[i] + columns[j]` in `packed`.
  struct Tie {
    graph::ConstantPtr packed;
    graph::ConstantPtr rows;
    graph::ConstantPtr columns;
    ir::Expr element;  ///< Of the table, over its axes, and over these three as operands.
  };

 private:
  std::optional<Tie> tie_of(const graph::ConstantPtr& table, int64_t rows);

  std::vector<plan::Weight> weights_;
  std::map<std::string, std::optional<Tie>> ties_;  ///< Each entry has its own recipe for a table, so by their text.
};

}  // namespace weft::measure
