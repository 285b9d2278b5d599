#include <algorithm>
#include <cmath>
#include <utility>

#include "script/elaborator.h"

// The elaborator's statements.

namespace weft::script {

using Kind = Clause::Kind;

void Elaborator::execute(const std::vector<Clause>& block) {
  const Binding* outer = scope_;
  for (const Clause& clause : block) {
    surveying_ ? execute_once(clause) : execute(clause);
    if (is_leaving()) break;
  }
  scope_ = outer;
}

void Elaborator::execute(const Clause& clause) {
  const Location* outer = std::exchange(here_, &clause.location);
  ir::SourceLine outer_source = std::exchange(emitter_.source, {clause.location.file, clause.location.line});
  step();
  execute_kind(clause);
  --depth_;
  emitter_.source = std::move(outer_source);
  here_ = outer;
}

void Elaborator::execute_kind(const Clause& clause) {
  switch (clause.kind) {
    case Kind::let: return let(clause);
    case Kind::var: return var(clause);
    case Kind::assign: return application_ ? define_output(clause) : assign(clause);
    case Kind::function: return function(clause);
    case Kind::give_back: return give_back(clause);
    case Kind::branch: return branch(clause);
    case Kind::loop: return loop(clause);
    case Kind::tasks: return tasks(clause);
    case Kind::registers:
    case Kind::shared:
    case Kind::global:
    case Kind::pack: return tensor(clause);
    case Kind::tune: return tune(clause);
    case Kind::require: return require(clause);
    case Kind::cost: return cost(clause);
    case Kind::launch: return launch(clause);
    case Kind::perform: evaluate_whole(clause.terms[0]);
  }
}

void Elaborator::let(const Clause& clause) {
  const Value value = evaluate_whole(clause.terms[0]);
  if (stopped_) return;
  if (value.get<std::monostate>() != nullptr) mistake("this function returns nothing");
  if (clause.names.size() == 1) return define(clause.names[0], emitter_.bind(clause.names[0], value));
  const Values& elements = *expect<List>(value, "what several names are given", "a list");
  if (elements.size() != clause.names.size()) {
    mistake("{} names are given a list of {}", clause.names.size(), elements.size());
  }
  for (size_t i = 0; i < elements.size(); ++i) define(clause.names[i], elements[i]);
}

void Elaborator::var(const Clause& clause) {
  const Values values = evaluate_all(clause.terms);
  const DType type = values.size() > 1 ? expect<DType>(values[1], "a variable's type", "a type")
                                       : scalar_type(values[0], "a variable's value");
  const Tensor* tensor = emitter_.add_registers(clause.names[0], type, {{int64_t{1}}});
  emitter_.store(*tensor, {{int64_t{0}}}, values[0]);
  define(clause.names[0], Variable{tensor});
}

void Elaborator::assign(const Clause& clause) {
  auto [tensor, indices] = place(clause.terms[0]);
  const size_t position = emitter_.position();
  Value value = evaluate(clause.terms[1]);
  for (Value& index : indices) index = emitter_.bind_at(position, index);
  if (clause.op != ir::Op::constant) value = apply_binary(clause.op, emitter_.load(*tensor, indices), value);
  emitter_.store(*tensor, indices, value);
}

void Elaborator::function(const Clause& clause) {
  define(clause.names[0], {});
  bindings_.back().value = Closure{&clause, scope_};
}

void Elaborator::give_back(const Clause& clause) {
  if (emitter_.run_time_depth() != (frames_.empty() ? 0 : frames_.back().run_time_depth)) {
    mistake("`return` may stand only under conditions and loops of compile time");
  }
  returned_ = clause.terms.empty() ? Value() : evaluate_whole(clause.terms[0]);
}

void Elaborator::branch(const Clause& clause) {
  const Value condition = to_condition(evaluate(clause.terms[0]));
  if (const auto* known = condition.get<bool>()) return execute(*known ? clause.body.clauses() : clause.otherwise);
  emitter_.branch(
      *condition.get<ir::Expr>(), [&] { execute(clause.body.clauses()); }, [&] { execute(clause.otherwise); });
}

void Elaborator::loop(const Clause& clause) {
  if (clause.names.size() != 1) mistake("several coordinates need a task mapping and `on` a worker");
  const auto run_with = [&](const Value& value) {
    const Binding* outer = scope_;
    define(clause.names[0], value);
    execute(clause.body.clauses());
    scope_ = outer;
  };
  const Value domain = evaluate(clause.terms[0]);
  if (const auto* list = domain.get<List>()) {
    for (size_t i = 0; i < (*list)->size() && !is_leaving(); ++i) run_with((**list)[i]);
    return;
  }
  if (domain.get<Mapping>() != nullptr) mistake("a loop over a task mapping needs `on` and a worker");
  const auto& range = expect<Range>(domain, "what `for` runs over", "a range or a list");
  const int64_t count = range.extent->bounds.max;
  if (!range.kind) {
    for (int64_t i = 0; i < count && !is_leaving(); ++i) run_with(i);
  } else if (count > 0) {
    const ir::Expr variable = ir::range_variable(clause.names[0], range.extent);
    emitter_.loop(variable, *range.kind, [&] { run_with(from_expr(variable)); });
  }
}

void Elaborator::tasks(const Clause& clause) {
  const Values values = evaluate_all(clause.terms);
  const ir::TaskMapping& mapping = *expect<Mapping>(values[0], "what stands before `on`", "a task mapping");
  if (mapping.rank() != clause.names.size() - 1) {
    mistake("this mapping's tasks have {} coordinates, but {} are named", mapping.rank(), clause.names.size() - 1);
  }
  if (!emitter_.launched()) mistake("a loop over tasks cannot stand before `launch`");
  const ir::Expr worker = to_index(emitter_.bind("worker", values[1]), "the worker");
  emitter_.tasks(mapping, worker, [&](const ir::Indices& task, const ir::Expr& slot) {
    const Binding* outer = scope_;
    for (size_t d = 0; d < task.size(); ++d) define(clause.names[d], from_expr(task[d]));
    define(clause.names.back(), from_expr(slot));
    execute(clause.body.clauses());
    scope_ = outer;
  });
}

void Elaborator::tensor(const Clause& clause) {
  const std::string& name = clause.names[0];
  const DType type = expect<DType>(evaluate(clause.terms[0]), "a tensor's type", "a type");
  const Values extents = evaluate_all(clause.terms[1].parts);
  if (clause.kind == Kind::registers) return define(name, emitter_.add_registers(name, type, extents));
  if (clause.kind == Kind::global) return define(name, emitter_.add_global(name, type, extents));
  if (clause.kind == Kind::shared) {
    const Value alignment = clause.terms.size() > 2 ? evaluate(clause.terms[2]) : Value();
    return define(name, emitter_.add_shared(name, type, extents, alignment));
  }
  const Binding* outer = scope_;
  const Tensor* pack = emitter_.add_pack(name, type, extents, [&](const ir::Indices& coordinates) {
    for (size_t d = 0; d < coordinates.size(); ++d) define(clause.names[d + 1], from_expr(coordinates[d]));
    return evaluate(clause.terms[2]);
  });
  scope_ = outer;
  define(name, pack);
}

void Elaborator::require_header(std::string_view keyword) const {
  if (chooser_ == nullptr) mistake("`{}` may stand only in a kernel", keyword);
  if (emitter_.launched()) mistake("`{}` cannot follow `launch`", keyword);
  if (emitter_.run_time_depth() > 0) mistake("`{}` cannot stand under a run-time condition", keyword);
}

void Elaborator::tune(const Clause& clause) {
  require_header("tune");
  const std::string& name = clause.names[0];
  if (std::ranges::count(point_.choices, name, &Choices::value_type::first) > 0) mistake("`{}` is tuned twice", name);
  const Values& values = *expect<List>(evaluate(clause.terms[0]), "the options", "a list");
  if (values.empty()) return stop(fmt::format("there is no option for `{}`", name));

  // Options that are computed may come out equal, and would then be measured twice.
  std::vector<int64_t> options;
  for (const Value& value : values) {
    const auto* truth = value.get<bool>();
    const int64_t option = truth != nullptr ? static_cast<int64_t>(*truth) : to_constant(value, "an option");
    if (std::ranges::count(options, option) == 0) options.push_back(option);
  }
  const int64_t chosen = options[(*chooser_)(name, options)];
  point_.choices.emplace_back(name, chosen);
  define(name, values[0].get<bool>() != nullptr ? Value(chosen != 0) : Value(chosen));
}

// A condition on symbolic extents must hold for all their values.
void Elaborator::require(const Clause& clause) {
  if (!emitter_.launched() && emitter_.run_time_depth() > 0)
    mistake("`require` cannot stand under a run-time condition");
  if (!running_) mistake("`require` may stand only in a kernel or an operator");
  const Value condition = to_condition(evaluate(clause.terms[0]));
  if (const auto* holds = condition.get<bool>(); holds != nullptr && *holds) return;
  const std::string reason = message(clause.terms[1]);
  stop(reason.empty() ? fmt::format("line {} requires otherwise", clause.location.line) : reason);
}

void Elaborator::cost(const Clause& clause) {
  require_header("cost");
  const Value estimate = convert(simplified(evaluate(clause.terms[0])), DType::f32);
  point_.cost = expect<double>(estimate, "a cost", "known at compile time (use `typical`)");
  if (std::isnan(point_.cost)) mistake("this cost is not a number");
}

void Elaborator::launch(const Clause& clause) {
  require_header("launch");
  Emitter::Launch settings;
  for (size_t i = 0; i < clause.names.size(); ++i) {
    const std::string& setting = clause.names[i];
    const Values values = evaluate_all(clause.terms[i].parts);
    if (setting == "grid") {
      for (size_t d = 0; d < values.size(); ++d) settings.grid[d] = to_index(values[d], "a grid's extent");
    } else if (setting == "block") {
      settings.threads = to_constant_in(values[0], {1, ir::Interval().max}, "the number of threads");
    } else if (setting == "cluster") {
      settings.cluster = to_constant_in(values[0], {1, ir::Interval().max}, "a cluster's size");
    } else {
      settings.min_blocks = to_constant_in(values[0], {0, 32}, "`min_blocks`");
    }
  }
  require_header("launch");  // Its own arguments may have launched.
  std::string objection = emitter_.objection_to(settings);
  if (surveying_ || !objection.empty()) return stop(std::move(objection));
  emitter_.launch(settings);
}

}  // namespace weft::script
