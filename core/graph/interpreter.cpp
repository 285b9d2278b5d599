#include "graph/interpreter.h"

#include <bit>
#include <map>
#include <tuple>

#include "graph/program.h"
#include "ir/shape.h"
#include "support/error.h"
#include "support/product.h"

namespace weft::graph {
namespace {

using ir::Expr;
using ir::Op;

}  // namespace

/// Turns a recipe into a program.
class Interpreter::Compiler {
 public:
  /// `demand` is the number of elements that will be asked for.
  Compiler(Interpreter& interpreter, double demand) : interpreter_(interpreter), demand_(demand) {}

  Program compile(const Constant& recipe) && {
    Scope scope{&recipe};
    for (size_t i = 0; i < recipe.shape.size(); ++i) scope.axes.push_back(append({.op = Op::variable}, 0));
    program_.result = recipe.body.defined() ? compile(recipe.body, scope) : load(recipe.stored, scope.axes);
    return std::move(program_);
  }

 private:
  /// One bit for each enclosing reduction, the outermost lowest.
  using Depths = uint64_t;

  struct Loop {
    Slot variable = -1;
    double trips = 1;  ///< For one element, the loops around it included.
  };

  struct Scope {
    const Constant* recipe = nullptr;
    std::vector<Slot> axes;
    std::vector<std::pair<Expr, Slot>> variables;  ///< The innermost last.
    std::unordered_map<const ir::Node*, Slot> compiled;
  };

  /// How often, for one element, a value that depends on these loops is computed.
  double trips(Depths depths) const { return depths == 0 ? 1 : loops_[std::bit_width(depths) - 1].trips; }

  Depths depths_of(const std::vector<Slot>& slots) const {
    Depths depths = 0;
    for (const Slot slot : slots) depths |= depths_[slot];
    return depths;
  }

  Slot append(Instruction instruction, Depths depths) {
    if (depths != 0) instruction.loop = loops_[std::bit_width(depths) - 1].variable;
    program_.instructions.push_back(std::move(instruction));
    program_.steps += trips(depths);
    depths_.push_back(depths);
    return static_cast<Slot>(depths_.size() - 1);
  }

  Slot emit(Op op, DType type, const std::vector<Slot>& args, int64_t integer = 0, ir::Scalar value = {}) {
    const auto [entry, fresh] = known_.try_emplace({op, type, args, integer, value.integer});
    if (fresh) entry->second = append({op, type, args, integer, value}, depths_of(args));
    return entry->second;
  }

  Slot index(int64_t value) { return emit(Op::constant, DType::index, {}, 0, {.integer = value}); }

  Slot load(const Array& array, const std::vector<Slot>& indices) {
    Slot offset = indices.empty() ? index(0) : indices[0];
    for (size_t i = 1; i < indices.size(); ++i) {
      const Slot scaled = emit(Op::mul, DType::index, {offset, index(array.shape()[i])});
      offset = emit(Op::add, DType::index, {scaled, indices[i]});
    }
    program_.arrays.push_back(array);
    return emit(Op::load, arithmetic_type(array.type()), {offset}, std::ssize(program_.arrays) - 1);
  }

  Slot compile(const Expr& expr, Scope& scope) {
    if (const auto found = scope.compiled.find(expr.get()); found != scope.compiled.end()) return found->second;
    const Slot slot = translate(expr, scope);
    scope.compiled.emplace(expr.get(), slot);
    return slot;
  }

  std::vector<Slot> compile(const std::vector<Expr>& exprs, Scope& scope) {
    std::vector<Slot> slots;
    slots.reserve(exprs.size());
    for (const Expr& expr : exprs) slots.push_back(compile(expr, scope));
    return slots;
  }

  Slot translate(const Expr& expr, Scope& scope) {
    switch (expr->op) {
      case Op::constant: return emit(Op::constant, expr->type, {}, 0, expr->value);
      case Op::variable: return variable(expr, scope);
      case Op::operand: return operand(*scope.recipe->inputs.at(expr->integer), compile(expr->args, scope));
      case Op::reduce: return reduction(expr, scope);
      case Op::load:
      case Op::address:
      case Op::call: fail(ErrorKind::internal, "a compute definition holds a `{}`", name_of(expr->op));
      default: return emit(expr->op, expr->type, compile(expr->args, scope));
    }
  }

