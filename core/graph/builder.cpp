// Tensors, names, requirements and the injective operators.

#include "graph/builder.h"

#include <algorithm>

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

bool is_one(const Expr& extent) { return extent.as_integer() == 1; }

void check_size(const std::string& name, const ir::Shape& shape) {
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

/// Where the element at `indices` of `from` lies once it is reshaped to `to`. Runs of dimensions with equal products
/// are mapped apart from each other, so that a dimension that only moves costs no division.
ir::Indices reshape_indices(const ir::Indices& indices, const ir::Shape& from, const ir::Shape& to) {
  ir::Indices result(to.size(), 0);
  if (ir::element_count(from).as_integer() == 0) return result;
  size_t i = 0;
  size_t j = 0;
  while (i < from.size() && j < to.size()) {
    if (is_one(from[i])) {
      ++i;
      continue;
    }
    if (is_one(to[j])) {
      ++j;
      continue;
    }
    const auto first_i = static_cast<ptrdiff_t>(i);
    const auto first_j = static_cast<ptrdiff_t>(j);
    Expr read = from[i++];
    Expr written = to[j++];
    while ((i < from.size() || j < to.size()) && !ir::provably_equal(read, written)) {
      if (j == to.size() || (i < from.size() && ir::value_of(read) <= ir::value_of(written))) {
        read = read * from[i++];
      } else {
        written = written * to[j++];
      }
    }
    const auto last_i = static_cast<ptrdiff_t>(i);
    const Expr position = ir::flatten(ir::Indices(indices.begin() + first_i, indices.begin() + last_i),
                                      ir::Shape(from.begin() + first_i, from.begin() + last_i));
    const ir::Shape run(to.begin() + first_j, to.begin() + static_cast<ptrdiff_t>(j));
    std::ranges::copy(ir::unflatten(position, run), result.begin() + first_j);
  }
  return result;
}

/// A balanced tree of choices among the inputs from `first` to before `last`.
Expr choose_part(const std::vector<Source>& inputs, const ir::Indices& axes, size_t axis,
                 const std::vector<Expr>& starts, size_t first, size_t last) {
  if (last - first == 1) {
    ir::Indices indices = axes;
    indices[axis] = axes[axis] - starts[first];
    return inputs[first](indices);
  }
  const size_t middle = (first + last) / 2;
  return ir::select(axes[axis] < starts[middle], choose_part(inputs, axes, axis, starts, first, middle),
                    choose_part(inputs, axes, axis, starts, middle, last));
}

}  // namespace

