// Reductions, scans, sorts and losses.

#include <limits>

#include "ir/print.h"
#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

/// What a `Reduce...` node reduces.
struct Reduction {
  explicit Reduction(Context& context) : c(context), x(c.operand(0)), keep(c.flag("keepdims", true)) {
    axes = Context::axes(c.integers(1, "axes"), x.rank());
    if (!c.flag("noop_with_empty_axes") && axes.empty()) axes = axis_range(0, x.rank());
  }

  TensorId apply(Op combine, TensorId terms) const {
    return axes.empty() ? terms : c.reduce(combine, terms, axes, keep);
  }
  /// The input in a type that holds squares and exponentials.
  TensorId widened() const { return c.cast(x, is_float(x.type) ? arithmetic_type(x.type) : DType::f64); }

  Context& c;
  Operand x;
  bool keep;
  std::vector<size_t> axes;
};

TensorId squares(Context& c, TensorId x) { return c.binary(Op::mul, x, x); }

template <Op combine>
Values reduce(Context& c) {
  const Reduction reduction(c);
  const DType type = reduction.x.type;
  return {c.cast(reduction.apply(combine, c.cast(reduction.x, type == DType::boolean ? DType::u8 : type)), type)};
}

/// Rounds towards zero, and is exact even where the sum would not fit in any type.
TensorId integer_mean(const Reduction& reduction) {
  Context& c = reduction.c;
  const DType type = reduction.x.type;
  if (size_of(type) < 8) return c.cast(c.mean(c.cast(reduction.x, DType::i64), reduction.axes, reduction.keep), type);
  Expr elements = 1;
  for (const size_t axis : reduction.axes) elements = elements * reduction.x.shape[axis];
  const Expr count = cast(type, elements);
  const auto sum_of = [&](Op op) {
    return reduction.apply(Op::add, map(c, "share", reduction.x, [&](const Expr& x) { return binary(op, x, count); }));
  };
  return c.elementwise("mean", type, {sum_of(Op::floor_div), sum_of(Op::floor_mod)}, [&](const Elements& in) {
    const Expr floor = in[0] + in[1] / count;
    return is_unsigned(type) ? floor : floor + cast(type, floor < 0 && ir::not_equal(in[1] % count, 0));
  });
}

Values reduce_mean(Context& c) {
  const Reduction reduction(c);
  if (reduction.axes.empty()) return {reduction.x};
  return {is_float(reduction.x.type) ? c.mean(reduction.x, reduction.axes, reduction.keep) : integer_mean(reduction)};
}

Values reduce_l1(Context& c) {
  const Reduction reduction(c);
  return {reduction.apply(Op::add, c.unary(Op::abs, reduction.x))};
}

Values reduce_sum_square(Context& c) {
  const Reduction reduction(c);
  return {reduction.apply(Op::add, squares(c, reduction.x))};
}

Values reduce_l2(Context& c) {
  const Reduction reduction(c);
  return {c.cast(c.unary(Op::sqrt, reduction.apply(Op::add, squares(c, reduction.widened()))), reduction.x.type)};
}

Values reduce_log_sum(Context& c) {
  const Reduction reduction(c);
  return {c.cast(c.unary(Op::log, reduction.apply(Op::add, reduction.widened())), reduction.x.type)};
}

/// What to subtract before an exponential. An infinite peak would turn every term into NaN.
Expr finite_or_zero(const Expr& peak) {
  return select(unary(Op::abs, peak) < like(peak, std::numeric_limits<double>::infinity()), peak, 0);
}

Values reduce_log_sum_exp(Context& c) {
  const Reduction reduction(c);
  const TensorId x = reduction.widened();
  const TensorId peak = map(c, "finite", c.reduce(Op::max, x, reduction.axes, true), finite_or_zero);
  const TensorId total = reduction.apply(Op::add, c.unary(Op::exp, c.binary(Op::sub, x, peak)));
  const TensorId shift = c.reshape(peak, c[total].shape);
  return {c.cast(c.binary(Op::add, c.unary(Op::log, total), shift), reduction.x.type)};
}

