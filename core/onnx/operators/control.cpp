// If, Loop and Scan. They become the graph's own control flow, unless the import can decide or unroll them.

#include "ir/print.h"
#include "onnx/control_values.h"
#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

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

/// Whether a result of a branch has an extent, or a length, that depends on the side.
bool has_new_extent(Context& c, const Value& result, const Context::Checkpoint& start) {
  Tensors tensors = result.items;
  if (result.kind == Value::Kind::tensor) tensors.push_back(result.tensor);
  const auto is_new = [&](const Pile& pile) { return pile.rows >= static_cast<TensorId>(start.tensors); };
  const auto is_old = [&](const Expr& extent) { return is_from_outside(c, extent, start); };
  return result.is_real.defined() || std::ranges::any_of(result.piles, is_new) ||
         std::ranges::any_of(tensors, [&](TensorId tensor) { return !std::ranges::all_of(c[tensor].shape, is_old); });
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
  const auto side = [&](size_t number) { return c.run(*bodies[building = number], {}); };
  const auto fault = attempt(c, ErrorKind::invalid, [&] { results = branch_values(c, condition, side); });
  if (fault) {
    c.require(building == 0 ? !condition : condition,
              fmt::format("the branch that it takes does not suit these shapes: {}", fault->what()));
    return c.run(*bodies[1 - building], {});
  }
  // A condition that determines a shape is fixed if there is data for it, like any other such input.
  const auto varies = [&](const Value& result) { return has_new_extent(c, result, start); };
  if (results && !(std::ranges::any_of(*results, varies) && has_value(c, flag))) return *results;
  if (!results && c.known().dependence(flag) == Dependence::shapes) {
    fail(ErrorKind::unsupported, "its results differ in rank or type, so the ranges must decide whether {}",
         ir::to_string(condition));
  }
  c.roll_back(start);
  return c.run(*bodies[decide(c, flag) ? 0 : 1], {});
}

/// A sequence of fixed length keeps each tensor's own shape, which later nodes may need.
constexpr int64_t most_unrolled_with_lists = 64;

class Loop {
 public:
  explicit Loop(Context& c)
      : c_(c),
        body_(c.subgraph("body")),
        initial_(c.inputs().begin() + std::min<ptrdiff_t>(2, std::ssize(c.inputs())), c.inputs().end()) {
    Context::check(body_.outputs.size() > initial_.size(), "its body returns fewer values than it carries");
  }

  /// A loop with a fixed number of steps can go either way, and what one way lacks the other may have.
  Values lower() {
    const Expr trips = count_trips();
    const int64_t steps = trips.as_integer().value_or(0);
    const auto is_tensor = [](const Value& value) { return value.kind == Value::Kind::tensor; };
    const bool is_short = steps <= max_short_loop_nodes / std::max<int64_t>(std::ssize(body_.nodes), 1);
    const bool unroll_first =
        is_short || (steps <= most_unrolled_with_lists && !std::ranges::all_of(initial_, is_tensor));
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
    // Without a first condition the specification ignores the body's. But ONNX Runtime and ONNX's own evaluator obey
    // it, and onnxscript writes `break` so.
    results[0] = as_condition(c_, results[0]);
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

  Values looped(const Expr& trips) {
    return loop_values(c_, trips, initial_, [&](const Expr& step, const Values& carried) {
      const Values results = run_body(step, carried);
      return ValueIteration{{results.begin() + 1, results.end()}, c_.condition_of(results[0].tensor)};
    });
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
           "time, unless one is TorchScript's placeholder, a constant 0 that nothing reads."},
          {"Loop", "|ibv+", loop,
           "A carried tensor may change its extents. A loop that changes a rank is unrolled, if its trip count and its "
           "condition are known at compile time. As in ONNX Runtime, the body's condition counts without a first one."},
          {"Scan", "|t+", scan, "No `sequence_lens` at opset 8."},
      }};
}

}  // namespace weft::onnx