Builder::Builder(Graph& graph) : graph_(graph) {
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

TensorId Builder::add_tensor(const std::string& name, DType type, ir::Shape shape) {
  for (Expr& extent : shape) {
    if (!extent.as_integer()) extent = ir::simplify(extent);
  }
  check_size(name, shape);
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
  return output;
}

void Builder::require(const Expr& condition, const std::string& message) {
  if (ir::provably(condition)) return;
  if (ir::provably(!condition)) fail(ErrorKind::invalid, "{}", message);
  const Expr simplified = ir::simplify(condition);
  const auto same = [&](const Requirement& other) { return other.condition == simplified; };
  if (std::ranges::none_of(graph_.requirements, same)) graph_.requirements.push_back({simplified, message});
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

TensorId Builder::elementwise(std::string label, DType type, std::vector<TensorId> inputs, const Formula& formula) {
  ir::Shape shape;
  for (const TensorId input : inputs) shape = common_shape(shape, graph_[input].shape);
  return add(std::move(label), Elementwise{}, type, shape, std::move(inputs),
             [&](const std::vector<Source>& sources, const ir::Indices& axes) {
               std::vector<Expr> elements;
               elements.reserve(sources.size());
               for (const Source& source : sources) {
                 elements.push_back(source(ir::broadcast_indices(axes, source.shape)));
               }
               return formula(elements);
             });
}

TensorId Builder::unary(ir::Op op, TensorId x) {
  return elementwise(std::string(name_of(op)), graph_[x].type, {x},
                     [&](const std::vector<Expr>& elements) { return ir::unary(op, elements[0]); });
}

TensorId Builder::binary(ir::Op op, TensorId left, TensorId right) {
  const DType type = common_type({left, right});
  return elementwise(std::string(name_of(op)), ir::is_comparison(op) ? DType::boolean : type, {left, right},
                     [&](const std::vector<Expr>& elements) { return ir::binary(op, elements[0], elements[1]); });
}

TensorId Builder::cast(TensorId x, DType type) {
  if (graph_[x].type == type) return x;
  return elementwise("cast", type, {x}, [](const std::vector<Expr>& elements) { return elements[0]; });
}

TensorId Builder::index_map(std::string label, TensorId x, ir::Shape shape, ir::Indices source,
                            std::optional<ir::Indices> inverse) {
  if (inverse) inverse = ir::simplify(*inverse);
  source = ir::simplify(source);
  return add(std::move(label), IndexMap{std::move(inverse)}, graph_[x].type, std::move(shape), {x},
             [&](const std::vector<Source>& inputs, const ir::Indices&) { return inputs[0](source); });
}

TensorId Builder::reshape(TensorId x, ir::Shape shape) {
  const ir::Shape from = graph_[x].shape;
  shape = ir::simplify(shape);
  if (shape == from) return x;
  check_size(name_, shape);
  require(ir::equal(ir::element_count(from), ir::element_count(shape)),
          fmt::format("{} cannot be reshaped to {}", ir::to_string(from), ir::to_string(shape)));
  return index_map("reshape", x, shape, reshape_indices(ir::axes_of(shape), shape, from),
                   reshape_indices(ir::axes_of(from), from, shape));
}

TensorId Builder::transpose(TensorId x, const std::vector<size_t>& permutation) {
  const ir::Shape from = graph_[x].shape;
  std::vector<size_t> identity(from.size());
  for (size_t i = 0; i < from.size(); ++i) identity[i] = i;
  if (permutation == identity) return x;
  if (!std::ranges::is_permutation(permutation, identity)) {
    fail(ErrorKind::invalid, "the permutation does not name each of the {} axes once", from.size());
  }
  ir::Shape shape;
  ir::Indices source(from.size());
  ir::Indices inverse;
  for (const size_t axis : permutation) {
    source[axis] = ir::axis(shape.size(), from[axis]);
    inverse.push_back(ir::axis(axis, from[axis]));
    shape.push_back(from[axis]);
  }
  return index_map("transpose", x, shape, source, inverse);
}

TensorId Builder::slice(TensorId x, size_t axis, const Expr& start, const Expr& count, int64_t step) {
  ir::Shape shape = graph_[x].shape;
  if (step == 1 && ir::provably_equal(start, 0) && ir::provably_equal(count, shape[axis])) return x;
  shape[axis] = ir::simplify(count);
  ir::Indices source = ir::axes_of(shape);
  source[axis] = start + source[axis] * step;
  return index_map("slice", x, shape, source);
}

TensorId Builder::broadcast(TensorId x, ir::Shape shape) {
  const ir::Shape from = graph_[x].shape;
  shape = ir::simplify(shape);
  if (shape == from) return x;
  const ir::Shape common = common_shape(from, shape);
  const auto stretched = [](const Expr& wanted, const Expr& found) { return is_one(wanted) == is_one(found); };
  if (!std::ranges::equal(shape, common, stretched)) {
    fail(ErrorKind::invalid, "{} does not broadcast to {}", ir::to_string(from), ir::to_string(shape));
  }
  return index_map("broadcast", x, shape, ir::broadcast_indices(ir::axes_of(shape), from));
}

TensorId Builder::concat(std::vector<TensorId> inputs, size_t axis) {
  const DType type = common_type(inputs);
  const TensorId first = inputs.front();
  ir::Shape shape = graph_[first].shape;
  std::erase_if(inputs, [&](TensorId id) {
    const ir::Shape& part = graph_[id].shape;
    const std::string message =
        fmt::format("{} and {} cannot be joined along axis {}", ir::to_string(shape), ir::to_string(part), axis);
    require(ir::boolean(part.size() == shape.size()), message);
    if (part[axis].as_integer() == 0) return true;
    for (size_t i = 0; i < shape.size(); ++i) {
      if (i != axis && part[i] != shape[i]) require(ir::equal(part[i], shape[i]), message);
    }
    return false;
  });
  if (inputs.size() <= 1) return inputs.empty() ? first : inputs.front();
  std::vector<Expr> starts = {0};
  for (const TensorId id : inputs) starts.push_back(ir::simplify(starts.back() + graph_[id].shape[axis]));
  shape[axis] = starts.back();
  return add("concat", Concat{axis}, type, shape, std::move(inputs),
             [&](const std::vector<Source>& sources, const ir::Indices& axes) {
               return choose_part(sources, axes, axis, starts, 0, sources.size());
             });
}

}  // namespace weft::graph
