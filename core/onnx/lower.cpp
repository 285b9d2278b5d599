// The walk over nodes, through subgraphs and functions.

#include <algorithm>
#include <cctype>
#include <set>
#include <utility>

#include "ir/shape.h"
#include "onnx/context.h"
#include "onnx/formula.h"
#include "onnx/limits.h"
#include "onnx/registry.h"
#include "script/attributes.h"
#include "script/registry.h"

namespace weft::onnx {
namespace {

/// Arithmetic on shapes is replaced by its result up to this many elements.
constexpr int64_t max_settled_elements = 2 * max_rank;

std::string mention(const Node& node) { return fmt::format("node `{}` ({})", node.name, qualified_type(node)); }

Attributes resolve_attributes(const Node& node, const Attributes* arguments) {
  Attributes attributes;
  for (const Attribute& attribute : node.attributes) {
    if (attribute.reference.empty()) {
      attributes[attribute.name] = &attribute.value;
    } else if (arguments != nullptr && arguments->contains(attribute.reference)) {
      attributes[attribute.name] = arguments->at(attribute.reference);
    }
  }
  return attributes;
}

/// What an input lacks to suit a letter of `Lowering::inputs`, if anything.
std::string_view mismatch(char letter, DType type) {
  switch (std::tolower(letter)) {
    case 'n': return type != DType::boolean ? "" : "numbers";
    case 'f': return is_float(type) ? "" : "floats";
    case 'i': return is_integer(type) ? "" : "integers";
    case 'b': return type == DType::boolean ? "" : "booleans";
    default: return "";
  }
}

bool takes_narrow_types(char letter) { return std::tolower(letter) == 't' || std::tolower(letter) == 'q'; }

void check_inputs(const Context& context, std::string_view signature) {
  std::string letters(signature);
  const bool repeats = letters.ends_with('+');
  std::erase(letters, '+');
  const size_t required = std::min(letters.find('|'), letters.size());
  std::erase(letters, '|');
  std::optional<DType> shared;
  for (size_t i = 0; i < std::max(required, context.inputs().size()); ++i) {
    if (i >= required && !context.has(i)) continue;
    Context::check(i < letters.size() || repeats, "it has {} inputs, and takes at most {}", i + 1, letters.size());
    const char letter = letters[std::min(i, letters.size() - 1)];
    Context::check(context.has(i), "its input {} is missing", i);
    if (letter == 'v') continue;
    const DType type = context.operand(i).type;
    const std::string& name = context.node().inputs[i];
    if (const NarrowType* narrow = context.inputs()[i].narrow; narrow != nullptr && !takes_narrow_types(letter)) {
      fail(ErrorKind::unsupported, "`{}` is {}, which it takes only after a Cast or a DequantizeLinear", name,
           element_type_text(narrow->number));
    }
    const std::string_view wanted = mismatch(letter, type);
    Context::check(wanted.empty(), "`{}` is {}, and must hold {}", name, name_of(type), wanted);
    if (std::isupper(letter) == 0) continue;
    Context::check(shared.value_or(type) == type, "`{}` is {}, and must be {} like the inputs before it", name,
                   name_of(type), name_of(shared.value_or(type)));
    shared = type;
  }
}

}  // namespace

const Value& Scope::find(std::string_view name) const {
  static const Value absent;
  if (name.empty()) return absent;
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent) {
    if (const auto found = scope->values.find(name); found != scope->values.end()) return found->second;
  }
  fail(ErrorKind::invalid, "nothing defines `{}`", name);
}

void Context::define_initializers(const Body& body, Scope& scope) {
  for (const StoredTensor& tensor : body.initializers) {
    set_origin({}, scope.prefix + tensor.name);
    const bool known = tensor.values || tensor.codes;
    if (!known) foreign_values_[tensor.name] = element_type_text(tensor.element_type);
    scope.values[tensor.name] = known ? stored(tensor) : Value();
  }
}

Value Context::foreign(size_t output, std::string type) {
  if (wants(output)) foreign_values_[node().outputs[output]] = std::move(type);
  return {};
}

