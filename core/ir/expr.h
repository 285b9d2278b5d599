#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/op.h"

namespace weft::ir {

struct Node;

/// An immutable scalar expression. One type serves extents, compute definitions and kernels.
class Expr {
 public:
  Expr() = default;
  /// An `index` constant. Beside a value of another type, it takes that type.
  template <std::integral Integer>
  Expr(Integer value) : Expr(index_constant(static_cast<int64_t>(value))) {}
  explicit Expr(std::shared_ptr<const Node> node) : node_(std::move(node)) {}

  bool defined() const { return node_ != nullptr; }
  const Node* operator->() const { return node_.get(); }
  const Node* get() const { return node_.get(); }

  /// The value of an integer or boolean constant.
  std::optional<int64_t> as_integer() const;
  std::optional<double> as_real() const;

  /// Equality of structure. `equal` builds a comparison, and `provably_equal` reasons about values.
  friend bool operator==(const Expr& left, const Expr& right);

 private:
  static Expr index_constant(int64_t value);
  std::shared_ptr<const Node> node_;
};

using Shape = std::vector<Expr>;
using Indices = std::vector<Expr>;

enum class Scope : uint8_t {
  global,
  shared,      ///< One for each block. On the CPU it is the running thread's scratch memory.
  registers,   ///< One for each thread.
  tensor_map,  ///< No memory: it names a `TensorMap` of the kernel.
};

/// A row-major array that a kernel addresses. Buffers are told apart by identity, not by name.
struct BufferInfo {
  std::string name;
  DType type = DType::f32;
  Shape shape;
  Scope scope = Scope::global;
  int64_t serial = 0;  ///< Orders buffers by when they were made.
};
using Buffer = std::shared_ptr<const BufferInfo>;

Buffer make_buffer(std::string name, DType type, Shape shape, Scope scope = Scope::global);

/// A closed range of integers. The limits of int64 stand for no bound.
struct Interval {
  int64_t min = std::numeric_limits<int64_t>::min();
  int64_t max = std::numeric_limits<int64_t>::max();
  bool operator==(const Interval&) const = default;
};

struct Node {
  Op op = Op::constant;
  DType type = DType::index;
  std::vector<Expr> args;  ///< A variable that runs over a range holds its extent here.
  Scalar value;            ///< Of a constant; of a symbol, its typical value.
  int64_t integer = 0;     ///< See Op. Of a variable: 0 for a symbol, -1 - position for an axis, else a serial number.
  std::string name;        ///< Of a variable or an intrinsic. It is any text, and no identifier.
  Buffer buffer;
  Interval bounds;  ///< Holds every value of an `index` or boolean expression.
  size_t hash = 0;
  uint32_t size = 1;  ///< Nodes when written out as a tree; saturates.
};

struct ExprHash {
  size_t operator()(const Expr& expr) const { return expr->hash; }
};

// Constructors check types, fold constants and drop identities such as `x + 0` on integers.

Expr constant(DType type, Scalar value);
Expr integer(int64_t value, DType type);  ///< Of any type, floats included.
Expr real(double value, DType type = DType::f32);
Expr boolean(bool value);

/// An extent that is known only at run time. Symbols of one name are the same symbol. Kernels are tuned at `typical`.
Expr symbol(std::string name, Interval range, int64_t typical);
/// The position along dimension `position` of the tensor that a compute definition gives.
Expr axis(size_t position, const Expr& extent);
Indices axes_of(const Shape& shape);
/// A new `index` variable that runs from 0 to below `extent`.
Expr range_variable(std::string name, const Expr& extent);
/// A new variable for a `let`.
Expr variable(std::string name, DType type, Interval bounds = {});

bool is_symbol(const Expr& expr);
std::optional<size_t> axis_position(const Expr& expr);
/// The extent of an axis or a range variable.
const Expr& extent_of(const Expr& variable);

/// An element of a compute definition's input, as `arithmetic_type(type)`.
Expr operand(size_t number, DType type, Indices indices);
Expr load(Buffer buffer, Indices indices);
Expr address(Buffer buffer, Indices indices);
Expr reduce(Op combine, const Expr& variable, const Expr& body);
/// Nested reductions, the first variable outermost.
Expr reduce(Op combine, const Indices& variables, const Expr& body);
Expr call(std::string intrinsic, DType type, std::vector<Expr> arguments, Interval bounds = {});
Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false);
Expr cast(DType type, const Expr& value);
Expr bitcast(DType type, const Expr& value);
Expr unary(Op op, const Expr& value);
Expr binary(Op op, const Expr& left, const Expr& right);

/// The same node over other arguments.
Expr with_args(const Expr& expr, std::vector<Expr> args);

Expr operator+(const Expr& left, const Expr& right);
Expr operator-(const Expr& left, const Expr& right);
Expr operator*(const Expr& left, const Expr& right);
Expr operator/(const Expr& left, const Expr& right);  ///< `floor_div` on `index`, else `div`.
Expr operator%(const Expr& left, const Expr& right);  ///< `floor_mod` on `index`, else `rem`.
Expr operator-(const Expr& value);
Expr operator<(const Expr& left, const Expr& right);
Expr operator<=(const Expr& left, const Expr& right);
Expr operator>(const Expr& left, const Expr& right);
Expr operator>=(const Expr& left, const Expr& right);
Expr operator&&(const Expr& left, const Expr& right);
Expr operator||(const Expr& left, const Expr& right);
Expr operator!(const Expr& value);
Expr equal(const Expr& left, const Expr& right);
Expr not_equal(const Expr& left, const Expr& right);
Expr minimum(const Expr& left, const Expr& right);
Expr maximum(const Expr& left, const Expr& right);
Expr ceil_div(const Expr& left, const Expr& right);

}  // namespace weft::ir
