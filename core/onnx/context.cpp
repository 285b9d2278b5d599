// A node's inputs and attributes, as its lowering sees them.

#include "onnx/context.h"

#include <algorithm>

#include "ir/print.h"
#include "ir/shape.h"
#include "onnx/limits.h"

namespace weft::onnx {
namespace {

using ir::Expr;

std::vector<int64_t> fixed_list(const ir::Shape& list) {
  auto values = ir::fixed_extents(list);
  if (!values) fail(ErrorKind::unsupported, "it needs fixed values where it has {}", ir::to_string(list));
  return std::move(*values);
}

Expr choose(const Expr& position, const std::vector<Expr>& elements, size_t first, size_t last) {
  if (last - first == 1) return elements[first];
  const size_t middle = (first + last) / 2;
  return ir::select(position < middle, choose(position, elements, first, middle),
                    choose(position, elements, middle, last));
}

}  // namespace

Context::Context(graph::Graph& graph, const Model& model, const ImportOptions& options)
    : Builder(graph),
      functions_(model),
      known_(graph, options),
      plugins_(options.plugins),
      dimensions_(options.dimensions),
      whole_attention_(options.whole_attention),
      recurrent_loops_(options.recurrent_loops) {}

bool Context::has(size_t input) const { return input < inputs().size() && inputs()[input].kind != Value::Kind::absent; }

bool Context::wants(size_t output) const { return output < node().outputs.size() && !node().outputs[output].empty(); }

Operand Context::operand(size_t input) const {
  check(has(input), "its input {} is missing", input);
  check(inputs()[input].kind == Value::Kind::tensor, "`{}` is a sequence, not a tensor", node().inputs[input]);
  return describe(inputs()[input].tensor);
}

Operand Context::operand(size_t input, size_t least, size_t most) const {
  Operand x = operand(input);
  if (x.rank() < least || x.rank() > most) {
    const std::string_view bound = x.rank() < least ? "at least " : "at most ";
    fail(ErrorKind::invalid, "`{}` has the shape {}, and needs {}{} dimensions", node().inputs[input],
         ir::to_string(x.shape), least == most ? "" : bound, x.rank() < least ? least : most);
  }
  return x;
}

std::vector<TensorId> Context::operands(size_t first) const {
  std::vector<TensorId> tensors;
  for (size_t i = first; i < inputs().size(); ++i) tensors.push_back(operand(i));
  return tensors;
}

const Attribute::Value* Context::find_attribute(std::string_view name) {
  const auto found = call_->attributes.find(name);
  call_->unread.erase(name);
  return found == call_->attributes.end() ? nullptr : found->second;
}

void Context::ignore(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) find_attribute(name);
}

int64_t Context::integer(std::string_view name, std::optional<int64_t> otherwise) {
  if (const auto* value = attribute<int64_t>(name)) return *value;
  if (!otherwise) fail(ErrorKind::invalid, "it lacks the attribute `{}`", name);
  return *otherwise;
}

double Context::real(std::string_view name, double otherwise) {
  const auto* value = attribute<double>(name);
  return value != nullptr ? *value : otherwise;
}

std::string Context::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  const auto* value = attribute<std::string>(name);
  if (value == nullptr || value->empty()) return std::string(*choices.begin());
  if (std::ranges::count(choices, *value) == 0) fail(ErrorKind::unsupported, "Weft has no {} `{}`", name, *value);
  return *value;
}

std::vector<int64_t> Context::integers(std::string_view name, std::vector<int64_t> otherwise) {
  const auto* value = attribute<std::vector<int64_t>>(name);
  if (value == nullptr || value->empty()) return otherwise;
  return *value;
}

DType Context::element_type(std::string_view name, std::optional<DType> otherwise) {
  const auto number = static_cast<int>(integer(name, 0));
  if (number == 0 && otherwise) return *otherwise;
  check(number > 0, "its attribute `{}` names no type", name);
  const auto type = parse_dtype(element_type_text(number));
  if (!type) fail(ErrorKind::unsupported, "Weft has no type {}", element_type_text(number));
  return *type;
}

const Body& Context::subgraph(std::string_view name) {
  const auto* body = attribute<std::shared_ptr<const Body>>(name);
  if (body == nullptr) fail(ErrorKind::invalid, "it lacks the attribute `{}`", name);
  return **body;
}

std::vector<Expr> Context::elements_of(TensorId tensor) {
  auto elements = known_.elements(tensor);
  if (!elements) {
    fail(ErrorKind::unsupported,
         "it needs the values of `{}` at compile time, and they are known only when the model runs",
         (*this)[tensor].name);
  }
  return std::move(*elements);
}

