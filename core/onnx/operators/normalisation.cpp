#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

double epsilon_of(Context& c, double otherwise = 1e-5) { return c.real("epsilon", otherwise); }

/// Multiplies by the input `scale` and adds the optional input `bias`, which must not change the shape.
TensorId scale_and_shift(Context& c, TensorId x, size_t scale, std::optional<size_t> bias) {
  const Shape shape = c[x].shape;
  x = c.binary(Op::mul, c.cast(x, c.operand(scale).type), c.operand(scale));
  if (bias && c.has(*bias)) x = c.binary(Op::add, x, c.operand(*bias));
  c.require_shape(x, shape);
  return x;
}

Values batch_norm(Context& c) {
  const double momentum = c.real("momentum", 0.9);
  // Before opset 14, only the outputs say so.
  const bool training = c.flag("training_mode") || (c.opset() < 14 && c.wants(1));
  const Operand whole = c.operand(0, 1, max_rank);
  const Operand x = whole.rank() == 1 ? c.describe(unsqueeze(c, whole, 1)) : whole;
  const bool per_channel = c.flag("spatial", true);
  const DType type = arithmetic_type(x.type);
  const Expr epsilon = ir::real(epsilon_of(c), type);
  std::vector<TensorId> given;
  for (const TensorId input : c.operands(1)) {
    c.require_shape(input, part(x.shape, 1, per_channel ? 2 : x.rank()));
    given.push_back(c.cast(input, type));
  }
  const auto spread = [&](TensorId values) { return per_channel ? along_axis(c, values, x, 1) : values; };
  if (training) {
    std::vector<size_t> axes = per_channel ? axis_range(2, x.rank()) : std::vector<size_t>();
    axes.insert(axes.begin(), 0);
    const TensorId wide = c.cast(x, type);
    const TensorId mean = c.mean(wide, axes, false);
    const TensorId centred = c.binary(Op::sub, wide, spread(mean));
    const TensorId variance = c.mean(c.binary(Op::mul, centred, centred), axes, false);
    const TensorId inverse =
        map(c, "inverse_deviation", variance, [&](const Expr& value) { return 1 / unary(Op::sqrt, value + epsilon); });
    const TensorId stretched = c.binary(Op::mul, centred, spread(c.binary(Op::mul, inverse, given[0])));
    const TensorId result = c.cast(c.binary(Op::add, stretched, spread(given[1])), x.type);
    const auto running = [&](TensorId old, TensorId now) {
      return c.cast(c.binary(Op::add, scaled(c, old, momentum), scaled(c, now, 1 - momentum)), c.operand(3).type);
    };
    return {c.reshape(result, whole.shape), running(given[2], mean), running(given[3], variance), c.cast(mean, x.type),
            c.cast(inverse, x.type)};
  }
  const TensorId scale = c.elementwise("scale", type, {given[0], given[3]},
                                       [&](const Elements& in) { return in[0] / unary(Op::sqrt, in[1] + epsilon); });
  const TensorId shift = c.elementwise("shift", type, {given[1], given[2], scale},
                                       [](const Elements& in) { return in[0] - in[1] * in[2]; });
  // Under a large mean the product and the shift nearly cancel, so neither is rounded to 16 bits.
  const TensorId stretched =
      c.elementwise("mul", type, {x, spread(scale)}, [](const Elements& in) { return in[0] * in[1]; });
  const TensorId result =
      c.elementwise("add", x.type, {stretched, spread(shift)}, [](const Elements& in) { return in[0] + in[1]; });
  return {c.reshape(result, whole.shape)};
}

/// The mean and the inverse deviation that a norm uses, for the few models that read them.
Values statistics(Context& c, const Operand& x, const graph::Norm& norm, DType type) {
  const std::vector<size_t> axes = axis_range(norm.axis, x.rank());
  const TensorId wide = c.cast(x, arithmetic_type(x.type));
  const TensorId mean = c.mean(wide, axes, true);
  const TensorId centred = norm.centred ? c.binary(Op::sub, wide, mean) : wide;
  const TensorId inverse =
      map(c, "inverse_deviation", c.mean(c.binary(Op::mul, centred, centred), axes, true),
          [&](const Expr& variance) { return 1 / unary(Op::sqrt, variance + like(variance, norm.epsilon)); });
  return {c.cast(mean, type), c.cast(inverse, type)};
}

