#include "graph/graph.h"

#include <algorithm>
#include <unordered_set>

#include "ir/print.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "support/error.h"

namespace weft::graph {
namespace {

bool has_reduction(const ir::Expr& body) {
  return ir::any_of(body, [](const ir::Expr& node) { return node->op == ir::Op::reduce; });
}

void verify_definition(const Graph& graph, const Operator& op) {
  const Tensor& output = graph[op.output];
  ensure(op.body.defined() && op.body->type == arithmetic_type(output.type),
         "the definition of `{}` does not have its type, {}", output.name, name_of(output.type));
  ensure(!op.injective() || !has_reduction(op.body), "`{}` is injective, yet holds a reduction", output.name);
  ir::visit(op.body, [&](const ir::Expr& node) {
    if (node->op != ir::Op::operand) return;
    ensure(node->integer < std::ssize(op.inputs), "`{}` reads input {}, which it lacks", output.name, node->integer);
    const Tensor& input = graph[op.inputs[static_cast<size_t>(node->integer)]];
    ensure(node->args.size() == input.shape.size() && node->type == arithmetic_type(input.type),
           "`{}` reads `{}` with the wrong rank or type", output.name, input.name);
  });
  for (const ir::Expr& variable : ir::free_variables(op.body)) {
    const auto position = ir::axis_position(variable);
    ensure(position ? *position < output.shape.size() : ir::is_symbol(variable),
           "the definition of `{}` uses `{}`, which nothing binds", output.name, ir::to_string(variable));
  }
}

double count_of(const ir::Shape& shape) {
  double count = 1;
  for (const int64_t extent : ir::values_of(shape)) count *= static_cast<double>(extent);
  return count;
}

/// The steps of the costliest reduction, which runs once for each value of the variables that it uses.
double reduction_work(const ir::Expr& body) {
  double most = 0;
  ir::visit(body, [&](const ir::Expr& node) {
    if (node->op != ir::Op::reduce) return;
    ir::Shape extents = {ir::extent_of(node->args[0])};
    for (const ir::Expr& variable : ir::free_variables(node)) {
      if (!ir::is_symbol(variable)) extents.push_back(ir::extent_of(variable));
    }
    most = std::max(most, count_of(extents));
  });
  return most;
}

}  // namespace

Uses::Uses(const Graph& graph)
    : producer(graph.tensors.size(), -1), readers(graph.tensors.size()), is_output(graph.tensors.size()) {
  OperatorId id = 0;
  for (const Operator& op : graph.operators) {
    producer[op.output] = id;
    for (const TensorId input : op.inputs) {
      if (readers[input].empty() || readers[input].back() != id) readers[input].push_back(id);
    }
    ++id;
  }
  for (const Port& port : graph.outputs) is_output[port.tensor] = true;
}

void verify(const Graph& graph) {
  std::unordered_set<std::string_view> names;
  std::vector<bool> defined;
  for (const Tensor& tensor : graph.tensors) {
    ensure(names.insert(tensor.name).second, "two tensors are called `{}`", tensor.name);
    ensure(tensor.type != DType::index, "`{}` has the type of an index", tensor.name);
    const Constant* constant = tensor.constant.get();
    ensure(constant == nullptr || (constant->type == tensor.type && constant->shape == ir::fixed_extents(tensor.shape)),
           "the values of `{}` do not have its type and shape", tensor.name);
    defined.push_back(constant != nullptr);
  }
  const auto exists = [&](TensorId id) { return id >= 0 && id < std::ssize(defined); };
  const auto define = [&](TensorId id) {
    ensure(exists(id), "there is no tensor {}", id);
    ensure(!defined[id], "`{}` is defined twice", graph[id].name);
    defined[id] = true;
  };
  const auto use = [&](TensorId id) {
    ensure(exists(id), "there is no tensor {}", id);
    ensure(defined[id], "`{}` is read before it is defined", graph[id].name);
  };
  for (const Port& port : graph.inputs) define(port.tensor);
  for (const Operator& op : graph.operators) {
    for (const TensorId input : op.inputs) use(input);
    define(op.output);
    verify_definition(graph, op);
  }
  for (const Port& port : graph.outputs) use(port.tensor);
}

std::string to_string(const Graph& graph) {
  const auto declare = [&](TensorId id) {
    return fmt::format("{}: {}{}", graph[id].name, name_of(graph[id].type), ir::to_string(graph[id].shape));
  };
  std::string text;
  for (const Port& port : graph.inputs) text += fmt::format("input {}\n", declare(port.tensor));
  for (const Operator& op : graph.operators) {
    std::string inputs;
    for (const TensorId input : op.inputs) inputs += (inputs.empty() ? "" : ", ") + graph[input].name;
    text += fmt::format("{} = {}({})\n", declare(op.output), op.label, inputs);
  }
  for (const Port& port : graph.outputs) text += fmt::format("output {} = {}\n", port.name, graph[port.tensor].name);
  return text;
}

double flops(const Graph& graph, const Operator& op) {
  if (op.as<IndexMap>() || op.as<Concat>() || op.as<Gather>()) return 0;
  const ir::Shape& shape = graph[op.output].shape;
  const double elements = count_of(shape);
  if (op.as<Matmul>()) return 2 * elements * count_of({graph[op.inputs[0]].shape.back()});
  if (op.as<Convolution>()) {
    const ir::Shape& filter = graph[op.inputs[1]].shape;
    return 2 * elements * count_of({filter.begin() + 1, filter.end()});
  }
  if (op.as<Norm>() || op.as<Softmax>()) return 5 * elements;
  if (op.as<Attention>()) {
    const ir::Shape& keys = graph[op.inputs[1]].shape;
    return 2 * count_of({shape[0], shape[1], shape[2], keys[2], keys[3] + shape[3]});
  }
  return op.as<Reduce>() ? std::max(elements, reduction_work(op.body)) : elements;
}

}  // namespace weft::graph
