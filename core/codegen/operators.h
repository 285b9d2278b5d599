#pragma once

#include "codegen/helpers.h"
#include "ir/expr.h"

namespace weft::codegen {

/// Tightest first.
enum class Precedence : uint8_t { primary, prefix, product, sum, comparison, conjunction, loosest };

/// A C++ expression.
struct Text {
  std::string code;
  Precedence precedence = Precedence::primary;

  /// The code, in parentheses if it binds more loosely than `limit`.
  std::string within(Precedence limit) const { return precedence > limit ? "(" + code + ")" : code; }
};

Text call_text(std::string_view function, const std::vector<Text>& arguments);
Text conditional_text(const Text& condition, const Text& if_true, const Text& if_false);

/// Spells constants and operations in C++ with the meaning that `ir/op.h` gives them, on scalars or vectors.
/// A vector of booleans is a mask, whose lanes are 32-bit integers of all zeros or all ones.
class Operators {
 public:
  /// `index` is the integer that holds an `index`. `library` stands before the names of the C library's functions.
  Operators(Helpers& helpers, DType index, std::string_view library, int lanes = 1)
      : helpers_(helpers), index_(index), library_(library), lanes_(lanes) {}

  Type type_of(DType type) const { return {type == DType::index ? index_ : type, lanes_}; }
  Text constant(const ir::Expr& node) const;
  /// A cast, a bitcast, or a unary or binary operation.
  Text apply(const ir::Expr& node, const std::vector<Text>& operands) const;

 private:
  Text helper(std::string_view name, Type type, const std::vector<Text>& arguments) const;
  Text construct(Type type, const Text& value) const;
  Text cast(const Text& value, Type from, Type to) const;
  Text on_booleans(ir::Op op, const std::vector<Text>& operands) const;
  Text on_integers(const ir::Expr& node, const std::vector<Text>& operands) const;
  Text on_floats(const ir::Expr& node, const std::vector<Text>& operands) const;
  std::optional<Text> by_known_divisor(const ir::Expr& node, const std::vector<Text>& operands) const;

  Helpers& helpers_;
  DType index_;
  std::string_view library_;
  int lanes_;
};

}  // namespace weft::codegen