template <bool centred>
Values layer_norm(Context& c) {
  const Operand x = c.operand(0);
  const graph::Norm norm{Context::axis(c.integer("axis", -1), x.rank()), epsilon_of(c), centred};
  const DType stash = c.element_type("stash_type", DType::f32);
  const TensorId result = scale_and_shift(c, c.norm(x, norm), 1, 2);
  if (!c.wants(1) && !c.wants(2)) return {result};
  const Values used = statistics(c, x, norm, stash);
  return centred ? Values{result, used[0], used[1]} : Values{result, used[1]};
}

template <bool centred>
Values skip_layer_norm(Context& c) {
  constexpr size_t bias = centred ? 4 : 3;
  const Operand x = c.operand(0, 1, max_rank);
  const TensorId biased = c.has(bias) ? c.binary(Op::add, x, c.operand(bias)) : x.id;
  const Operand sum = c.describe(c.binary(Op::add, biased, c.operand(1)));
  const graph::Norm norm{sum.rank() - 1, epsilon_of(c, 1e-12), centred};
  const TensorId result = scale_and_shift(c, c.norm(sum, norm), 2, centred ? std::optional<size_t>(3) : std::nullopt);
  const Values used = c.wants(1) || c.wants(2) ? statistics(c, sum, norm, DType::f32) : Values(2);
  return {result, used[0], used[1], sum};
}

Values embed_layer_norm(Context& c) {
  const Operand ids = c.operand(0, 2, 2);
  c.ignore({"mask_index_type"});  // As ONNX Runtime does.
  const auto embedding = [&](size_t table, const Operand& rows) { return gather(c, c.operand(table, 2, 2), rows, 0); };
  const TensorId words = embedding(2, ids);
  c.require(c.has(8) ? ir::boolean(true) : ids.shape[1] <= c.operand(3, 2, 2).shape[0],
            "the sequence has too many positions");
  const TensorId positions = c.has(8) ? embedding(3, c.operand(8)) : c.slice(c.operand(3), 0, 0, ids.shape[1]);
  TensorId sum = c.binary(Op::add, words, positions);
  if (c.has(1)) sum = c.binary(Op::add, sum, embedding(4, c.operand(1)));
  const TensorId result = scale_and_shift(c, c.norm(sum, {2, epsilon_of(c, 1e-12)}), 5, 6);
  const TensorId mask = c.has(7) ? c.operand(7, 2, 2).id : filled(c, DType::i32, ids.shape, 0);
  const TensorId ones =
      c.elementwise("equal", DType::i32, {mask}, [](const Elements& in) { return ir::equal(in[0], 1); });
  const TensorId lengths = c.reduce(Op::add, ones, {1}, false);
  return {result, lengths, sum};
}

TensorId norm_in_groups(Context& c, const Operand& x, const Expr& groups) {
  c.require(groups > 0 && ir::equal(x.shape[1] % groups, 0), "its groups do not divide the channels");
  const Expr size = (groups == x.shape[1] ? 1 : x.shape[1] / groups) * ir::element_count(part(x.shape, 2));
  return c.norm(c.reshape(x, {x.shape[0], groups, size}), {2, epsilon_of(c)});
}

TensorId scale_channels(Context& c, TensorId x) {
  return add_channel_bias(c, c.binary(Op::mul, x, along_axis(c, c.operand(1), c.describe(x), 1)), 2);
}

Values instance_norm(Context& c) {
  const Operand x = c.operand(0, 2, max_rank);
  return {scale_channels(c, c.reshape(norm_in_groups(c, x, x.shape[1]), x.shape))};
}

