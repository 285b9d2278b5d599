// Operators that rearrange a tensor's elements without looking at them.

#include <algorithm>
#include <ranges>

#include "ir/print.h"
#include "ir/rewrite.h"
#include "onnx/operators/extents.h"
#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

Values identity(Context& c) { return {c.inputs()[0]}; }

/// The extent that makes `others` hold as many elements as `from`.
Expr inferred_extent(Shape from, Shape others) {
  // Cancelling first spares the simplifier a division by symbols.
  std::erase_if(others, [&](const Expr& extent) {
    const auto found = std::ranges::find(from, extent);
    if (found == from.end()) return false;
    from.erase(found);
    return true;
  });
  return ir::element_count(from) / ir::element_count(others);
}

/// An extent from data may turn out to be 0 or -1, with the meanings that those have in a Reshape.
void resolve_found_extents(Context& c, const Shape& from, Shape& shape, bool literal_zero) {
  const auto is_unsure = [&](const Expr& extent) { return extent->bounds.min < 0 && is_found(c.graph(), extent); };
  if (std::ranges::none_of(shape, is_unsure)) return;
  Shape given = shape;
  Expr others = 1;
  for (size_t i = 0; i < given.size(); ++i) {
    if (!literal_zero && i < from.size()) given[i] = select(ir::equal(given[i], 0), from[i], given[i]);
    others = others * select(ir::equal(given[i], -1), Expr(1), given[i]);
  }
  const bool has_open = std::ranges::count(shape, Expr(-1)) > 0;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (!is_unsure(shape[i])) continue;
    shape[i] =
        c.as_size(has_open ? given[i] : select(ir::equal(given[i], -1), ir::element_count(from) / others, given[i]));
  }
}

Values reshape(Context& c) {
  const Operand x = c.operand(0);
  const bool literal_zero = c.flag("allowzero");
  Shape shape = listed_extents(c, c.operand(1));
  resolve_found_extents(c, x.shape, shape, literal_zero);
  std::optional<size_t> open;
  double span = 1;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i].as_integer() == 0 && !literal_zero) {
      Context::check(i < x.rank(), "its shape copies dimension {}, and its input has {}", i, x.rank());
      shape[i] = x.shape[i];
    } else if (shape[i].as_integer() == -1 && !open) {
      open = i;
    } else {
      c.require(shape[i] >= 0, fmt::format("the shape {} has a negative extent", ir::to_string(shape)));
      if (!literal_zero && i < x.rank() && shape[i] != x.shape[i]) {
        c.require(shape[i] > 0 || ir::equal(x.shape[i], 0), "a computed extent of 0 would copy a dimension");
      }
    }
    span *= static_cast<double>(std::max<int64_t>(shape[i].as_integer().value_or(1), 1));
  }
  Context::check(span <= far, "the shape {} is too large", ir::to_string(shape));
  if (open) shape[*open] = inferred_extent(x.shape, without(shape, *open));
  return {c.reshape(x, shape)};
}

Values flatten(Context& c) {
  const Operand x = c.operand(0);
  const int64_t given = c.integer("axis", 1);
  const size_t axis = given == std::ssize(x.shape) ? x.rank() : Context::axis(given, x.rank());
  return {c.reshape(x, {ir::element_count(part(x.shape, 0, axis)), ir::element_count(part(x.shape, axis))})};
}

Values squeeze(Context& c) {
  const Operand x = c.operand(0);
  const std::vector<size_t> axes = Context::axes(c.integers(1, "axes"), x.rank());
  Shape shape;
  for (size_t i = 0; i < x.rank(); ++i) {
    const Expr is_one = ir::equal(x.shape[i], 1);
    if (axes.empty() ? x.shape[i].as_integer() == 1 : std::ranges::count(axes, i) > 0) {
      c.require(is_one, fmt::format("dimension {} of {} is not 1", i, ir::to_string(x.shape)));
      continue;
    }
    if (axes.empty()) c.require(!is_one, fmt::format("its rank would change if {} were 1", ir::to_string(x.shape[i])));
    shape.push_back(x.shape[i]);
  }
  return {c.reshape(x, shape)};
}

Values unsqueeze_operator(Context& c) {
  const Operand x = c.operand(0);
  const std::vector<int64_t> given = c.integers(1, "axes");
  std::vector<size_t> axes = Context::axes(given, x.rank() + given.size());
  std::ranges::sort(axes);
  Shape shape = x.shape;
  for (const size_t axis : axes) shape = inserted(shape, axis, 1);
  return {c.reshape(x, shape)};
}

