// If, Loop and Scan. They become the graph's own control flow, unless the import can decide or unroll them.

#include "onnx/control_flow.h"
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

/// Whether constants and the inputs' data give a condition one value for the whole run.
bool has_value(Context& c, TensorId condition) {
  const auto elements = c.known().is_known(condition) ? c.known().elements(condition) : std::nullopt;
  return elements && elements->front().as_integer().has_value();
}

/// The value of a condition that the import must know.
bool decide(Context& c, TensorId condition) { return c.reals_of(condition)[0] != 0; }

/// Returns the error of `kind` that `action` throws, if any, and then undoes all that it has built.
std::optional<Error> attempt(Context& c, ErrorKind kind, const std::function<void()>& action) {
  const Context::Checkpoint start = c.checkpoint();
  try {
    action();
    return std::nullopt;
  } catch (const Error& error) {
    if (error.kind() != kind) throw;
    c.roll_back(start);
    return error;
  }
}

/// Each tensor that the values hold, in order.
std::vector<TensorId*> tensors_in(Values& values) {
  std::vector<TensorId*> tensors;
  for (Value& value : values) {
    if (value.tensor >= 0) tensors.push_back(&value.tensor);
    for (TensorId& item : value.items) tensors.push_back(&item);
  }
  return tensors;
}

/// Nothing if the sides' results differ in more than their extents.
std::optional<Values> choose(Context& c, const Expr& condition, const std::array<const Body*, 2>& bodies,
                             size_t& building) {
  std::array<Values, 2> results;
  const auto side = [&](size_t number) {
    return [&, number] {
      building = number;
      results[number] = c.run(*bodies[number], {});
      Tensors tensors;
      for (const TensorId* tensor : tensors_in(results[number])) tensors.push_back(*tensor);
      return tensors;
    };
  };
  const Context::Checkpoint start = c.checkpoint();
  const std::optional<Tensors> chosen = build_branch(c, condition, side(0), side(1));
  const auto alike = [](const Value& left, const Value& right) {
    return left.kind == right.kind && left.items.size() == right.items.size() && left.narrow == right.narrow &&
           std::min(left.tensor, 0) == std::min(right.tensor, 0);
  };
  if (!chosen || !std::ranges::equal(results[0], results[1], alike)) {
    c.roll_back(start);
    return std::nullopt;
  }
  const std::vector<TensorId*> places = tensors_in(results[0]);
  for (size_t i = 0; i < places.size(); ++i) *places[i] = (*chosen)[i];
  return results[0];
}

Values branch(Context& c) {
  const TensorId flag = as_condition(c, c.inputs()[0]);
  const std::array bodies = {&c.subgraph("then_branch"), &c.subgraph("else_branch")};
  const Context::Checkpoint start = c.checkpoint();
  const Expr condition = c.condition_of(flag);
  if (const auto known = condition.as_integer()) return c.run(*bodies[*known != 0 ? 0 : 1], {});

  std::optional<Values> results;
  size_t building = 0;
  // That a side does not suit these shapes is no fault of the model's, so long as it is not taken.
  const auto fault = attempt(c, ErrorKind::invalid, [&] { results = choose(c, condition, bodies, building); });
  if (fault) {
    c.require(building == 0 ? !condition : condition,
              fmt::format("the branch that it takes does not suit these shapes: {}", fault->what()));
    return c.run(*bodies[1 - building], {});
  }
  // A condition that determines a shape is fixed if there is data for it, like any other such input.
  const auto has_new_extent = [&](const TensorId* result) {
    return !std::ranges::all_of(c[*result].shape,
                                [&](const Expr& extent) { return is_from_outside(c, extent, start); });
  };
  if (results && !(std::ranges::any_of(tensors_in(*results), has_new_extent) && has_value(c, flag))) return *results;
  c.roll_back(start);
  return c.run(*bodies[decide(c, flag) ? 0 : 1], {});
}

class Loop {
 public:
  explicit Loop(Context& c)
      : c_(c),
        body_(c.subgraph("body")),
        initial_(c.inputs().begin() + std::min<ptrdiff_t>(2, std::ssize(c.inputs())), c.inputs().end()) {
    Context::check(!body_.outputs.empty() && (c.has(0) || c.has(1)), "nothing ends it");
    Context::check(body_.outputs.size() > initial_.size(), "its body returns fewer values than it carries");
  }

