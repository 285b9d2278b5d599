#pragma once

#include <variant>

#include "ir/kernel.h"
#include "ir/mapping.h"
#include "support/error.h"

// What a script computes with. Functions here throw errors without a location, which the elaborator adds.

namespace weft::ir {
struct Intrinsic;
}

namespace weft::script {

struct Binding;
struct Builtin;
struct Clause;
struct Value;

struct Tensor {
  enum class Role : uint8_t { input, output, pack, local };

  ir::Buffer buffer;
  Role role = Role::local;
  bool constant = false;
  bool strided = false;  ///< Whether it is sure to lie in memory, with no prologue between.
  bool written = false;  ///< An input that may also be stored to.
};

/// A `var`. Only a name holds one: reading the name gives its present value.
struct Variable {
  const Tensor* tensor;
};

/// The address of an element outside shared memory, which only an intrinsic can use.
struct Place {
  const Tensor* tensor;
  ir::Expr address;
};

struct TensorMapValue {
  ir::Expr address;
  size_t rank;
};

struct Closure {
  const Clause* definition;
  const Binding* scope;
};

/// What a `for` runs over. Without a kind, it repeats at compile time.
struct Range {
  std::optional<ir::Loop> kind;
  ir::Expr extent;
};

/// The names that have members.
enum class Record : uint8_t { device, op, block };

constexpr int64_t max_tasks = int64_t{1} << 20;  ///< Of one task mapping.

using List = const std::vector<Value>*;
using Mapping = std::shared_ptr<const ir::TaskMapping>;

/// Booleans, indices and `f32`s that are known at compile time are `bool`, `int64_t` and `double`, never an `Expr`.
/// An `Op` is the function of that name.
struct Value
    : std::variant<std::monostate, bool, int64_t, double, ir::Expr, DType, List, const Tensor*, Variable, Place,
                   TensorMapValue, Mapping, Range, Record, Closure, const Builtin*, const ir::Intrinsic*, ir::Op> {
  using variant::variant;

  template <class T>
  const T* get() const {
    return std::get_if<T>(this);
  }
};

/// One name of a scope, which is a chain of these.
struct Binding {
  std::string_view name;
  Value value;
  const Binding* outer;
};

template <class... Args>
[[noreturn]] void mistake(fmt::format_string<Args...> format, Args&&... arguments) {
  throw_error(ErrorKind::invalid, format, fmt::make_format_args(arguments...));
}

/// What kind of value it is, as "a list".
std::string describe(const Value& value);
/// The value as it stands in a `require`'s reason.
std::string to_text(const Value& value);

[[noreturn]] void wrong_value(std::string_view what, std::string_view expected, const Value& value);

/// In this and the functions below, `what` names the value in an error.
template <class T>
const T& expect(const Value& value, std::string_view what, std::string_view expected) {
  const T* held = value.get<T>();
  if (held == nullptr) wrong_value(what, expected, value);
  return *held;
}

Value from_expr(const ir::Expr& expr);
/// The value with its index arithmetic simplified, which may leave a constant.
Value simplified(const Value& value);
DType scalar_type(const Value& value, std::string_view what);
/// A literal takes `type`, and floats convert. Any other scalar must have it.
ir::Expr to_expr(const Value& value, DType type, std::string_view what);
ir::Expr to_index(const Value& value, std::string_view what);
/// An index that depends on nothing but the operands' shapes.
ir::Expr to_extent(const Value& value);
/// A `bool` if it can be decided, else an `Expr`.
Value to_condition(const Value& value);
int64_t to_constant(const Value& value, std::string_view what);
int64_t to_constant_in(const Value& value, ir::Interval range, std::string_view what);

/// The type that two scalars have when they meet.
DType common_type(const Value& left, const Value& right);
Value apply_unary(ir::Op op, const Value& operand);
/// `div` and `rem` stand for the script's `/` and `%`.
Value apply_binary(ir::Op op, const Value& left, const Value& right);
Value convert(const Value& value, DType type);

}  // namespace weft::script
