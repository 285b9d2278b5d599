// Resize works on one axis at a time. Its positions and weights are small tensors of their own, which fold when the
// shapes are fixed.

#include <cmath>

#include "ir/print.h"
#include "ir/rewrite.h"
#include "onnx/operators/toolkit.h"
#include "onnx/value_range.h"

namespace weft::onnx {
namespace {

/// Positions are computed in f32, so that ties fall as they do in ONNX Runtime.
Expr real(const Expr& value) { return cast(DType::f32, value); }

struct Settings {
  explicit Settings(Context& c)
      : mode(c.choice("mode", {"nearest", "linear", "cubic", "bilinear"})),
        coordinates(c.choice("coordinate_transformation_mode",
                             {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                              "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        rounding(c.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        cubic(c.real("cubic_coeff_a", -0.75)),
        outside(c.real("extrapolation_value", 0)),
        exclude_outside(c.flag("exclude_outside")),
        antialias(c.flag("antialias")) {}

  bool crops() const { return coordinates == "tf_crop_and_resize"; }

  std::string mode;
  std::string coordinates;
  std::string rounding;
  double cubic;
  double outside;
  bool exclude_outside;
  bool antialias;
  bool shrinking_rounds_up = false;
};

/// The resizing of one axis.
struct Stretch {
  size_t axis = 0;
  Expr from;
  Expr to;
  Expr scale;                   ///< In f32.
  TensorId scale_in_data = -1;  ///< If it comes from data: the scalar that `scale` reads, as the first input.
};

/// Where each element of the result lies in the input. `region` holds the axis's start and end, if it crops.
TensorId coordinates(Context& c, const Settings& settings, const Stretch& stretch,
                     const std::vector<TensorId>& region) {
  std::vector<TensorId> inputs = region;
  if (stretch.scale_in_data >= 0) inputs.insert(inputs.begin(), stretch.scale_in_data);
  return c.compute("coordinates", DType::f32, {stretch.to}, inputs, [&](const Sources& in, const Indices& at) {
    const std::string& kind = settings.coordinates;
    const Expr half = ir::real(0.5);
    const Expr x = real(at[0]);
    const Expr last = real(stretch.from - 1);
    const Expr steps = real(ir::maximum(stretch.to - 1, 1));
    const Expr centred = (x + half) / stretch.scale - half;
    if (kind == "asymmetric") return x / stretch.scale;
    if (kind == "align_corners") return x * last / steps;
    if (kind == "tf_half_pixel_for_nn") return (x + half) / stretch.scale;
    if (kind == "pytorch_half_pixel") return select(stretch.to > 1, centred, 0);
    if (kind == "half_pixel_symmetric") {
      return real(stretch.from) * half * (1 - real(stretch.to) / (stretch.scale * real(stretch.from))) + centred;
    }
    if (!settings.crops()) return Expr(centred);
    const Expr start = real(in.end()[-2]({}));
    const Expr end = real(in.back()({}));
    return select(stretch.to > 1, start * last + x * (end - start) * last / steps, half * (start + end) * last);
  });
}

/// The whole number of times that each element is repeated, if nearest neighbours come down to that.
std::optional<int64_t> repetition(const Settings& settings, const Stretch& stretch) {
  const int64_t factor = ir::value_of(stretch.to / stretch.from);
  const bool centred = settings.coordinates.ends_with("half_pixel") && settings.rounding.starts_with("round");
  const bool aligned = centred || (settings.coordinates == "asymmetric" && settings.rounding == "floor");
  const auto whole = static_cast<double>(factor);
  const bool exact = ir::provably_equal(stretch.to, stretch.from * factor) && stretch.scale_in_data < 0 &&
                     stretch.scale.as_real().value_or(whole) == whole;
  return settings.mode == "nearest" && aligned && exact && factor > 0 ? std::optional(factor) : std::nullopt;
}

TensorId nearest(Context& c, const Settings& settings, const Operand& x, const Stretch& stretch, TensorId positions) {
  std::vector<TensorId> inputs = {positions};
  if (stretch.scale_in_data >= 0) inputs.push_back(stretch.scale_in_data);
  const TensorId sources = c.elementwise("nearest", DType::i32, inputs, [&](const Elements& in) {
    const Expr low = unary(Op::floor, in[0]);
    const Expr rest = in[0] - low;
    if (settings.rounding == "ceil") return unary(Op::ceil, in[0]);
    if (settings.shrinking_rounds_up)
      return select((in.size() > 1 ? in[1] : stretch.scale) < 1, unary(Op::ceil, in[0]), low);
    if (settings.rounding == "floor") return Expr(low);
    return select(settings.rounding == "round_prefer_floor" ? rest > ir::real(0.5) : rest >= ir::real(0.5), low + 1,
                  low);
  });
  return c.compute(
      "resize", x.type, with(x.shape, stretch.axis, stretch.to), {x, sources},
      [&](const Sources& in, const Indices& at) {
        return in[0](with(at, stretch.axis, clamp_index(to_index(in[1]({at[stretch.axis]})), stretch.from)));
      });
}

TensorId interpolate(Context& c, const Settings& settings, const Operand& x, const Stretch& stretch,
                     TensorId positions) {
  const bool cubic = settings.mode == "cubic";
  const std::optional<double> scale = settings.antialias ? stretch.scale.as_real() : 1.0;
  if (!scale) fail(ErrorKind::unsupported, "with antialiasing, its scales must be fixed");
  const double squeeze = std::clamp(*scale, 1e-6, 1.0);
  const auto radius = static_cast<int64_t>(std::ceil((cubic ? 2 : 1) / squeeze));
  const Shape table = {stretch.to, 2 * radius};
  const auto neighbour = [&](const Expr& position, const Expr& tap) {
    return unary(Op::floor, position) + real(tap + 1 - radius);
  };
  const TensorId sources =
      c.compute("neighbours", DType::i32, table, {positions},
                [&](const Sources& in, const Indices& at) { return neighbour(in[0]({at[0]}), at[1]); });
  TensorId weights = c.compute("weights", DType::f32, table, {positions}, [&](const Sources& in, const Indices& at) {
    const Expr source = neighbour(in[0]({at[0]}), at[1]);
    const Expr distance = unary(Op::abs, source - in[0]({at[0]})) * ir::real(squeeze);
    const Expr weight = cubic ? cubic_weight(distance, settings.cubic) : ir::maximum(1 - distance, 0);
    return settings.exclude_outside ? select(source >= 0 && source < real(stretch.from), weight, 0) : weight;
  });
  if (settings.exclude_outside || squeeze < 1)
    weights = c.binary(Op::div, weights, c.reduce(Op::add, weights, {1}, true));
  return c.compute("resize", x.type, with(x.shape, stretch.axis, stretch.to), {x, sources, weights},
                   [&](const Sources& in, const Indices& at) {
                     const auto term = [&](const Expr& tap) {
                       const Expr value = in[0](
                           with(at, stretch.axis, clamp_index(to_index(in[1]({at[stretch.axis], tap})), stretch.from)));
                       return value * cast(value->type, in[2]({at[stretch.axis], tap}));
                     };
                     // A few taps are unrolled, which keeps the operator injective and so lets it fuse.
                     if (radius <= 2) return radius == 1 ? term(0) + term(1) : term(0) + term(1) + term(2) + term(3);
                     const Expr tap = ir::range_variable("r", 2 * radius);
                     return ir::reduce(Op::add, tap, term(tap));
                   });
}

TensorId resize_axis(Context& c, const Settings& settings, const Operand& x, const Stretch& stretch,
                     const std::vector<TensorId>& region) {
  c.require(stretch.from > 0 || ir::equal(stretch.to, 0), "it resizes an empty dimension");
  if (const auto factor = repetition(settings, stretch)) {
    const Shape shape = with(x.shape, stretch.axis, stretch.to);
    const Indices at = ir::axes_of(shape);
    return c.index_map("resize", x, shape, with(at, stretch.axis, at[stretch.axis] / *factor));
  }
  const TensorId positions = coordinates(c, settings, stretch, region);
  const Operand result =
      c.describe((settings.mode == "nearest" ? nearest : interpolate)(c, settings, x, stretch, positions));
  if (!settings.crops()) return result;
  return c.elementwise(
      "extrapolate", x.type, {result, along_axis(c, positions, result, stretch.axis)}, [&](const Elements& in) {
        return select(in[1] < 0 || in[1] > real(stretch.from - 1), like(in[0], settings.outside), in[0]);
      });
}

/// The extent that a float rounds down to. Where that is no integer arithmetic, the device computes it.
Expr whole_part(Context& c, const Expr& size, const std::vector<TensorId>& inputs = {}) {
  if (const auto extent = as_extent(cast(DType::i64, size))) return ir::simplify(*extent);
  const ir::Interval range = as_extent_range(value_range(size));
  const TensorId whole =
      c.compute("extent", DType::i64, {}, inputs, [&](const Sources&, const Indices&) { return size; });
  return c.read(whole, range, typical_value(cast(DType::i64, size), range))[0];
}

std::vector<Stretch> by_scales(Context& c, const std::vector<size_t>& axes, TensorId scales) {
  const Operand x = c.operand(0);
  const Expr count = ir::element_count(c[scales].shape);
  Context::check(count.as_integer() == std::ssize(axes), "it has {} scales for {} axes", ir::to_string(count),
                 axes.size());
  const auto known = c.known().is_known(scales) ? c.known().elements(scales) : std::nullopt;
  std::vector<Stretch> stretches;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Expr& from = x.shape[axes[i]];
    Stretch stretch{axes[i], from, from, known ? real((*known)[i]) : ir::operand(0, DType::f32, {})};
    if (!known) stretch.scale_in_data = c.cast(pick(c, c.reshape(scales, {count}), 0, i), DType::f32);
    // An extent over itself is 1.
    if (stretch.scale->op == Op::div && stretch.scale->args[0] == stretch.scale->args[1]) stretch.scale = ir::real(1);
    Context::check(stretch.scale.as_real().value_or(1) > 0, "it has the scale {}", ir::to_string(stretch.scale));
    if (stretch.scale.as_real() != 1.0) {
      stretch.to = whole_part(c, real(from) * stretch.scale,
                              known ? std::vector<TensorId>() : std::vector{stretch.scale_in_data});
    }
    stretches.push_back(stretch);
  }
  return stretches;
}

std::vector<Stretch> by_sizes(Context& c, const Operand& x, const std::vector<size_t>& axes, const Shape& sizes,
                              std::string_view policy) {
  Context::check(sizes.size() == axes.size(), "it has {} sizes for {} axes", sizes.size(), axes.size());
  std::vector<Stretch> stretches;
  Expr common;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Expr& from = x.shape[axes[i]];
    const Expr scale = sizes[i] == from ? ir::real(1) : real(sizes[i]) / real(from);
    stretches.push_back({axes[i], from, sizes[i], scale});
    common = i == 0 ? scale : binary(policy == "not_larger" ? Op::min : Op::max, common, scale);
  }
  for (size_t i = 0; i < axes.size() && policy != "stretch"; ++i) {
    stretches[i].to = whole_part(c, real(stretches[i].from) * common + ir::real(0.5));
    stretches[i].scale = common;
  }
  return stretches;
}

TensorId resize(Context& c, const Settings& settings, const std::vector<Stretch>& stretches) {
  const Operand x = c.operand(0);
  const bool rounds = settings.mode != "nearest" && !is_float(x.type);
  TensorId result = rounds ? c.cast(x, size_of(x.type) > 2 ? DType::f64 : DType::f32) : x.id;
  if (settings.crops()) c.require_shape(c.operand(1), {2 * stretches.size()});
  for (size_t i = 0; i < stretches.size(); ++i) {
    const Stretch& stretch = stretches[i];
    std::vector<TensorId> region;
    if (settings.crops()) region = {pick(c, c.operand(1), 0, i), pick(c, c.operand(1), 0, stretches.size() + i)};
    if (settings.crops() || stretch.to != stretch.from || stretch.scale.as_real() != 1.0) {
      result = resize_axis(c, settings, c.describe(result), stretch, region);
    }
  }
  if (!rounds) return result;
  return c.elementwise("round", x.type, {result}, [](const Elements& in) { return unary(Op::round, in[0]); });
}

/// Upsample, and Resize at opset 10.
Values upsample(Context& c) {
  const Operand x = c.operand(0);
  const auto* listed = c.attribute<std::vector<double>>("scales");
  const TensorId scales =
      listed != nullptr ? c.constant(graph::Array::of(DType::f32, {std::ssize(*listed)}, *listed)) : c.operand(1).id;
  Settings settings(c);
  settings.coordinates = "asymmetric";
  // The specification is silent here. ONNX Runtime rounds down when it enlarges, and up when it shrinks.
  settings.rounding = "floor";
  settings.shrinking_rounds_up = true;
  return {resize(c, settings, by_scales(c, axis_range(0, x.rank()), scales))};
}

Values resize_operator(Context& c) {
  if (c.opset() < 11) return upsample(c);
  const Operand x = c.operand(0);
  std::vector<size_t> axes = Context::axes(c.integers("axes"), x.rank());
  if (axes.empty()) axes = axis_range(0, x.rank());
  const std::string policy = c.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  Shape sizes = c.has(3) ? c.extents_of(c.operand(3)) : Shape();
  for (Expr& size : sizes) size = c.as_size(size);
  return {
      resize(c, Settings(c), sizes.empty() ? by_scales(c, axes, c.operand(2)) : by_sizes(c, x, axes, sizes, policy))};
}

}  // namespace

Expr cubic_weight(const Expr& distance, double coefficient) {
  const Expr a = like(distance, coefficient);
  const Expr near = ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  const Expr far = (((distance - 5) * distance + 8) * distance - 4) * a;
  return select(distance <= 1, near, select(distance < 2, far, 0));
}

Family resize_operators() {
  return {
      "Resizing",
      {
          {"Resize", "a|ffi", resize_operator,
           "With antialiasing, the scales must be known at compile time. "
           "Interpolated integers are rounded to the nearest. `tf_crop_and_resize` crops an axis of scale 1 too, as "
           "specified; ONNX Runtime does not. The region never changes the result's size, as in ONNX's reference."},
          {"Upsample", "a|f", upsample, "As Resize."},
      }};
}

}  // namespace weft::onnx