  /// A loop with a fixed number of steps can go either way, and what one way lacks the other may have.
  Values lower() {
    const Expr trips = count_trips();
    const int64_t steps = trips.as_integer().value_or(0);
    const auto is_tensor = [](const Value& value) { return value.kind == Value::Kind::tensor; };
    const bool is_short = steps <= max_short_loop_nodes / std::max<int64_t>(std::ssize(body_.nodes), 1);
    const bool unroll_first = is_short || (steps <= max_list_length && !std::ranges::all_of(initial_, is_tensor));
    if (steps == 0) return looped(trips);
    Values results;
    const auto build = [&](bool unroll) {
      return attempt(c_, ErrorKind::unsupported,
                     [&] { results = unroll ? unrolled(steps, !unroll_first) : looped(trips); });
    };
    const std::optional<Error> first = build(unroll_first);
    if (const std::optional<Error> second = first ? build(!unroll_first) : std::nullopt) {
      throw Error(unroll_first ? *second : *first);
    }
    return results;
  }

 private:
  Expr count_trips() {
    Expr trips = max_found_value;
    if (c_.has(0)) {
      TensorId count = c_.cast(as_scalar(c_, c_.operand(0)), DType::i64);
      if (c_.known().is_known(count)) {
        trips = c_.extents_of(count)[0];
        trips = trips.as_integer() ? Expr(std::clamp<int64_t>(*trips.as_integer(), 0, max_found_value)) : trips;
      } else {
        // Exporters give a while loop the largest count.
        count = map(c_, "clip", count, [](const Expr& x) { return clamp(x, like(x, 0), like(x, max_found_value)); });
        trips = c_.read(count, {0, max_found_value}, 8)[0];
      }
    }
    // An endless loop stays one whose count is unknown.
    if (c_.has(1)) trips = select(c_.condition_of(as_condition(c_, c_.inputs()[1])), trips, Expr(0));
    return ir::simplify(trips);
  }

  /// The body's condition, then what it carries, and then what it stacks.
  Values run_body(const Expr& step, const Values& carried) {
    Values arguments = {c_.literal(DType::i64, {}, {step}), scalar(c_, DType::boolean, 1)};
    arguments.insert(arguments.end(), carried.begin(), carried.end());
    Values results = c_.run(body_, arguments);
    results[0] = c_.has(1) ? as_condition(c_, results[0]) : arguments[1].tensor;
    return results;
  }

  /// As the `last_resort`, it binds the inputs that its condition depends on.
  Values unrolled(int64_t steps, bool last_resort) {
    Values carried = initial_;
    std::vector<Tensors> slices(body_.outputs.size() - 1 - carried.size());
    for (int64_t step = 0; step < steps; ++step) {
      c_.reserve_steps(1, std::ssize(body_.nodes));
      const Values results = run_body(step, carried);
      carried.assign(results.begin() + 1, results.begin() + 1 + std::ssize(initial_));
      for (size_t i = 0; i < slices.size(); ++i) slices[i].push_back(tensor_in(c_, results[1 + carried.size() + i]));
      if (step + 1 == steps) break;
      if (!last_resort && !c_.known().is_known(results[0].tensor, true)) {
        fail(ErrorKind::unsupported, "its condition is known only when the model runs");
      }
      if (!decide(c_, results[0].tensor)) break;
    }
    for (const Tensors& parts : slices) carried.emplace_back(stack(c_, parts, 0));
    return carried;
  }

  /// A sequence is not carried: what each iteration appends to it is stacked.
  Values looped(const Expr& trips) {
    Tensors initial;
    for (const Value& value : initial_) {
      if (value.kind == Value::Kind::absent) fail(ErrorKind::unsupported, "it carries an empty optional");
      if (value.kind == Value::Kind::tensor) initial.push_back(value.tensor);
    }
    std::vector<bool> appends;
    const LoopResults loop = build_loop(c_, trips, initial, [&](const Expr& step, const Tensors& tensors) {
      Values carried = initial_;
      auto next = tensors.begin();
      for (size_t i = 0; i < carried.size(); ++i) {
        carried[i].items.clear();
        carried[i].tensor = carried[i].kind == Value::Kind::tensor ? *next++ : earlier_items(i);
      }
      const Values results = run_body(step, carried);
      Iteration iteration;
      appends.clear();
      for (size_t i = 0; i + 1 < results.size(); ++i) {
        const Value& result = results[i + 1];
        if (i >= carried.size()) {
          iteration.stacked.push_back(tensor_in(c_, result));
        } else if (carried[i].kind == Value::Kind::tensor) {
          iteration.carried.push_back(tensor_in(c_, result));
        } else if (result.tensor != earlier_items(i)) {
          fail(ErrorKind::unsupported, "it does more than append to a sequence: fix the number of steps");
        } else {
          appends.push_back(!result.items.empty());
          if (appends.back()) iteration.stacked.push_back(stacked_items(c_, Value(result.kind, result.items)));
        }
      }
      iteration.again = c_.condition_of(results[0].tensor);
      return iteration;
    });

    Values results = initial_;
    auto carried = loop.carried.begin();
    auto stacked = loop.stacked.begin();
    auto appended = appends.begin();
    for (Value& value : results) {
      if (value.kind == Value::Kind::tensor) {
        value.tensor = *carried++;
      } else if (*appended++) {
        value = followed_by(c_, value, merge_axes(c_, *stacked++, 0, 2));
      }
    }
    results.insert(results.end(), stacked, loop.stacked.end());
    return results;
  }