Values transpose(Context& c) {
  const Operand x = c.operand(0);
  std::vector<size_t> order = Context::axes(c.integers("perm"), x.rank());
  for (size_t i = order.empty() ? x.rank() : 0; i-- > 0;) order.push_back(i);
  return {c.transpose(x, order)};
}

Values expand(Context& c) {
  const Operand x = c.operand(0);
  const Shape wanted = checked_extents(c, c.operand(1));
  if (ir::fixed_extents(x.shape) && ir::fixed_extents(wanted)) return {c.broadcast(x, c.common_shape(x.shape, wanted))};
  const std::vector<TensorId> views = c.stretched({x, filled(c, DType::boolean, wanted, 0)});
  return {c.broadcast(views[0], c.common_shape(c[views[0]].shape, c[views[1]].shape))};
}

Values tile(Context& c) {
  const Operand x = c.operand(0);
  Shape shape = checked_extents(c, c.operand(1));
  Context::check(shape.size() == x.rank(), "it has {} repeats for {} dimensions", shape.size(), x.rank());
  for (size_t i = 0; i < x.rank(); ++i) shape[i] = ir::simplify(shape[i] * x.shape[i]);
  if (shape == x.shape) return {x};
  Indices source = ir::axes_of(shape);
  for (size_t i = 0; i < x.rank(); ++i) {
    if (shape[i] != x.shape[i]) source[i] = source[i] % x.shape[i];
  }
  return {c.index_map("tile", x, shape, source)};
}

/// A symbol whose value is `extent`. Equal extents get the same one, so long as no region begins or ends between them.
Expr abbreviated(Context& c, const Expr& extent) {
  for (const graph::Control& control : std::views::reverse(c.graph().controls)) {
    const auto* assign = control.as<graph::Assign>();
    if (assign == nullptr && control.as<graph::Read>() == nullptr) break;
    if (assign != nullptr && assign->values == Shape{extent}) return assign->symbols[0];
  }
  Expr symbol = c.new_symbol(extent->bounds, ir::value_of(extent));
  c.control(graph::Assign{{symbol}, {extent}});
  return symbol;
}

/// A detector joins a list of unknown length for each class. All that follows would carry the sum of those lengths in
/// its every index, so they are joined a few at a time, and each sum gets a name.
Values concat(Context& c) {
  constexpr ptrdiff_t at_once = 10;
  const size_t axis = Context::axis(c.integer("axis"), c.operand(0).rank());
  const auto has_found_length = [&](TensorId x) {
    return axis < c[x].shape.size() && is_found(c.graph(), c[x].shape[axis]);
  };
  std::vector<TensorId> parts = c.operands();
  if (std::ranges::count_if(parts, has_found_length) <= at_once) return {c.concat(parts, axis)};
  while (parts.size() > 1) {
    std::vector<TensorId> joined;
    for (auto first = parts.begin(); first != parts.end();) {
      const auto last = first + std::min(at_once, parts.end() - first);
      const TensorId some = c.concat({first, last}, axis);
      Context::check(axis < c[some].shape.size(), "its inputs differ in rank");
      const Expr length = c[some].shape[axis];
      joined.push_back(has_found_length(some) ? c.slice(some, axis, 0, abbreviated(c, length)) : some);
      first = last;
    }
    parts = std::move(joined);
  }
  return {parts[0]};
}

Values split_operator(Context& c) {
  const Operand x = c.operand(0);
  const size_t axis = Context::axis(c.integer("axis", 0), x.rank());
  const int64_t count = std::ssize(c.node().outputs);
  Shape sizes = c.extents(1, "split");
  const int64_t named = c.integer("num_outputs", sizes.empty() ? count : std::ssize(sizes));
  Context::check(named == count && count > 0, "it has {} outputs for {} parts", count, named);
  if (sizes.empty()) {
    const Expr each = ir::simplify(ir::ceil_div(x.shape[axis], count));
    for (int64_t i = 0; i < count; ++i)
      sizes.push_back(c.opset() < 18 ? each : clamp(x.shape[axis] - each * i, 0, each));
  }
  const std::vector<TensorId> parts = split(c, x, axis, ir::simplify(sizes));
  return {parts.begin(), parts.end()};
}

