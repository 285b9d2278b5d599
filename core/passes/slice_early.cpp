// A classifier reads one token of its last layer, and most operators treat each token by itself. So they need compute
// only that one. The slice moves up the graph until something needs all the tokens, as attention does of its keys.

#include "passes/slice_early.h"

#include <algorithm>
#include <set>
#include <utility>

#include "graph/quantiser.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "passes/normalised_rows.h"
#include "support/error.h"

namespace weft::passes {
namespace {

using graph::IndexMap;
using ir::Expr;

/// A slice that keeps more than this share is not worth kernels of its own for one repeat of a layer.
constexpr int64_t least_shrinking = 4;

/// Along `axis`, the `count` positions from `start` in each run of `period`. Only a reshape makes several runs.
struct Window {
  size_t axis = 0;
  Expr period;
  Expr start;
  int64_t count = 0;

  bool operator==(const Window&) const = default;

  Window along(size_t other) const { return {other, period, start, count}; }
  ir::Shape narrowed(ir::Shape shape) const {
    shape[axis] = shape[axis] == period ? Expr(count) : ir::simplify(shape[axis] / period * count);
    return shape;
  }
};

/// Nothing stands for all of a tensor.
using Need = std::optional<Window>;

bool is_axis(const Expr& node) { return ir::axis_position(node).has_value(); }

/// What a view reads of its input, if that is little.
Need window_of_view(const Graph& graph, const Operator& view) {
  if (view.as<IndexMap>() == nullptr || view.body->op != ir::Op::operand) return std::nullopt;
  const ir::Shape& shape = graph[view.inputs[0]].shape;
  Need best;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Expr& index = view.body->args[axis];
    const auto [first, last] = ir::any_of(index, is_axis) ? index->bounds : ir::Interval{0, 0};
    if (first < 0 || last >= shape[axis]->bounds.min) continue;
    const Window window = {axis, shape[axis], ir::any_of(index, is_axis) ? Expr(first) : index, last - first + 1};
    const auto shrinking = [](const Window& of) { return ir::value_of(of.period) / of.count; };
    if (shrinking(window) >= (best ? shrinking(*best) : least_shrinking)) best = window;
  }
  return best;
}

bool is_reshape(const Graph& graph, const Operator& view) {
  return view.body->op == ir::Op::operand &&
         keeps_order(graph[view.output].shape, graph[view.inputs[0]].shape, view.body->args);
}

Expr elements_after(const ir::Shape& shape, size_t axis) {
  return ir::element_count({shape.begin() + static_cast<ptrdiff_t>(axis) + 1, shape.end()});
}

/// The same elements of the input of a reshape.
Need through_reshape(const Graph& graph, const Operator& op, const Window& window) {
  const ir::Shape& from = graph[op.inputs[0]].shape;
  const ir::Shape& to = graph[op.output].shape;
  if (!is_reshape(graph, op)) return std::nullopt;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (ir::provably_equal(elements_after(from, axis), elements_after(to, window.axis)) &&
        ir::provably_equal(from[axis] % window.period, 0)) {
      return window.along(axis);
    }
  }
  return std::nullopt;
}

/// Whether `op` is still of its kind, with the same attributes and weights, once that axis of its result is shorter.
bool can_shorten(const Graph& graph, const Operator& op, const Window& window) {
  const size_t axis = window.axis;
  if (op.as<graph::Matmul>() != nullptr) return axis + 1 < graph[op.output].shape.size();
  if (op.as<graph::Attention>() != nullptr) return axis == 2;
  // Verification must tell from the shapes alone where in a quantiser's whole result its ties were.
  if (const Expr& extent = graph[op.output].shape[axis]; graph::is_quantiser(graph, op))
    return window.count == 1 && (extent == window.period || extent.as_integer());
  return op.traits().elementwise || op.traits().view || op.as<graph::Norm>() != nullptr ||
         op.as<graph::Softmax>() != nullptr;
}

