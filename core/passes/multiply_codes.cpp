// Every quantised matmul and convolution becomes one form: a matmul of 8-bit codes, whose accumulator is then
// corrected for the zero points, and scaled. With a and b for the codes, and p and q for their zero points,
//
//     Σ (a - p)(b - q)  =  Σ a b  -  p Σ (b - q)  -  q Σ a.
//
// The sums leave a convolution's padding out, which is the same as padding with the zero point.

#include <algorithm>
#include <ranges>
#include <utility>

#include "graph/quantiser.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "passes/definitions.h"
#include "passes/passes.h"
#include "support/error.h"

namespace weft::passes {
namespace {

using graph::Source;
using ir::Expr;
using ir::Op;
using Elements = std::vector<Expr>;

constexpr int deepest_search = 8;
/// A longer sum might not fit in 32 bits.
constexpr int64_t most_terms = 1 << 15;

/// Null unless the tensor comes from constants alone, in a few steps.
graph::ConstantPtr known_values(const Rewriter& graph, TensorId id, int depth = deepest_search) {
  if (graph[id].constant) return graph[id].constant;
  const Operator* op = graph.producer(id);
  const auto extents = ir::fixed_extents(graph[id].shape);
  if (op == nullptr || depth == 0 || !extents || !op->injective() || uses_symbols(op->body)) return nullptr;
  std::vector<graph::ConstantPtr> inputs;
  for (const TensorId input : op->inputs) {
    if (inputs.emplace_back(known_values(graph, input, depth - 1)) == nullptr) return nullptr;
  }
  return graph::derive_constant(graph[id].type, *extents, op->body, std::move(inputs));
}

bool is_always(const Rewriter& graph, TensorId id, double value) {
  const graph::ConstantPtr known = known_values(graph, id);
  if (known == nullptr) return false;
  const graph::Array values = graph::materialize(*known);
  for (int64_t i = 0; i < values.size(); ++i) {
    if (values.real_at(i) != value) return false;
  }
  return true;
}

/// A weight's scale with a value for each of `channels`, even if they are equal, so that sibling matmuls can be
/// merged.
TensorId for_each_channel(Rewriter& graph, TensorId scale, const ir::Shape& channels) {
  graph::Builder& builder = graph.build();
  const ir::Shape shape = builder.common_shape(builder[scale].shape, channels);
  return graph.fold(builder.broadcast(scale, shape));
}

/// An operand of a matmul, as views of `(codes - zero) * scale`. A part that it lacks is -1.
struct Quantised {
  TensorId codes = -1;
  TensorId zero = -1;
  TensorId scale = -1;
  std::vector<const Operator*> views;  ///< The matmul reads the first.
};

/// The bytes that `id` is a cast of, or -1.
TensorId bytes_under(const Rewriter& graph, TensorId id) {
  const Operator* op = graph.producer_as<graph::Elementwise>(id);
  const bool casts = op != nullptr && op->body->op == Op::cast && op->body->args[0]->op == Op::operand;
  return casts && op->inputs.size() == 1 && is_code(graph[op->inputs[0]].type) ? op->inputs[0] : -1;
}

std::optional<Quantised> as_quantised(const Rewriter& graph, TensorId id) {
  Quantised result;
  while (const Operator* view = graph.producer_as<graph::IndexMap>(id)) {
    if (view->body->op != Op::operand || std::ssize(result.views) == deepest_search) return std::nullopt;
    result.views.push_back(view);
    id = view->inputs[0];
  }
  const Operator* op = graph.producer_as<graph::Elementwise>(id);
  if (op == nullptr) return std::nullopt;
  const auto is_operand = [](const Expr& node) { return node->op == Op::operand; };
  if (graph::is_dequantiser(graph.tensors(), *op) && op->inputs.size() == 3) {
    result.codes = op->inputs[0];
    result.scale = op->inputs[1];
    result.zero = op->inputs[2];
  } else if (graph[id].type != DType::i32) {
    return std::nullopt;
  } else if (op->body->op == Op::sub && std::ranges::all_of(op->body->args, is_operand)) {
    result.codes = bytes_under(graph, input_of(*op, op->body->args[0]));
    const TensorId zero = input_of(*op, op->body->args[1]);
    result.zero = bytes_under(graph, zero) >= 0 ? bytes_under(graph, zero) : zero;
  } else {
    result.codes = bytes_under(graph, id);
  }
  if (result.codes < 0 || !is_code(graph[result.codes].type) || graph[result.codes].shape != graph[id].shape) {
    return std::nullopt;
  }
  return result;
}

/// Where a scale or a zero point is read, over the axes of the matmul's operand.
ir::Indices place_of(const Rewriter& graph, const Quantised& operand, TensorId parameter) {
  ir::Indices place = ir::broadcast_indices(ir::axes_of(graph[operand.codes].shape), graph[parameter].shape);
  for (const Operator* view : std::views::reverse(operand.views)) {
    for (Expr& index : place) index = ir::simplify(ir::at(index, view->body->args));
  }
  return place;
}

bool varies_along(const ir::Indices& place, size_t axis) {
  const auto is_axis = [&](const Expr& node) { return ir::axis_position(node) == axis; };
  return std::ranges::any_of(place, [&](const Expr& index) { return ir::any_of(index, is_axis); });
}

/// The windows along one dimension of a convolution, in classes by how many taps lie in the padding at each end.
class Border {
 public:
  Border(const graph::Convolution& window, size_t dimension, const Expr& extent, const Expr& taps)
      : extent_(extent),
        taps_(taps),
        before_(window.pads_before[dimension]),
        stride_(window.strides[dimension]),
        dilation_(window.dilations[dimension]),
        most_first_(most_cut(before_)),
        most_last_(most_cut(window.pads_after[dimension])),
        cuts_both_(!ir::provably(extent >= (taps - 1) * dilation_)) {}

