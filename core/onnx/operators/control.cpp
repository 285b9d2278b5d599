// Control flow leaves no trace in the graph: a branch is chosen, or both are computed; a loop is written out.

#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

Operand tensor_in(Context& c, const Value& value) {
  Context::check(value.kind == Value::Kind::tensor, "a value that must be a tensor is not");
  return c.describe(value.tensor);
}

TensorId as_condition(Context& c, const Value& value) {
  const Operand condition = tensor_in(c, value);
  Context::check(condition.type == DType::boolean, "its condition is {}", name_of(condition.type));
  return as_scalar(c, condition);
}

/// The value of a condition on which a shape depends.
bool decide(Context& c, TensorId condition) { return c.reals_of(condition)[0] != 0; }

bool interchangeable(Context& c, const Value& left, const Value& right) {
  const auto same = [&](TensorId a, TensorId b) {
    return c[a].type == c[b].type && ir::provably_equal(c[a].shape, c[b].shape);
  };
  return left.kind == right.kind && std::ranges::equal(left.items, right.items, same) &&
         (left.kind != Value::Kind::tensor || same(left.tensor, right.tensor));
}

/// Chooses when the model runs, if the two sides have the same shapes.
std::optional<Values> choose(Context& c, TensorId condition, Values if_true, const Values& if_false) {
  const auto same = [&](const Value& left, const Value& right) { return interchangeable(c, left, right); };
  if (!std::ranges::equal(if_true, if_false, same)) return std::nullopt;
  const auto merge = [&](TensorId& chosen, TensorId other) {
    if (chosen != other) chosen = where(c, condition, chosen, other);
  };
  for (size_t i = 0; i < if_true.size(); ++i) {
    merge(if_true[i].tensor, if_false[i].tensor);
    for (size_t j = 0; j < if_true[i].items.size(); ++j) merge(if_true[i].items[j], if_false[i].items[j]);
  }
  return if_true;
}

/// One side of an If. That it does not suit these shapes is no fault of the model's, so long as it is not taken.
struct Side {
  Side(Context& c, const Body& body) {
    std::swap(requirements, c.graph().requirements);
    try {
      results = c.run(body, {});
    } catch (const Error& error) {
      fault = error;
    }
    std::swap(requirements, c.graph().requirements);
    if (fault && fault->kind() != ErrorKind::invalid) throw Error(*fault);
  }

  Values take(Context& c) const {
    if (fault) throw Error(*fault);
    for (const graph::Requirement& requirement : requirements) c.require(requirement.condition, requirement.message);
    return results;
  }

  Values results;
  std::vector<graph::Requirement> requirements;
  std::optional<Error> fault;
};

Values branch(Context& c) {
  const TensorId condition = as_condition(c, c.inputs()[0]);
  const Body& if_true = c.subgraph("then_branch");
  const Body& if_false = c.subgraph("else_branch");
  if (c.constant_scalar(condition)) return c.run(decide(c, condition) ? if_true : if_false, {});
  const Side first(c, if_true);
  const Side second(c, if_false);
  if (first.fault || second.fault) {
    try {
      return (decide(c, condition) ? first : second).take(c);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::unsupported) throw;
      return (first.fault ? first : second).take(c);
    }
  }
  const auto chosen = choose(c, condition, first.results, second.results);
  if (!chosen) return (decide(c, condition) ? first : second).take(c);
  first.take(c);
  second.take(c);
  return *chosen;
}

/// The values that a loop's body carries from step to step, and those that it gathers.
class LoopState {
 public:
  LoopState(Context& c, Values carried, size_t results) : c_(c), carried_(std::move(carried)) {
    Context::check(results >= carried_.size(), "its body returns fewer values than it carries");
    gathered_.resize(results - carried_.size());
  }

  const Values& carried() const { return carried_; }
  std::vector<std::vector<TensorId>>& gathered() { return gathered_; }

  /// Takes the body's results, and returns the carried ones.
  Values gather(Values results) {
    for (size_t i = 0; i < gathered_.size(); ++i) gathered_[i].push_back(tensor_in(c_, results[carried_.size() + i]));
    results.resize(carried_.size());
    return results;
  }

