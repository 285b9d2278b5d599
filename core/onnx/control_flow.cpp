#include "onnx/control_flow.h"

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "ir/print.h"
#include "ir/rewrite.h"
#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

using graph::Assign;
using graph::Move;

template <class Action>
Action& action_at(Context& c, size_t control) {
  return std::get<Action>(c.graph().controls[control].action);
}

void add(Assign& assign, const Expr& symbol, const Expr& value) {
  assign.symbols.push_back(symbol);
  assign.values.push_back(value);
}

ir::Interval sizes_within(const ir::Interval& bounds) { return {std::max<int64_t>(bounds.min, 0), bounds.max}; }

class LoopBuilder {
 public:
  LoopBuilder(Context& c, const Expr& trips, const Tensors& initial)
      : c_(c), trips_(ir::simplify(ir::maximum(trips, 0))), initial_(initial) {}

  /// Takes every carried extent as fixed until a body changes it, and then starts again.
  LoopResults build(const LoopBody& body) {
    start_ = c_.checkpoint();
    while (true) {
      open();
      c_.loop_steps().push_back(loop_.step);
      Iteration iteration;
      try {
        iteration = body(loop_.step, carried_);
      } catch (const Error&) {
        c_.loop_steps().pop_back();
        throw;
      }
      c_.loop_steps().pop_back();
      if (!finds_changes(iteration.carried)) return close(iteration);
      // Loops within loops multiply these attempts.
      c_.reserve_steps(1, static_cast<int64_t>(c_.checkpoint().operators - start_.operators));
      c_.roll_back(start_);
    }
  }