  int64_t classes() const { return cuts_both_ ? (most_first_ + 1) * (most_last_ + 1) : most_first_ + most_last_ + 1; }

  Expr class_of(const Expr& position) const {
    const Expr start = position * stride_ - before_;
    const Expr first = cut(-start, most_first_);
    const Expr last = cut(start + (taps_ - 1) * dilation_ + 1 - extent_, most_last_);
    return ir::simplify(cuts_both_ ? first * (most_last_ + 1) + last : most_first_ - first + last);
  }

  Expr is_inside(const Expr& tap, const Expr& number) const {
    const Expr first = cuts_both_ ? number / (most_last_ + 1) : most_first_ - number;
    const Expr last = cuts_both_ ? number % (most_last_ + 1) : number - most_first_;
    return tap >= first && tap < taps_ - last;
  }

 private:
  int64_t most_cut(const Expr& pad) const {
    return std::clamp<int64_t>(ir::ceil_div(pad, dilation_)->bounds.max, 0, taps_->bounds.max);
  }
  Expr cut(const Expr& overhang, int64_t most) const {
    return most == 0 ? Expr(0) : ir::minimum(ir::maximum(ir::ceil_div(overhang, dilation_), 0), most);
  }

  Expr extent_, taps_, before_;
  int64_t stride_, dilation_, most_first_, most_last_;
  bool cuts_both_;  ///< Whether one window can reach into the padding at both ends.
};

class Lowering {
 public:
  Lowering(Rewriter& graph, const Operator& op, Quantised left, Quantised right)
      : graph_(graph),
        op_(op),
        window_(op.as<graph::Convolution>()),
        result_(graph[op.output]),
        operands_{std::move(left), std::move(right)} {}

  bool is_possible(bool fp8) const {
    const DType left = graph_[operands_[0].codes].type;
    const bool floats = is_float(left);
    if (floats != is_float(graph_[operands_[1].codes].type) || (floats && !fp8)) return false;
    if (is_float(result_.type)) {
      // Two activations, as in attention, are better left to the kernels that fuse more.
      if (arithmetic_type(result_.type) != DType::f32 || known_values(graph_, op_.inputs[1]) == nullptr) return false;
      if (!floats && (*summed_terms(graph_.tensors(), op_))->bounds.max > most_terms) return false;
    }
    if (window_ != nullptr && !ir::fixed_extents(graph_[op_.inputs[1]].shape)) return false;
    for (const size_t side : {0, 1}) {
      const Quantised& operand = operands_[side];
      if (floats && (operand.scale < 0 || !is_always(graph_, operand.zero, 0))) return false;
      if (!leaves_the_sum(side, operand.scale) || !leaves_the_sum(side, operand.zero)) return false;
    }
    return true;
  }

