#include "ir/expr.h"

#include <algorithm>
#include <atomic>
#include <bit>

#include "ir/interval.h"
#include "support/error.h"

namespace weft::ir {
namespace {

size_t mix(size_t hash, size_t value) { return std::rotl((hash ^ value) * 0x9E3779B97F4A7C15ULL, 29); }

Expr make(Node node) {
  node.bounds = bounds_of(node);
  size_t hash =
      mix(static_cast<size_t>(node.op) << 8 | static_cast<size_t>(node.type), std::bit_cast<size_t>(node.value));
  hash = mix(mix(hash, static_cast<size_t>(node.integer)), std::hash<Buffer>{}(node.buffer));
  if (!node.name.empty()) hash = mix(hash, std::hash<std::string>{}(node.name));
  uint64_t size = 1;
  for (const Expr& arg : node.args) {
    hash = mix(hash, arg->hash);
    if (node.op != Op::variable) size += arg->size;
  }
  node.hash = hash;
  node.size = static_cast<uint32_t>(std::min<uint64_t>(size, UINT32_MAX));
  return Expr(std::make_shared<const Node>(std::move(node)));
}

int64_t next_serial() {
  static std::atomic<int64_t> last = 0;
  return ++last;
}

Expr ranging(std::string name, int64_t identity, const Expr& extent) {
  ensure(extent->type == DType::index, "an extent has type {}", name_of(extent->type));
  const int64_t most = extent->bounds.max;
  return make({.op = Op::variable,
               .args = {extent},
               .integer = identity,
               .name = std::move(name),
               .bounds = {0, most == Interval{}.max ? most : std::max<int64_t>(most, 1) - 1}});
}

void check_indices(const Indices& indices) {
  for (const Expr& index : indices) ensure(index->type == DType::index, "an index has type {}", name_of(index->type));
}

Expr element(Op op, DType type, Buffer buffer, Indices indices) {
  ensure(indices.size() == buffer->shape.size(), "`{}` has {} dimensions, and is given {} indices", buffer->name,
         buffer->shape.size(), indices.size());
  check_indices(indices);
  return make({.op = op, .type = type, .args = std::move(indices), .buffer = std::move(buffer)});
}

/// Gives an `index` literal the type of the value beside it.
std::pair<Expr, Expr> unify(Op op, const Expr& left, const Expr& right) {
  if (left->type == right->type) return {left, right};
  if (left->type == DType::index && left->op == Op::constant) return {cast(right->type, left), right};
  if (right->type == DType::index && right->op == Op::constant) return {left, cast(left->type, right)};
  fail(ErrorKind::internal, "{} of {} and {}", name_of(op), name_of(left->type), name_of(right->type));
}

bool defined_on(Op op, DType type) {
  if (is_only_stored(type)) return false;
  if (op == Op::logical_and || op == Op::logical_or || op == Op::logical_not) return type == DType::boolean;
  if (op == Op::pow || op >= Op::floor) return is_float(type);
  if (op == Op::bit_not) return is_integer(type);
  if (op == Op::floor_div || op == Op::floor_mod || (op >= Op::bit_and && op <= Op::shift_right)) {
    return !is_float(type);
  }
  return true;
}

/// The result, where one operand decides it or leaves the other as it is.
std::optional<Expr> shortcut(Op op, const Expr& left, const Expr& right) {
  const auto is = [](const Expr& expr, int64_t value) { return expr.as_integer() == value; };
  switch (op) {
    case Op::add:
    case Op::logical_or:
      if (is(left, 0) || (op == Op::logical_or && is(right, 1))) return right;
      if (is(right, 0) || (op == Op::logical_or && is(left, 1))) return left;
      break;
    case Op::sub:
      if (is(right, 0)) return left;
      break;
    case Op::mul:
    case Op::logical_and:
      if (is(left, 1) || is(right, 0) || left.as_real() == 1.0) return right;
      if (is(right, 1) || is(left, 0) || right.as_real() == 1.0) return left;
      break;
    case Op::div:
    case Op::floor_div:
      if (is(right, 1) || right.as_real() == 1.0) return left;
      break;
    case Op::rem:
    case Op::floor_mod:
      if (is(right, 1)) return integer(0, left->type);
      break;
    default: break;
  }
  return std::nullopt;
}

/// Whether every value of `from` survives a cast to `to`.
bool holds(DType to, DType from) {
  if (is_float(from)) return is_float(to) && size_of(to) > size_of(from);
  return from == DType::boolean || (from == DType::index && to == DType::i64);
}

}  // namespace

Expr Expr::index_constant(int64_t value) { return constant(DType::index, {.integer = value}); }

std::optional<int64_t> Expr::as_integer() const {
  if (node_->op != Op::constant || is_float(node_->type)) return std::nullopt;
  return node_->value.integer;
}

std::optional<double> Expr::as_real() const {
  if (node_->op != Op::constant || !is_float(node_->type)) return std::nullopt;
  return node_->value.real;
}

bool operator==(const Expr& left, const Expr& right) {
  if (left.get() == right.get()) return true;
  if (!left.defined() || !right.defined()) return false;
  return left->hash == right->hash && left->op == right->op && left->type == right->type &&
         std::bit_cast<int64_t>(left->value) == std::bit_cast<int64_t>(right->value) &&
         left->integer == right->integer && left->buffer == right->buffer && left->name == right->name &&
         left->args == right->args;
}

Buffer make_buffer(std::string name, DType type, Shape shape, Scope scope) {
  return std::make_shared<const BufferInfo>(BufferInfo{std::move(name), type, std::move(shape), scope, next_serial()});
}

Expr constant(DType type, Scalar value) { return make({.type = type, .value = convert(value, type, type)}); }
Expr integer(int64_t value, DType type) { return constant(type, convert({.integer = value}, DType::i64, type)); }
Expr real(double value, DType type) { return constant(type, convert({.real = value}, DType::f64, type)); }
Expr boolean(bool value) { return integer(value ? 1 : 0, DType::boolean); }

Expr symbol(std::string name, Interval range, int64_t typical) {
  return make({.op = Op::variable, .value = {.integer = typical}, .name = std::move(name), .bounds = range});
}

Expr axis(size_t position, const Expr& extent) {
  return ranging("i" + std::to_string(position), -1 - static_cast<int64_t>(position), extent);
}

Indices axes_of(const Shape& shape) {
  Indices axes;
  for (const Expr& extent : shape) axes.push_back(axis(axes.size(), extent));
  return axes;
}

Expr range_variable(std::string name, const Expr& extent) { return ranging(std::move(name), next_serial(), extent); }

Expr variable(std::string name, DType type, Interval bounds) {
  return make({.op = Op::variable, .type = type, .integer = next_serial(), .name = std::move(name), .bounds = bounds});
}

bool is_symbol(const Expr& expr) { return expr->op == Op::variable && expr->integer == 0; }

std::optional<size_t> axis_position(const Expr& expr) {
  if (expr->op != Op::variable || expr->integer >= 0) return std::nullopt;
  return static_cast<size_t>(-1 - expr->integer);
}

const Expr& extent_of(const Expr& variable) {
  ensure(variable->op == Op::variable && !variable->args.empty(), "`{}` runs over no range", variable->name);
  return variable->args[0];
}

Expr operand(size_t number, DType type, Indices indices) {
  check_indices(indices);
  return make({.op = Op::operand,
               .type = arithmetic_type(type),
               .args = std::move(indices),
               .integer = static_cast<int64_t>(number)});
}

Expr load(Buffer buffer, Indices indices) {
  const DType type = buffer->type;
  return element(Op::load, type, std::move(buffer), std::move(indices));
}

Expr address(Buffer buffer, Indices indices) {
  if (buffer->scope == Scope::tensor_map) return make({.op = Op::address, .buffer = std::move(buffer)});
  return element(Op::address, DType::index, std::move(buffer), std::move(indices));
}

Expr reduce(Op combine, const Expr& variable, const Expr& body) {
  ensure(combine == Op::add || combine == Op::mul || combine == Op::min || combine == Op::max, "a reduction by {}",
         name_of(combine));
  ensure(variable->integer > 0 && !variable->args.empty(), "a reduction needs a range variable");
  return make(
      {.op = Op::reduce, .type = body->type, .args = {variable, body}, .integer = static_cast<int64_t>(combine)});
}

Expr reduce(Op combine, const Indices& variables, const Expr& body) {
  Expr result = body;
  for (size_t i = variables.size(); i-- > 0;) result = reduce(combine, variables[i], result);
  return result;
}

Expr call(std::string intrinsic, DType type, std::vector<Expr> arguments, Interval bounds) {
  return make(
      {.op = Op::call, .type = type, .args = std::move(arguments), .name = std::move(intrinsic), .bounds = bounds});
}

Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  ensure(condition->type == DType::boolean, "a condition has type {}", name_of(condition->type));
  auto [yes, no] = unify(Op::select, if_true, if_false);
  if (const auto known = condition.as_integer()) return *known != 0 ? yes : no;
  if (yes == no) return yes;
  return make({.op = Op::select, .type = yes->type, .args = {condition, yes, no}});
}

