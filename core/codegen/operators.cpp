#include "codegen/operators.h"

#include <bit>
#include <cmath>

#include "support/e4m3.h"
#include "support/error.h"
#include "support/half.h"

namespace weft::codegen {
namespace {

using ir::Op;

Text prefix(std::string_view symbol, const Text& operand) {
  return {std::string(symbol) + operand.within(Precedence::primary), Precedence::prefix};
}

/// The right operand keeps its parentheses, since float arithmetic does not associate.
Text infix(const Text& left, std::string_view symbol, const Text& right, Precedence precedence) {
  const auto tighter = static_cast<Precedence>(static_cast<int>(precedence) - 1);
  const bool chains = precedence != Precedence::comparison;
  return {fmt::format("{} {} {}", left.within(chains ? precedence : tighter), symbol, right.within(tighter)),
          precedence};
}

/// For the operators whose precedence few readers know.
Text bracketed(const Text& left, std::string_view symbol, const Text& right) {
  return {fmt::format("{} {} {}", left.within(Precedence::prefix), symbol, right.within(Precedence::prefix)),
          Precedence::loosest};
}

/// C++'s own operator, if it has one.
std::optional<Text> built_in(Op op, const std::vector<Text>& operands) {
  const Text& left = operands.front();
  const Text& right = operands.back();
  switch (op) {
    case Op::add: return infix(left, "+", right, Precedence::sum);
    case Op::sub: return infix(left, "-", right, Precedence::sum);
    case Op::mul: return infix(left, "*", right, Precedence::product);
    case Op::div:
    case Op::floor_div: return infix(left, "/", right, Precedence::product);
    case Op::floor_mod: return infix(left, "%", right, Precedence::product);
    case Op::bit_and: return bracketed(left, "&", right);
    case Op::bit_or: return bracketed(left, "|", right);
    case Op::bit_xor: return bracketed(left, "^", right);
    case Op::equal: return infix(left, "==", right, Precedence::comparison);
    case Op::not_equal: return infix(left, "!=", right, Precedence::comparison);
    case Op::less: return infix(left, "<", right, Precedence::comparison);
    case Op::less_equal: return infix(left, "<=", right, Precedence::comparison);
    case Op::neg: return prefix("-", left);
    case Op::bit_not: return prefix("~", left);
    default: return std::nullopt;
  }
}

Text required_built_in(Op op, const std::vector<Text>& operands) {
  std::optional<Text> text = built_in(op, operands);
  if (!text) fail(ErrorKind::internal, "'{}' does not apply to its operands' type", ir::name_of(op));
  return std::move(*text);
}

Text literal(std::string code) {
  const bool negative = code.starts_with('-');
  return {std::move(code), negative ? Precedence::prefix : Precedence::primary};
}

/// The shortest digits that read back as the same value.
template <class Real>
Text real_literal(Real value, std::string_view suffix) {
  const std::string digits = fmt::format("{}", value);
  return literal(fmt::format("{}{}{}", digits, digits.find_first_of(".e") == std::string::npos ? ".0" : "", suffix));
}

bool is_number(const ir::Expr& expr) { return !std::isnan(expr.as_real().value_or(NAN)); }

}  // namespace

Text call_text(std::string_view function, const std::vector<Text>& arguments) {
  std::string list;
  for (const Text& argument : arguments) list += (list.empty() ? "" : ", ") + argument.code;
  return {fmt::format("{}({})", function, list)};
}

Text conditional_text(const Text& condition, const Text& if_true, const Text& if_false) {
  constexpr Precedence limit = Precedence::conjunction;
  return {fmt::format("{} ? {} : {}", condition.within(limit), if_true.within(limit), if_false.within(limit)),
          Precedence::loosest};
}

Text Operators::helper(std::string_view name, Type type, const std::vector<Text>& arguments) const {
  return call_text(helpers_.function(name, type), arguments);
}

Text Operators::construct(Type type, const Text& value) const { return call_text(helpers_.type(type), {value}); }

Text Operators::constant(const ir::Expr& node) const {
  const ir::Scalar value = node->value;
  const auto from_bits = [&](int64_t bits) {
    return helper("as", {node->type}, {{integer_literal(bits, wrapping_type({node->type}).element)}});
  };
  switch (node->type) {
    case DType::f16: return {integer_literal(to_f16(static_cast<float>(value.real)), node->type)};
    case DType::bf16: return {integer_literal(to_bf16(static_cast<float>(value.real)), node->type)};
    case DType::e4m3: return {integer_literal(to_e4m3(static_cast<float>(value.real)), DType::u8)};
    case DType::f32: {
      const auto single = static_cast<float>(value.real);
      return std::isfinite(single) ? real_literal(single, "f") : from_bits(std::bit_cast<uint32_t>(single));
    }
    case DType::f64:
      return std::isfinite(value.real) ? real_literal(value.real, "") : from_bits(std::bit_cast<int64_t>(value.real));
    case DType::index: {
      const bool small = value.integer == static_cast<int32_t>(value.integer);
      return literal(integer_literal(value.integer, small ? DType::i32 : DType::i64));
    }
    default: return literal(integer_literal(value.integer, node->type));
  }
}

Text Operators::apply(const ir::Expr& node, const std::vector<Text>& operands) const {
  const DType operand_type = node->args[0]->type;
  if (node->op == Op::cast) return cast(operands[0], type_of(operand_type), type_of(node->type));
  if (node->op == Op::bitcast) return helper("as", type_of(node->type), operands);
  if (ir::is_comparison(node->op)) return required_built_in(node->op, operands);
  if (operand_type == DType::boolean) return on_booleans(node->op, operands);
  return is_float(operand_type) ? on_floats(node, operands) : on_integers(node, operands);
}

Text Operators::cast(const Text& value, Type from, Type to) const {
  if (from.element == to.element) return value;
  if (is_only_stored(from.element)) return cast(helper("widen", from, {value}), from.with(DType::f32), to);
  if (is_only_stored(to.element)) return helper("narrow", to, {cast(value, from, to.with(DType::f32))});
  if (is_float(from.element) && is_integer(to.element)) return helper("saturate", to, {value});
  if (to.element == DType::f32 && helpers_.has("widen", from)) return helper("widen", from, {value});
  if (lanes_ == 1) return construct(to, value);
  // Compilers convert bytes lane by lane, or in several steps.
  if (is_code(from.element) && size_of(to.element) == 4) {
    return cast(helper("extend", from, {value}), from.with(DType::i32), to);
  }
  if (to.element == DType::i16 && helpers_.has("extend_to_halves", from))
    return helper("extend_to_halves", from, {value});
  if (is_code(to.element) && size_of(from.element) == 4) {
    return helper("low_bytes", to, {cast(value, from, to.with(DType::i32))});
  }
  if (to.element == DType::boolean) return helper("convert", to, {infix(value, "!=", {"0"}, Precedence::comparison)});
  return helper("convert", to, {from.element == DType::boolean ? prefix("-", value) : value});
}

Text Operators::on_booleans(Op op, const std::vector<Text>& operands) const {
  const Text& left = operands.front();
  const Text& right = operands.back();
  const bool masks = lanes_ > 1;
  switch (op) {
    case Op::logical_and:
    case Op::min: return masks ? bracketed(left, "&", right) : infix(left, "&&", right, Precedence::conjunction);
    case Op::logical_or:
    case Op::max: return bracketed(left, masks ? "|" : "||", right);
    case Op::logical_not:
    case Op::bit_not: return prefix(masks ? "~" : "!", left);
    default: return construct({DType::boolean}, required_built_in(op, operands));
  }
}

std::optional<Text> Operators::by_known_divisor(const ir::Expr& node, const std::vector<Text>& operands) const {
  const ir::Interval dividend = node->args[0]->bounds;
  const ir::Interval divisor = node->args[1]->bounds;
  if (divisor.min < 1) return std::nullopt;
  if (const auto fixed = static_cast<uint64_t>(divisor.min); divisor.max == divisor.min && std::has_single_bit(fixed)) {
    return node->op == Op::floor_div ? bracketed(operands[0], ">>", {std::to_string(std::countr_zero(fixed))})
                                     : bracketed(operands[0], "&", {std::to_string(fixed - 1)});
  }
  if (dividend.min < 0) return std::nullopt;
  const Type type = type_of(DType::index);
  const bool narrow = std::max(dividend.max, divisor.max) <= std::numeric_limits<uint32_t>::max();
  const Type natural = narrow ? type.with(DType::u32) : wrapping_type(type);
  return construct(type,
                   required_built_in(node->op, {construct(natural, operands[0]), construct(natural, operands[1])}));
}

Text Operators::on_integers(const ir::Expr& node, const std::vector<Text>& operands) const {
  const Op op = node->op;
  const Type type = type_of(node->type);
  if (node->type == DType::index && (op == Op::floor_div || op == Op::floor_mod)) {
    if (std::optional<Text> text = by_known_divisor(node, operands)) return std::move(*text);
  }
  if (helpers_.has(ir::name_of(op), type)) return helper(ir::name_of(op), type, operands);
  if (op == Op::abs) return operands[0];
  const Type wrapping = wrapping_type(type);
  const bool is_bitwise = lanes_ > 1 && op >= Op::bit_and && op <= Op::bit_xor;
  if (node->type == DType::index || node->type == wrapping.element || is_bitwise)
    return required_built_in(op, operands);
  std::vector<Text> wrapped = operands;
  for (Text& operand : wrapped) operand = construct(wrapping, operand);
  return construct(type, required_built_in(op, wrapped));
}

Text Operators::on_floats(const ir::Expr& node, const std::vector<Text>& operands) const {
  const Op op = node->op;
  const Type type = type_of(node->type);
  if (const char* clamp = op == Op::max ? "at_least" : "at_most";
      (op == Op::max || op == Op::min) && helpers_.has(clamp, type)) {
    if (is_number(node->args[1])) return helper(clamp, type, operands);
    if (is_number(node->args[0])) return helper(clamp, type, {operands[1], operands[0]});
  }
  if (helpers_.has(ir::name_of(op), type)) return helper(ir::name_of(op), type, operands);
  if (std::optional<Text> text = built_in(op, operands)) return std::move(*text);

  std::string_view name = ir::name_of(op);
  if (op == Op::rem) name = "fmod";
  if (op == Op::abs) name = "fabs";
  if (op == Op::round) name = "rint";
  return call_text(fmt::format("{}{}{}", library_, name, node->type == DType::f32 ? "f" : ""), operands);
}

}  // namespace weft::codegen
