#include <algorithm>
#include <utility>

#include "script/builtins.h"
#include "script/elaborator.h"

// The elaborator's expressions.

namespace weft::script {
namespace {

using Kind = Term::Kind;

constexpr size_t max_calls = 100;

}  // namespace

Value Elaborator::evaluate(const Term& term) {
  const Location* outer = std::exchange(here_, &term.location);
  step();
  Value value = evaluate_kind(term);
  --depth_;
  here_ = outer;
  return value;
}

Value Elaborator::evaluate_whole(const Term& term) {
  const Term* outer = std::exchange(whole_, &term);
  Value value = evaluate(term);
  whole_ = outer;
  return value;
}

Value Elaborator::evaluate_kind(const Term& term) {
  switch (term.kind) {
    case Kind::integer: return term.number.integer;
    case Kind::real: return term.number.real;
    case Kind::name: return read_name(term.text);
    case Kind::member: return member(evaluate(term.parts[0]), term.text);
    case Kind::list: return make_list(evaluate_all(term.parts));
    case Kind::element: return element(term);
    case Kind::unary: return apply_unary(term.op, evaluate(term.parts[0]));
    case Kind::binary: return binary(term);
    case Kind::reduction: return reduction(term);
    case Kind::choice:
      return choose(
          evaluate(term.parts[0]), [&] { return evaluate(term.parts[1]); }, [&] { return evaluate(term.parts[2]); });
    case Kind::address: {
      const auto [tensor, indices] = place(term.parts[0]);
      return emitter_.address(*tensor, indices);
    }
    case Kind::call: {
      const Values values = evaluate_all(term.parts);
      const auto arguments = std::span(values).subspan(1);
      const auto* closure = values[0].get<Closure>();
      if (closure == nullptr) return call_predefined(values[0], arguments, emitter_);
      Value result = call(*closure, arguments);
      if (stopped_ && &term != whole_) throw Stop();
      return result;
    }
    default: mistake("a text is not a value");
  }
}

// A later term may call a function that stores to what an earlier one loads. Left to right is the order that counts.
Elaborator::Values Elaborator::evaluate_all(std::span<const Term> terms) {
  Values values;
  values.reserve(terms.size());
  size_t settled = 0;
  for (const Term& term : terms) {
    const size_t position = emitter_.position();
    Value value = evaluate(term);
    for (; position != emitter_.position() && settled < values.size(); ++settled) {
      values[settled] = emitter_.bind_at(position, values[settled]);
    }
    values.push_back(std::move(value));
  }
  return values;
}

Value Elaborator::read_name(const std::string& name) {
  if (const Value* value = find(name)) {
    const auto* variable = value->get<Variable>();
    return variable != nullptr ? emitter_.load(*variable->tensor, {{int64_t{0}}}) : *value;
  }
  if (name != "thread") mistake("`{}` is not defined", name);
  if (!emitter_.launched()) mistake("`thread` is known only after `launch`");
  return emitter_.kernel().thread;
}

Value Elaborator::member(const Value& owner, const std::string& name) {
  if (const auto* mapping = owner.get<Mapping>()) {
    if (name == "workers") return (*mapping)->workers();
    if (name == "slots") return (*mapping)->slots();
    if (name != "shape") mistake("a task mapping has `workers`, `slots` and `shape`, but no `{}`", name);
    const std::vector<int64_t> shape = (*mapping)->shape();
    return make_list({shape.begin(), shape.end()});
  }
  const Record record = expect<Record>(owner, "what stands before `.`", "`device`, `op`, `block` or a task mapping");
  if (record == Record::device) {
    const Value number = device_number(problem_.target, name);
    // A formula holds for any device. Constants of its file that are meant for kernels may still mention one.
    return application_ ? ir::variable("device." + name, DType::index) : number;
  }
  if (record == Record::op) {
    if (const auto list = find_list(attributes_, name)) {
      Values elements(list->size());
      std::ranges::transform(*list, elements.begin(), from_expr);
      return make_list(std::move(elements));
    }
    const auto found = attributes_.find(name);
    if (found == attributes_.end()) mistake("{} has no attribute `{}`", definition_.form, name);
    return from_expr(found->second);
  }
  if (name != "x" && name != "y" && name != "z") mistake("`block` has `x`, `y` and `z`, but no `{}`", name);
  if (!emitter_.launched()) mistake("`block` is known only after `launch`");
  return emitter_.block_position()[name[0] - 'x'];
}

Value Elaborator::make_list(Values elements) {
  for (Value& value : elements) value = emitter_.bind("element", value);
  return &emitter_.lists().emplace_back(std::move(elements));
}

Value Elaborator::element(const Term& term) {
  const Values values = evaluate_all(term.parts);
  if (const auto* list = values[0].get<List>()) {
    if (values.size() != 2) mistake("a list takes one index");
    if ((*list)->empty()) mistake("this list is empty");
    const Value position = simplified(values[1]);
    if (position.get<ir::Expr>() != nullptr) {
      return pick(**list, to_index(emitter_.bind("position", position), "an index into this list"));
    }
    return (**list)[to_constant_in(values[1], {0, std::ssize(**list) - 1}, "an index into this list")];
  }
  const Tensor* tensor = expect<const Tensor*>(values[0], "what is indexed", "a tensor or a list");
  return emitter_.load(*tensor, std::span(values).subspan(1));
}

// It halves the list, so that a long one gives no deep expression. A position outside takes the nearest element.
Value Elaborator::pick(std::span<const Value> elements, const ir::Expr& position) {
  if (elements.size() == 1) return elements[0];
  const int64_t half = std::ssize(elements) / 2;
  return choose(
      from_expr(position < half), [&] { return pick(elements.first(half), position); },
      [&] { return pick(elements.subspan(half), position - half); });
}

std::pair<const Tensor*, Elaborator::Values> Elaborator::place(const Term& term) {
  if (term.kind == Kind::element) {
    Values values = evaluate_all(term.parts);
    const Tensor* tensor = expect<const Tensor*>(values[0], "what is indexed here", "a tensor");
    values.erase(values.begin());
    return {tensor, std::move(values)};
  }
  if (term.kind != Kind::name) mistake("expected a `var` or a tensor's element");
  const Value* value = find(term.text);
  if (value == nullptr) mistake("`{}` is not defined", term.text);
  if (value->get<Variable>() == nullptr) mistake("`{}` is not a `var`", term.text);
  return {value->get<Variable>()->tensor, {int64_t{0}}};
}

Value Elaborator::binary(const Term& term) {
  Value left = evaluate(term.parts[0]);
  if (term.op == ir::Op::logical_and || term.op == ir::Op::logical_or) {
    const bool decisive = term.op == ir::Op::logical_or;
    const auto decided = [&] { return Value(decisive); };
    const auto rest = [&] { return to_condition(evaluate(term.parts[1])); };
    return decisive ? choose(left, decided, rest) : choose(left, rest, decided);
  }
  const size_t position = emitter_.position();
  const Value right = evaluate(term.parts[1]);
  if (position != emitter_.position()) left = emitter_.bind_at(position, left);
  return term.swapped ? apply_binary(term.op, right, left) : apply_binary(term.op, left, right);
}

Value Elaborator::choose(const Value& condition, const std::function<Value()>& if_true,
                         const std::function<Value()>& if_false) {
  const Value decision = to_condition(condition);
  if (const auto* known = decision.get<bool>()) return *known ? if_true() : if_false();
  return emitter_.choose(*decision.get<ir::Expr>(), if_true, if_false);
}

Value Elaborator::call(const Closure& closure, std::span<const Value> arguments) {
  const std::vector<std::string>& names = closure.definition->names;
  if (arguments.size() != names.size() - 1) {
    mistake("`{}` takes {} arguments, but is given {}", names[0], names.size() - 1, arguments.size());
  }
  if (frames_.size() >= max_calls) {
    mistake("calls are nested more than {} deep; a recursion must end at compile time", max_calls);
  }
  const Binding* outer = std::exchange(scope_, closure.scope);
  for (size_t i = 0; i < arguments.size(); ++i) define(names[i + 1], emitter_.bind(names[i + 1], arguments[i]));
  frames_.push_back({here_, emitter_.run_time_depth()});
  execute(closure.definition->body.clauses());
  frames_.pop_back();
  scope_ = outer;
  return std::exchange(returned_, std::nullopt).value_or(Value());
}

std::string Elaborator::message(const Term& term) {
  std::string text;
  for (const Term& part : term.parts) text += part.kind == Kind::text ? part.text : to_text(evaluate(part));
  return text;
}

}  // namespace weft::script
