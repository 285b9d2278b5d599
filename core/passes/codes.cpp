#include "passes/codes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"

namespace weft::passes {
namespace {

using graph::ConstantPtr;
using ir::Expr;
using ir::Op;

constexpr uint32_t largest_definition = 2000;

class Inliner {
 public:
  std::optional<StoredDefinition> run(const ConstantPtr& recipe) && {
    result_.body = element(recipe, ir::axes_of(ir::make_shape(recipe->shape)));
    if (!simple_ || result_.body->size > largest_definition) return std::nullopt;
    result_.body = ir::simplify(result_.body);
    return std::move(result_);
  }

 private:
  Expr element(const ConstantPtr& constant, const ir::Indices& indices) {
    const auto is_reduction = [](const Expr& node) { return node->op == Op::reduce; };
    if (!constant->body.defined()) {
      if (constant->stored.size() != 1) return result_.read(constant, indices);
      return ir::constant(arithmetic_type(constant->type), constant->stored.at(0));
    }
    simple_ = simple_ && ++steps_ < largest_definition && !ir::any_of(constant->body, is_reduction);
    if (!simple_) return result_.read(constant, indices);
    // The indices may themselves read the result's inputs, so they go in last.
    const ir::Indices places = [&] {
      ir::Indices variables;
      for (const int64_t extent : constant->shape) variables.push_back(ir::range_variable("i", extent));
      return variables;
    }();
    const Expr value = ir::rewrite(ir::at(constant->body, places), [&](const Expr& node) {
      return node->op == Op::operand ? element(constant->inputs[node->integer], node->args) : node;
    });
    return ir::substitute(value, places, indices);
  }