  void run() {
    graph::Builder& builder = graph_.build();
    name("left");
    const TensorId a = viewed(operands_[0]);
    name("codes");
    TensorId b = viewed(operands_[1]);
    // Every target's instructions take a signed right operand.
    const int shift = builder[b].type == DType::u8 ? 128 : 0;
    const auto shifted = [&](const Elements& in) { return ir::cast(DType::i32, in[0]) - shift; };
    if (shift != 0) b = builder.elementwise("to_signed", DType::i8, {b}, shifted);

    // Each correction is two factors. They come before the matmul, so that they are ready for its epilogue.
    std::vector<TensorId> corrections;
    const TensorId given = operands_[1].zero;
    name("zero_point");
    TensorId q = -1;
    if (given < 0 ? shift != 0 : !is_always(graph_, given, shift)) {
      const TensorId zero = given < 0 ? builder.constant(graph::Array(DType::i32, {})) : parameter(1, given);
      q = builder.elementwise("to_signed", DType::i32, {zero}, shifted);
      name("row_sums");
      corrections = {q, row_sums(a, b)};
    }
    if (operands_[0].zero >= 0 && !is_always(graph_, operands_[0].zero, 0)) {
      name("column_sums");
      corrections.push_back(parameter(0, operands_[0].zero));
      corrections.push_back(window_ != nullptr ? filter_sums(a, b, q) : column_sums(b, q));
    }
    name("scales");
    std::vector<TensorId> scales = is_float(result_.type) ? scale_factors() : std::vector<TensorId>();

    name("accumulator");
    TensorId total = window_ != nullptr ? builder.convolution(a, b, *window_) : builder.matmul(a, b);
    if (!corrections.empty()) {
      corrections.insert(corrections.begin(), total);
      name("centred");
      total = builder.elementwise("centre", DType::i32, corrections, [](const Elements& in) {
        Expr value = in[0];
        for (size_t i = 1; i < in.size(); i += 2) value = value - ir::cast(DType::i32, in[i]) * in[i + 1];
        return value;
      });
    }
    if (!scales.empty()) {
      scales.insert(scales.begin(), total);
      total = builder.elementwise(std::string(scaling_label), result_.type, scales, scale_formula);
    }
    graph_.replace(total, fmt::format("`{}` multiplies codes of {} and {}, and accumulates in {}.", result_.name,
                                      name_of(builder[a].type), name_of(builder[b].type),
                                      is_float(builder[a].type) ? "f32" : "i32"));
  }

  /// An accumulator times its scale, which may be in two factors.
  static Expr scale_formula(const Elements& in) {
    const auto real = [&](size_t i) { return ir::cast(DType::f32, in[i]); };
    return real(0) * (in.size() > 2 ? real(1) * real(2) : real(1));
  }

 private:
  void name(std::string_view part) { graph_.build().set_origin(op_.origins, fmt::format("{}_{}", result_.name, part)); }

  /// Whether a parameter is the same in all the terms of each sum.
  bool leaves_the_sum(size_t side, TensorId parameter) const {
    if (parameter < 0) return true;
    const ir::Indices place = place_of(graph_, operands_[side], parameter);
    const size_t rank = graph_[op_.inputs[side]].shape.size();
    if (window_ == nullptr) return !varies_along(place, rank - 1 - side);
    for (size_t axis = side; axis < rank; ++axis) {
      if (varies_along(place, axis)) return false;
    }
    return true;
  }

  TensorId viewed(const Quantised& operand) {
    TensorId codes = operand.codes;
    for (const Operator* view : std::views::reverse(operand.views)) {
      codes = graph_.build().index_map(view->label, codes, graph_[view->output].shape, view->body->args,
                                       view->as<graph::IndexMap>()->inverse);
    }
    return codes;
  }

  /// The shape of a value for each of the result's channels.
  ir::Shape per_channel() const {
    const size_t axis = channel_axes(graph_.tensors(), op_)->result;
    ir::Shape shape(result_.shape.size() - axis, 1);
    shape[0] = result_.shape[axis];
    return shape;
  }

