// Quantisation tools put a Q/DQ pair on every tensor. Most need no arithmetic at all, and the rest far less than the
// operators spell out.

#include <algorithm>
#include <cmath>
#include <ranges>
#include <unordered_set>

#include "graph/quantiser.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "passes/definitions.h"
#include "passes/passes.h"
#include "support/error.h"

namespace weft::passes {
namespace {

using ir::Expr;
using ir::Op;

constexpr size_t longest_chain = 8;
constexpr size_t most_parts = 64;
constexpr uint32_t largest_formula = 400;

/// The parts of `clamp(round(steps) + zero, least, greatest)`, or of `e4m3(steps + zero)`.
struct Quantiser {
  DType type;
  Expr steps;
  Expr zero;
  double least = 0;
  double greatest = 0;

  /// Whether it clamps no more than the conversion to its type does.
  bool fills_type() const { return is_float(type) || greatest - least + 1 == std::ldexp(1.0, bits_of(type)); }

  /// The divisor, if the steps are the only input over a positive constant, and the zero point is a constant too.
  std::optional<double> plain_scale() const {
    if (steps->op != Op::div || steps->args[0]->op != Op::operand || !zero.as_real() || !fills_type())
      return std::nullopt;
    const double scale = steps->args[1].as_real().value_or(0);
    return scale > 1e-30 && scale < 1e30 ? std::optional(scale) : std::nullopt;
  }