 private:
  void open() {
    Assign first;
    carried_.clear();
    for (size_t i = 0; i < initial_.size(); ++i) {
      Shape shape = c_[initial_[i]].shape;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (!changing_.contains({i, axis})) continue;
        const ir::Interval range = {0, std::max(max_found_extent, shape[axis]->bounds.max)};
        const Expr symbol = c_.new_symbol(range, std::max<int64_t>(ir::value_of(shape[axis]), 1));
        add(first, symbol, std::exchange(shape[axis], symbol));
      }
      carried_.push_back(c_.variable(c_[initial_[i]].type, shape));
      c_.control(Move{Move::Role::enter, carried_.back(), initial_[i]});
    }
    first_ = c_.control(std::move(first));
    const int64_t most = std::min(trips_->bounds.max, max_found_value);
    const int64_t typical = most == max_found_value ? 8 : ir::value_of(trips_);
    loop_.count = c_.new_symbol({0, most}, typical);
    loop_.step = c_.found_symbol(c_.symbol_name(), {0, std::max<int64_t>(most - 1, 0)}, 0);
    loop_.trips = trips_;
    loop_.condition = ir::boolean(true);
    opening_ = c_.control(loop_);
  }

  bool finds_changes(const Tensors& next) {
    const size_t known = changing_.size();
    for (size_t i = 0; i < carried_.size(); ++i) {
      const graph::Tensor& before = c_[carried_[i]];
      const graph::Tensor& after = c_[next[i]];
      Context::check(before.type == after.type, "it carries a value that is {} at first, and then {}",
                     name_of(before.type), name_of(after.type));
      if (before.shape.size() != after.shape.size()) {
        fail(ErrorKind::unsupported, "a value changes from {} to {} between steps: fix the number of steps",
             ir::to_string(before.shape), ir::to_string(after.shape));
      }
      for (size_t axis = 0; axis < before.shape.size(); ++axis) {
        if (!ir::provably_equal(before.shape[axis], after.shape[axis])) changing_.insert({i, axis});
      }
    }
    return changing_.size() > known;
  }

  /// The shape of a stacked slice, as it is known after the loop. `last` keeps the extents that the body finds.
  Shape slice_shape(TensorId slice, Assign& last) {
    Shape shape = c_[slice].shape;
    for (Expr& extent : shape) {
      if (is_from_outside(c_, extent, start_)) continue;
      const Expr symbol = c_.new_symbol({0, extent->bounds.max}, ir::value_of(extent));
      add(action_at<Assign>(c_, first_), symbol, 0);
      c_.require(ir::equal(loop_.step, 0) || ir::equal(symbol, extent),
                 fmt::format("`{}` is stacked, so it must have one shape in every iteration", c_[slice].name));
      add(last, symbol, std::exchange(extent, symbol));
    }
    return shape;
  }

  /// If `next` is the bytes of `carried` and then more, those: adding them in place keeps the loop's time linear.
  std::optional<TensorId> added_to(TensorId carried, TensorId next) {
    const auto& operators = c_.graph().operators;
    const auto op = std::ranges::find(operators.rbegin(), operators.rend(), next, &graph::Operator::output);
    const auto* concat = op == operators.rend() ? nullptr : op->as<graph::Concat>();
    if (concat == nullptr || op->inputs[0] != carried) return std::nullopt;
    const Shape shape = c_[carried].shape;
    const auto is_one = [](const Expr& extent) { return extent.as_integer() == 1; };
    if (!std::ranges::all_of(part(shape, 0, concat->axis), is_one)) return std::nullopt;
    return c_.concat({op->inputs.begin() + 1, op->inputs.end()}, concat->axis);
  }

  LoopResults close(const Iteration& iteration) {
    std::vector<std::optional<TensorId>> added;
    for (size_t i = 0; i < carried_.size(); ++i) added.push_back(added_to(carried_[i], iteration.carried[i]));
    Assign last;
    const bool counted = ir::provably(iteration.again);
    if (!counted) {
      const Expr running = c_.found_symbol(c_.symbol_name(), {0, 1}, 1);
      add(action_at<Assign>(c_, first_), running, 1);
      add(last, running, select(iteration.again, Expr(1), Expr(0)));
      action_at<graph::Loop>(c_, opening_).condition = ir::not_equal(running, 0);
    }
    LoopResults results;
    const Expr length = counted && trips_->bounds.max < max_found_value ? trips_ : loop_.count;
    for (const TensorId slice : iteration.stacked) {
      const Shape shape = inserted(slice_shape(slice, last), 0, length);
      results.stacked.push_back(c_.variable(c_[slice].type, shape));
    }
    for (size_t i = 0; i < results.stacked.size(); ++i) {
      c_.control(Move{Move::Role::append, results.stacked[i], iteration.stacked[i]});
    }
    for (size_t i = 0; i < carried_.size(); ++i) {
      const size_t fixed = last.symbols.size();
      for (size_t axis = 0; axis < c_[carried_[i]].shape.size(); ++axis) {
        if (changing_.contains({i, axis})) add(last, c_[carried_[i]].shape[axis], c_[iteration.carried[i]].shape[axis]);
      }
      const Move::Role role = last.symbols.size() > fixed ? Move::Role::replace : Move::Role::carry;
      c_.control(Move{added[i] ? Move::Role::append : role, carried_[i], added[i].value_or(iteration.carried[i])});
    }
    c_.control(std::move(last));
    c_.control(graph::EndLoop{});
    c_.leave_region(opening_);
    for (const TensorId carried : carried_) {
      results.carried.push_back(c_.variable(c_[carried].type, c_[carried].shape));
      c_.control(Move{Move::Role::result, results.carried.back(), carried});
    }
    return results;
  }

  Context& c_;
  Expr trips_;
  const Tensors& initial_;
  std::set<std::pair<size_t, size_t>> changing_;  ///< Carried tensors, and their axes.

  Context::Checkpoint start_ = {};
  Tensors carried_;
  graph::Loop loop_;
  size_t first_ = 0;  ///< The `Assign` before the loop.
  size_t opening_ = 0;
};

