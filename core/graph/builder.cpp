// Tensors, names and requirements. Each kind's own methods are in its file under kinds/.

#include "graph/builder.h"

#include <algorithm>

#include "graph/kinds/toolkit.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "support/error.h"

namespace weft::graph {
namespace {

using ir::Expr;

/// Far above any memory, and low enough that no byte offset overflows.
constexpr double max_elements = 0x1p48;

}  // namespace

Builder::Builder(Graph& graph) : graph_(graph), block_(static_cast<BlockId>(graph.controls.size())) {
  for (const Tensor& tensor : graph.tensors) names_.emplace(tensor.name, 0);
}

void Builder::set_origin(std::vector<NodeId> origins, std::string name) {
  origins_ = std::move(origins);
  name_ = std::move(name);
}

std::string Builder::unique_name(const std::string& name) {
  std::string candidate = name;
  while (!names_.emplace(candidate, 0).second) candidate = fmt::format("{}_{}", name, ++names_[name]);
  return candidate;
}

void Builder::rename(TensorId tensor, const std::string& name) {
  std::string& current = graph_.tensors[tensor].name;
  names_.erase(current);
  current = unique_name(name);
}

void Builder::check_size(const std::string& name, const ir::Shape& shape) {
  double count = 1;
  for (const Expr& extent : shape) {
    if (extent->bounds.max < 0) {
      fail(ErrorKind::invalid, "`{}` would have the shape {}, with a negative extent", name, ir::to_string(shape));
    }
    count *= static_cast<double>(std::max<int64_t>(ir::value_of(extent), 1));
  }
  if (count > max_elements) {
    fail(ErrorKind::invalid, "`{}` is too large: its shape is {}", name, ir::to_string(shape));
  }
}

TensorId Builder::add_tensor(const std::string& name, DType type, ir::Shape shape) {
  for (Expr& extent : shape) {
    if (!extent.as_integer()) extent = ir::simplify(extent);
  }
  check_size(name, shape);
  for (const Expr& extent : shape) {
    if (extent->bounds.min >= 0 || !is_found(graph_, extent)) continue;
    require(extent >= 0, fmt::format("the shape {} has a negative extent", ir::to_string(shape)));
  }
  graph_.tensors.push_back({unique_name(name), type, std::move(shape), nullptr});
  return static_cast<TensorId>(graph_.tensors.size() - 1);
}

TensorId Builder::input(const std::string& name, DType type, ir::Shape shape) {
  for (const Expr& extent : shape) {
    if (ir::is_symbol(extent) && std::ranges::find(graph_.symbols, extent) == graph_.symbols.end()) {
      graph_.symbols.push_back(extent);
    }
  }
  const TensorId id = add_tensor(name, type, std::move(shape));
  graph_.inputs.push_back({name, id});
  return id;
}

void Builder::output(const std::string& name, TensorId tensor) { graph_.outputs.push_back({name, tensor}); }

TensorId Builder::constant(ConstantPtr values) {
  const TensorId id = add_tensor(name_, values->type, ir::make_shape(values->shape));
  graph_.tensors.back().constant = std::move(values);
  return id;
}

TensorId Builder::constant(Array values) { return constant(make_constant(std::move(values))); }

TensorId Builder::add(std::string label, Kind kind, DType type, ir::Shape shape, std::vector<TensorId> inputs,
                      const Definition& definition) {
  std::vector<Source> sources;
  sources.reserve(inputs.size());
  for (const TensorId input : inputs) sources.push_back({sources.size(), graph_[input].type, graph_[input].shape});
  const TensorId output = add_tensor(name_, type, std::move(shape));
  Expr body = definition(sources, ir::axes_of(graph_[output].shape));
  if (body->type != arithmetic_type(type)) body = ir::cast(arithmetic_type(type), body);
  graph_.operators.push_back({std::move(label), std::move(kind), std::move(inputs), output, body, origins_});
  graph_.operators.back().block = block_;
  return output;
}

TensorId Builder::procedure(const std::string& label, Kind kind, DType type, ir::Shape shape,
                            std::vector<TensorId> inputs, const std::string& variant, const Definition& sketch) {
  return add(label, std::move(kind), type, std::move(shape), std::move(inputs),
             [&](const std::vector<Source>& sources, const ir::Indices& axes) {
               const std::string name = variant.empty() ? label : fmt::format("{}<{}>", label, variant);
               return ir::call(name, arithmetic_type(type),
                               sketch ? std::vector{sketch(sources, axes)} : ir::Indices());
             });
}

void Builder::require(const Expr& condition, const std::string& message) {
  if (ir::provably(condition)) return;
  if (ir::provably(!condition)) fail(ErrorKind::invalid, "{}", message);
  const Expr simplified = ir::simplify(condition);
  const auto same = [&](const Requirement& other) {
    return other.condition == simplified && (other.block == block_ || other.block == 0);
  };
  if (std::ranges::none_of(graph_.requirements, same)) graph_.requirements.push_back({simplified, message, block_});
}

size_t Builder::control(Action action) {
  graph_.controls.push_back({std::move(action)});
  block_ = static_cast<BlockId>(graph_.controls.size());
  return graph_.controls.size() - 1;
}

std::string Builder::symbol_name() const {
  const std::string stem = "@" + name_;
  const auto taken = [&](const std::string& name) {
    return graph_.found.contains(name) || name == graph::random_symbol()->name ||
           std::ranges::any_of(graph_.symbols, [&](const Expr& symbol) { return symbol->name == name; });
  };
  std::string name = stem;
  for (int number = 2; taken(name); ++number) name = fmt::format("{}.{}", stem, number);
  return name;
}

Expr Builder::found_symbol(std::string name, ir::Interval range, int64_t typical) {
  graph_.found.insert(name);
  return graph_.symbols.emplace_back(ir::symbol(std::move(name), range, std::clamp(typical, range.min, range.max)));
}

Expr Builder::random_symbol() {
  const Expr& symbol = graph::random_symbol();
  if (std::ranges::find(graph_.symbols, symbol) == graph_.symbols.end()) graph_.symbols.push_back(symbol);
  return symbol;
}

Builder::Checkpoint Builder::checkpoint() const {
  return {graph_.tensors.size(), graph_.operators.size(), graph_.controls.size(), graph_.symbols.size(),
          graph_.requirements.size()};
}

void Builder::roll_back(const Checkpoint& checkpoint) {
  for (size_t i = checkpoint.tensors; i < graph_.tensors.size(); ++i) names_.erase(graph_.tensors[i].name);
  for (size_t i = checkpoint.symbols; i < graph_.symbols.size(); ++i) graph_.found.erase(graph_.symbols[i]->name);
  graph_.tensors.resize(checkpoint.tensors);
  graph_.operators.resize(checkpoint.operators);
  graph_.controls.resize(checkpoint.controls);
  graph_.symbols.resize(checkpoint.symbols);
  graph_.requirements.resize(checkpoint.requirements);
  block_ = static_cast<BlockId>(checkpoint.controls);
}

ir::Shape Builder::common_shape(const ir::Shape& left, const ir::Shape& right) {
  ir::Shape result = left.size() >= right.size() ? left : right;
  for (size_t back = 1; back <= std::min(left.size(), right.size()); ++back) {
    const Expr& first = left[left.size() - back];
    const Expr& second = right[right.size() - back];
    Expr& extent = result[result.size() - back];
    if (is_one(first) || is_one(second) || first == second) {
      extent = is_one(first) ? second : first;
      continue;
    }
    require(ir::equal(first, second),
            fmt::format("the shapes {} and {} do not broadcast", ir::to_string(left), ir::to_string(right)));
    extent = second.as_integer() || second->size < first->size ? second : first;
  }
  return result;
}

DType Builder::common_type(const std::vector<TensorId>& tensors) const {
  const Tensor& first = graph_[tensors.front()];
  for (const TensorId id : tensors) {
    if (arithmetic_type(graph_[id].type) != arithmetic_type(first.type)) {
      fail(ErrorKind::invalid, "`{}` is {} and `{}` is {}, where one type is needed", first.name, name_of(first.type),
           graph_[id].name, name_of(graph_[id].type));
    }
  }
  return first.type;
}

TensorId Builder::compute(std::string label, DType type, ir::Shape shape, std::vector<TensorId> inputs,
                          const Definition& definition) {
  const TensorId output = add(std::move(label), Gather{}, type, std::move(shape), std::move(inputs), definition);
  Operator& op = graph_.operators.back();
  if (ir::any_of(op.body, [](const Expr& node) { return node->op == ir::Op::reduce; })) op.kind = Reduce{};
  return output;
}

}  // namespace weft::graph