  Expr body() const {
    const auto shifted = [&](const Expr& value) { return zero.as_real() == 0 ? value : value + zero; };
    if (is_float(type)) return ir::cast(DType::f32, ir::cast(type, shifted(steps)));
    const Expr code = shifted(ir::unary(Op::round, steps));
    return ir::cast(type, fills_type() ? code : ir::minimum(ir::maximum(code, ir::real(least)), ir::real(greatest)));
  }
};

std::optional<Quantiser> as_quantiser(const Rewriter& graph, const Operator* op) {
  if (op == nullptr || !graph::is_quantiser(graph.tensors(), *op) || op->body->op != Op::cast) return std::nullopt;
  const DType type = graph[op->output].type;
  const Expr& value = op->body->args[0];
  if (is_float(type)) {
    const Expr& sum = value->args[0];
    if (type != DType::e4m3 || sum->op != Op::add) return std::nullopt;
    return Quantiser{type, sum->args[0], sum->args[1]};
  }
  if (value->type != DType::f32 || value->op != Op::min || value->args[0]->op != Op::max) return std::nullopt;
  const Expr& sum = value->args[0]->args[0];
  const std::optional<double> least = value->args[0]->args[1].as_real();
  const std::optional<double> greatest = value->args[1].as_real();
  if (sum->op != Op::add || sum->args[0]->op != Op::round || !least || !greatest) return std::nullopt;
  return Quantiser{type, sum->args[0]->args[0], sum->args[1], *least, *greatest};
}

/// Whether quantising what `op` dequantises gives the same codes again.
bool is_undone_by(const Rewriter& graph, const Operator& op, const Quantiser& quantiser) {
  if (op.inputs.size() != 1 || graph[op.inputs[0]].type != quantiser.type) return false;
  const ir::Shape& shape = graph[op.output].shape;
  const Expr code = ir::operand(0, quantiser.type, ir::broadcast_indices(ir::axes_of(shape), shape));
  const DType exact = is_float(quantiser.type) ? DType::f32 : DType::i32;
  return op.body ==
         ir::cast(DType::f32, ir::cast(exact, code) - ir::cast(exact, quantiser.zero)) * quantiser.steps->args[1];
}

/// The formula of an operator of one input, applied to another tensor.
TensorId applied(Rewriter& graph, const Operator& op, DType type, TensorId x) {
  return graph.build().elementwise(op.label, type, {x}, [&](const std::vector<Expr>& in) {
    return ir::rewrite(op.body, [&](const Expr& node) { return node->op == Op::operand ? in[0] : node; });
  });
}

bool only_clamps(const Expr& value) {
  if (value->op != Op::min && value->op != Op::max) return value->op == Op::operand;
  return std::isfinite(value->args[1].as_real().value_or(NAN)) && only_clamps(value->args[0]);
}

/// A maximum over windows of the input, as one over its codes in i32. Undefined for any other definition.
Expr peak_of_codes(const Expr& value, DType type) {
  if (value->op == Op::operand) return ir::cast(DType::i32, ir::operand(0, type, value->args));
  if (value.as_real() == -INFINITY) return ir::cast(DType::i32, ir::constant(type, ir::identity_of(Op::max, type)));
  const bool is_peak = value->op == Op::reduce && static_cast<Op>(value->integer) == Op::max;
  if (!is_peak && (value->op != Op::select || value->args[0]->type != DType::boolean ||
                   ir::any_of(value->args[0], [](const Expr& node) { return node->op == Op::operand; }))) {
    return {};
  }
  const Expr first = peak_of_codes(value->args[1], type);
  const Expr last = is_peak ? first : peak_of_codes(value->args[2], type);
  if (!first.defined() || !last.defined()) return {};
  return is_peak ? ir::reduce(Op::max, value->args[0], first) : ir::select(value->args[0], first, last);
}

/// Between a dequantiser and the quantiser that undoes it, views and max pooling work on the codes.
void keep_between(Rewriter& graph, const Operator& op, const Quantiser& quantiser) {
  const auto selects = [&](const Operator& step) {
    if (step.as<graph::IndexMap>() != nullptr) return step.body->op == Op::operand;
    return step.as<graph::Reduce>() != nullptr && has_free_inputs(step) && step.inputs.size() == 1 &&
           is_integer(quantiser.type) && peak_of_codes(step.body, quantiser.type).defined();
  };
  std::vector<const Operator*> chain;
  const Operator* source = graph.producer(op.inputs[0]);
  for (; source != nullptr && chain.size() < longest_chain && selects(*source);
       source = graph.producer(source->inputs[0])) {
    chain.push_back(source);
  }
  if (source == nullptr || !is_undone_by(graph, *source, quantiser)) return;

  TensorId codes = source->inputs[0];
  for (const Operator* step : std::views::reverse(chain)) {
    const ir::Shape shape = graph[step->output].shape;
    const auto* view = step->as<graph::IndexMap>();
    const auto peak = [&](const auto& /*inputs*/, const auto& /*axes*/) {
      return peak_of_codes(step->body, quantiser.type);
    };
    codes = view != nullptr ? graph.build().index_map(step->label, codes, shape, step->body->args, view->inverse)
                            : graph.build().compute(step->label, quantiser.type, shape, {codes}, peak);
  }
  graph.replace(codes, fmt::format("`{}` has the scale of `{}`, so it is made of those codes.", graph[op.output].name,
                                   graph[source->inputs[0]].name));
}

/// Rounding before a ReLU or a clip changes nothing, if the same rounding comes after it.
bool round_once(Rewriter& graph, const Operator& op, const Quantiser& quantiser) {
  const auto private_producer = [&](const Operator& reader) {
    return reader.inputs.size() == 1 && graph.uses(reader.inputs[0]) == 1
               ? graph.producer_as<graph::Elementwise>(reader.inputs[0])
               : nullptr;
  };
  const Operator* clamp = private_producer(op);
  if (clamp == nullptr || !only_clamps(clamp->body)) return false;
  const Operator* restoring = private_producer(*clamp);
  if (restoring == nullptr || !is_undone_by(graph, *restoring, quantiser)) return false;
  const Operator* first = private_producer(*restoring);
  if (first == nullptr || first->body != op.body) return false;

  const TensorId x = first->inputs[0];
  graph.build().set_origin(clamp->origins, graph[clamp->output].name);
  Operator last = op;
  last.inputs = {applied(graph, *clamp, graph[x].type, x)};
  graph.redefine(std::move(last), fmt::format("`{}` is rounded again in the same way, as `{}`, so it is dropped.",
                                              graph[first->output].name, graph[op.output].name));
  return true;
}

void drop_repeats(Rewriter& graph, const Operator& op) {
  const std::optional<Quantiser> quantiser = as_quantiser(graph, &op);
  if (quantiser && quantiser->plain_scale() && !round_once(graph, op, *quantiser)) keep_between(graph, op, *quantiser);
}

void quantise_parts(Rewriter& graph, const Operator& op) {
  const std::optional<Quantiser> quantiser = as_quantiser(graph, &op);
  if (!quantiser || op.inputs.size() != 1 || graph.uses(op.inputs[0]) != 1) return;
  const Operator* whole = graph.producer_as<graph::Concat>(op.inputs[0]);
  if (whole == nullptr || whole->inputs.size() > most_parts) return;
  graph.build().set_origin(op.origins, graph[op.output].name + "_part");
  std::vector<TensorId> parts;
  for (const TensorId part : whole->inputs) parts.push_back(applied(graph, op, quantiser->type, part));
  graph.replace(
      graph.build().concat(parts, whole->as<graph::Concat>()->axis),
      fmt::format("The parts of `{}` are quantised before they are concatenated.", graph[whole->output].name));
}

/// Distributes a factor and a shift over the sums, products and clamps of a formula, into the constants there.
class Folding {
 public:
  Folding(Rewriter& graph, Operator& op) : graph_(graph), op_(op) {}