  /// A scale or a zero point, in a shape that broadcasts to the result's.
  TensorId parameter(size_t side, TensorId id) {
    const ir::Indices place = place_of(graph_, operands_[side], id);
    ir::Shape shape = graph_[op_.inputs[side]].shape;
    bool varies = false;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (!varies_along(place, axis)) shape[axis] = 1;
      varies = varies || varies_along(place, axis);
    }
    if (!varies && graph_[id].shape.empty()) return id;
    const TensorId view = graph_.build().index_map("parameter", id, varies ? shape : ir::Shape(), place);
    return varies && window_ != nullptr ? graph_.build().reshape(view, per_channel()) : view;
  }

  std::vector<TensorId> scale_factors() {
    graph::Builder& builder = graph_.build();
    const TensorId left = parameter(0, operands_[0].scale);
    const TensorId right = for_each_channel(graph_, graph_.fold(parameter(1, operands_[1].scale)), per_channel());
    if (!builder[left].shape.empty() || known_values(graph_, operands_[0].scale) == nullptr) return {right, left};
    return {builder.elementwise("scale", DType::f32, {right, left}, scale_formula)};
  }

  /// Σ a, for each element of the result.
  TensorId row_sums(TensorId a, TensorId b) {
    graph::Builder& builder = graph_.build();
    if (window_ == nullptr) {
      const ir::Shape shape = builder[a].shape;
      ir::Shape rows = shape;
      rows.back() = 1;
      return builder.compute("row_sums", DType::i32, rows, {a}, [&](const std::vector<Source>& in, ir::Indices at) {
        at.back() = ir::range_variable("k", shape.back());
        return ir::reduce(Op::add, at.back(), ir::cast(DType::i32, in[0](at)));
      });
    }
    ir::Shape filter = builder[b].shape;
    filter[0] = window_->groups;
    const TensorId ones = builder.broadcast(builder.constant(graph::Array::of(DType::i8, {}, {1})), filter);
    const TensorId sums = builder.convolution(a, ones, *window_);
    ir::Indices place = ir::axes_of(result_.shape);
    place[1] = ir::simplify(place[1] / (result_.shape[1] / window_->groups));
    return builder.index_map("repeat", sums, result_.shape, place);
  }

  /// Σ (b - q) of a matmul.
  TensorId column_sums(TensorId b, TensorId q) {
    graph::Builder& builder = graph_.build();
    ir::Shape shape = builder[b].shape;
    const Expr depth = std::exchange(shape.end()[-2], 1);
    const TensorId sums =
        builder.compute("column_sums", DType::i32, shape, {b}, [&](const std::vector<Source>& in, ir::Indices at) {
          at.end()[-2] = ir::range_variable("k", depth);
          return ir::reduce(Op::add, at.end()[-2], ir::cast(DType::i32, in[0](at)));
        });
    if (q < 0) return sums;
    return builder.elementwise("column_sums", DType::i32, {sums, q},
                               [&](const Elements& in) { return in[0] - in[1] * ir::cast(DType::i32, depth); });
  }

  /// Σ (b - q) of a convolution: a view of a table with a row for each class of windows.
  TensorId filter_sums(TensorId a, TensorId b, TensorId q) {
    graph::Builder& builder = graph_.build();
    const ir::Shape filter = builder[b].shape;
    const size_t rank = filter.size() - 2;
    std::vector<Border> borders;
    ir::Shape shape;
    for (size_t d = 0; d < rank; ++d) {
      shape.emplace_back(borders.emplace_back(*window_, d, builder[a].shape[d + 2], filter[d + 2]).classes());
    }
    shape.push_back(filter[0]);

    ir::Shape taps = filter;
    taps[1] = 1;
    const TensorId by_tap = builder.compute("tap_sums", DType::i32, taps, q < 0 ? std::vector{b} : std::vector{b, q},
                                            [&](const std::vector<Source>& in, ir::Indices at) {
                                              at[1] = ir::range_variable("c", filter[1]);
                                              Expr term = ir::cast(DType::i32, in[0](at));
                                              if (q >= 0) {
                                                ir::Indices channel(in[1].shape.size(), 0);
                                                if (!channel.empty()) channel[0] = at[0];
                                                term = term - in[1](channel);
                                              }
                                              return ir::reduce(Op::add, at[1], term);
                                            });
    const TensorId table = builder.compute(
        "filter_sums", DType::i32, shape, {by_tap}, [&](const std::vector<Source>& in, const ir::Indices& at) {
          ir::Indices place = {at.back(), 0};
          Expr inside = ir::boolean(true);
          for (size_t d = 0; d < rank; ++d) {
            inside = inside && borders[d].is_inside(place.emplace_back(ir::range_variable("k", filter[d + 2])), at[d]);
          }
          return ir::reduce(Op::add, ir::Indices(place.begin() + 2, place.end()), ir::select(inside, in[0](place), 0));
        });
    if (std::ranges::all_of(borders, [](const Border& border) { return border.classes() == 1; })) {
      return builder.reshape(table, per_channel());
    }
    const ir::Shape image(result_.shape.begin() + 1, result_.shape.end());
    const ir::Indices at = ir::axes_of(image);
    ir::Indices place;
    for (size_t d = 0; d < rank; ++d) place.push_back(borders[d].class_of(at[d + 1]));
    place.push_back(at[0]);
    return builder.index_map(std::string(border_label), table, image, place);
  }

