// Operators that slide a window: convolutions and pooling.

#include "onnx/operators/window.h"

#include "ir/print.h"

namespace weft::onnx {
namespace {

std::vector<int64_t> per_axis(Context& c, std::string_view name, size_t count, int64_t least) {
  std::vector<int64_t> values = c.integers(name, std::vector<int64_t>(count, least));
  Context::check(values.size() == count, "its `{}` has {} values, and needs {}", name, values.size(), count);
  for (const int64_t value : values) {
    Context::check(value >= least && value < (1 << 24), "its `{}` has the value {}", name, value);
  }
  return values;
}

std::string padding_mode(Context& c) { return c.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}); }

/// The window over `x`, padded as `auto_pad` says.
Window padded_window(Context& c, const Operand& x, const Shape& sizes) {
  Window window = read_window(c, sizes);
  const std::string mode = padding_mode(c);
  for (size_t i = 0; i < window.size() && mode != "NOTSET"; ++i) {
    Slide& slide = window[i];
    const Expr& extent = x.shape[i + 2];
    const Expr covered = (ir::ceil_div(extent, slide.stride) - 1) * slide.stride + slide.reach();
    slide.share_padding(mode == "VALID" ? 0 : ir::maximum(covered - extent, 0), mode == "SAME_UPPER");
  }
  return window;
}

TensorId slide_filter(Context& c, TensorId x, TensorId weight, const Window& window, int64_t groups) {
  if (window.size() == 1) {
    const TensorId row = unsqueeze(c, x, 2);
    return pick(c, slide_filter(c, row, unsqueeze(c, weight, 2), {{1}, window[0]}, groups), 2, 0);
  }
  graph::Convolution attributes{.groups = groups};
  for (const Slide& slide : window) {
    attributes.strides.push_back(slide.stride);
    attributes.dilations.push_back(slide.dilation);
    attributes.pads_before.push_back(slide.before);
    attributes.pads_after.push_back(slide.after);
  }
  return c.convolution(x, weight, attributes);
}

Values conv(Context& c) { return {add_channel_bias(c, convolve(c, c.operand(0), c.operand(1)), 2)}; }

/// Sets the padding of a transposed convolution, and returns the extents of its result.
Shape transposed_extents(Context& c, const Operand& x, Window& window) {
  const std::string mode = padding_mode(c);
  const std::vector<int64_t> extra = per_axis(c, "output_padding", window.size(), 0);
  Shape wanted = ir::make_shape(c.integers("output_shape"));
  if (wanted.size() == x.rank()) wanted = part(wanted, 2);
  Context::check(wanted.empty() || wanted.size() == window.size(), "its `output_shape` has {} values", wanted.size());
  Shape extents;
  for (size_t i = 0; i < window.size(); ++i) {
    Slide& slide = window[i];
    const Expr full = (x.shape[i + 2] - 1) * slide.stride + slide.reach() + extra[i];
    if (wanted.empty() && mode == "NOTSET") {
      extents.push_back(full - slide.before - slide.after);
    } else {
      extents.push_back(!wanted.empty() ? wanted[i] : (mode == "VALID" ? full : x.shape[i + 2] * slide.stride));
      // A stride beyond the window's reach makes SAME's padding negative: zeros surround the result.
      const Expr excess = full - extents.back();
      slide.share_padding(wanted.empty() ? excess : ir::maximum(excess, 0), mode == "SAME_UPPER");
    }
  }
  return extents;
}

TensorId spread_filter(Context& c, TensorId x, TensorId weight, const Window& window, int64_t groups,
                       const Shape& extents) {
  if (window.size() == 1) {
    const TensorId row = unsqueeze(c, x, 2);
    return pick(c, spread_filter(c, row, unsqueeze(c, weight, 2), {{1}, window[0]}, groups, {1, extents[0]}), 2, 0);
  }
  graph::TransposedConvolution attributes{.groups = groups};
  for (const Slide& slide : window) {
    attributes.strides.push_back(slide.stride);
    attributes.dilations.push_back(slide.dilation);
    attributes.pads_before.push_back(slide.before);
  }
  return c.transposed_convolution(x, weight, attributes, extents);
}

Values conv_transpose(Context& c) {
  const Operand x = c.operand(0);
  const Operand weight = c.operand(1);
  const int64_t groups = group_count(c, "group");
  Window window = read_window(c, filter_sizes(c, x, weight));
  const Shape extents = transposed_extents(c, x, window);
  c.require_shape(weight, with(weight.shape, 0, x.shape[1]));

  const Expr inputs = ir::simplify(weight.shape[0] / groups);
  const Expr& outputs = weight.shape[1];
  const Shape filter_shape = join({ir::simplify(outputs * groups), inputs}, part(weight.shape, 2));
  const Indices at = ir::axes_of(filter_shape);
  const Indices source = join({at[0] / outputs * inputs + at[1], at[0] % outputs}, part(at, 2));
  const TensorId filter = c.index_map("transpose", weight, filter_shape, source);
  return {add_channel_bias(c, spread_filter(c, x, filter, window, groups, extents), 2)};
}