  /// `value * factor + shift`, for a positive factor.
  Expr affine(const Expr& value, double factor, double shift) const {
    const auto shifted = [&](const Expr& part) { return shift == 0 ? part : part + ir::real(shift); };
    if (factor == 1 && shift == 0) return value;
    if (!is_known(value)) {
      const auto side = [&](size_t number, double by) { return affine(value->args[number], factor, by); };
      if (value->op == Op::min || value->op == Op::max) return ir::binary(value->op, side(0, shift), side(1, shift));
      if (value->op == Op::add)
        return is_known(value->args[0]) ? side(0, shift) + side(1, 0) : side(0, 0) + side(1, shift);
      if (value->op == Op::mul && is_known(value->args[1])) return shifted(value->args[0] * side(1, 0));
    }
    return shifted(factor == 1 ? value : value * ir::real(factor));
  }

  /// Makes a constant of each part that reads only constants.
  Expr hoisted(const Expr& value) {
    if (value->op == Op::operand || value->args.empty() || value->type == DType::index) return value;
    if (is_known(value) && value->type == DType::f32) return stored(value);
    std::vector<Expr> arguments;
    arguments.reserve(value->args.size());
    for (const Expr& argument : value->args) {
      // With their scales as weights, and not in their text, repeats of a layer share a kernel.
      const bool is_scale = value->op == Op::mul && argument->type == DType::f32 && argument->op == Op::constant;
      arguments.push_back(is_scale ? stored(argument) : hoisted(argument));
    }
    return ir::with_args(value, std::move(arguments));
  }

 private:
  Expr stored(const Expr& value) {
    const ir::Shape whole = graph_[op_.output].shape;
    ir::Shape shape(whole.size(), 1);
    for (const Expr& variable : ir::free_variables(value)) {
      if (const auto position = ir::axis_position(variable)) shape[*position] = whole[*position];
    }
    Operator part = op_;
    part.body = value;
    prune_inputs(part);
    const auto extents = ir::fixed_extents(shape);
    if (!extents) return value;
    std::vector<graph::ConstantPtr> inputs;
    inputs.reserve(part.inputs.size());
    for (const TensorId input : part.inputs) inputs.push_back(graph_[input].constant);
    const graph::ConstantPtr values = graph::derive_constant(DType::f32, *extents, part.body, std::move(inputs));
    graph_.build().set_origin(op_.origins, graph_[op_.output].name + "_factor");
    op_.inputs.push_back(graph_.build().constant(values));
    return ir::operand(op_.inputs.size() - 1, DType::f32, ir::broadcast_indices(ir::axes_of(whole), shape));
  }

  bool is_known(const Expr& value) const {
    return !ir::any_of(value, [&](const Expr& node) {
      return ir::is_symbol(node) || (node->op == Op::operand && graph_[input_of(op_, node)].constant == nullptr);
    });
  }