Expr cast(DType type, const Expr& value) {
  if (value->type == type) return value;
  if (value->op == Op::constant) return constant(type, convert(value->value, value->type, type));
  if (value->op == Op::cast && value->args[0]->type == type && holds(value->type, type)) return value->args[0];
  return make({.op = Op::cast, .type = type, .args = {value}});
}

Expr bitcast(DType type, const Expr& value) {
  if (value->type == type) return value;
  ensure(size_of(type) == size_of(value->type), "a bitcast from {} to {}", name_of(value->type), name_of(type));
  if (value->op != Op::constant) return make({.op = Op::bitcast, .type = type, .args = {value}});
  uint64_t bits = 0;
  write_scalar(&bits, value->type, value->value);
  return constant(type, read_scalar(&bits, type));
}

Expr unary(Op op, const Expr& value) {
  ensure(is_unary(op) && defined_on(op, value->type), "{} of one {}", name_of(op), name_of(value->type));
  if (value->op == Op::constant) return constant(value->type, apply(op, value->type, value->value));
  if (value->op == op && (op == Op::logical_not || op == Op::neg)) return value->args[0];
  return make({.op = op, .type = value->type, .args = {value}});
}

Expr binary(Op op, const Expr& left, const Expr& right) {
  auto [x, y] = unify(op, left, right);
  ensure(is_binary(op) && defined_on(op, x->type), "{} of two {}", name_of(op), name_of(x->type));
  const DType type = is_comparison(op) ? DType::boolean : x->type;
  if (x->op == Op::constant && y->op == Op::constant) return constant(type, apply(op, x->type, x->value, y->value));
  if (auto result = shortcut(op, x, y)) return *result;
  return make({.op = op, .type = type, .args = {x, y}});
}