std::vector<std::string> Context::missing_operators(const Node& node) const {
  std::vector<std::string> sentences;
  std::vector<const Node*> pending = {&node};
  std::set<const Body*> seen;
  while (!pending.empty()) {
    const Node& next = *pending.back();
    pending.pop_back();
    if (find_formula(next) != nullptr) continue;
    std::vector<const Body*> bodies = subgraphs_of(next);
    if (const Function* function = functions_.find(next)) {
      bodies.push_back(&function->body);
    } else if (find_lowering(qualified_type(next)) == nullptr) {
      const std::string outer = &next == &node ? "" : mention(node) + ": ";
      sentences.push_back(fmt::format("{}{}: Weft has no such operator", outer, mention(next)));
    }
    for (const Body* body : bodies) {
      if (!seen.insert(body).second) continue;
      for (auto inner = body->nodes.rbegin(); inner != body->nodes.rend(); ++inner) pending.push_back(&*inner);
    }
  }
  return sentences;
}

void Context::name_after_node() {
  const std::string& stem = wants(0) ? node().outputs[0] : node().name;
  set_origin({call_->origin}, fmt::format("{}{}/{}", call_->scope->prefix, stem, node().type));
}

void Context::lower(const Node& node, graph::NodeId origin, Scope& scope) {
  const auto version = scope.opsets->find(node.domain);
  Call call{&node, &scope, origin, version == scope.opsets->end() ? 0 : version->second};
  call.attributes = call.unread = resolve_attributes(node, scope.arguments);
  const auto first_new = static_cast<TensorId>(graph().tensors.size());
  const size_t first_requirement = graph().requirements.size();
  const size_t first_control = graph().controls.size();
  Call* const outer = std::exchange(call_, &call);
  try {
    name_after_node();
    for (const std::string& name : node.inputs) {
      const auto foreign = foreign_values_.find(name);
      if (call.inputs.emplace_back(scope.find(name)).kind == Value::Kind::absent && foreign != foreign_values_.end()) {
        fail(ErrorKind::unsupported, "`{}` is {}, a type that Weft lacks", name, foreign->second);
      }
      if (node.type != "Identity") require_real(call.inputs.back());
    }
    define_outputs(dispatch(), first_new, scope);
  } catch (const Error& error) {
    call_ = outer;
    fail(error.kind(), "{}: {}", mention(node), error.what());
  }
  call_ = outer;
  for (size_t i = first_requirement; i < graph().requirements.size(); ++i) {
    graph().requirements[i].message.insert(0, mention(node) + ": ");
  }
  for (size_t i = first_control; i < graph().controls.size(); ++i) {
    if (graph().controls[i].title.empty()) graph().controls[i].title = mention(node);
  }
}

void Context::require_real(const Value& value) {
  if (!value.is_real.defined()) return;
  require(value.is_real,
          fmt::format("the branch that ran gave a placeholder of another rank for `{}`", (*this)[value.tensor].name));
}

const script::Formula* Context::find_formula(const Node& node) const {
  return plugins_ != nullptr && !plugins_->formulas().empty() ? plugins_->find_formula(qualified_type(node)) : nullptr;
}

Values Context::apply_formula(const script::Formula& formula) {
  script::Attributes attributes;
  for (const auto& [key, value] : call_->attributes) {
    const std::string name(key);
    if (name != script::attribute_of(name)) {
      fail(ErrorKind::unsupported, "its formula has no attribute `{}`", name);
    } else if (const auto* whole = std::get_if<int64_t>(value)) {
      attributes.emplace(name, *whole);
    } else if (const auto* number = std::get_if<double>(value)) {
      attributes.emplace(name, ir::real(*number));
    } else if (const auto* wholes = std::get_if<std::vector<int64_t>>(value)) {
      script::add_list(attributes, name, ir::make_shape(*wholes));
    } else if (const auto* numbers = std::get_if<std::vector<double>>(value)) {
      std::vector<ir::Expr> elements(numbers->size());
      std::ranges::transform(*numbers, elements.begin(), [](double element) { return ir::real(element); });
      script::add_list(attributes, name, elements);
    } else {
      fail(ErrorKind::unsupported, "its attribute `{}` is not a number or a list of numbers, as a formula needs", name);
    }
  }
  const std::vector<TensorId> results = build_formula(*this, formula, operands(), attributes);
  return {results.begin(), results.end()};
}