  /// What stands in the body for a sequence as it was before this iteration. No two open loops use the same.
  TensorId earlier_items(size_t carried) const {
    return -2 - static_cast<TensorId>(carried * (max_nesting + 1) + c_.loop_steps().size());
  }

  Context& c_;
  const Body& body_;
  Values initial_;
};

Values loop(Context& c) { return Loop(c).lower(); }

std::vector<int64_t> for_each_scanned(Context& c, std::string_view name, size_t count) {
  std::vector<int64_t> values = c.integers(name, std::vector<int64_t>(count, 0));
  Context::check(values.size() == count, "its `{}` has {} values, and needs {}", name, values.size(), count);
  return values;
}

Tensors scan_tensors(Context& c, const Tensors& inputs) {
  const Body& body = c.subgraph("body");
  const int64_t count = c.integer("num_scan_inputs");
  Context::check(count > 0 && count <= std::ssize(inputs), "it scans {} of {} inputs", count, inputs.size());
  const Tensors initial(inputs.begin(), inputs.end() - count);
  const Tensors scanned(inputs.end() - count, inputs.end());
  Context::check(body.outputs.size() >= initial.size(), "its body returns fewer values than it carries");
  const auto backwards = for_each_scanned(c, c.opset() < 9 ? "directions" : "scan_input_directions", scanned.size());
  std::vector<size_t> axes;
  for (const int64_t axis : for_each_scanned(c, "scan_input_axes", scanned.size())) {
    axes.push_back(Context::axis(axis, c[scanned[axes.size()]].shape.size()));
  }
  const Expr length = c[scanned[0]].shape[axes[0]];
  for (size_t i = 0; i < scanned.size(); ++i) c.require_shape(scanned[i], with(c[scanned[i]].shape, axes[i], length));

  LoopResults loop = repeat(c, length, std::ssize(body.nodes), initial, [&](const Expr& step, const Tensors& carried) {
    Values arguments(carried.begin(), carried.end());
    for (size_t i = 0; i < scanned.size(); ++i) {
      arguments.emplace_back(pick(c, scanned[i], axes[i], backwards[i] != 0 ? length - 1 - step : step));
    }
    Iteration iteration;
    for (const Value& result : c.run(body, arguments)) {
      (iteration.carried.size() < carried.size() ? iteration.carried : iteration.stacked)
          .push_back(tensor_in(c, result));
    }
    return iteration;
  });

  const auto output_axes = for_each_scanned(c, "scan_output_axes", loop.stacked.size());
  const auto prepended = for_each_scanned(c, "scan_output_directions", loop.stacked.size());
  for (size_t i = 0; i < output_axes.size(); ++i) {
    const TensorId ordered = prepended[i] != 0 ? c.slice(loop.stacked[i], 0, length - 1, length, -1) : loop.stacked[i];
    loop.carried.push_back(move_axis(c, ordered, 0, Context::axis(output_axes[i], c[ordered].shape.size())));
  }
  return loop.carried;
}

/// At opset 8, everything has a batch dimension that the body does not see.
Tensors scan_batch(Context& c) {
  if (c.has(0)) fail(ErrorKind::unsupported, "Weft does not take its `sequence_lens`");
  const Expr batch = c.operand(1, 1, max_rank).shape[0];
  for (size_t i = 1; i < c.inputs().size(); ++i) {
    const Operand input = c.operand(i, 1, max_rank);
    c.require_shape(input, with(input.shape, 0, batch));
  }
  const auto scan_item = [&](const Expr& item, const Tensors& /*carried*/) {
    Tensors inputs = c.operands(1);
    for (TensorId& input : inputs) input = pick(c, input, 0, item);
    return Iteration{{}, scan_tensors(c, inputs)};
  };
  return repeat(c, batch, max_short_loop_nodes, {}, scan_item).stacked;
}

Values scan(Context& c) {
  const Tensors results = c.opset() >= 9 ? scan_tensors(c, c.operands()) : scan_batch(c);
  return {results.begin(), results.end()};
}

}  // namespace

Family control_operators() {
  return {
      "Control flow",
      {
          {"If", "b", branch,
           "Only the branch that is taken runs. If the results differ in rank, the condition must be known at compile "
           "time."},
          {"Loop", "|ibv+", loop,
           "A carried tensor may change its extents. A sequence may only be appended to, with tensors of one shape. A "
           "loop that needs more is unrolled, if its trip count and its condition are known at compile time."},
          {"Scan", "|t+", scan, "No `sequence_lens` at opset 8."},
      }};
}

}  // namespace weft::onnx