template <Op combine>
Values arg_extreme(Context& c) {
  const Operand x = c.operand(0);
  const size_t axis = Context::axis(c.integer("axis", 0), x.rank());
  const TensorId kept = find_extreme(c, combine, x, axis, c.flag("select_last_index"));
  return {c.flag("keepdims", true) ? kept : c.reshape(kept, without(x.shape, axis))};
}

/// Runs `lower` along the axis of a Softmax, which before opset 13 stands for all the dimensions from there on.
template <TensorId (*lower)(Context&, const Operand&, size_t)>
Values along_softmax_axis(Context& c) {
  const Operand x = c.operand(0);
  const size_t axis = Context::axis(c.integer("axis", c.opset() < 13 ? 1 : -1), x.rank());
  if (c.opset() >= 13) return {lower(c, x, axis)};
  return {c.reshape(lower(c, c.describe(merge_axes(c, x, axis, x.rank())), axis), x.shape)};
}

TensorId softmax(Context& c, const Operand& x, size_t axis) { return c.softmax(x, axis); }

TensorId hardmax(Context& c, const Operand& x, size_t axis) {
  return c.compute("hardmax", x.type, x.shape, {find_extreme(c, Op::max, x, axis, false)},
                   [&](const Sources& in, const Indices& at) {
                     return ir::equal(in[0](with(at, axis, 0)), cast(DType::i64, at[axis]));
                   });
}

/// Reduces `extent` terms. `term` gives `nothing` beyond the ends of the axis.
using Combination =
    std::function<Expr(const Expr& extent, const std::function<Expr(const Expr& step, double nothing)>& term)>;

/// Each round combines up to `radix` results of the one before, so a long axis costs n log n and not n².
TensorId scan(Context& c, const Operand& x, size_t axis, bool reverse, bool exclusive, const Combination& combine) {
  constexpr int64_t radix = 256;
  const int64_t longest = std::min(x.shape[axis]->bounds.max, int64_t{1} << 48);
  TensorId result = x;
  for (int64_t stride = 1; stride == 1 || stride < longest; stride *= radix) {
    const DType type = stride * radix < longest ? arithmetic_type(x.type) : x.type;
    const Expr extent = ir::simplify(ir::minimum(ir::ceil_div(x.shape[axis], stride), radix));
    result = c.compute("scan", type, x.shape, {result}, [&](const Sources& in, const Indices& at) {
      return combine(extent, [&](const Expr& step, double nothing) {
        const Expr position = at[axis] + (step * stride + (stride == 1 && exclusive ? 1 : 0)) * (reverse ? 1 : -1);
        return padded(in[0], with(at, axis, position), ir::real(nothing, arithmetic_type(type)));
      });
    });
  }
  return result;
}

TensorId running(Context& c, const Operand& x, size_t axis, Op combine) {
  const Shape shape = {ir::element_count(part(x.shape, 0, axis)), x.shape[axis],
                       ir::element_count(part(x.shape, axis + 1))};
  const auto turned = [&](TensorId rows) {
    return c.flag("reverse") ? c.slice(rows, 1, shape[1] - 1, shape[1], -1) : rows;
  };
  const DType type = is_float(x.type) ? x.type : (size_of(x.type) == 8 ? DType::i64 : DType::i32);
  TensorId terms = turned(c.reshape(c.cast(x, type), shape));
  if (c.flag("exclusive")) {
    terms = c.compute("shift", type, shape, {terms}, [&](const Sources& in, const Indices& at) {
      return padded(in[0], with(at, 1, at[1] - 1), combine == Op::mul ? 1 : 0);
    });
  }
  return c.cast(c.reshape(turned(c.scan(terms, combine)), x.shape), x.type);
}