  Slot variable(const Expr& expr, const Scope& scope) {
    if (const auto position = ir::axis_position(expr)) return scope.axes.at(*position);
    if (ir::is_symbol(expr)) return index(ir::value_of(expr, interpreter_.symbols_));
    for (size_t i = scope.variables.size(); i-- > 0;) {
      if (scope.variables[i].first == expr) return scope.variables[i].second;
    }
    fail(ErrorKind::internal, "nothing binds the variable `{}` of a compute definition", expr->name);
  }

  Slot operand(const Constant& input, const std::vector<Slot>& indices) {
    // Diamonds whose sides read at different indices would otherwise grow a program exponentially.
    constexpr size_t most_instructions = 2000;
    const auto [entry, fresh] = operands_.try_emplace({&input, indices});
    if (!fresh) return entry->second;
    // Padding makes a packed weight a little larger than its source.
    const bool read_once = demand_ * trips(depths_of(indices)) < 2 * product_of<double>(input.shape);
    if (input.body.defined() && read_once && depths_.size() < most_instructions) {
      Scope scope{&input, indices};
      return entry->second = compile(input.body, scope);
    }
    return entry->second = load(interpreter_.whole(input), indices);
  }

  Slot reduction(const Expr& expr, Scope& scope) {
    std::vector<Expr> variables = ir::free_variables(expr);
    std::erase_if(variables, ir::is_symbol);
    const std::vector<Slot> slots = compile(variables, scope);
    Constant table{.type = expr->type == DType::index ? DType::i64 : expr->type, .inputs = scope.recipe->inputs};
    for (const Expr& free : variables) {
      const auto position = ir::axis_position(free);
      table.shape.push_back(position ? scope.recipe->shape[*position] : extent_of(free));
    }
    const double entries = product_of<double>(table.shape);
    if (entries == 0 || demand_ * trips(depths_of(slots)) < 2 * entries) return loop(expr, scope, depths_of(slots));
    table.body = ir::substitute(expr, variables, ir::axes_of(ir::make_shape(table.shape)));
    return load(interpreter_.run(table, true), slots);
  }

  Slot loop(const Expr& expr, const Scope& outer, Depths depths) {
    ensure(loops_.size() < 64, "reductions nest too deeply");
    const int64_t extent = extent_of(expr->args[0]);
    const auto variable = static_cast<Slot>(depths_.size());
    loops_.push_back({variable, trips(depths) * static_cast<double>(extent)});
    append({.op = Op::variable}, Depths{1} << (loops_.size() - 1));
    Scope scope{outer.recipe, outer.axes, outer.variables};
    scope.variables.emplace_back(expr->args[0], variable);
    const Slot body = compile(expr->args[1], scope);
    loops_.pop_back();
    return append({Op::reduce, expr->type, {variable, body}, expr->integer, {.integer = extent}}, depths);
  }

  int64_t extent_of(const Expr& variable) const { return ir::value_of(ir::extent_of(variable), interpreter_.symbols_); }

  Interpreter& interpreter_;
  double demand_;
  Program program_;
  std::vector<Depths> depths_;  ///< Of each instruction.
  std::vector<Loop> loops_;
  std::map<std::tuple<Op, DType, std::vector<Slot>, int64_t, int64_t>, Slot> known_;
  std::map<std::pair<const Constant*, std::vector<Slot>>, Slot> operands_;
};

Array Interpreter::run(const Constant& recipe, bool guarded) {
  Array values(recipe.type, recipe.shape);
  if (values.size() == 0) return values;
  Program program = Compiler(*this, product_of<double>(recipe.shape)).compile(recipe);
  program.guarded = guarded;
  fill(program, values, keep_finite_);
  return values;
}

Array Interpreter::whole(const Constant& constant) {
  if (!constant.body.defined()) return constant.stored;
  if (const auto found = tables_.find(&constant); found != tables_.end()) return found->second;
  const Array values = run(constant, false);
  return tables_[&constant] = values;
}

std::vector<ir::Scalar> Interpreter::at(const Constant& constant, const std::vector<int64_t>& positions) {
  return sample(Compiler(*this, static_cast<double>(positions.size())).compile(constant), constant.shape, positions);
}

}  // namespace weft::graph