  StoredDefinition result_;
  uint32_t steps_ = 0;
  bool simple_ = true;
};

/// The 8-bit integer that `value` only converts.
std::optional<Expr> byte_under(Expr value) {
  const auto is_byte = [](const Expr& node) { return node->type == DType::u8 || node->type == DType::i8; };
  while (!is_byte(value) && value->op == Op::cast) value = value->args[0];
  return is_byte(value) ? std::optional(value) : std::nullopt;
}

/// (code - zero) * scale, with the first two counted from the least code. They are in i32, but a zero that
/// need not be an integer is in f32.
struct Parts {
  int bits = 8;
  Expr code, zero, scale;
};

/// Of a code, or of the difference of a code and its zero point.
std::optional<Parts> difference_parts(Expr value) {
  while (value->op == Op::cast && !byte_under(value)) value = value->args[0];
  const bool shifted = !byte_under(value) && (value->op == Op::sub || value->op == Op::add);
  const std::optional<Expr> code = byte_under(shifted ? value->args[0] : value);
  if (!code) return std::nullopt;
  const CodeRange range = code_range(*code);
  const auto counted = [&](const Expr& byte) { return ir::cast(DType::i32, byte) - range.least; };
  Parts parts{range.bits, counted(*code), {}, ir::real(1)};

  const Expr other = shifted ? value->args[1] : ir::real(0);
  if (other->op != Op::constant) {
    const std::optional<Expr> zero = byte_under(other);
    if (value->op == Op::sub && !zero && other->type == DType::f32) {
      parts.zero = other - ir::real(static_cast<double>(range.least));
      return parts;
    }
    if (value->op != Op::sub || !zero || code_range(*zero) != range) return std::nullopt;
    parts.zero = counted(*zero);
    return parts;
  }
  const double number = other.as_real().value_or(static_cast<double>(other->value.integer));
  const double zero = (shifted && value->op == Op::add ? -number : number) - static_cast<double>(range.least);
  if (zero != std::floor(zero) || zero < 0 || zero >= 1 << range.bits) return std::nullopt;
  parts.zero = ir::integer(static_cast<int64_t>(zero), DType::i32);
  return parts;
}

std::optional<Parts> parts_of(const Expr& value) {
  if (value->op == Op::select) {
    // Merged siblings.
    const std::optional<Parts> first = parts_of(value->args[1]);
    const std::optional<Parts> second = parts_of(value->args[2]);
    if (!first || !second || first->bits != second->bits || first->zero->type != second->zero->type)
      return std::nullopt;
    const auto either = [&](Expr Parts::*part) {
      const Expr& left = (*first).*part;
      return left == (*second).*part ? left : ir::select(value->args[0], left, (*second).*part);
    };
    return Parts{first->bits, either(&Parts::code), either(&Parts::zero), either(&Parts::scale)};
  }
  if (value->type != DType::f32 || (value->op != Op::mul && value->op != Op::div)) return difference_parts(value);
  for (size_t side = 0; side < (value->op == Op::mul ? 2U : 1U); ++side) {
    if (std::optional<Parts> parts = parts_of(value->args[side])) {
      parts->scale = ir::binary(value->op, parts->scale, value->args[1 - side]);
      return parts;
    }
  }
  return std::nullopt;
}

}  // namespace

Expr StoredDefinition::read(const ConstantPtr& constant, const ir::Indices& indices) {
  const size_t number = std::ranges::find(inputs, constant) - inputs.begin();
  if (number == inputs.size()) inputs.push_back(constant);
  return ir::operand(number, constant->type, indices);
}

std::optional<StoredDefinition> inline_recipe(const ConstantPtr& recipe) { return Inliner().run(recipe); }

CodeRange code_range(const Expr& value) {
  const bool is_signed = value->type == DType::i8;
  const Expr& field = value->op == Op::cast ? value->args[0] : value;
  const auto mask_of = [](const Expr& node) {
    return node->op == Op::bit_and ? node->args[1].as_integer().value_or(-1) : -1;
  };
  if (mask_of(field) >= 0 && mask_of(field) <= 15) return {4, 0};
  if (is_signed && field->op == Op::sub && field->args[0]->op == Op::bit_xor &&
      field->args[0]->args[1] == field->args[1]) {
    const int64_t sign = field->args[1].as_integer().value_or(0);
    if ((sign == 2 || sign == 8) && mask_of(field->args[0]->args[0]) == 2 * sign - 1) return {4, -8};
  }
  return {8, is_signed ? -128 : 0};
}

int64_t equal_rows(const Expr& value, const ir::Shape& shape) {
  const ir::Indices axes = ir::axes_of(shape);
  const int64_t rows = ir::value_of(shape[0]);
  if (!ir::uses(value, axes[0])) return rows;
  const auto is_equal_in = [&](int64_t block) {
    const Expr inside = ir::range_variable("inside", block);
    const Expr row = ir::range_variable("block", ir::ceil_div(rows, block)) * block + inside;
    return !ir::uses(ir::simplify(ir::at(value, {row, axes[1]})), inside);
  };
  int64_t block = 1;
  while (block < rows && is_equal_in(2 * block)) block *= 2;
  // Any other size shows as a divisor of the row.
  ir::visit(value, [&](const Expr& node) {
    const int64_t divisor = node->op == Op::floor_div ? node->args[1].as_integer().value_or(0) : 0;
    if (divisor > block && divisor < rows && is_equal_in(divisor)) block = divisor;
  });
  return block;
}

std::optional<Codes> find_codes(const ConstantPtr& matrix) {
  const std::optional<StoredDefinition> definition = inline_recipe(matrix);
  const std::optional<Parts> parts = definition ? parts_of(definition->body) : std::nullopt;
  if (!definition || !parts) return std::nullopt;

  const ir::Shape shape = ir::make_shape(matrix->shape);
  const auto power_of_two = [&](const Expr& value) {
    const auto rows = static_cast<uint64_t>(equal_rows(value, shape));
    return static_cast<int64_t>(std::cmp_less(rows, matrix->shape[0]) ? uint64_t{1} << std::countr_zero(rows)
                                                                      : std::bit_ceil(rows));
  };
  Codes result{.bits = parts->bits, .block = std::min(power_of_two(parts->scale), power_of_two(parts->zero))};
  const auto derive = [&](DType type, const Expr& value, int64_t block) {
    const ir::Shape own = {ir::ceil_div(shape[0], block), shape[1]};
    const ir::Indices at = ir::axes_of(own);
    const Expr body = ir::simplify(ir::cast(type, ir::at(value, {at[0] * block, at[1]})));
    return graph::derive_constant(type, ir::values_of(own), body, definition->inputs);
  };
  result.codes = derive(DType::u8, parts->code, 1);
  result.scales = derive(DType::f32, parts->scale, result.block);
  if (is_float(parts->zero->type)) {
    result.zero = int64_t{1} << (result.bits - 1);
    result.fractional_zeros = derive(DType::f32, parts->zero, result.block);
  } else if (const std::optional<int64_t> zero = parts->zero.as_integer()) {
    result.zero = *zero;
  } else {
    result.zeros = derive(DType::u8, parts->zero, result.block);
  }
  return result;
}

}  // namespace weft::passes