template <Op combine>
Values cumulative(Context& c) {
  const Operand x = c.operand(0);
  const size_t axis = Context::axis(c.integer_of(c.operand(1)), x.rank());
  if (x.shape[axis]->bounds.max > longest_defined_row && ir::element_count(x.shape)->bounds.max > 0 &&
      !is_known(c, x)) {
    return {running(c, x, axis, combine)};
  }
  return {scan(c, x, axis, c.flag("reverse"), c.flag("exclusive"), [](const Expr& extent, const auto& term) {
    const Expr step = ir::range_variable("r", extent);
    return ir::reduce(combine, step, term(step, combine == Op::mul ? 1 : 0));
  })};
}

Values cumulative_log_sum_exp(Context& c) {
  const Operand x = c.operand(0);
  return {
      scan(c, x, Context::axis(c.integer("axis", 0), x.rank()), false, false, [](const Expr& extent, const auto& term) {
        constexpr double nothing = -std::numeric_limits<double>::infinity();
        const Indices steps = range_variables({extent, extent});
        const Expr peak = finite_or_zero(ir::reduce(Op::max, steps[0], term(steps[0], nothing)));
        return unary(Op::log, ir::reduce(Op::add, steps[1], unary(Op::exp, term(steps[1], nothing) - peak))) + peak;
      })};
}

Values top_k(Context& c) {
  c.ignore({"sorted"});
  const Operand x = c.operand(0);
  const size_t axis = Context::axis(c.integer("axis", -1), x.rank());
  const bool largest = c.flag("largest", true);
  const Expr& extent = x.shape[axis];
  const Expr wanted = c.has(1) ? c.extents_of(as_scalar(c, c.operand(1)))[0] : c.integer("k");
  c.require(wanted >= 0 && wanted <= extent,
            fmt::format("it takes {} of {} elements", ir::to_string(wanted), ir::to_string(extent)));
  const Expr k = is_found(c.graph(), wanted) ? ir::simplify(clamp(wanted, 0, extent)) : wanted;
  const Shape shape = with(x.shape, axis, k);
  const size_t last = x.rank() - 1;
  const TensorId rows = merge_axes(c, move_axis(c, x, axis, last), 0, last);
  const DType type = !is_float(x.type) ? x.type : (x.type == DType::f64 ? DType::i64 : DType::i32);
  const TensorId keys = c.elementwise("sort_key", type, {rows}, [&](const Elements& in) {
    return largest ? unary(Op::bit_not, sort_key(in[0])) : sort_key(in[0]);
  });
  const TensorId positions = c.cast(sort_rows(c, c.describe(keys), k).positions, DType::i64);
  const TensorId indices = move_axis(c, c.reshape(positions, join(without(x.shape, axis), {k})), last, axis);
  const TensorId values = c.compute("gather", x.type, shape, {x, indices}, [&](const Sources& in, const Indices& at) {
    return in[0](with(at, axis, clamp_index(to_index(in[1](at)), extent)));
  });
  return {values, indices};
}

TensorId negative_log_likelihood(Context& c, const Operand& scores) {
  const Operand targets = c.operand(1);
  const Expr& classes = scores.shape[1];
  const TensorId class_weights = c.has(2) ? c.operand(2).id : filled(c, scores.type, {classes}, 1);
  const auto* ignored = c.attribute<int64_t>("ignore_index");
  const std::string reduction = c.choice("reduction", {"mean", "sum", "none"});
  c.require_shape(targets, without(scores.shape, 1));
  c.require_shape(class_weights, {classes});
  c.require(classes > 0, "it has no classes");
  const auto per_target = [&](bool with_score) {
    const DType type = reduction == "none" ? scores.type : arithmetic_type(scores.type);
    return c.compute(
        "loss", type, targets.shape, {targets, class_weights, scores}, [&](const Sources& in, const Indices& at) {
          const Expr target = wrap_index(in[0](at), classes);
          const Expr term = with_score ? -in[2](inserted(at, 1, target)) * in[1]({target}) : in[1]({target});
          return ignored != nullptr ? select(ir::equal(cast(DType::i64, in[0](at)), *ignored), 0, term) : term;
        });
  };
  if (reduction == "none") return per_target(true);
  const std::vector<size_t> all = axis_range(0, targets.rank());
  TensorId total = c.reduce(Op::add, per_target(true), all, false);
  if (reduction == "mean") total = c.binary(Op::div, total, c.reduce(Op::add, per_target(false), all, false));
  return c.cast(total, scores.type);
}