Values slice(Context& c) {
  const Operand x = c.operand(0);
  const Shape starts = c.extents(1, "starts");
  const Shape ends = c.extents(2, "ends");
  std::vector<size_t> axes = Context::axes(c.integers(3, "axes"), x.rank());
  if (axes.empty()) axes = axis_range(0, std::min(starts.size(), x.rank()));
  const Shape steps = c.has(4) ? c.extents_of(c.operand(4)) : Shape(axes.size(), 1);
  Context::check(starts.size() == axes.size() && ends.size() == axes.size() && steps.size() == axes.size(),
                 "its starts, ends, axes and steps differ in length");
  TensorId result = x;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Expr& extent = x.shape[axes[i]];
    const Expr step = within_reach(steps[i]);
    c.require(ir::not_equal(step, 0), "a step is zero");
    const auto position = [&](const Expr& given, int64_t least) {
      const Expr near = within_reach(given);
      return ir::simplify(clamp(select(near < 0, near + extent, near), least, select(step > 0, extent, extent - 1)));
    };
    const Expr start = position(starts[i], 0);
    const Expr distance = select(step > 0, position(ends[i], 0) - start, start - position(ends[i], -1));
    const Expr stride = ir::maximum(ir::maximum(step, -step), 1);
    const Expr count = ir::simplify(ir::maximum(ir::ceil_div(distance, stride), 0));
    if (step.as_integer() || count->bounds.max <= 1) {
      result = c.slice(result, axes[i], start, count, count->bounds.max <= 1 ? 1 : *step.as_integer());
      continue;
    }
    const Shape shape = with(c[result].shape, axes[i], count);
    const Indices at = ir::axes_of(shape);
    result = c.index_map("slice", result, shape, with(at, axes[i], start + at[axes[i]] * step));
  }
  return {result};
}

Expr border_index(std::string_view mode, const Expr& position, const Expr& extent) {
  if (mode == "edge") return clamp_index(position, extent);
  if (mode == "wrap") return position % extent;
  const Expr period = ir::maximum(extent * 2 - 2, 1);
  return ir::minimum(position % period, period - position % period);
}

/// Negative padding crops.
TensorId pad(Context& c, TensorId x, Shape before, Shape after, std::string_view mode, TensorId value) {
  for (size_t i = 0; i < before.size(); ++i) {
    const Expr extent = c[x].shape[i];
    c.require(before[i] + extent + after[i] >= 0, "it crops more than there is");
    // A crop may reach into the padding of the other side.
    if (mode == "constant" && !ir::provably(ir::minimum(before[i], 0) + extent + ir::minimum(after[i], 0) >= 0))
      continue;
    const Expr first = ir::simplify(ir::maximum(-before[i], 0));
    const Expr count = ir::simplify(extent - first - ir::maximum(-after[i], 0));
    c.require(count >= 0, "it crops more than there is");
    x = c.slice(x, i, first, count);
    before[i] = ir::simplify(ir::maximum(before[i], 0));
    after[i] = ir::simplify(ir::maximum(after[i], 0));
  }
  const Shape from = c[x].shape;
  Shape shape;
  for (size_t i = 0; i < from.size(); ++i) shape.push_back(ir::simplify(before[i] + from[i] + after[i]));
  const auto unpadded = [&](size_t i) { return before[i].as_integer() == 0 && after[i].as_integer() == 0; };
  if (std::ranges::all_of(axis_range(0, from.size()), unpadded)) return x;
  Indices source = ir::axes_of(shape);
  for (size_t i = 0; i < from.size(); ++i) {
    if (unpadded(i)) continue;
    source[i] = source[i] - before[i];
    if (mode == "constant") continue;
    c.require(from[i] > 0, "an empty dimension has no border to repeat");
    source[i] = border_index(mode, source[i], from[i]);
  }
  if (mode != "constant") return c.index_map("pad", x, shape, source);
  return c.compute("pad", c[x].type, shape, {x, value},
                   [&](const Sources& in, const Indices&) { return padded(in[0], source, in[1]({})); });
}

Values pad_operator(Context& c) {
  const Operand x = c.operand(0);
  const std::string mode = c.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Shape pads = c.extents(1, "pads");
  const auto axes = c.has(3) ? Context::axes(c.integers_of(c.operand(3)), x.rank()) : axis_range(0, x.rank());
  Context::check(pads.size() == 2 * axes.size(), "it has {} pads for {} axes", pads.size(), axes.size());
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = within_reach(pads[i]);
    after[axes[i]] = within_reach(pads[axes.size() + i]);
  }
  const TensorId value = c.has(2) ? as_scalar(c, c.operand(2)) : scalar(c, x.type, c.real("value", 0));
  return {pad(c, x, before, after, mode, value)};
}