  void advance(const Unrolling& unrolling, int64_t step, Values next) {
    for (size_t i = 0; i < next.size(); ++i) {
      if (next[i].kind == Value::Kind::tensor && carried_[i].kind == Value::Kind::tensor) {
        next[i] = unrolling.advance(step, carried_[i].tensor, next[i].tensor);
      } else if (!unrolling.always_runs(step)) {
        fail(ErrorKind::unsupported, "it carries a sequence: fix the number of steps");
      }
    }
    carried_ = std::move(next);
  }

 private:
  Context& c_;
  Values carried_;
  std::vector<std::vector<TensorId>> gathered_;
};

class Loop {
 public:
  explicit Loop(Context& c)
      : c_(c),
        body_(c.subgraph("body")),
        state_(c, {c.inputs().begin() + std::min<ptrdiff_t>(2, std::ssize(c.inputs())), c.inputs().end()},
               std::max<size_t>(body_.outputs.size(), 1) - 1),
        running_(c.has(1) ? as_condition(c, c.inputs()[1]) : scalar(c, DType::boolean, 1)) {
    Context::check(!body_.outputs.empty() && (c.has(0) || c.has(1)), "nothing ends it");
  }

  Values lower() {
    const Expr trips = c_.has(0) ? ir::maximum(c_.extents_of(as_scalar(c_, c_.operand(0)))[0], 0) : Expr(INT64_MAX);
    // Exporters give a while loop the largest count.
    if (trips.as_integer() > max_unrolled_nodes && c_.has(1)) return lower_while();
    const Unrolling unrolling(c_, trips, std::ssize(body_.nodes));
    int64_t step = 0;
    for (; step < trips->bounds.max && may_run(); ++step) take_step(unrolling, step, unrolling.position(step));
    return finish(ir::minimum(trips, step), step);
  }

 private:
  Values lower_while() {
    int64_t step = 0;
    for (; decide(c_, running_); ++step) {
      running_ = scalar(c_, DType::boolean, 1);
      take_step(Unrolling(c_, 1, std::ssize(body_.nodes)), 0, step);
    }
    return finish(step, step);
  }

  /// The length of what is gathered depends on the condition, so then it must be known.
  bool may_run() {
    if (state_.gathered().empty() && !c_.constant_scalar(running_)) return true;
    const bool runs = decide(c_, running_);
    running_ = scalar(c_, DType::boolean, runs ? 1 : 0);
    return runs;
  }

  /// The body's condition, and its carried values.
  std::pair<TensorId, Values> run_body(const Expr& position) {
    Values arguments = {c_.literal(DType::i64, {}, {position}), running_};
    arguments.insert(arguments.end(), state_.carried().begin(), state_.carried().end());
    const Values results = c_.run(body_, arguments);
    return {as_condition(c_, results[0]), state_.gather({results.begin() + 1, results.end()})};
  }

  void take_step(const Unrolling& unrolling, int64_t step, const Expr& position) {
    auto [again, next] = run_body(position);
    if (!c_.constant_scalar(running_)) {
      const std::optional<Values> chosen = choose(c_, running_, next, state_.carried());
      if (!chosen && !decide(c_, running_)) return;
      next = chosen.value_or(next);
      again = c_.binary(Op::logical_and, running_, again);
    }
    state_.advance(unrolling, step, std::move(next));
    if (c_.has(1)) running_ = again;
  }

  Values finish(const Expr& length, int64_t steps) {
    // Even an empty result has the shape of a step's.
    if (steps == 0 && !state_.gathered().empty()) run_body(0);
    Values results = state_.carried();
    for (std::vector<TensorId>& parts : state_.gathered())
      results.emplace_back(c_.slice(stack(c_, parts, 0), 0, 0, length));
    return results;
  }

  Context& c_;
  const Body& body_;
  LoopState state_;
  TensorId running_;
};

Values loop(Context& c) { return Loop(c).lower(); }