  Rewriter& graph_;
  const Operator& op_;
  const graph::Convolution* window_;  ///< Null for a matmul.
  graph::Tensor result_;
  std::array<Quantised, 2> operands_;
};

/// ONNX Runtime's dynamic quantisation casts an accumulator, and multiplies it by the product of two scales. That
/// becomes one operator, so that the matmul needs no kernel of its own.
void join_scales(Rewriter& graph, const Operator& op) {
  const Formula formula(graph, op);
  if (!formula.is(Op::mul) || op.inputs.size() != 2 || op.body->type != DType::f32) return;
  const Formula sums = formula[0];
  const Formula scale = formula[1];
  if (!sums.is(Op::cast) || !scale.is(Op::mul)) return;
  std::vector<TensorId> inputs = {sums[0].tensor(), scale[0].tensor(), scale[1].tensor()};
  const graph::Tensor result = graph[op.output];
  if (std::ranges::count(inputs, -1) > 0 || graph[inputs[0]].shape != result.shape || result.shape.empty()) return;
  const Operator* product = graph.producer(inputs[0]);
  if (product != nullptr && product->label == "centre") product = graph.producer(product->inputs[0]);
  if (product == nullptr || !graph::multiplies_codes(graph.tensors(), *product)) return;
  if (graph[inputs[1]].constant == nullptr) std::swap(inputs[1], inputs[2]);

  graph::Builder& builder = graph.build();
  if (product->as<graph::Matmul>() != nullptr && graph[inputs[1]].constant != nullptr) {
    inputs[1] = for_each_channel(graph, inputs[1], {result.shape.back()});
  }
  graph.replace(builder.elementwise(std::string(scaling_label), result.type, inputs, Lowering::scale_formula),
                fmt::format("`{}` applies both scales to the accumulator.", result.name));
}

/// The import holds 8-bit floats in f32. Those that are only ever dequantised get their own type.
void narrow_floats(Graph& graph) {
  std::vector<bool> needs_width = graph::Uses(graph).is_output;
  for (const Operator& op : std::views::reverse(graph.operators)) {
    const bool passes_on = op.traits().view && !needs_width[op.output];
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      if (!passes_on && (i > 0 || op.label != graph::dequantising_label)) needs_width[op.inputs[i]] = true;
    }
  }
  for (const Operator& op : graph.operators) {
    const bool rounded = op.body->op == Op::cast && op.body->args[0]->type == DType::e4m3;
    const bool views = op.traits().view && graph[op.inputs[0]].type == DType::e4m3;
    if (!needs_width[op.output] && (rounded || views)) graph.tensors[op.output].type = DType::e4m3;
  }
}

}  // namespace

void multiply_codes(Graph& graph, bool fp8) {
  narrow_floats(graph);
  Rewriter::sweep(graph, "multiply_codes", [&](Rewriter& rewriter, const Operator& op) {
    if (op.as<graph::Elementwise>() != nullptr) return join_scales(rewriter, op);
    if (op.as<graph::Matmul>() == nullptr && op.as<graph::Convolution>() == nullptr) return;
    std::optional<Quantised> left = as_quantised(rewriter, op.inputs[0]);
    std::optional<Quantised> right = left ? as_quantised(rewriter, op.inputs[1]) : std::nullopt;
    if (!left || !right) return;
    Lowering lowering(rewriter, op, std::move(*left), std::move(*right));
    if (lowering.is_possible(fp8)) lowering.run();
  });
}

}  // namespace weft::passes