Values center_crop_pad(Context& c) {
  const Operand x = c.operand(0);
  const Shape sizes = checked_extents(c, c.operand(1));
  std::vector<size_t> axes = Context::axes(c.integers("axes"), x.rank());
  if (axes.empty()) axes = axis_range(0, x.rank());
  Context::check(sizes.size() == axes.size(), "it has {} sizes for {} axes", sizes.size(), axes.size());
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const Expr growth = sizes[i] - x.shape[axes[i]];
    before[axes[i]] = select(growth < 0, -(-growth / 2), growth / 2);
    after[axes[i]] = growth - before[axes[i]];
  }
  return {pad(c, x, before, after, "constant", scalar(c, x.type, 0))};
}

int64_t block_size(Context& c) {
  const int64_t block = c.integer("blocksize");
  Context::check(block > 0 && block < (1 << 16), "its block size is {}", block);
  return block;
}

Values depth_to_space(Context& c) {
  const Operand x = c.operand(0, 4, 4);
  const int64_t block = block_size(c);
  const Expr depth = x.shape[1] / (block * block);
  const bool depth_first = c.choice("mode", {"DCR", "CRD"}) == "CRD";
  const Shape channels = depth_first ? Shape{depth, block, block} : Shape{block, block, depth};
  const TensorId blocks = c.reshape(x, join(inserted(channels, 0, x.shape[0]), part(x.shape, 2)));
  const TensorId moved =
      depth_first ? c.transpose(blocks, {0, 1, 4, 2, 5, 3}) : c.transpose(blocks, {0, 3, 4, 1, 5, 2});
  return {c.reshape(moved, {x.shape[0], depth, x.shape[2] * block, x.shape[3] * block})};
}

Values space_to_depth(Context& c) {
  const Operand x = c.operand(0, 4, 4);
  const int64_t block = block_size(c);
  const TensorId blocks = c.reshape(x, {x.shape[0], x.shape[1], x.shape[2] / block, block, x.shape[3] / block, block});
  const bool depth_first = c.choice("mode", {"DCR", "CRD"}) == "CRD";
  const TensorId moved =
      depth_first ? c.transpose(blocks, {0, 1, 3, 5, 2, 4}) : c.transpose(blocks, {0, 3, 5, 1, 2, 4});
  return {merge_axes(c, moved, 1, 4)};
}

/// `border` is left, top, right and bottom. `scale`, if it is given, is the height and width of the result.
Values crop(Context& c) {
  const Operand x = c.operand(0, 4, 4);
  const std::vector<int64_t> border = c.integers("border");
  const std::vector<int64_t> sizes = c.integers("scale");
  Context::check(border.size() == 4 && (sizes.empty() || sizes.size() == 2),
                 "it needs four borders, and two sizes or none");
  TensorId result = x;
  for (size_t i = 0; i < 2; ++i) {
    const Expr& extent = x.shape[2 + i];
    const Expr start = within_reach(border[1 - i]);
    const Expr count = sizes.empty() ? extent - start - within_reach(border[3 - i]) : within_reach(sizes[i]);
    c.require(start >= 0 && count >= 0 && start + count <= extent, "it crops more than there is");
    result = c.slice(result, 2 + i, start, count);
  }
  return {result};
}

}  // namespace

Family shape_operators() {
  return {"Rearranging",
          {
              {"CenterCropPad", "ti", center_crop_pad},
              {"Concat", "T+", concat},
              {"Crop", "t", crop},
              {"DepthToSpace", "t", depth_to_space},
              {"Expand", "ti", expand},
              {"Flatten", "t", flatten},
              {"Identity", "v", identity},
              {"Pad", "T|iTi", pad_operator},
              {"Reshape", "ti", reshape},
              {"Slice", "t|iiii", slice, "The axes and steps must not depend on a dimension that has a range."},
              {"SpaceToDepth", "t", space_to_depth},
              {"Split", "t|i", split_operator},
              {"Squeeze", "t|i", squeeze, "Without axes, a dimension that has a range must not be 1."},
              {"Tile", "ti", tile},
              {"Transpose", "t", transpose},
              {"Unsqueeze", "t|i", unsqueeze_operator},
          }};
}

}  // namespace weft::onnx