/// What `op` needs of each input for a window of its result, if it treats the positions along that axis alike and
/// apart.
std::optional<std::vector<Need>> needs_by_position(const Graph& graph, const Operator& op, const Window& window) {
  if (!can_shorten(graph, op, window)) return std::nullopt;
  const Expr position = ir::axis(window.axis, graph[op.output].shape[window.axis]);
  std::vector<std::optional<Need>> needs(op.inputs.size());
  bool agree = true;
  const Expr rest = ir::rewrite(op.body, [&](const Expr& node) {
    if (node->op != ir::Op::operand) return node;
    ir::Indices indices = node->args;
    const ir::Shape& shape = graph[op.inputs[node->integer]].shape;
    const auto axis = static_cast<size_t>(std::ranges::find(indices, position) - indices.begin());
    const Need need = axis < indices.size() && shape[axis] == ir::extent_of(position) ? window.along(axis) : Need();
    std::optional<Need>& known = needs[node->integer];
    agree = agree && (!known || *known == need);
    known = need;
    if (need) indices[axis] = 0;
    return ir::with_args(node, std::move(indices));
  });
  if (!agree || ir::uses(rest, position)) return std::nullopt;
  std::vector<Need> result;
  for (const std::optional<Need>& need : needs) result.push_back(need.value_or(Need()));
  return result;
}

/// How an operator gives only a window of its result.
struct Narrowing {
  Window window;
  std::vector<Need> inputs;
  bool reshapes = false;
};

std::optional<Narrowing> narrowing_of(const Graph& graph, const Operator& op, const Window& window) {
  if (auto needs = needs_by_position(graph, op, window)) return Narrowing{window, std::move(*needs)};
  const Need need = op.traits().view ? through_reshape(graph, op, window) : std::nullopt;
  return need ? std::optional(Narrowing{window, {need}, true}) : std::nullopt;
}

using Narrowings = std::vector<std::optional<Narrowing>>;  ///< For each operator.

/// Readers come first. A window may use symbols that an earlier block does not know yet. The views that give `late`
/// slice their input where they are.
Narrowings find_narrowings(const Graph& graph, const std::set<TensorId>& late = {}) {
  const graph::Uses uses(graph);
  std::vector<std::optional<Need>> needs(graph.tensors.size());
  Narrowings narrowings(graph.operators.size());
  for (size_t id = graph.operators.size(); id-- > 0;) {
    const Operator& op = graph.operators[id];
    const bool is_late = late.contains(op.output);
    const Need need = uses.is_output[op.output] || is_late ? Need() : needs[op.output].value_or(Need());
    if (need) narrowings[id] = narrowing_of(graph, op, *need);
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      const graph::OperatorId producer = uses.producer[op.inputs[i]];
      if (producer < 0) continue;
      Need wanted = narrowings[id] ? narrowings[id]->inputs[i] : window_of_view(graph, op);
      std::optional<Need>& known = needs[op.inputs[i]];
      if (is_late || graph.operators[producer].block != op.block || (known && *known != wanted)) wanted.reset();
      known = wanted;
    }
  }
  return narrowings;
}

/// Asks about each slice that would shorten an operator, and returns those that are to stay where they are.
std::set<TensorId> late_slices(const Graph& graph, const Narrowings& narrowings, graph::Chooser& chooser) {
  std::set<TensorId> shortened;
  std::set<TensorId> late;
  for (size_t id = 0; id < narrowings.size(); ++id) {
    const Operator& op = graph.operators[id];
    const bool reads_shortened = std::ranges::any_of(op.inputs, [&](TensorId x) { return shortened.contains(x); });
    if (narrowings[id] && (!op.injective() || reads_shortened)) {
      shortened.insert(op.output);
    } else if (reads_shortened && !chooser.choose(slice_choice, graph, op, true)) {
      late.insert(op.output);
    }
  }
  return late;
}