/// A pooling node's input, window and result.
struct Pool {
  explicit Pool(Context& c) : Pool(c, c.operand(0, 3, max_rank)) {}
  Pool(Context& c, Operand input) : x(std::move(input)), shape(part(x.shape, 0, 2)) {
    Context::check(!c.integers("kernel_shape").empty(), "it lacks the attribute `kernel_shape`");
    const Shape sizes = ir::make_shape(per_axis(c, "kernel_shape", x.rank() - 2, 1));
    const bool round_up = c.flag("ceil_mode");
    window = padded_window(c, x, sizes);
    taps = range_variables(sizes);
    for (const Slide& slide : window) {
      const Expr& extent = x.shape[shape.size()];
      // Rounding up adds no window that would start in the padding.
      const Expr most = ir::ceil_div(extent + slide.before, slide.stride);
      shape.push_back(round_up ? ir::minimum(slide.steps(extent + (slide.stride - 1)), most) : slide.steps(extent));
      c.require(shape.back() >= 0, "its window is larger than the padded input");
    }
  }

  Indices source(const Indices& at) const {
    Indices indices = at;
    for (size_t i = 0; i < window.size(); ++i) indices[i + 2] = window[i].position(at[i + 2], taps[i]);
    return indices;
  }

  Operand x;
  Shape shape;
  Window window;
  Indices taps;
};

Expr window_peak(const Pool& pool, const graph::Source& x, const Indices& at) {
  const DType type = arithmetic_type(x.type);
  return ir::reduce(Op::max, pool.taps, padded(x, pool.source(at), ir::constant(type, ir::identity_of(Op::max, type))));
}

Values max_pool(Context& c) {
  const Pool pool(c);
  const Operand& x = pool.x;
  const bool column_major = c.flag("storage_order");
  const TensorId peaks = c.compute("max_pool", x.type, pool.shape, {x},
                                   [&](const Sources& in, const Indices& at) { return window_peak(pool, in[0], at); });
  if (!c.wants(1)) return {peaks};
  Pool search = pool;
  for (Expr& tap : search.taps) tap = ir::range_variable("r", ir::extent_of(tap));
  const TensorId first =
      c.compute("arg_max_pool", DType::i64, pool.shape, {x}, [&](const Sources& in, const Indices& at) {
        const Indices source = search.source(at);
        const Expr element = padded(in[0], source, 0);
        const Expr found =
            ir::in_bounds(source, x.shape) && (ir::equal(element, window_peak(pool, in[0], at)) || is_nan(element));
        return ir::reduce(Op::min, search.taps,
                          cast(DType::i64, select(found, ir::flatten(source, x.shape), ir::element_count(x.shape))));
      });
  if (!column_major) return {peaks, first};
  return {peaks, map(c, "column_major", first, [&](const Expr& position) {
            Indices indices = ir::unflatten(clamp_index(to_index(position), ir::element_count(x.shape)), x.shape);
            Shape shape = x.shape;
            std::reverse(indices.begin() + 2, indices.end());
            std::reverse(shape.begin() + 2, shape.end());
            return ir::flatten(indices, shape);
          })};
}

Values average_pool_operator(Context& c) { return {average_pool(c, c.operand(0, 3, max_rank), false)}; }

Expr lp_norm(const Indices& variables, const Expr& element, int64_t power) {
  Context::check(power > 0, "its power is {}", power);
  const auto exponent = static_cast<double>(power);
  const Expr total = ir::reduce(Op::add, variables, binary(Op::pow, unary(Op::abs, element), like(element, exponent)));
  return binary(Op::pow, total, like(total, 1 / exponent));
}

Values lp_pool(Context& c) {
  const Pool pool(c);
  return {c.compute("lp_pool", pool.x.type, pool.shape, {pool.x}, [&](const Sources& in, const Indices& at) {
    return lp_norm(pool.taps, padded(in[0], pool.source(at), 0), c.integer("p", 2));
  })};
}

Values global_lp_pool(Context& c) {
  const Operand x = c.operand(0, 2, max_rank);
  const Indices pixel = range_variables(part(x.shape, 2));
  return {c.compute("lp_pool", x.type, join(part(x.shape, 0, 2), Shape(pixel.size(), 1)), {x},
                    [&](const Sources& in, const Indices& at) {
                      return lp_norm(pixel, in[0](join(part(at, 0, 2), pixel)), c.integer("p", 2));
                    })};
}

Values global_average_pool(Context& c) {
  const Operand x = c.operand(0, 2, max_rank);
  return {c.mean(x, axis_range(2, x.rank()), true)};
}

Values global_max_pool(Context& c) {
  const Operand x = c.operand(0, 2, max_rank);
  return {c.reduce(Op::max, x, axis_range(2, x.rank()), true)};
}