std::vector<int64_t> for_each_scanned(Context& c, std::string_view name, size_t count) {
  std::vector<int64_t> values = c.integers(name, std::vector<int64_t>(count, 0));
  Context::check(values.size() == count, "its `{}` has {} values, and needs {}", name, values.size(), count);
  return values;
}

Values scan_tensors(Context& c, const std::vector<TensorId>& inputs) {
  const Body& body = c.subgraph("body");
  const int64_t count = c.integer("num_scan_inputs");
  Context::check(count > 0 && count <= std::ssize(inputs), "it scans {} of {} inputs", count, inputs.size());
  const std::vector<TensorId> scanned(inputs.end() - count, inputs.end());
  LoopState state(c, {inputs.begin(), inputs.end() - count}, body.outputs.size());
  const auto backwards = for_each_scanned(c, c.opset() < 9 ? "directions" : "scan_input_directions", scanned.size());
  std::vector<size_t> axes;
  for (const int64_t axis : for_each_scanned(c, "scan_input_axes", scanned.size())) {
    axes.push_back(Context::axis(axis, c[scanned[axes.size()]].shape.size()));
  }
  const Expr length = c[scanned[0]].shape[axes[0]];
  for (size_t i = 0; i < scanned.size(); ++i) c.require_shape(scanned[i], with(c[scanned[i]].shape, axes[i], length));

  const Unrolling unrolling(c, length, std::ssize(body.nodes));
  for (int64_t step = 0; step < unrolling.steps(); ++step) {
    Values arguments = state.carried();
    for (size_t i = 0; i < scanned.size(); ++i) {
      arguments.emplace_back(unrolling.read(scanned[i], axes[i], step, backwards[i] != 0));
    }
    state.advance(unrolling, step, state.gather(c.run(body, arguments)));
  }

  const auto output_axes = for_each_scanned(c, "scan_output_axes", state.gathered().size());
  const auto prepended = for_each_scanned(c, "scan_output_directions", state.gathered().size());
  Values results = state.carried();
  for (size_t i = 0; i < output_axes.size(); ++i) {
    const std::vector<TensorId>& parts = state.gathered()[i];
    const size_t axis = Context::axis(output_axes[i], c[parts[0]].shape.size() + 1);
    results.emplace_back(unrolling.collect(parts, axis, prepended[i] != 0));
  }
  return results;
}

Values scan(Context& c) {
  if (c.opset() >= 9) return scan_tensors(c, c.operands());
  // At opset 8, everything has a batch dimension that the body does not see.
  if (c.has(0)) fail(ErrorKind::unsupported, "Weft does not take its `sequence_lens`");
  const Expr batch = c.operand(1, 1, max_rank).shape[0];
  const Unrolling unrolling(c, batch, 1);
  std::vector<std::vector<TensorId>> gathered;
  for (int64_t item = 0; item < unrolling.steps(); ++item) {
    std::vector<TensorId> inputs;
    for (size_t i = 1; i < c.inputs().size(); ++i) {
      const Operand input = c.operand(i, 1, max_rank);
      c.require_shape(input, with(input.shape, 0, batch));
      inputs.push_back(unrolling.read(input, 0, item));
    }
    const Values results = scan_tensors(c, inputs);
    gathered.resize(results.size());
    for (size_t i = 0; i < results.size(); ++i) gathered[i].push_back(tensor_in(c, results[i]));
  }
  Values results;
  for (const std::vector<TensorId>& parts : gathered) results.emplace_back(unrolling.collect(parts, 0));
  return results;
}

}  // namespace

Family control_operators() {
  return {
      "Control flow",
      {
          {"If", "b", branch,
           "With a condition that is known only at run time, both branches are computed. If their results differ in "
           "shape, the condition determines a shape."},
          {"Loop", "|ibv+", loop,
           "Written out. The trip count determines a shape; so does the condition, unless there is a trip count and "
           "every result is carried, with one shape."},
          {"Scan", "|t+", scan, "Written out. No `sequence_lens` at opset 8."},
      }};
}

}  // namespace weft::onnx