/// A side of a branch, followed by moves and an `Assign` that are completed once both sides are known.
struct BuiltSide {
  BuiltSide(Context& c, const Side& side) {
    const size_t opening = c.graph().controls.size();
    results = side();
    first_move = c.graph().controls.size();
    for (const TensorId result : results) c.control(Move{Move::Role::result, -1, result});
    c.control(Assign{});
    c.leave_region(opening);
  }

  Tensors results;
  size_t first_move = 0;
};

}  // namespace

LoopResults build_loop(Context& context, const Expr& trips, const Tensors& initial, const LoopBody& body) {
  return LoopBuilder(context, trips, initial).build(body);
}

LoopResults repeat(Context& context, const Expr& trips, int64_t nodes, const Tensors& initial, const LoopBody& body) {
  const int64_t steps = trips.as_integer().value_or(0);
  if (steps < 1 || (steps > 1 && steps > max_short_loop_nodes / std::max<int64_t>(nodes, 1))) {
    return build_loop(context, trips, initial, body);
  }
  context.reserve_steps(steps, nodes);
  LoopResults results{initial};
  std::vector<Tensors> slices;
  for (int64_t step = 0; step < steps; ++step) {
    Iteration iteration = body(step, results.carried);
    results.carried = std::move(iteration.carried);
    slices.resize(iteration.stacked.size());
    for (size_t i = 0; i < slices.size(); ++i) slices[i].push_back(iteration.stacked[i]);
  }
  for (const Tensors& parts : slices) results.stacked.push_back(stack(context, parts, 0));
  return results;
}

bool is_from_outside(Context& c, const Expr& extent, const Context::Checkpoint& start) {
  const auto inner = std::span(c.graph().symbols).subspan(start.symbols);
  return std::ranges::none_of(ir::free_variables(extent),
                              [&](const Expr& symbol) { return std::ranges::find(inner, symbol) != inner.end(); });
}

std::optional<Tensors> build_branch(Context& context, const Expr& condition, const Side& if_true,
                                    const Side& if_false) {
  const Context::Checkpoint start = context.checkpoint();
  context.control(graph::If{condition});
  const BuiltSide first(context, if_true);
  context.control(graph::Else{});
  const BuiltSide second(context, if_false);
  context.control(graph::EndIf{});
  const auto alike = [&](TensorId left, TensorId right) {
    return context[left].type == context[right].type && context[left].shape.size() == context[right].shape.size();
  };
  if (!std::ranges::equal(first.results, second.results, alike)) {
    context.roll_back(start);
    return std::nullopt;
  }

  // Results whose extents come from the same pair share a symbol, and so are known to agree.
  const size_t count = first.results.size();
  Assign& on_true = action_at<Assign>(context, first.first_move + count);
  Assign& on_false = action_at<Assign>(context, second.first_move + count);
  const auto merged = [&](const Expr& left, const Expr& right) {
    if (ir::provably_equal(left, right) && is_from_outside(context, left, start)) return left;
    for (size_t i = 0; i < on_true.symbols.size(); ++i) {
      if (on_true.values[i] == left && on_false.values[i] == right) return on_true.symbols[i];
    }
    const ir::Interval both = {std::min(left->bounds.min, right->bounds.min),
                               std::max(left->bounds.max, right->bounds.max)};
    Expr symbol = context.new_symbol(sizes_within(both), std::max(ir::value_of(left), ir::value_of(right)));
    add(on_true, symbol, left);
    add(on_false, symbol, right);
    return symbol;
  };
  Tensors results;
  for (size_t i = 0; i < count; ++i) {
    Shape shape = context[first.results[i]].shape;
    std::ranges::transform(shape, context[second.results[i]].shape, shape.begin(), merged);
    results.push_back(context.variable(context[first.results[i]].type, shape));
    action_at<Move>(context, first.first_move + i).to = results.back();
    action_at<Move>(context, second.first_move + i).to = results.back();
  }
  return results;
}

}  // namespace weft::onnx
