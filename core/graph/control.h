#pragma once

#include <string>
#include <variant>
#include <vector>

#include "graph/kinds/kind.h"

// What the host does between operators. A graph's controls cut its operators into blocks: block b runs before control
// b, and block b + 1 after it. The blocks from a `Loop` to its `EndLoop`, from an `If` to its `Else`, and from there to
// the `EndIf`, are a region. Regions nest. What an operator computes is visible until its region ends, so only a `Move`
// takes a tensor out of one. A graph without controls is one block.

namespace weft::graph {

using BlockId = int32_t;

/// Waits for a tensor of i64, and gives each element to a symbol. A value outside the symbol's range is an error.
struct Read {
  TensorId tensor = -1;
  std::vector<ir::Expr> symbols;
};

/// Computes all the values, and then gives them to the symbols, whose ranges are checked likewise.
struct Assign {
  std::vector<ir::Expr> symbols;
  std::vector<ir::Expr> values;
};

/// Writes a tensor that no operator computes. `to` takes the bytes of `from`; an `Assign` gives it the extents.
struct Move {
  enum class Role : uint8_t {
    enter,    ///< Before a loop: a carried tensor's first value.
    carry,    ///< At the end of a body: its value from the `EndLoop` on, with the same shape.
    replace,  ///< Likewise with another shape, and at once.
    append,   ///< At the end of a body: this iteration's slice along the first dimension of `to`.
    result,   ///< At the end of a branch, or after a loop.
  };
  Role role = Role::result;
  TensorId to = -1;
  TensorId from = -1;
};

struct If {
  ir::Expr condition;
};
struct Else {};
struct EndIf {};

/// Repeats its region while `count` is under `trips` and `condition` holds.
struct Loop {
  ir::Expr count;  ///< A symbol: the iterations that are done, also after the loop.
  ir::Expr step;   ///< A symbol with that value inside the region, where its range is one shorter.
  ir::Expr trips;
  ir::Expr condition;
};
struct EndLoop {};

using Action = std::variant<Read, Assign, Move, If, Else, EndIf, Loop, EndLoop>;

struct Control {
  Action action;
  std::string title;  ///< For messages: "node `scan` (Loop)".

  template <class A>
  const A* as() const {
    return std::get_if<A>(&action);
  }
  /// The tensor that it reads, if any.
  TensorId* source();
  const TensorId* source() const;
  /// Those that it gives values.
  std::vector<ir::Expr> symbols() const;
};

/// How the blocks of a graph nest. A region is known by the number of the control that opens it, and the whole by -1.
class Regions {
 public:
  explicit Regions(const std::vector<Control>& controls);

  /// The innermost region around a block.
  int32_t of(BlockId block) const { return regions_[static_cast<size_t>(block)]; }
  /// The innermost loop around a block, or -1.
  int32_t loop_of(BlockId block) const { return loops_[static_cast<size_t>(block)]; }
  /// The control that ends a region, which follows its last block.
  int32_t end_of(int32_t region) const { return ends_[static_cast<size_t>(region)]; }
  /// Whether block `reader` can use what block `writer` computes.
  bool sees(BlockId reader, BlockId writer) const {
    return writer <= reader && (of(writer) < 0 || reader <= end_of(of(writer)));
  }

 private:
  std::vector<int32_t> regions_;
  std::vector<int32_t> loops_;
  std::vector<int32_t> ends_;
};

/// The symbol from which random operators draw. The runtime gives it another value on each run.
const ir::Expr& random_symbol();

/// The tensors that the controls read or write. Like ports, they are stored row-major, in the model's own types.
std::vector<TensorId> controlled_tensors(const Graph& graph);
/// Whether an expression uses a symbol that a control gives its value.
bool is_found(const Graph& graph, const ir::Expr& expr);
/// For each tensor, whether it has values when a run ends: it lies in no region.
std::vector<bool> visible_at_end(const Graph& graph);
/// Puts the operators in the order of their blocks, and otherwise keeps it.
void sort_by_block(Graph& graph);
std::string to_string(const Graph& graph, const Control& control);

}  // namespace weft::graph