  Rewriter& graph_;
  Operator& op_;
};

/// Leaves out the clamps that the quantiser's own would make anyway.
Expr without_idle_clamps(const Expr& steps, double least, double greatest) {
  if (steps->op != Op::min && steps->op != Op::max) return steps;
  const Expr inner = without_idle_clamps(steps->args[0], least, greatest);
  const double bound = steps->args[1].as_real().value_or(NAN);
  const bool idle = steps->op == Op::max ? bound < least + 0.5 : bound > greatest - 0.5;
  return idle ? inner : ir::binary(steps->op, inner, steps->args[1]);
}

/// Subtracts constant zero points from codes in floats, which is as exact, and leaves a GPU's integer units free.
Expr with_real_zero_points(const Expr& formula) {
  return ir::rewrite(formula, [](const Expr& node) {
    if (node->op != Op::cast || node->type != DType::f32 || node->args[0]->op != Op::sub) return node;
    const Expr& code = node->args[0]->args[0];
    const std::optional<int64_t> zero = node->args[0]->args[1].as_integer();
    if (code->type != DType::i32 || code->op != Op::cast || !is_code(code->args[0]->type) || !zero || *zero < -128 ||
        *zero > 255) {
      return node;
    }
    return ir::cast(DType::f32, code) - ir::real(static_cast<double>(*zero));
  });
}

bool is_affine_or_clamp(const Operator& op) {
  return op.as<graph::Elementwise>() != nullptr && op.body->type == DType::f32 &&
         !ir::any_of(op.body, [](const Expr& node) {
           constexpr std::array plain = {Op::constant, Op::operand, Op::cast, Op::add,
                                         Op::sub,      Op::mul,     Op::min,  Op::max};
           return node->type != DType::index && (std::ranges::count(plain, node->op) == 0 || node->type == DType::e4m3);
         });
}

/// With `inexact`, the input carries the rounding errors of long sums, so that one more does not matter.
void fold_quantiser(Rewriter& graph, const Operator& original, bool inexact) {
  std::optional<Quantiser> quantiser = as_quantiser(graph, &original);
  if (!quantiser) return;
  Operator op = original;
  const Expr divisor = quantiser->steps->op == Op::div ? quantiser->steps->args[1] : Expr(0);
  const double scale = divisor.as_real().value_or(0);
  const std::optional<double> zero = quantiser->zero.as_real();
  Folding folding(graph, op);
  if (inexact && zero && scale > 1e-20 && scale < 1e20) {
    op.body = quantiser->steps->args[0];
    const auto joins = [&](TensorId id) {
      const Operator* producer = graph.producer(id);
      return producer != nullptr && is_affine_or_clamp(*producer) && graph[id].shape == graph[op.output].shape &&
             producer->block == op.block && (graph.uses(id) == 1 || graph::is_dequantiser(graph.tensors(), *producer));
    };
    for (size_t i = 0; i < longest_chain && op.body->size < largest_formula; ++i) inline_producers(graph, op, joins);
    // Ties go to even codes, so only an even zero point can come before the rounding.
    const double shift = std::fmod(*zero, 2) == 0 ? *zero : 0;
    quantiser->zero = ir::real(*zero - shift);
    quantiser->steps = folding.affine(with_real_zero_points(op.body), 1 / scale, shift);
    if (is_integer(quantiser->type)) {
      quantiser->steps =
          without_idle_clamps(quantiser->steps, quantiser->least - *zero + shift, quantiser->greatest - *zero + shift);
    }
  }
  if (quantiser->steps->size < 4 * largest_formula) quantiser->steps = folding.hoisted(quantiser->steps);
  op.body = quantiser->body();
  prune_inputs(op);
  const bool absorbs = op.inputs != original.inputs;
  graph.redefine(std::move(op), absorbs ? fmt::format("The scale of `{}` is folded into the arithmetic before it.",
                                                      graph[original.output].name)
                                        : "");
}

}  // namespace

void simplify_quantisers(Graph& graph) {
  if (std::ranges::none_of(graph.operators, [&](const Operator& op) { return graph::is_quantiser(graph, op); })) return;
  const std::string pass = "simplify_quantisers";
  Rewriter::sweep(graph, pass, quantise_parts);
  Rewriter::sweep(graph, pass, drop_repeats);
  std::unordered_set<TensorId> inexact;
  Rewriter::sweep(graph, pass, [&](Rewriter& rewriter, const Operator& op) {
    const bool inherits = std::ranges::any_of(op.inputs, [&](TensorId id) { return inexact.contains(id); });
    if (inherits || op.traits().normalises || graph::multiplies_codes(graph, op)) inexact.insert(op.output);
    fold_quantiser(rewriter, op, inherits);
  });
}

void note_stray_quantisers(Graph& graph) {
  // Codes are of use if they reach such a matmul, a port or a control, or if they keep such a matmul's result small.
  std::vector<bool> of_use = graph::Uses(graph).is_output;
  for (const Operator& op : std::views::reverse(graph.operators)) {
    const bool passes_on = is_code(graph[op.output].type) && !graph::is_quantiser(graph, op) && of_use[op.output];
    if (!passes_on && !graph::multiplies_codes(graph, op) && !is_integer(graph[op.output].type)) continue;
    for (const TensorId input : op.inputs) of_use[input] = of_use[input] || !graph::is_quantiser(graph, op);
  }
  std::vector<bool> follows_product(graph.tensors.size());
  for (const Operator& op : graph.operators) {
    follows_product[op.output] =
        graph::multiplies_codes(graph, op) ||
        (op.injective() && std::ranges::any_of(op.inputs, [&](TensorId id) { return follows_product[id]; }));
    const int64_t elements = ir::value_of(ir::element_count(graph[op.output].shape));
    if (!graph::is_quantiser(graph, op) || of_use[op.output] || follows_product[op.output] || elements <= 2) continue;
    graph.history.push_back(
        {"note_stray_quantisers",
         fmt::format("The Q/DQ pair at `{}` costs more than it saves: {} values are rounded, stored and "
                     "restored, and no matmul or convolution multiplies their codes. Without it the "
                     "model would be more accurate, and no slower.",
                     graph[op.output].name, elements),
         op.origins});
  }
}

}  // namespace weft::passes
