#include <algorithm>
#include <utility>

#include "ir/print.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "script/elaborator.h"

// The elaborator's part for an `operator`.

namespace weft::script {

using ir::Expr;

Application apply(const Formula& formula, const std::vector<Operand>& inputs,
                  const std::map<std::string, Expr>& attributes) {
  return Elaborator(formula, Problem{inputs, attributes, {}}).apply();
}

Problem sample_use(const Formula& formula, DType type, const std::vector<int64_t>& sizes) {
  return Elaborator(formula, Problem()).sample(type, sizes);
}

Elaborator::Elaborator(const Formula& formula, const Problem& use)
    : syntax_(*formula.syntax),
      definition_(*syntax_.definition),
      problem_(use),
      emitter_(use.target),
      application_(Application()),
      here_(&definition_.location) {
  emitter_.begin_formula();
}

Application Elaborator::apply() && {
  guarded([&] {
    define_globals();
    bind_attributes(problem_.attributes);
    bind_inputs();
    bind_outputs();
    running_ = true;
    try {
      execute(definition_.body.clauses());
    } catch (const Stop&) {
      fail(ErrorKind::unsupported, "{}", point_.rejection);
    }
    for (size_t i = 0; i < application_->outputs.size(); ++i) {
      if (application_->outputs[i].body.defined()) continue;
      mistake("nothing defines `{}`", definition_.parameters[problem_.operands.size() + i].name);
    }
  });
  application_->attributes = std::move(attributes_);
  return std::move(*application_);
}

Problem Elaborator::sample(DType type, const std::vector<int64_t>& sizes) && {
  Problem use;
  const auto value_for = [&](const Term& pattern, const Value& fresh) {
    if (pattern.kind == Term::Kind::name && find(pattern.text) == nullptr) define(pattern.text, fresh);
    return evaluate(pattern);
  };
  guarded([&] {
    define_globals();
    for (const AttributeSyntax& attribute : definition_.attributes) {
      const Declaration declared = declare(attribute);
      if (declared.otherwise) continue;
      if (!declared.list) {
        use.attributes[attribute.name] = 2;
        continue;
      }
      std::vector<Expr> elements(to_constant_in(value_for(*declared.length, int64_t{3}), {0, 1 << 16}, "a length"));
      for (int64_t i = 0; i < std::ssize(elements); ++i) elements[i] = i + 1;
      add_list(use.attributes, attribute.name, elements);
    }
    bind_attributes(use.attributes);
    size_t next = 0;
    for (const ParameterSyntax& parameter : definition_.parameters) {
      if (parameter.output) break;
      Operand& input =
          use.operands.emplace_back(Operand{expect<DType>(value_for(parameter.type, type), "a type", "a type")});
      if (input.type == DType::index) mistake("no tensor holds `index`: use `i64`");
      for (const Term& extent : parameter.extents) {
        const Binding* before = scope_;
        input.shape.emplace_back(
            to_constant_in(value_for(extent, sizes[next % sizes.size()]), {0, 1 << 16}, "an extent"));
        if (scope_ != before) ++next;
      }
    }
  });
  return use;
}

Elaborator::Declaration Elaborator::declare(const AttributeSyntax& attribute) {
  const Term& term = attribute.value;
  const bool sized =
      term.kind == Term::Kind::element && term.parts.size() == 2 && evaluate(term.parts[0]).get<DType>() != nullptr;
  const Value value = evaluate(sized ? term.parts[0] : term);
  const auto* list = value.get<List>();
  Declaration declared{.list = sized || list != nullptr, .length = sized ? &term.parts[1] : nullptr};
  if (const auto* type = value.get<DType>()) {
    declared.type = *type;
  } else {
    const Values defaults = list != nullptr ? **list : Values{value};
    for (const Value& element : defaults) {
      if (declared.type == DType::index) declared.type = scalar_type(element, "an attribute's default");
    }
    declared.otherwise.emplace();
    for (const Value& element : defaults) {
      declared.otherwise->push_back(to_expr(element, declared.type, "an attribute's default"));
    }
  }
  if (declared.type != DType::f32 && declared.type != DType::index && declared.type != DType::boolean) {
    mistake("the attribute `{}` must be `f32`, `index` or `bool`", attribute.name);
  }
  return declared;
}

void Elaborator::bind_attributes(const Attributes& given) {
  for (const auto& [key, value] : given) {
    if (std::ranges::count(definition_.attributes, attribute_of(key), &AttributeSyntax::name) > 0) continue;
    fail(ErrorKind::unsupported, "its formula has no attribute `{}`", attribute_of(key));
  }
  for (const AttributeSyntax& attribute : definition_.attributes) {
    const std::string& name = attribute.name;
    const Declaration declared = declare(attribute);
    std::optional<std::vector<Expr>> values = find_list(given, name);
    if (declared.list ? given.contains(name) : values.has_value()) {
      fail(ErrorKind::unsupported, "its formula takes {} for the attribute `{}`",
           declared.list ? "a list" : "one number", name);
    }
    if (given.contains(name)) values = std::vector{given.at(name)};
    if (!values) values = declared.otherwise;
    if (!values) fail(ErrorKind::unsupported, "its formula needs the attribute `{}`", name);
    for (Expr& value : *values) {
      if (is_float(value->type) && !is_float(declared.type)) {
        fail(ErrorKind::unsupported, "its attribute `{}` is a float, and its formula takes {}", name,
             name_of(declared.type));
      }
      value = ir::cast(declared.type, value);
    }
    declared.list ? add_list(attributes_, name, *values) : void(attributes_[name] = values->front());
    if (declared.length != nullptr) {
      match(*declared.length, int64_t{std::ssize(*values)}, fmt::format("the length of `{}`", name));
    }
    if (!mismatch_.empty()) fail(ErrorKind::unsupported, "for its formula, {}", mismatch_);
  }
}

void Elaborator::bind_inputs() {
  const auto count = std::ranges::count(definition_.parameters, false, &ParameterSyntax::output);
  if (count != std::ssize(problem_.operands)) {
    fail(ErrorKind::unsupported, "it has {} inputs, and its formula takes {}", problem_.operands.size(), count);
  }
  for (const Operand& input : problem_.operands) {
    const ParameterSyntax& parameter = definition_.parameters[operands_.size()];
    ir::Shape shape = input.shape;
    if (parameter.flattens && shape.size() + 1 >= parameter.extents.size()) {
      const auto rest = shape.end() - (std::ssize(parameter.extents) - 1);
      const ir::Shape leading(shape.begin(), rest);
      const ir::Shape& first = leading_.emplace(parameter.extents[0].text, leading).first->second;
      if (!ir::provably_equal(first, leading)) {
        mismatch_ =
            fmt::format("`{}` begins with {}, not {}", parameter.name, ir::to_string(leading), ir::to_string(first));
      }
      shape.insert(shape.erase(shape.begin(), rest), ir::element_count(leading));
    }
    match(parameter, input.type, shape);
    if (!mismatch_.empty()) fail(ErrorKind::unsupported, "for its formula, {}", mismatch_);
    // Values are never rounded on their way through a definition.
    operands_.push_back(emitter_.add_operand({parameter.name}, {arithmetic_type(input.type), shape}));
    define(parameter.name, operands_.back());
    application_->input_shapes.push_back(std::move(shape));
  }
}

void Elaborator::bind_outputs() {
  for (const ParameterSyntax& parameter : std::span(definition_.parameters).subspan(operands_.size())) {
    Application::Output& output = application_->outputs.emplace_back();
    output.type = expect<DType>(evaluate(parameter.type), "an output's type", "a type");
    if (output.type == DType::index) mistake("no tensor holds `index`: use `i64`");
    for (const Term& extent : parameter.extents) output.shape.push_back(to_extent(evaluate(extent)));
    output.full_shape = output.shape;
    if (parameter.flattens) {
      const auto leading = leading_.find(parameter.extents[0].text);
      if (leading == leading_.end()) mistake("no input begins with `...{}`", parameter.extents[0].text);
      ir::Shape& full = output.full_shape;
      full.insert(full.erase(full.begin()), leading->second.begin(), leading->second.end());
    }
    operands_.push_back(emitter_.add_operand({parameter.name, true}, {output.type, output.shape}));
    define(parameter.name, operands_.back());
  }
}

void Elaborator::define_output(const Clause& clause) {
  const Term& target = clause.terms[0];
  const auto is_name = [](const Term& term) { return term.kind == Term::Kind::name; };
  if (clause.op != ir::Op::constant || target.kind != Term::Kind::element ||
      !std::ranges::all_of(target.parts, is_name)) {
    mistake("a formula defines an output as `y[i, j] = ...`, with a name for each coordinate");
  }
  const Tensor* tensor = expect<const Tensor*>(evaluate(target.parts[0]), "what is defined", "an output");
  const std::string& name = tensor->buffer->name;
  if (tensor->role != Tensor::Role::output) mistake("`{}` can only be read", name);
  if (emitter_.run_time_depth() > 0 || defining_) mistake("`{}` cannot be defined inside an expression", name);
  const auto number_of = [&](const ir::Buffer& buffer) {
    return std::ranges::find(operands_, buffer, &Tensor::buffer) - operands_.begin();
  };
  Application::Output& output = application_->outputs[number_of(tensor->buffer) - problem_.operands.size()];
  if (output.body.defined()) mistake("`{}` is defined twice", name);
  const ir::Indices axes = ir::axes_of(output.shape);
  if (axes.size() + 1 != target.parts.size()) {
    mistake("`{}` has {} dimensions, but is given {} coordinates", name, axes.size(), target.parts.size() - 1);
  }

  const Binding* outer = scope_;
  for (size_t d = 0; d < axes.size(); ++d) {
    const std::string& coordinate = target.parts[d + 1].text;
    if (std::ranges::count(target.parts, coordinate, &Term::text) > 1) mistake("`{}` is named twice", coordinate);
    define(coordinate, axes[d]);
  }
  defining_ = true;
  const Expr body = to_expr(evaluate(clause.terms[1]), arithmetic_type(output.type), "the element");
  defining_ = false;
  scope_ = outer;
  emitter_.check_definition(name, body);
  output.body = ir::rewrite(body, [&](const Expr& node) {
    return node->op == ir::Op::load ? ir::operand(number_of(node->buffer), node->type, node->args) : node;
  });
}

Value Elaborator::reduction(const Term& term) {
  if (!application_ && !emitter_.is_in_pack())
    mistake("only a formula has reductions, or a pack; a kernel writes its own loops");
  const Expr counter = ir::range_variable(term.text, to_extent(evaluate(term.parts[0])));
  const Binding* outer = scope_;
  define(term.text, counter);
  const Value value = evaluate(term.parts[1]);
  scope_ = outer;
  const DType type = arithmetic_type(scalar_type(value, "what is reduced"));
  if (type == DType::boolean) mistake("booleans cannot be reduced: convert them, as in `i32(c)`");
  // The range of an index is reasoned about, and a reduction's is not known.
  const DType wide = type == DType::index ? DType::i64 : type;
  return ir::cast(type, ir::reduce(term.op, counter, ir::cast(wide, to_expr(value, type, "what is reduced"))));
}

}  // namespace weft::script