Values group_norm(Context& c) {
  c.ignore({"stash_type"});
  const Operand x = c.operand(0, 2, max_rank);
  const TensorId grouped = norm_in_groups(c, x, c.integer("num_groups"));
  // Opset 18 has a scale for each group, and opset 21 one for each channel.
  if (c.opset() < 21) return {c.reshape(scale_channels(c, grouped), x.shape)};
  return {scale_channels(c, c.reshape(grouped, x.shape))};
}

Values mean_variance_norm(Context& c) {
  const Operand x = c.operand(0);
  const auto* given = c.attribute<std::vector<int64_t>>("axes");
  std::vector<size_t> axes = Context::axes(given != nullptr ? *given : std::vector<int64_t>{0, 2, 3}, x.rank());
  if (axes.empty()) axes = axis_range(0, x.rank());
  const double epsilon = epsilon_of(c, 1e-9);
  const TensorId wide = c.cast(x, arithmetic_type(x.type));
  const TensorId centred = c.binary(Op::sub, wide, c.mean(wide, axes, true));
  const TensorId variance = c.mean(c.binary(Op::mul, centred, centred), axes, true);
  return {c.elementwise("normalise", x.type, {centred, variance},
                        [&](const Elements& in) { return in[0] / (unary(Op::sqrt, in[1]) + like(in[1], epsilon)); })};
}

Values lp_norm(Context& c) {
  const Operand x = c.operand(0);
  const size_t axis = Context::axis(c.integer("axis", -1), x.rank());
  const int64_t power = c.integer("p", 2);
  Context::check(power == 1 || power == 2, "its power is {}, and must be 1 or 2", power);
  const Expr step = ir::range_variable("r", x.shape[axis]);
  return {c.compute("lp_norm", x.type, x.shape, {x}, [&](const Sources& in, const Indices& at) {
    const Expr element = in[0](with(at, axis, step));
    const Expr total = ir::reduce(Op::add, step, power == 1 ? unary(Op::abs, element) : element * element);
    return select(ir::equal(total, 0), 0, in[0](at) / (power == 1 ? total : unary(Op::sqrt, total)));
  })};
}

Values local_response_norm(Context& c) {
  const Operand x = c.operand(0, 2, max_rank);
  const int64_t size = c.integer("size");
  Context::check(size > 0 && size < (1 << 24), "its size is {}", size);
  const double alpha = c.real("alpha", 1e-4) / static_cast<double>(size);
  const Expr step = ir::range_variable("r", size);
  return {c.compute("local_response_norm", x.type, x.shape, {x}, [&](const Sources& in, const Indices& at) {
    const Expr neighbour = padded(in[0], with(at, 1, at[1] + step - (size - 1) / 2), 0);
    const Expr total = ir::reduce(Op::add, step, neighbour * neighbour);
    const Expr base = like(total, c.real("bias", 1)) + like(total, alpha) * total;
    return in[0](at) / binary(Op::pow, base, like(total, c.real("beta", 0.75)));
  })};
}

}  // namespace

Family normalisation_operators() {
  return {"Normalisation",
          {
              {"BatchNormalization", "fffff", batch_norm},
              {"GroupNormalization", "FFF", group_norm},
              {"InstanceNormalization", "FFF", instance_norm},
              {"LayerNormalization", "fF|F", layer_norm<true>},
              {"LpNormalization", "f", lp_norm},
              {"LRN", "f", local_response_norm},
              {"MeanVarianceNormalization", "f", mean_variance_norm},
              {"RMSNormalization", "ff", layer_norm<false>},
              {"SimplifiedLayerNormalization", "ff", layer_norm<false>},
              {"com.microsoft.EmbedLayerNormalization", "i|iFFFFFii", embed_layer_norm},
              {"com.microsoft.SimplifiedLayerNormalization", "ff", layer_norm<false>},
              {"com.microsoft.SkipLayerNormalization", "FFF|FF", skip_layer_norm<true>},
              {"com.microsoft.SkipSimplifiedLayerNormalization", "FFF|F", skip_layer_norm<false>},
          }};
}

}  // namespace weft::onnx
