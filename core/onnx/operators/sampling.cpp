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

/// Sums the weighted pixels of `image` under `leading`, over each choice of one tap for each axis. Outside is zero.
Expr blend(const graph::Source& image, const Indices& leading, const std::vector<Taps>& axes) {
  if (leading.size() == image.shape.size()) return padded(image, leading, 0);
  Expr total;
  for (const Tap& tap : axes[leading.size() - 2]) {
    const Expr pixel = blend(image, join(leading, {tap.position}), axes);
    const Expr term = pixel * cast(pixel->type, tap.weight);
    total = total.defined() ? total + term : term;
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

Values roi_align(Context& c) {
  const Operand x = c.operand(0, 4, 4);
  const Operand regions = c.operand(1, 2, 2);
  const Shape bins = {c.integer("output_height", 1), c.integer("output_width", 1)};
  const bool average = c.choice("mode", {"avg", "max"}) == "avg";
  const bool half_pixel =
      c.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel" &&
      c.opset() >= 16;
  const int64_t ratio = c.integer("sampling_ratio", 0);
  c.require_shape(regions, {regions.shape[0], 4});
  c.require_shape(c.operand(2), {regions.shape[0]});
  const Shape shape = join({regions.shape[0], x.shape[1]}, bins);
  const double scale = c.real("spatial_scale", 1);
  if ((ir::element_count(shape) * ir::element_count(x.shape))->bounds.max <= 0) return {filled(c, x.type, shape, 0)};
  c.require(ir::element_count(x.shape) > 0 || ir::equal(ir::element_count(shape), 0), "it has regions and no image");
  const TensorId pixels = c.elementwise("scale", arithmetic_type(x.type), {regions}, [&](const Elements& in) {
    return in[0] * like(in[0], scale) - like(in[0], half_pixel ? 0.5 : 0);
  });
  const TensorId images = c.elementwise("clip", DType::i32, {c.operand(2)},
                                        [&](const Elements& in) { return clamp_index(to_index(in[0]), x.shape[0]); });
  return {c.roi_align({x, pixels, images}, {std::max<int64_t>(ratio, 0), average, !half_pixel}, bins)};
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
  return {"Sampling",
          {
              {"AffineGrid", "fi", affine_grid},
              {"DeformConv", "FFF|FF", deform_conv},
              {"GridSample", "nf", grid_sample, "Up to four spatial dimensions."},
              {"MaxRoiPool", "FF", max_roi_pool, "Each bin costs as much as the whole image."},
              {"RoiAlign", "FFi", roi_align},
          }};
}

}  // namespace weft::onnx
