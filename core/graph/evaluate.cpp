#include "graph/evaluate.h"

#include <algorithm>
#include <map>

#include "graph/interpreter.h"
#include "graph/moves.h"
#include "ir/print.h"
#include "ir/shape.h"
#include "support/error.h"

namespace weft::graph {
namespace {

/// The values of a graph's tensors, as far as they are known.
class Evaluation {
 public:
  Evaluation(const Graph& graph, const std::vector<ConstantPtr>& inputs, ir::SymbolValues symbols)
      : graph_(graph), symbols_(std::move(symbols)), values_(graph.tensors.size()) {
    ensure(inputs.size() == graph.inputs.size(), "{} inputs were given for {}", inputs.size(), graph.inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) take_symbols(graph.inputs[i], inputs[i]->shape);
    for (size_t i = 0; i < inputs.size(); ++i) bind(graph.inputs[i], inputs[i]);
    check_requirements(0);
  }

  /// Gives each of `wanted` its values, or if `lazily` a recipe for them.
  void compute(const std::vector<TensorId>& wanted, bool lazily) {
    if (!graph_.controls.empty()) return follow_controls();
    std::vector<int> readers(values_.size());
    for (const TensorId id : wanted) ++readers[id];
    for (auto op = graph_.operators.rbegin(); op != graph_.operators.rend(); ++op) {
      if (readers[op->output] == 0) continue;
      for (const TensorId input : op->inputs) ++readers[input];
    }
    for (const Operator& op : graph_.operators) {
      if (readers[op.output] == 0) continue;
      Constant recipe = recipe_of(op);
      for (const TensorId input : op.inputs) {
        if (--readers[input] == 0) values_[input] = nullptr;
      }
      values_[op.output] = lazily && recipe.depth <= max_recipe_depth
                               ? std::make_shared<const Constant>(std::move(recipe))
                               : make_constant(interpreter().whole(recipe));
    }
  }

  /// A graph's own recipes follow `materialize`'s rule for 16-bit floats, so they never run inside another.
  const ConstantPtr& value(TensorId id) {
    if (!values_[id]) values_[id] = make_constant(materialize(*graph_[id].constant));
    return values_[id];
  }

  Interpreter interpreter() const { return {symbols_, false}; }

 private:
  int64_t number(const ir::Expr& expr) const { return ir::value_of(expr, symbols_); }

  Constant recipe_of(const Operator& op) {
    Constant recipe{graph_[op.output].type, ir::values_of(graph_[op.output].shape, symbols_), {}, op.body};
    if (op.traits().procedure) {
      std::vector<Array> inputs;
      inputs.reserve(op.inputs.size());
      for (const TensorId input : op.inputs) inputs.push_back(interpreter().whole(*value(input)));
      Array result(recipe.type, recipe.shape);
      run_procedure(op, inputs, result);
      return {recipe.type, recipe.shape, std::move(result)};
    }
    for (const TensorId input : op.inputs) {
      recipe.depth = std::max(recipe.depth, recipe.inputs.emplace_back(value(input))->depth + 1);
    }
    return recipe;
  }

  void check_requirements(BlockId block) const {
    for (const Requirement& requirement : graph_.requirements) {
      if (requirement.block != block || number(requirement.condition) != 0) continue;
      fail(ErrorKind::invalid, "{}", requirement.message);
    }
  }

  void follow_controls() {
    const Regions regions(graph_.controls);
    for (BlockId block = 0;; block = follow(regions, block)) {
      check_requirements(block);
      for (const Operator& op : std::ranges::equal_range(graph_.operators, block, {}, &Operator::block)) {
        values_[op.output] = make_constant(interpreter().whole(recipe_of(op)));
      }
      if (block == std::ssize(graph_.controls)) return;
    }
  }

  /// Does what the control after `block` says, and returns the next block.
  BlockId follow(const Regions& regions, BlockId block) {
    const Control& control = graph_.controls[block];
    if (const auto* read = control.as<Read>()) {
      const Array& values = value(read->tensor)->stored;
      for (int64_t i = 0; i < values.size(); ++i) give(control, read->symbols[i], values.at(i).integer);
    } else if (const auto* assign = control.as<Assign>()) {
      const std::vector<int64_t> values = ir::values_of(assign->values, symbols_);
      for (size_t i = 0; i < values.size(); ++i) give(control, assign->symbols[i], values[i]);
    } else if (const auto* move = control.as<Move>(); move != nullptr && extends(graph_, *move)) {
      values_[move->to] = extended(move->to, move->from);
    } else if (move != nullptr) {
      const bool later = move->role == Move::Role::carry || move->role == Move::Role::append;
      const ConstantPtr moved = value(move->from);
      (later ? pending_[move->to].emplace_back() : values_[move->to]) = moved;
    } else if (const auto* branch = control.as<If>()) {
      if (number(branch->condition) == 0) return regions.end_of(block) + 1;
    } else if (control.as<Else>()) {
      return regions.end_of(block) + 1;
    } else if (const auto* loop = control.as<Loop>()) {
      symbols_[loop->count->name] = 0;
      return iterate(regions, block);
    } else if (control.as<EndLoop>()) {
      ++symbols_[std::get<Loop>(graph_.controls[regions.of(block)].action).count->name];
      return iterate(regions, regions.of(block));
    }
    return block + 1;
  }

