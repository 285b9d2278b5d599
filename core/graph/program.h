#pragma once

#include "graph/array.h"

// What the interpreter runs: a compute definition as instructions, each of which works on a row of elements at once.

namespace weft::graph {

/// A position in `Program::instructions`, and the row of values that the instruction yields.
using Slot = int32_t;

struct Instruction {
  /// `variable` is set from outside: by the caller for an axis, by its reduction otherwise.
  /// `load` reads `Program::arrays[integer]` at the offset `args[0]`.
  /// `reduce` combines `args[1]` by the Op in `integer`, as the variable `args[0]` runs up to `value`.
  ir::Op op = ir::Op::constant;
  DType type = DType::index;
  std::vector<Slot> args;
  int64_t integer = 0;
  ir::Scalar value;
  /// The variable of the innermost reduction that it depends on, or -1. It runs again only when that one changes.
  Slot loop = -1;
};

struct Program {
  std::vector<Instruction> instructions;  ///< The axes come first.
  std::vector<Array> arrays;
  Slot result = 0;
  double steps = 1;      ///< About how many instructions one element takes.
  bool guarded = false;  ///< It was lifted from under a `select`, so it may read outside its arrays.
};

/// Runs `program` for each element of `output`, on several threads if that pays.
void fill(const Program& program, Array& output, bool keep_finite);
/// Runs `program` at some row-major positions of `shape`.
std::vector<ir::Scalar> sample(const Program& program, const std::vector<int64_t>& shape,
                               const std::vector<int64_t>& positions);

}  // namespace weft::graph