Values likelihood_loss(Context& c) { return {negative_log_likelihood(c, c.operand(0, 2, max_rank))}; }

Values cross_entropy_loss(Context& c) {
  const Operand scores = c.describe(log_softmax(c, c.operand(0, 2, max_rank), 1));
  return {negative_log_likelihood(c, scores), scores};
}

}  // namespace

TensorId find_extreme(Context& context, Op combine, const Operand& x, size_t axis, bool last) {
  context.require(x.shape[axis] > 0, "an empty dimension has no maximum or minimum");
  const Expr candidate = ir::range_variable("r", x.shape[axis]);
  const Expr other = ir::range_variable("r", x.shape[axis]);
  const std::string label = fmt::format("arg_{}", name_of(combine));
  // Both reductions are in one operator, so that they see the same rounding of the input.
  return context.compute(label, DType::i64, with(x.shape, axis, 1), {x}, [&](const Sources& in, const Indices& at) {
    const Expr element = in[0](with(at, axis, candidate));
    const Expr found = ir::equal(element, ir::reduce(combine, other, in[0](with(at, axis, other)))) || is_nan(element);
    const Expr position = select(found, candidate, last ? 0 : x.shape[axis] - 1);
    return ir::reduce(last ? Op::max : Op::min, candidate, cast(DType::i64, position));
  });
}

TensorId log_softmax(Context& context, const Operand& x, size_t axis) {
  return context.compute("log_softmax", x.type, x.shape, {x}, [&](const Sources& in, const Indices& at) {
    const Indices steps = range_variables({x.shape[axis], x.shape[axis]});
    const Expr peak = ir::reduce(Op::max, steps[0], in[0](with(at, axis, steps[0])));
    const Expr total = ir::reduce(Op::add, steps[1], unary(Op::exp, in[0](with(at, axis, steps[1])) - peak));
    return in[0](at) - peak - unary(Op::log, total);
  });
}

Family reduction_operators() {
  return {"Reductions, scans and sorts",
          {
              {"ArgMax", "n", arg_extreme<Op::max>},
              {"ArgMin", "n", arg_extreme<Op::min>},
              {"CumProd", "ni", cumulative<Op::mul>},
              {"CumSum", "ni", cumulative<Op::add>},
              {"Hardmax", "f", along_softmax_axis<hardmax>},
              {"LogCumSumExp", "f", cumulative_log_sum_exp},
              {"LogSoftmax", "f", along_softmax_axis<log_softmax>},
              {"NegativeLogLikelihoodLoss", "Fi|F", likelihood_loss},
              {"ReduceL1", "n|i", reduce_l1},
              {"ReduceL2", "n|i", reduce_l2},
              {"ReduceLogSum", "n|i", reduce_log_sum},
              {"ReduceLogSumExp", "n|i", reduce_log_sum_exp},
              {"ReduceMax", "a|i", reduce<Op::max>},
              {"ReduceMean", "n|i", reduce_mean},
              {"ReduceMin", "a|i", reduce<Op::min>},
              {"ReduceProd", "n|i", reduce<Op::mul>},
              {"ReduceSum", "n|i", reduce<Op::add>},
              {"ReduceSumSquare", "n|i", reduce_sum_square},
              {"Softmax", "f", along_softmax_axis<softmax>},
              {"SoftmaxCrossEntropyLoss", "Fi|F", cross_entropy_loss},
              {"TopK", "n|i", top_k, "Always sorted. Of equal elements the lower index comes first."},
          }};
}

}  // namespace weft::onnx
