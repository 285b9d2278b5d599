#include "script/value.h"

#include <array>

#include "ir/index_width.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "ir/simplify.h"

namespace weft::script {
namespace {

using ir::Expr;
using ir::Op;

constexpr size_t max_mapping_text = 1000;

std::optional<double> known_number(const Value& value) {
  if (const auto* integer = value.get<int64_t>()) return static_cast<double>(*integer);
  if (const auto* real = value.get<double>()) return *real;
  return std::nullopt;
}

bool takes_only_floats(Op op) { return op == Op::pow || op >= Op::floor; }

bool takes_only_integers(Op op) { return op >= Op::bit_and && op <= Op::shift_right; }

bool is_logical(Op op) { return op == Op::logical_and || op == Op::logical_or || op == Op::logical_not; }

void check_operand_type(Op op, DType type) {
  const bool compares_truth = op == Op::equal || op == Op::not_equal;
  const bool fits = is_logical(op)            ? type == DType::boolean
                    : takes_only_floats(op)   ? is_float(type)
                    : takes_only_integers(op) ? is_integer(type)
                                              : type != DType::boolean || compares_truth;
  if (!fits) mistake("`{}` does not apply to {}", name_of(op), name_of(type));
}

Value fold_integers(Op op, int64_t left, int64_t right) {
  int64_t result = 0;
  bool overflows = false;
  if (op == Op::add) {
    overflows = __builtin_add_overflow(left, right, &result);
  } else if (op == Op::sub) {
    overflows = __builtin_sub_overflow(left, right, &result);
  } else if (op == Op::mul) {
    overflows = __builtin_mul_overflow(left, right, &result);
  } else {
    result = ir::apply(op, DType::i64, {.integer = left}, {.integer = right}).integer;
  }
  if (overflows) mistake("the result for {} and {} does not fit in 64 bits", left, right);
  if (is_comparison(op)) return result != 0;
  return result;
}

Value fold_reals(Op op, double left, double right) {
  const ir::Scalar result = ir::apply(op, DType::f64, {.real = left}, {.real = right});
  if (is_comparison(op)) return result.integer != 0;
  return result.real;
}

Value compose(const ir::TaskMapping& outer, const ir::TaskMapping& inner) {
  if (outer.rank() != inner.rank()) {
    mistake("a task mapping of rank {} does not compose with one of rank {}", outer.rank(), inner.rank());
  }
  auto composed = std::make_shared<const ir::TaskMapping>(outer * inner);
  if (composed->workers() * composed->slots() > max_tasks) mistake("a task mapping may have {} tasks", max_tasks);
  if (composed->to_string().size() > max_mapping_text) mistake("this task mapping has too many factors");
  return composed;
}

}  // namespace

std::string describe(const Value& value) {
  if (const auto* expr = value.get<Expr>()) {
    return fmt::format("{} of type {}", (*expr)->op == Op::constant ? "a constant" : "a run-time value",
                       name_of((*expr)->type));
  }
  static constexpr std::array<std::string_view, std::variant_size_v<Value::variant>> kinds = {
      "nothing",      "a boolean",  "an integer",   "a float",        "",        "a type",   "a list",     "a tensor",
      "a variable",   "an address", "a tensor map", "a task mapping", "a range", "a record", "a function", "a function",
      "an intrinsic", "a function"};
  return std::string(kinds[value.index()]);
}

std::string to_text(const Value& value) {
  if (const auto* truth = value.get<bool>()) return *truth ? "true" : "false";
  if (const auto* integer = value.get<int64_t>()) return std::to_string(*integer);
  if (const auto* real = value.get<double>()) return fmt::format("{:g}", *real);
  if (const auto* expr = value.get<Expr>()) return ir::to_string(ir::simplify(*expr));
  if (const auto* type = value.get<DType>()) return std::string(name_of(*type));
  if (const auto* tensor = value.get<const Tensor*>()) return (*tensor)->buffer->name;
  if (const auto* mapping = value.get<Mapping>()) return (*mapping)->to_string();
  const auto* list = value.get<List>();
  if (list == nullptr) return describe(value);
  std::string text;
  for (const Value& element : **list) {
    text += (text.empty() ? "" : ", ") + (element.get<List>() != nullptr ? "[...]" : to_text(element));
  }
  return "[" + text + "]";
}

void wrong_value(std::string_view what, std::string_view expected, const Value& value) {
  mistake("{} must be {}, but is {}", what, expected, describe(value));
}

Value from_expr(const Expr& expr) {
  if (expr->op != Op::constant) return expr;
  switch (expr->type) {
    case DType::boolean: return expr->value.integer != 0;
    case DType::index: return expr->value.integer;
    case DType::f32: return expr->value.real;
    default: return expr;
  }
}

Value simplified(const Value& value) {
  const auto* expr = value.get<Expr>();
  return expr != nullptr ? from_expr(ir::simplify(*expr)) : value;
}

DType scalar_type(const Value& value, std::string_view what) {
  if (value.get<int64_t>() != nullptr) return DType::index;
  if (value.get<double>() != nullptr) return DType::f32;
  if (value.get<bool>() != nullptr) return DType::boolean;
  return expect<Expr>(value, what, "a number")->type;
}

Expr to_expr(const Value& value, DType type, std::string_view what) {
  const auto* integer = value.get<int64_t>();
  if (integer != nullptr && type != DType::boolean) return ir::integer(*integer, type);
  if (const auto* real = value.get<double>(); real != nullptr && is_float(type)) return ir::real(*real, type);
  if (const auto* truth = value.get<bool>(); truth != nullptr && type == DType::boolean) return ir::boolean(*truth);
  if (const auto* expr = value.get<Expr>()) {
    if ((*expr)->type == type) return *expr;
    if (is_float((*expr)->type) && is_float(type)) return ir::cast(type, *expr);
  }
  wrong_value(what, fmt::format("of type {}", name_of(type)), value);
}

Expr to_index(const Value& value, std::string_view what) { return to_expr(value, DType::index, what); }

Expr to_extent(const Value& value) {
  Expr extent = ir::simplify(to_index(value, "an extent"));
  const auto varies = [](const Expr& node) {
    return node->op == Op::variable ? !ir::is_symbol(node) : node->buffer != nullptr || node->op == Op::call;
  };
  if (ir::any_of(extent, varies)) mistake("this extent may depend only on the operands' shapes");
  return extent;
}

Value to_condition(const Value& value) {
  if (value.get<bool>() != nullptr) return value;
  return simplified(to_expr(value, DType::boolean, "a condition"));
}

int64_t to_constant(const Value& value, std::string_view what) {
  return expect<int64_t>(simplified(value), what, "an integer that is known at compile time");
}

int64_t to_constant_in(const Value& value, ir::Interval range, std::string_view what) {
  const int64_t number = to_constant(value, what);
  if (number < range.min || number > range.max) {
    mistake("{} must be from {} to {}, but is {}", what, range.min, range.max, number);
  }
  return number;
}

DType common_type(const Value& left, const Value& right) {
  const DType left_type = scalar_type(left, "an operand");
  const DType right_type = scalar_type(right, "an operand");
  const auto yields_to = [](const Value& value, DType type) {
    return (value.get<int64_t>() != nullptr && type != DType::boolean) ||
           (value.get<double>() != nullptr && is_float(type));
  };
  if (left_type == right_type || yields_to(right, left_type)) return left_type;
  if (yields_to(left, right_type)) return right_type;
  if (arithmetic_type(left_type) == arithmetic_type(right_type)) return arithmetic_type(left_type);
  mistake("{} and {} do not mix: convert one, as in `{}(x)`", name_of(left_type), name_of(right_type),
          name_of(left_type));
}

Value apply_unary(Op op, const Value& operand) {
  const std::optional<double> number = known_number(operand);
  if (number && (takes_only_floats(op) || operand.get<double>() != nullptr)) {
    check_operand_type(op, DType::f32);
    return ir::apply(op, DType::f64, {.real = *number}).real;
  }
  const DType type = arithmetic_type(scalar_type(operand, "an operand"));
  check_operand_type(op, type);
  if (const auto* truth = operand.get<bool>()) return !*truth;
  if (type == DType::index && op == Op::neg) return apply_binary(Op::sub, int64_t{0}, operand);
  return from_expr(ir::unary(op, to_expr(operand, type, "an operand")));
}

Value apply_binary(Op op, const Value& left, const Value& right) {
  if (left.get<DType>() != nullptr && (op == Op::equal || op == Op::not_equal)) {
    return (*left.get<DType>() == expect<DType>(right, "what a type is compared with", "a type")) == (op == Op::equal);
  }
  if (left.get<Mapping>() != nullptr && op == Op::mul) {
    return compose(**left.get<Mapping>(), *expect<Mapping>(right, "the inner factor", "a task mapping"));
  }
  const std::optional<double> left_number = known_number(left);
  const std::optional<double> right_number = known_number(right);
  const bool known = left_number && right_number;
  const DType type = known && op == Op::pow ? DType::f32 : arithmetic_type(common_type(left, right));
  check_operand_type(op, type);
  if (type == DType::index && (op == Op::div || op == Op::rem)) {
    if (right_number == 0.0) mistake("this divides by zero");
    op = op == Op::div ? Op::floor_div : Op::floor_mod;
  }
  if (known && type == DType::index) return fold_integers(op, *left.get<int64_t>(), *right.get<int64_t>());
  if (known) return fold_reals(op, left_number.value_or(0), right_number.value_or(0));
  const Expr x = to_expr(left, type, "an operand");
  const Expr y = to_expr(right, type, "an operand");
  return from_expr(ir::is_comparison(op) ? ir::compare_safely(op, x, y) : ir::binary(op, x, y));
}

Value convert(const Value& value, DType type) {
  if (const std::optional<double> number = known_number(value); number && type == DType::f32) return *number;
  const DType from = value.get<double>() != nullptr ? DType::f64 : scalar_type(value, "what is converted");
  return from_expr(ir::cast(type, to_expr(value, from, "what is converted")));
}

}  // namespace weft::script
