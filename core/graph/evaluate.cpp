#include "graph/evaluate.h"

#include <algorithm>

#include "graph/interpreter.h"
#include "ir/print.h"
#include "ir/shape.h"
#include "support/error.h"

namespace weft::graph {
namespace {

/// The values of a graph's tensors, as far as they are known.
class Evaluation {
 public:
  Evaluation(const Graph& graph, const std::vector<Array>& inputs, ir::SymbolValues symbols)
      : graph_(graph), symbols_(std::move(symbols)), values_(graph.tensors.size()) {
    ensure(inputs.size() == graph.inputs.size(), "{} inputs were given for {}", inputs.size(), graph.inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) bind(graph.inputs[i], inputs[i]);
    for (const Requirement& requirement : graph.requirements) {
      if (ir::value_of(requirement.condition, symbols_) == 0) fail(ErrorKind::invalid, "{}", requirement.message);
    }
  }

  /// Gives each of `wanted` its values, or if `lazily` a recipe for them.
  void compute(const std::vector<TensorId>& wanted, bool lazily) {
    std::vector<int> readers(values_.size());
    for (const TensorId id : wanted) ++readers[id];
    for (auto op = graph_.operators.rbegin(); op != graph_.operators.rend(); ++op) {
      if (readers[op->output] == 0) continue;
      for (const TensorId input : op->inputs) ++readers[input];
    }
    for (const Operator& op : graph_.operators) {
      if (readers[op.output] == 0) continue;
      Constant recipe{graph_[op.output].type, ir::values_of(graph_[op.output].shape, symbols_), {}, op.body};
      for (const TensorId input : op.inputs) {
        recipe.depth = std::max(recipe.depth, recipe.inputs.emplace_back(value(input))->depth + 1);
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
  void bind(const Port& port, const Array& values) {
    const Tensor& tensor = graph_[port.tensor];
    for (size_t i = 0; i < std::min(tensor.shape.size(), values.shape().size()); ++i) {
      if (ir::is_symbol(tensor.shape[i])) symbols_.try_emplace(tensor.shape[i]->name, values.shape()[i]);
    }
    if (values.type() != tensor.type || values.shape() != ir::values_of(tensor.shape, symbols_)) {
      fail(ErrorKind::invalid, "the input `{}` must be {}{}, and is {}{}", port.name, name_of(tensor.type),
           ir::to_string(tensor.shape), name_of(values.type()), ir::to_string(ir::make_shape(values.shape())));
    }
    values_[port.tensor] = make_constant(values);
  }

  const Graph& graph_;
  ir::SymbolValues symbols_;
  std::vector<ConstantPtr> values_;
};

}  // namespace

std::vector<Array> evaluate(const Graph& graph, const std::vector<Array>& inputs, const ir::SymbolValues& symbols) {
  std::vector<TensorId> wanted;
  wanted.reserve(graph.outputs.size());
  for (const Port& port : graph.outputs) wanted.push_back(port.tensor);
  Evaluation evaluation(graph, inputs, symbols);
  evaluation.compute(wanted, false);
  std::vector<Array> outputs;
  outputs.reserve(wanted.size());
  for (const TensorId id : wanted) outputs.push_back(evaluation.value(id)->stored);
  return outputs;
}

std::vector<double> evaluate_at(const Graph& graph, const std::vector<Array>& inputs, TensorId tensor,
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