TensorId slice(graph::Builder& builder, TensorId x, const Window& window) {
  const bool is_one_run = builder[x].shape[window.axis] == window.period;
  const ir::Shape shape = window.narrowed(builder[x].shape);
  ir::Indices place = ir::axes_of(shape);
  Expr& at = place[window.axis];
  at = window.start + (is_one_run ? at : at / window.count * window.period + at % window.count);
  return builder.index_map("slice", x, shape, place);
}

/// Defines `view` anew, as the reshape of its input.
void make_reshape(Graph& graph, graph::Builder& builder, Operator& view) {
  const ir::Shape shape = graph[view.output].shape;
  if (builder.reshape(view.inputs[0], shape) == view.inputs[0]) {
    builder.index_map("reshape", view.inputs[0], shape, ir::axes_of(shape), ir::axes_of(shape));
  }
  view.body = graph.operators.back().body;
  view.kind = graph.operators.back().kind;
  graph.operators.pop_back();
}

/// `op`, whose inputs are narrow already, over its narrow result.
void shorten(Graph& graph, graph::Builder& builder, Operator& op, const Narrowing& narrowing) {
  const ir::Shape shape = narrowing.window.narrowed(graph[op.output].shape);
  const ir::Shape from = graph[op.inputs[0]].shape;
  graph.tensors[op.output].shape = shape;
  if (narrowing.reshapes) return make_reshape(graph, builder, op);
  op.body = ir::at(op.body, ir::axes_of(shape));
  if (auto* view = std::get_if<IndexMap>(&op.kind); view != nullptr && view->inverse) {
    for (Expr& index : *view->inverse) index = ir::at(index, ir::axes_of(from));
  }
}

}  // namespace

void slice_early(Graph& graph, graph::Chooser& chooser) {
  // A language model's step takes the same weights as its prompt, packed for the same kernels.
  const auto has_cache = [](const Operator& op) { return op.as<graph::CachedAttention>() != nullptr; };
  if (std::ranges::any_of(graph.operators, has_cache)) return;
  Narrowings narrowings = find_narrowings(graph);
  if (const std::set<TensorId> late = late_slices(graph, narrowings, chooser); !late.empty())
    narrowings = find_narrowings(graph, late);
  std::vector<Need> narrowed(graph.tensors.size());
  std::vector<Operator> operators = std::exchange(graph.operators, {});
  graph::Builder builder(graph);
  const auto is_narrowed = [&](TensorId id) { return narrowed[id].has_value(); };
  for (size_t id = 0; id < operators.size(); ++id) {
    Operator& op = operators[id];
    // An operator without a reduction is computed where the slice reads it anyway.
    if (narrowings[id] && (!op.injective() || std::ranges::any_of(op.inputs, is_narrowed))) {
      const Window& window = narrowings[id]->window;
      builder.set_block(op.block);
      for (size_t i = 0; i < op.inputs.size(); ++i) {
        if (!narrowings[id]->inputs[i] || is_narrowed(op.inputs[i])) continue;
        builder.set_origin(op.origins, graph[op.inputs[i]].name + "_slice");
        op.inputs[i] = slice(builder, op.inputs[i], *narrowings[id]->inputs[i]);
      }
      shorten(graph, builder, op, *narrowings[id]);
      narrowed[op.output] = window;
      graph.history.push_back({"slice_early",
                               fmt::format("`{}` is computed at only {} of {} positions, since no other is read.",
                                           graph[op.output].name, window.count, ir::value_of(window.period)),
                               op.origins});
    } else if (op.traits().view && is_narrowed(op.inputs[0])) {
      const Window& window = *narrowed[op.inputs[0]];
      ir::Indices place = op.body->args;
      place[window.axis] = ir::simplify(place[window.axis] - window.start);
      op.body = ir::with_args(op.body, std::move(place));
      if (is_reshape(graph, op)) make_reshape(graph, builder, op);
    }
    graph.operators.push_back(std::move(op));
  }
}

}  // namespace weft::passes
