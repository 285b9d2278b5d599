#pragma once

#include <array>
#include <functional>
#include <variant>

#include "ir/expr.h"

// Kernel IR: what one thread of one block does. It is scalar; `Loop::vector` asks the code generator for vectors.

namespace weft::ir {

struct Statement;
using Block = std::vector<Statement>;

/// Binds `variable` for the rest of the block.
struct Let {
  Expr variable;
  Expr value;
};

/// Brings a buffer in registers into being, unwritten, for the rest of the block.
struct Declare {
  Buffer buffer;
};

struct Store {
  Buffer buffer;
  Indices indices;
  Expr value;  ///< Has the buffer's type.
};

enum class Loop : uint8_t {
  serial,
  unrolled,  ///< Of constant extent.
  vector,    ///< Of constant extent, with independent iterations. Holds only lets, stores and ifs.
};

struct For {
  Expr variable;  ///< A range variable, which knows the extent. An extent under 1 runs nothing.
  Loop kind = Loop::serial;
  Block body;
};

struct If {
  Expr condition;
  Block then;
  Block otherwise;
};

/// Runs an intrinsic for its effect. One that has both an effect and a result is the whole value of a `Let`.
struct Perform {
  Expr call;
};

/// A place in a script; `line` is 0 for generated statements.
struct SourceLine {
  std::shared_ptr<const std::string> file;
  int line = 0;
};

struct Statement {
  std::variant<Let, Declare, Store, For, If, Perform> node;
  SourceLine source = {};
};

/// Which pixels a tensor map in im2col mode walks. Pairs are (height, width).
struct Im2col {
  std::array<int, 2> lower = {};  ///< The first window's corner: minus the leading padding.
  std::array<int, 2> upper = {};  ///< Trailing padding - (filter - 1) * dilation.
  std::array<int, 2> stride = {1, 1};
};

/// A strided view of global memory for TMA. Dimensions are outermost first; the last has stride 1.
/// Elements outside `extents` read as zero.
struct TensorMap {
  Buffer handle;  ///< Intrinsics take `address(handle, {})`.
  Buffer source;
  Expr offset = 0;  ///< In elements, as the strides are.
  Shape extents;
  std::vector<Expr> strides;
  std::vector<int> box;  ///< The tile of one copy. In im2col mode, over [N, H, W, C], it is {pixels, channels}.
  int swizzle = 0;       ///< 0, 32, 64 or 128 bytes.
  std::optional<Im2col> im2col;
};

struct SharedBuffer {
  Buffer buffer;
  int64_t offset = 0;  ///< In bytes, from a base that is aligned to 1024.
};

struct GlobalBuffer {
  Buffer buffer;
  bool written = false;
  bool constant = false;  ///< A weight: no kernel writes it, so it may be read before `wait_for_inputs`.
  bool settled = false;   ///< No earlier kernel of the run touches it, so the same holds.
};

/// A lowered kernel, which is what code generators and the simulator take, has only one-dimensional buffers, no
/// `operand` and no `reduce`. Its arguments are `globals`, `tensor_maps` and `symbols`, in that order.
struct Kernel {
  std::string name;                   ///< An identifier.
  std::vector<GlobalBuffer> globals;  ///< Aligned to 16 bytes on a GPU. A written one overlaps no other.
  std::vector<TensorMap> tensor_maps;
  std::vector<Expr> symbols;

  std::array<Expr, 3> grid = {1, 1, 1};  ///< x first. On the CPU, blocks are the tasks of the thread pool.
  int threads = 1;                       ///< In a block; 1 on the CPU.
  int cluster = 1;                       ///< Blocks along x that run together.
  int min_blocks = 0;                    ///< Blocks that must fit on one multiprocessor; 0 leaves it to the compiler.
  std::array<Expr, 3> block;             ///< Range variables over `grid`.
  Expr thread;                           ///< A range variable over `threads`.

  std::vector<SharedBuffer> shared;
  int64_t shared_bytes = 0;
  bool wide_indices = false;  ///< Whether `index` needs 64 bits.
  Block body;
};

/// Calls `visitor` on each statement, outer ones first.
void visit_statements(const Block& block, const std::function<void(const Statement&)>& visitor);
/// Calls `visitor` on each expression that a statement holds, loop extents included.
void visit_expressions(const Block& block, const std::function<void(const Expr&)>& visitor);
bool calls(const Block& block, std::string_view intrinsic);

}  // namespace weft::ir