Values col2im(Context& c) {
  const Operand x = c.operand(0, 3, 3);
  const Shape image = c.extents_of(c.operand(1));
  const Shape block = c.extents_of(c.operand(2));
  Context::check(image.size() == block.size(), "its image and its block differ in rank");
  const Window window = read_window(c, block);
  Shape steps;
  for (const Slide& slide : window) steps.push_back(ir::simplify(slide.steps(image[steps.size()])));
  const Shape leading = {x.shape[0], x.shape[1] / ir::element_count(block)};
  c.require_shape(x, with(x.shape, 2, ir::element_count(steps)));
  const TensorId columns = c.reshape(x, join(join(leading, block), steps));
  const Indices taps = range_variables(block);
  return {c.compute("col2im", x.type, join(leading, image), {columns}, [&](const Sources& in, const Indices& at) {
    Indices source = join(part(at, 0, 2), taps);
    Expr on_grid = ir::boolean(true);
    for (size_t i = 0; i < window.size(); ++i) {
      const Expr distance = at[i + 2] - window[i].position(0, taps[i]);
      source.push_back(distance / window[i].stride);
      on_grid = on_grid && ir::equal(distance % window[i].stride, 0);
    }
    return ir::reduce(Op::add, taps, select(on_grid && ir::in_bounds(source, in[0].shape), in[0](source), 0));
  })};
}

}  // namespace

Window read_window(Context& c, const Shape& sizes) {
  const size_t rank = sizes.size();
  const std::vector<int64_t> strides = per_axis(c, "strides", rank, 1);
  const std::vector<int64_t> dilations = per_axis(c, "dilations", rank, 1);
  const std::vector<int64_t> pads = per_axis(c, "pads", 2 * rank, 0);
  Window window;
  for (size_t i = 0; i < rank; ++i) {
    c.require(sizes[i] > 0, "its window is empty");
    window.push_back({sizes[i], strides[i], dilations[i], pads[i], pads[rank + i]});
  }
  return window;
}

Shape filter_sizes(Context& c, const Operand& x, const Operand& weight) {
  Context::check(x.rank() >= 3 && weight.rank() == x.rank(), "a weight of {} does not suit an input of {}",
                 ir::to_string(weight.shape), ir::to_string(x.shape));
  const std::vector<int64_t> declared = c.integers("kernel_shape");
  if (!declared.empty()) c.require_shape(weight, join(part(weight.shape, 0, 2), ir::make_shape(declared)));
  return part(weight.shape, 2);
}

int64_t group_count(Context& c, std::string_view attribute) {
  const int64_t groups = c.integer(attribute, 1);
  Context::check(groups > 0 && groups < (1 << 24), "it has {} groups", groups);
  return groups;
}

TensorId convolve(Context& context, const Operand& x, const Operand& weight) {
  const Window window = padded_window(context, x, filter_sizes(context, x, weight));
  return slide_filter(context, x, weight, window, group_count(context, "group"));
}

TensorId average_pool(Context& context, const Operand& x, bool count_overhang) {
  const Pool pool(context, x);
  const bool count_padding = context.flag("count_include_pad");
  return context.compute("average_pool", pool.x.type, pool.shape, {pool.x}, [&](const Sources& in, const Indices& at) {
    Expr count = 1;
    for (size_t i = 0; i < pool.window.size(); ++i) {
      const Slide& slide = pool.window[i];
      if (count_padding && count_overhang) {
        count = count * slide.size;
        continue;
      }
      const Expr start = slide.position(at[i + 2], 0);
      const Expr end = pool.x.shape[i + 2] + (count_padding ? slide.after : 0);
      const Expr first = count_padding ? 0 : ir::maximum(ir::ceil_div(-start, slide.dilation), 0);
      count = count * ir::simplify(ir::minimum(ir::ceil_div(end - start, slide.dilation), slide.size) - first);
    }
    const Expr total = ir::reduce(Op::add, pool.taps, padded(in[0], pool.source(at), 0));
    return total / cast(total->type, ir::simplify(ir::maximum(count, 1)));
  });
}

Family window_operators() {
  return {"Convolution and pooling",
          {
              {"AveragePool", "f", average_pool_operator},
              {"Col2Im", "nii", col2im},
              {"Conv", "FF|F", conv},
              {"ConvTranspose", "FF|F", conv_transpose,
               "With SAME padding the result "
               "is always the input times the stride, as specified; ONNX Runtime's is shorter if the stride exceeds "
               "the window. An `output_shape` beyond the full result adds zeros at the end only, as in ONNX Runtime."},
              {"GlobalAveragePool", "f", global_average_pool},
              {"GlobalLpPool", "f", global_lp_pool},
              {"GlobalMaxPool", "f", global_max_pool},
              {"LpPool", "f", lp_pool},
              {"MaxPool", "n", max_pool},
          }};
}

}  // namespace weft::onnx