ir::Shape Context::known_extents_of(TensorId tensor) {
  check(is_integer((*this)[tensor].type), "`{}` must hold integers", (*this)[tensor].name);
  ir::Shape list;
  for (const Expr& element : elements_of(tensor)) {
    const auto extent = as_extent(element);
    if (!extent) {
      fail(ErrorKind::unsupported, "the extent {} is not integer arithmetic: fix the size of its dimensions",
           ir::to_string(element));
    }
    list.push_back(*extent);
  }
  return list;
}

std::vector<int64_t> Context::integers_of(TensorId tensor) { return fixed_list(known_extents_of(tensor)); }

int64_t Context::integer_of(TensorId tensor) {
  const std::vector<int64_t> values = integers_of(tensor);
  check(values.size() == 1, "`{}` must hold one value, and holds {}", (*this)[tensor].name, values.size());
  return values[0];
}

std::vector<double> Context::reals_of(TensorId tensor) {
  std::vector<double> values;
  for (const Expr& element : elements_of(tensor)) {
    const auto value = ir::cast(DType::f64, element).as_real();
    if (!value) fail(ErrorKind::unsupported, "it needs a fixed value where it has {}", ir::to_string(element));
    values.push_back(*value);
  }
  return values;
}

ir::Shape Context::extents(size_t input, std::string_view attribute_name) {
  return has(input) ? extents_of(operand(input)) : ir::make_shape(integers(attribute_name));
}

std::vector<int64_t> Context::integers(size_t input, std::string_view attribute_name) {
  return has(input) ? integers_of(operand(input)) : integers(attribute_name);
}

std::optional<Expr> Context::constant_scalar(TensorId tensor) {
  if (known_.dependence(tensor) == Dependence::data) return std::nullopt;
  if (ir::element_count((*this)[tensor].shape).as_integer() != 1) return std::nullopt;
  const auto elements = known_.elements(tensor);
  return elements && elements->front()->op == ir::Op::constant ? std::optional(elements->front()) : std::nullopt;
}

size_t Context::axis(int64_t number, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  check(number >= -count && number < count, "there is no axis {} among {}", number, rank);
  return static_cast<size_t>(number < 0 ? number + count : number);
}

std::vector<size_t> Context::axes(const std::vector<int64_t>& numbers, size_t rank) {
  std::vector<size_t> result;
  for (const int64_t number : numbers) {
    const size_t position = axis(number, rank);
    check(std::ranges::count(result, position) == 0, "the axis {} is named twice", position);
    result.push_back(position);
  }
  return result;
}

void Context::require_shape(TensorId tensor, const ir::Shape& shape) {
  const graph::Tensor& found = (*this)[tensor];
  if (found.shape == shape) return;
  const std::string message =
      fmt::format("`{}` has the shape {}, and needs {}", found.name, ir::to_string(found.shape), ir::to_string(shape));
  require(ir::boolean(found.shape.size() == shape.size()), message);
  for (size_t i = 0; i < shape.size(); ++i) require(ir::equal(found.shape[i], shape[i]), message);
}

void Context::reserve_steps(int64_t steps, int64_t nodes_each) {
  nodes_each = std::max<int64_t>(nodes_each, 1);
  if (steps > (max_unrolled_nodes - unrolled_nodes_) / nodes_each) {
    fail(ErrorKind::unsupported, "it must be unrolled, and would pass the limit of {} nodes", max_unrolled_nodes);
  }
  unrolled_nodes_ += steps * nodes_each;
}

TensorId Context::literal(DType type, const ir::Shape& shape, const std::vector<Expr>& elements) {
  std::vector<Expr> typed;
  typed.reserve(elements.size());
  for (const Expr& element : elements) typed.push_back(ir::cast(arithmetic_type(type), element));
  if (std::ranges::all_of(typed, [](const Expr& element) { return element->op == ir::Op::constant; })) {
    graph::Array values(type, fixed_list(shape));
    for (int64_t i = 0; i < values.size(); ++i) values.set(i, typed[i]->value);
    return constant(values);
  }
  return compute("shape", type, shape, {}, [&](const std::vector<graph::Source>&, const ir::Indices& axes) {
    return choose(ir::flatten(axes, shape), typed, 0, typed.size());
  });
}

Value Context::stored(const StoredTensor& tensor) {
  if (tensor.values) return constant(*tensor.values);
  if (!tensor.codes) fail(ErrorKind::unsupported, "Weft has no type {}", element_type_text(tensor.element_type));
  const NarrowType& type = *find_narrow_type(tensor.element_type);
  const ir::Shape shape = ir::make_shape(tensor.shape);
  const auto element = [&](const std::vector<graph::Source>& in, const ir::Indices& at) {
    const auto byte = [&](const Expr& position) { return in[0]({position}); };
    return decode(type, packed_code(byte, in[0].shape[0], ir::flatten(at, shape), type.bits));
  };
  return {compute("unpack", type.carrier, shape, {constant(*tensor.codes)}, element), &type};
}

}  // namespace weft::onnx
