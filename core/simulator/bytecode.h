#pragma once

#include "ir/kernel.h"

// A kernel as a flat list of instructions, so that threads can stop at a barrier and go on later.

namespace weft::simulator {

/// The number of a value that each thread has: a constant, an intermediate result, or an element of its registers.
using Slot = int32_t;

enum class Opcode : uint8_t {
  move,         ///< to = a
  unary,        ///< to = op(a)
  binary,       ///< to = op(a, b)
  cast,         ///< to = a, converted from `type` to `result_type`
  bitcast,      ///< The same, keeping the bits.
  select,       ///< to = a ? b : c
  declare,      ///< Makes array `c` unwritten.
  load,         ///< to = array `c` at a
  store,        ///< array `c` at a = b
  call,         ///< Call number `c`; its result goes to `to`.
  skip,         ///< Goes `c` instructions on.
  skip_unless,  ///< The same, where a is false.
  repeat,       ///< Adds 1 to `to`, and goes `c` instructions on while it is below a.
  exit,
};

struct Instruction {
  Opcode opcode = Opcode::exit;
  ir::Op op = ir::Op::constant;
  DType type = DType::index;  ///< Of the operands.
  DType result_type = DType::index;
  Slot to = 0;
  Slot a = 0;
  Slot b = 0;
  int32_t c = 0;
  int32_t site = 0;  ///< Its place in `Bytecode::sites`.
};

/// Where shared memory starts. It is not 0, so that an address made without its base is caught.
inline constexpr int64_t shared_base = 1024;
/// How far apart the shared addresses of a cluster's blocks are, as on the GPU.
inline constexpr int64_t shared_window = int64_t{1} << 24;

/// A buffer, and where it lies.
struct Array {
  ir::Buffer buffer;
  int64_t length = 0;  ///< In elements; that of a global is known only at the launch.
  int64_t start = 0;   ///< By scope: the first slot, the shared address, or the place in the kernel's list.
};

struct Argument {
  Slot slot = 0;       ///< The value; or, with an array, the index into it.
  int32_t array = -1;  ///< Of an address that is not in shared memory.
};

struct Meaning;

struct Call {
  const Meaning* meaning = nullptr;
  std::vector<Argument> arguments;
};

struct Bytecode {
  std::vector<Instruction> instructions;
  std::vector<Array> arrays;
  std::vector<Call> calls;
  std::vector<ir::SourceLine> sites;
  std::vector<std::pair<Slot, ir::Scalar>> constants;  ///< The symbols among them.
  Slot thread = 0;
  Slot window = 0;  ///< What the block adds to its shared addresses.
  std::array<Slot, 3> block = {};
  Slot slot_count = 0;
};

Bytecode compile(const ir::Kernel& kernel, const std::vector<int64_t>& symbols);

}  // namespace weft::simulator
