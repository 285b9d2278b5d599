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
  for (const Control& control : graph.controls) {
    if (const TensorId* source = control.source()) is_output[*source] = true;
  }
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
  const Regions regions(graph.controls);
  std::vector<BlockId> blocks(defined.size());
  BlockId block = 0;
  const auto define = [&](TensorId id) {
    ensure(exists(id), "there is no tensor {}", id);
    ensure(!defined[id], "`{}` is defined twice", graph[id].name);
    defined[id] = true;
    blocks[id] = block;
  };
  const auto use = [&](TensorId id) {
    ensure(exists(id), "there is no tensor {}", id);
    ensure(defined[id], "`{}` is read before it is defined", graph[id].name);
    ensure(regions.sees(block, blocks[id]), "`{}` is read outside its region", graph[id].name);
  };
  const auto advance_to = [&](BlockId wanted) {
    ensure(wanted >= block && wanted <= std::ssize(graph.controls), "an operator of block {} is out of order", wanted);
    for (; block < wanted; ++block) {
      if (const TensorId* source = graph.controls[block].source()) use(*source);
      const auto* move = graph.controls[block].as<Move>();
      if (move == nullptr) continue;
      ensure(exists(move->to), "there is no tensor {}", move->to);
      defined[move->to] = true;
    }
  };
  for (const Port& port : graph.inputs) define(port.tensor);
  for (const Operator& op : graph.operators) {
    advance_to(op.block);
    for (const TensorId input : op.inputs) use(input);
    define(op.output);
    verify_definition(graph, op);
  }
  advance_to(static_cast<BlockId>(graph.controls.size()));
  for (const Port& port : graph.outputs) use(port.tensor);
}

std::string to_string(const Graph& graph) {
  const auto declare = [&](TensorId id) {
    return fmt::format("{}: {}{}", graph[id].name, name_of(graph[id].type), ir::to_string(graph[id].shape));
  };
  std::string text;
  size_t block = 0;
  const auto advance_to = [&](size_t wanted) {
    for (; block < wanted; ++block) text += to_string(graph, graph.controls[block]) + "\n";
  };
  for (const Port& port : graph.inputs) text += fmt::format("input {}\n", declare(port.tensor));
  for (const Operator& op : graph.operators) {
    advance_to(op.block);
    std::string inputs;
    for (const TensorId input : op.inputs) inputs += (inputs.empty() ? "" : ", ") + graph[input].name;
    text += fmt::format("{} = {}({})\n", declare(op.output), op.label, inputs);
  }
  advance_to(graph.controls.size());
  for (const Port& port : graph.outputs) text += fmt::format("output {} = {}\n", port.name, graph[port.tensor].name);
  return text;
}

}  // namespace weft::graph
