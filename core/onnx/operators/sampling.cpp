// Operators that read an image between its pixels, at places that their inputs give.

#include "onnx/operators/window.h"

namespace weft::onnx {
namespace {

/// A pixel along one axis, and its share of a sample.
struct Tap {
  Expr position;
  Expr weight;
};
using Taps = std::vector<Tap>;

/// A whole number as an index that is bounded whatever the input holds.
Expr pixel_at(const Expr& coordinate) {
  constexpr int64_t reach = 1 << 29;
  return clamp(to_index(clamp(coordinate, -reach, reach)), -reach, reach);
}

Taps linear_taps(const Expr& coordinate) {
  const Expr low = unary(Op::floor, coordinate);
  return {{pixel_at(low), 1 - (coordinate - low)}, {pixel_at(low) + 1, coordinate - low}};
}

Taps cubic_taps(const Expr& coordinate) {
  const Expr low = unary(Op::floor, coordinate);
  Taps taps;
  for (int offset = -1; offset <= 2; ++offset) {
    taps.push_back({pixel_at(low) + offset, cubic_weight(unary(Op::abs, coordinate - low - offset), -0.75)});
  }
  return taps;
}

/// Combines the weighted pixels of `image` under `leading`, over each choice of one tap for each axis. Outside is zero.
Expr blend(const graph::Source& image, const Indices& leading, const std::vector<Taps>& axes, Op combine = Op::add) {
  if (leading.size() == image.shape.size()) return padded(image, leading, 0);
  Expr total;
  for (const Tap& tap : axes[leading.size() - 2]) {
    const Expr pixel = blend(image, join(leading, {tap.position}), axes, combine);
    const Expr term = pixel * cast(pixel->type, tap.weight);
    total = total.defined() ? binary(combine, total, term) : term;
  }
  return total;
}

/// Mirrors about the outer pixels' centres, or else about their edges.
Expr reflected(const Expr& position, const Expr& extent, bool about_centres) {
  const Expr period = ir::maximum(about_centres ? extent * 2 - 2 : extent * 2, 1);
  return ir::minimum(position % period, period - (about_centres ? 0 : 1) - position % period);
}

Values grid_sample(Context& c) {
  const Operand x = c.operand(0, 3, 6);
  const Operand grid = c.operand(1, x.rank(), x.rank());
  const std::string mode = c.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string padding = c.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool corners = c.flag("align_corners");
  const size_t rank = x.rank() - 2;
  const Shape places = part(grid.shape, 1, rank + 1);
  c.require_shape(grid, join(inserted(places, 0, x.shape[0]), {rank}));
  const TensorId image = is_float(x.type) || mode == "nearest" ? x.id : c.cast(x, DType::f64);
  return {c.compute("grid_sample", x.type, join(part(x.shape, 0, 2), places), {image, grid},
                    [&](const Sources& in, const Indices& at) {
                      std::vector<Taps> axes;
                      for (size_t i = 0; i < rank; ++i) {
                        const Expr& extent = x.shape[i + 2];
                        const Expr place = in[1](join(without(at, 1), {rank - 1 - i})) + 1;
                        const Expr size = cast(place->type, extent);
                        const Expr coordinate = corners ? place / 2 * (size - 1) : (place * size - 1) / 2;
                        Taps& taps = axes.emplace_back(mode.ends_with("cubic") ? cubic_taps(coordinate)
                                                                               : linear_taps(coordinate));
                        if (mode == "nearest") taps = {{pixel_at(unary(Op::round, coordinate)), 1}};
                        for (Tap& tap : taps) {
                          if (padding == "border") tap.position = clamp_index(tap.position, extent);
                          if (padding == "reflection") tap.position = reflected(tap.position, extent, corners);
                        }
                      }
                      return blend(in[0], part(at, 0, 2), axes);
                    })};
}

Values affine_grid(Context& c) {
  const Operand theta = c.operand(0);
  const Shape size = c.extents_of(c.operand(1));
  const bool corners = c.flag("align_corners");
  Context::check(size.size() == 4 || size.size() == 5, "its size has {} values, and needs 4 or 5", size.size());
  const size_t rank = size.size() - 2;
  c.require_shape(theta, {size[0], rank, rank + 1});
  return {c.compute("affine_grid", theta.type, join(without(size, 1), {rank}), {theta},
                    [&](const Sources& in, const Indices& at) {
                      Expr total = in[0]({at[0], at.back(), rank});
                      for (size_t i = 0; i < rank; ++i) {
                        const Expr& extent = size[i + 2];
                        const Expr place = cast(total->type, at[i + 1] * 2 + (corners ? 0 : 1)) /
                                           cast(total->type, corners ? ir::maximum(extent - 1, 1) : extent);
                        total = total + in[0]({at[0], at.back(), rank - 1 - i}) * (place - 1);
                      }
                      return total;
                    })};
}

/// The samples of one bin of a region, along one axis.
struct BinSamples {
  Expr variable;  ///< Runs over those that can touch the image.
  Expr count;     ///< All of them.
  Expr taken;     ///< Whether the variable stands at one.
  Taps taps;
};

BinSamples bin_samples(const Expr& start, const Expr& width, const Expr& extent, int64_t ratio) {
  const Expr count = ratio > 0 ? like(width, static_cast<double>(ratio)) : unary(Op::ceil, width);
  const Expr spacing = width / ir::maximum(count, 1);
  // Adaptive samples are over half a pixel apart, so however large the region, only so many lie in the image.
  const Expr variable = ir::range_variable("r", ratio > 0 ? Expr(ratio) : extent * 2 + 6);
  const Expr skipped =
      select(ir::boolean(ratio <= 0) && count > 1, ir::maximum(unary(Op::floor, (-1 - start) / spacing) - 1, 0), 0);
  const Expr number = skipped + cast(width->type, variable);
  const Expr coordinate = start + (number + like(width, 0.5)) * spacing;
  const Expr size = cast(width->type, extent);
  Taps taps = linear_taps(clamp(coordinate, 0, size - 1));
  for (Tap& tap : taps) {
    tap = {clamp_index(tap.position, extent), select(coordinate < -1 || coordinate > size, 0, tap.weight)};
  }
  return {variable, count, number < count, taps};
}

Values roi_align(Context& c) {
  const Operand x = c.operand(0, 4, 4);
  const Operand regions = c.operand(1, 2, 2);
  const Shape bins = {c.integer("output_height", 1), c.integer("output_width", 1)};
  const Op combine = c.choice("mode", {"avg", "max"}) == "avg" ? Op::add : Op::max;
  const bool half_pixel =
      c.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel" &&
      c.opset() >= 16;
  const int64_t ratio = c.integer("sampling_ratio", 0);
  c.require_shape(regions, {regions.shape[0], 4});
  c.require_shape(c.operand(2), {regions.shape[0]});
  return {c.compute("roi_align", x.type, join({regions.shape[0], x.shape[1]}, bins), c.operands(),
                    [&](const Sources& in, const Indices& at) {
                      const auto along = [&](size_t axis) {
                        const auto edge = [&](size_t column) {
                          const Expr given = in[1]({at[0], column});
                          return given * like(given, c.real("spatial_scale", 1)) - like(given, half_pixel ? 0.5 : 0);
                        };
                        const Expr start = edge(1 - axis);
                        const Expr size = half_pixel ? edge(3 - axis) - start : ir::maximum(edge(3 - axis) - start, 1);
                        const Expr width = size / cast(size->type, bins[axis]);
                        return bin_samples(start + cast(size->type, at[axis + 2]) * width, width, x.shape[axis + 2],
                                           ratio);
                      };
                      const BinSamples rows = along(0);
                      const BinSamples columns = along(1);
                      const Expr image = clamp_index(to_index(in[2]({at[0]})), x.shape[0]);
                      const Expr sample = blend(in[0], {image, at[1]}, {rows.taps, columns.taps}, combine);
                      const Expr nothing = ir::constant(sample->type, ir::identity_of(combine, sample->type));
                      const Expr total = ir::reduce(combine, {rows.variable, columns.variable},
                                                    select(rows.taken && columns.taken, sample, nothing));
                      if (combine == Op::add) return total / ir::maximum(rows.count * columns.count, 1);
                      return select(ir::equal(total, nothing), 0, total);
                    })};
}

/// A region's corners are rounded to pixels, and neighbouring bins may share one. An empty bin gives zero.
Values max_roi_pool(Context& c) {
  const Operand x = c.operand(0, 4, 4);
  const Operand regions = c.operand(1, 2, 2);
  const Shape bins = ir::make_shape(c.integers("pooled_shape"));
  Context::check(bins.size() == 2, "its `pooled_shape` has {} values", bins.size());
  const double scale = c.real("spatial_scale", 1);
  c.require_shape(regions, {regions.shape[0], 5});
  c.require(x.shape[0] > 0 || ir::equal(regions.shape[0], 0), "it has regions and no image");
  const Indices pixel = range_variables(part(x.shape, 2));
  return {c.compute(
      "max_roi_pool", x.type, join({regions.shape[0], x.shape[1]}, bins), {x, regions},
      [&](const Sources& in, const Indices& at) {
        const auto corner = [&](size_t column) {
          const Expr place = in[1]({at[0], column}) * ir::real(scale, arithmetic_type(x.type));
          return select(place < 0, unary(Op::ceil, place - like(place, 0.5)),
                        unary(Op::floor, place + like(place, 0.5)));
        };
        Expr inside = ir::boolean(true);
        for (size_t axis = 0; axis < 2; ++axis) {
          const Expr start = corner(2 - axis);
          const Expr width = ir::maximum(corner(4 - axis) - start + 1, 1) / cast(start->type, bins[axis]);
          const Expr bin = cast(start->type, at[axis + 2]);
          const Expr offset = cast(start->type, pixel[axis]) - start;
          inside = inside && offset >= unary(Op::floor, bin * width) && offset < unary(Op::ceil, (bin + 1) * width);
        }
        const Expr value = in[0](join({clamp_index(to_index(in[1]({at[0], 0})), x.shape[0]), at[1]}, pixel));
        const Expr nothing = ir::constant(value->type, ir::identity_of(Op::max, value->type));
        const Expr peak = ir::reduce(Op::max, pixel, select(inside, value, nothing));
        return select(ir::equal(peak, nothing), 0, peak);
      })};
}

/// Gathers each window's displaced samples as columns, and multiplies those by the filters.
Values deform_conv(Context& c) {
  const Operand x = c.operand(0, 3, 5);
  const Operand weight = c.operand(1, x.rank(), x.rank());
  const size_t rank = x.rank() - 2;
  const int64_t groups = group_count(c, "group");
  const int64_t offset_groups = group_count(c, "offset_group");
  const Shape filter = filter_sizes(c, x, weight);
  const Window window = read_window(c, filter);
  Shape places;
  for (const Slide& slide : window) places.push_back(ir::simplify(slide.steps(x.shape[places.size() + 2])));
  const Expr taps = ir::element_count(filter);
  const Shape mask_shape = join({x.shape[0], taps * offset_groups}, places);
  const TensorId mask = c.has(4) ? c.operand(4).id : filled(c, x.type, mask_shape, 1);
  c.require_shape(mask, mask_shape);
  c.require_shape(c.operand(2), with(mask_shape, 1, mask_shape[1] * rank));
  c.require(ir::equal(x.shape[1] % offset_groups, 0), "its offset groups do not divide the channels");
  const TensorId columns =
      c.compute("deform", x.type, join({x.shape[0], x.shape[1], taps}, places), {x, c.operand(2), mask},
                [&](const Sources& in, const Indices& at) {
                  const Expr tap = at[1] / (x.shape[1] / offset_groups) * taps + at[2];
                  const Indices offsets = ir::unflatten(at[2], filter);
                  std::vector<Taps> axes;
                  for (size_t i = 0; i < rank; ++i) {
                    const Expr shift = in[1](join({at[0], tap * rank + i}, part(at, 3)));
                    axes.push_back(linear_taps(cast(shift->type, window[i].position(at[i + 3], offsets[i])) + shift));
                  }
                  return blend(in[0], part(at, 0, 2), axes) * in[2](join({at[0], tap}, part(at, 3)));
                });
  const Expr depth = weight.shape[1] * taps;
  const TensorId filters = c.reshape(weight, {groups, weight.shape[0] / groups, depth});
  const TensorId result = c.matmul(filters, c.reshape(columns, {x.shape[0], groups, depth, ir::element_count(places)}));
  return {add_channel_bias(c, c.reshape(result, join({x.shape[0], weight.shape[0]}, places)), 3)};
}

}  // namespace

Family sampling_operators() {
  return {
      "Sampling",
      {
          {"AffineGrid", "fi", affine_grid},
          {"DeformConv", "FFF|FF", deform_conv},
          {"GridSample", "nf", grid_sample, "Up to four spatial dimensions."},
          {"MaxRoiPool", "FF", max_roi_pool, "Each bin costs as much as the whole image."},
          {"RoiAlign", "FFi", roi_align, "With a `sampling_ratio` of 0, each bin costs as much as the whole image."},
      }};
}

}  // namespace weft::onnx