Expr with_args(const Expr& expr, std::vector<Expr> args) {
  switch (expr->op) {
    case Op::constant:
    case Op::variable: return expr;
    case Op::operand: return operand(static_cast<size_t>(expr->integer), expr->type, std::move(args));
    case Op::load: return load(expr->buffer, std::move(args));
    case Op::address: return address(expr->buffer, std::move(args));
    case Op::reduce: return reduce(static_cast<Op>(expr->integer), args[0], args[1]);
    case Op::call: return call(expr->name, expr->type, std::move(args), expr->bounds);
    case Op::select: return select(args[0], args[1], args[2]);
    case Op::cast: return cast(expr->type, args[0]);
    case Op::bitcast: return bitcast(expr->type, args[0]);
    default: return is_unary(expr->op) ? unary(expr->op, args[0]) : binary(expr->op, args[0], args[1]);
  }
}

Expr operator+(const Expr& left, const Expr& right) { return binary(Op::add, left, right); }
Expr operator-(const Expr& left, const Expr& right) { return binary(Op::sub, left, right); }
Expr operator*(const Expr& left, const Expr& right) { return binary(Op::mul, left, right); }

Expr operator/(const Expr& left, const Expr& right) {
  return binary(left->type == DType::index && right->type == DType::index ? Op::floor_div : Op::div, left, right);
}

Expr operator%(const Expr& left, const Expr& right) {
  return binary(left->type == DType::index && right->type == DType::index ? Op::floor_mod : Op::rem, left, right);
}

Expr operator-(const Expr& value) { return unary(Op::neg, value); }
Expr operator<(const Expr& left, const Expr& right) { return binary(Op::less, left, right); }
Expr operator<=(const Expr& left, const Expr& right) { return binary(Op::less_equal, left, right); }
Expr operator>(const Expr& left, const Expr& right) { return right < left; }
Expr operator>=(const Expr& left, const Expr& right) { return right <= left; }
Expr operator&&(const Expr& left, const Expr& right) { return binary(Op::logical_and, left, right); }
Expr operator||(const Expr& left, const Expr& right) { return binary(Op::logical_or, left, right); }
Expr operator!(const Expr& value) { return unary(Op::logical_not, value); }
Expr equal(const Expr& left, const Expr& right) { return binary(Op::equal, left, right); }
Expr not_equal(const Expr& left, const Expr& right) { return binary(Op::not_equal, left, right); }
Expr minimum(const Expr& left, const Expr& right) { return binary(Op::min, left, right); }
Expr maximum(const Expr& left, const Expr& right) { return binary(Op::max, left, right); }
Expr ceil_div(const Expr& left, const Expr& right) { return (left + (right - 1)) / right; }

}  // namespace weft::ir