Values Context::dispatch() {
  if (const script::Formula* formula = find_formula(node())) return apply_formula(*formula);
  if (const Function* function = functions_.find(node())) {
    Attributes arguments = call_->attributes;
    for (const Attribute& fallback : function->defaults) arguments.emplace(fallback.name, &fallback.value);
    Opsets opsets = function->opsets;
    opsets.insert(call_->scope->opsets->begin(), call_->scope->opsets->end());
    Values given = inputs();
    given.resize(std::max(given.size(), function->body.inputs.size()));
    return run_in(function->body, given, {nullptr, &opsets, &arguments});
  }
  const Lowering* lowering = find_lowering(qualified_type(node()));
  if (lowering == nullptr) fail(ErrorKind::unsupported, "Weft has no such operator");
  check_inputs(*this, lowering->inputs);
  stretch_inputs();
  Values results = lowering->lower(*this);
  if (has(0) && std::tolower(lowering->inputs[0]) == 't') {
    for (Value& result : results) result.narrow = inputs()[0].narrow;
  }
  if (!call_->unread.empty()) {
    fail(ErrorKind::unsupported, "Weft does not know its attribute `{}`", call_->unread.begin()->first);
  }
  return results;
}

Values Context::lower_as(const std::string& type, Values arguments, int64_t opset) {
  Node other{.name = node().name, .type = type, .outputs = node().outputs};
  for (const Value& value : arguments) {
    other.inputs.push_back(value.kind == Value::Kind::tensor ? (*this)[value.tensor].name : "");
  }
  Call call{&other, call_->scope, call_->origin, opset, std::move(arguments), call_->attributes, call_->unread};
  Call* const own = std::exchange(call_, &call);
  const Lowering& lowering = *find_lowering(type);
  check_inputs(*this, lowering.inputs);
  Values results = lowering.lower(*this);
  call_ = own;
  own->unread = std::move(call.unread);
  return results;
}

Values Context::run(const Body& body, const Values& arguments) {
  return run_in(body, arguments, {call_->scope, call_->scope->opsets, call_->scope->arguments});
}

Values Context::run_in(const Body& body, const Values& arguments, Scope scope) {
  check(arguments.size() == body.inputs.size(), "its body takes {} inputs, and is given {}", body.inputs.size(),
        arguments.size());
  scope.prefix = call_->scope->prefix + node().name + "/";
  // Graphs passed to functions as attributes can nest more deeply than the file shows.
  scope.depth = call_->scope->depth + 1;
  if (scope.depth > max_nesting) {
    fail(ErrorKind::unsupported, "calls and subgraphs nest more than {} deep", max_nesting);
  }
  define_initializers(body, scope);
  for (size_t i = 0; i < arguments.size(); ++i) scope.values[body.inputs[i].name] = arguments[i];
  for (const Node& inner : body.nodes) lower(inner, call_->origin, scope);
  name_after_node();
  Values results;
  for (const Declaration& output : body.outputs) results.push_back(scope.find(output.name));
  return results;
}

TensorId Context::settle(TensorId tensor) {
  if (known_.dependence(tensor) != Dependence::shapes || (*this)[tensor].constant) return tensor;
  const Operand x = describe(tensor);
  if (ir::element_count(x.shape).as_integer().value_or(max_list_length) > max_settled_elements) return tensor;
  const auto elements = known_.elements(tensor);
  if (!elements) return tensor;
  const TensorId result = literal(x.type, x.shape, *elements);
  known_.mark_as_shape(result);
  return result;
}

void Context::define_outputs(Values results, TensorId first_new, Scope& scope) {
  std::set<TensorId> named;
  for (size_t i = 0; i < node().outputs.size(); ++i) {
    if (!wants(i)) continue;
    if (i >= results.size()) fail(ErrorKind::unsupported, "Weft does not compute its output {}", i);
    Value& result = results[i];
    if (result.kind == Value::Kind::tensor && result.tensor >= first_new) {
      if ((*this)[result.tensor].shape.size() > max_rank) {
        fail(ErrorKind::unsupported, "its result has more than {} dimensions", max_rank);
      }
      result.tensor = settle(result.tensor);
      if (named.insert(result.tensor).second) rename(result.tensor, scope.prefix + node().outputs[i]);
    }
    scope.values[node().outputs[i]] = std::move(result);
  }
}

}  // namespace weft::onnx