  void give(const Control& control, const ir::Expr& symbol, int64_t value) {
    if (value < symbol->bounds.min || value > symbol->bounds.max) {
      fail(ErrorKind::invalid, "{}: '{}' is {}, outside its range {}..{}", control.title, symbol->name, value,
           symbol->bounds.min, symbol->bounds.max);
    }
    symbols_[symbol->name] = value;
  }

  BlockId iterate(const Regions& regions, int32_t region) {
    const Loop& loop = std::get<Loop>(graph_.controls[region].action);
    const bool again = number(loop.count < loop.trips) != 0 && number(loop.condition) != 0;
    for (BlockId block = region + 1; block < regions.end_of(region); ++block) {
      const auto* move = graph_.controls[block].as<Move>();
      if (move == nullptr || regions.of(block) != region || extends(graph_, *move)) continue;
      std::vector<ConstantPtr>& parts = pending_[move->to];
      if (move->role == Move::Role::append && again) continue;
      if (move->role == Move::Role::append) values_[move->to] = stacked(graph_[move->to], parts);
      if (move->role == Move::Role::carry && !parts.empty()) values_[move->to] = parts.back();
      parts.clear();
    }
    symbols_[loop.step->name] = number(loop.count);
    return (again ? region : regions.end_of(region)) + 1;
  }

  ConstantPtr stacked(const Tensor& tensor, const std::vector<ConstantPtr>& parts) const {
    Array whole(tensor.type, ir::values_of(tensor.shape, symbols_));
    auto place = whole.mutable_bytes().begin();
    for (const ConstantPtr& part : parts) place = std::ranges::copy(part->stored.bytes(), place).out;
    return make_constant(std::move(whole));
  }

  /// It grows along its first axis that is not always 1.
  ConstantPtr extended(TensorId tensor, TensorId more) {
    const Array& old = value(tensor)->stored;
    const Array& added = value(more)->stored;
    size_t axis = 0;
    while (graph_[tensor].shape[axis].as_integer() == 1) ++axis;
    std::vector<int64_t> shape = old.shape();
    shape[axis] += added.shape()[axis];
    Array whole(old.type(), shape);
    std::ranges::copy(added.bytes(), std::ranges::copy(old.bytes(), whole.mutable_bytes().begin()).out);
    return make_constant(std::move(whole));
  }

  void take_symbols(const Port& port, const std::vector<int64_t>& shape) {
    const Tensor& tensor = graph_[port.tensor];
    for (size_t i = 0; i < std::min(tensor.shape.size(), shape.size()); ++i) {
      if (ir::is_symbol(tensor.shape[i])) symbols_.try_emplace(tensor.shape[i]->name, shape[i]);
    }
  }

  void bind(const Port& port, const ConstantPtr& values) {
    const Tensor& tensor = graph_[port.tensor];
    if (values->type != tensor.type || values->shape != ir::values_of(tensor.shape, symbols_)) {
      fail(ErrorKind::invalid, "the input `{}` must be {}{}, and is {}{}", port.name, name_of(tensor.type),
           ir::to_string(tensor.shape), name_of(values->type), ir::to_string(ir::make_shape(values->shape)));
    }
    // Controls move stored values about.
    values_[port.tensor] = graph_.controls.empty() ? values : make_constant(materialize(*values));
  }

  const Graph& graph_;
  ir::SymbolValues symbols_;
  std::vector<ConstantPtr> values_;
  std::map<TensorId, std::vector<ConstantPtr>> pending_;  ///< What moves have written, for the end of an iteration.
};

std::vector<ConstantPtr> constants_of(const std::vector<Array>& arrays) {
  std::vector<ConstantPtr> constants(arrays.size());
  std::ranges::transform(arrays, constants.begin(), make_constant);
  return constants;
}

}  // namespace

std::vector<Array> evaluate(const Graph& graph, const std::vector<Array>& inputs, const ir::SymbolValues& symbols) {
  std::vector<TensorId> wanted;
  wanted.reserve(graph.outputs.size());
  for (const Port& port : graph.outputs) wanted.push_back(port.tensor);
  Evaluation evaluation(graph, constants_of(inputs), symbols);
  evaluation.compute(wanted, false);
  std::vector<Array> outputs;
  outputs.reserve(wanted.size());
  for (const TensorId id : wanted) outputs.push_back(evaluation.value(id)->stored);
  return outputs;
}

std::vector<double> evaluate_at(const Graph& graph, const std::vector<Array>& inputs, TensorId tensor,
                                const std::vector<int64_t>& positions, const ir::SymbolValues& symbols) {
  return evaluate_recipes_at(graph, constants_of(inputs), tensor, positions, symbols);
}

std::vector<double> evaluate_recipes_at(const Graph& graph, const std::vector<ConstantPtr>& inputs, TensorId tensor,
                                        const std::vector<int64_t>& positions, const ir::SymbolValues& symbols) {
  Evaluation evaluation(graph, inputs, symbols);
  evaluation.compute({tensor}, true);
  const DType type = graph[tensor].type;
  std::vector<double> values;
  for (const ir::Scalar value : evaluation.interpreter().at(*evaluation.value(tensor), positions)) {
    const ir::Scalar stored = is_float(type) ? ir::convert(value, DType::f64, type) : value;
    values.push_back(ir::convert(stored, type, DType::f64).real);
  }
  return values;
}

}  // namespace weft::graph
