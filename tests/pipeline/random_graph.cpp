#include "pipeline/random_graph.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "graph/builder.h"
#include "ir/rewrite.h"
#include "ir/shape.h"

namespace weft::test {
namespace {

using graph::Source;
using graph::TensorId;
using ir::Expr;
using ir::Op;
using ir::Shape;

constexpr int64_t max_elements = 6000;

// No expression here draws twice among its arguments, whose order a compiler may choose.
class Generator {
 public:
  Generator(uint32_t seed, Family family) : random_(seed), family_(family) {}

  graph::Graph run() && {
    pool_.push_back(b_.input("x", DType::f32, first_shape()));
    const std::vector<Step> steps = steps_of_family();
    const bool chain = family_ == Family::chain;
    const size_t wanted = chain ? 30 + below(70) : 3 + below(10);
    for (size_t tries = 0; pool_.size() < wanted && tries < (chain ? 1000 : 100); ++tries) {
      const TensorId x = !chain && chance(4) ? pick(pool_) : pool_.back();
      const TensorId y = (this->*pick(steps))(x);
      if (y != x && !b_[y].shape.empty() && elements(b_[y].shape) <= max_elements) pool_.push_back(y);
    }
    b_.output("y", pool_.back());
    for (size_t more = below(3); more > 0; --more) b_.output("y" + std::to_string(more), pick(pool_));
    return std::move(graph_);
  }

 private:
  using G = Generator;
  using Step = TensorId (G::*)(TensorId);

  std::vector<Step> steps_of_family() const {
    if (family_ == Family::chain) {
      return {&G::transpose, &G::reshape, &G::shuffle, &G::shuffle, &G::reflect, &G::roll, &G::permute, &G::negate};
    }
    std::vector<Step> steps = {&G::unary,     &G::binary,        &G::binary,      &G::masked, &G::transpose,
                               &G::reshape,   &G::slice,         &G::broadcast,   &G::concat, &G::pad,
                               &G::gather,    &G::reduce,        &G::linear,      &G::linear, &G::siblings,
                               &G::product,   &G::convolution,   &G::convolution, &G::norm,   &G::softmax,
                               &G::attention, &G::cumulative_sum};
    for (int i = 0; i < 4; ++i) {
      if (family_ == Family::float16) steps.insert(steps.end(), {&G::loud_norm, &G::guard, &G::phase, &G::rescale});
      if (family_ == Family::ranges) steps.insert(steps.end(), {&G::hashed_position, &G::far_gather});
    }
    return steps;
  }

  Shape first_shape() {
    Shape shape(2 + below(3));
    do {
      for (Expr& dimension : shape) dimension = extent();
      if (family_ == Family::ranges) {
        for (const char* name : {"m", "n"}) {
          const int64_t most = pick<int64_t>({11, 12, 40});
          shape[below(shape.size())] = ir::symbol(name, {1, most}, 5);
        }
      } else if (chance(4)) {
        shape[below(shape.size())] = ir::symbol("n", {1, 11}, 5);
      }
    } while (elements(shape) > max_elements / 2);
    return shape;
  }

  size_t below(size_t count) { return random_() % count; }
  int64_t between(int64_t least, int64_t most) { return least + static_cast<int64_t>(below(most - least + 1)); }
  bool chance(size_t one_in) { return below(one_in) == 0; }
  template <class T>
  T pick(const std::vector<T>& options) {
    return options[below(options.size())];
  }
  int64_t extent() { return pick<int64_t>({1, 2, 3, 4, 5, 7, 8, 8, 13, 16, 16, 24, 33}); }
  /// At the largest sizes that tests run.
  static int64_t elements(const Shape& shape) { return ir::value_of(ir::element_count(shape), {{"n", 11}, {"m", 11}}); }
  Shape shape_of(TensorId x) { return b_[x].shape; }

  /// A constant if it can be one, most of the time.
  TensorId fresh(const Shape& shape, double scale = 1) {
    const auto fixed = ir::fixed_extents(shape);
    if (fixed && !chance(5)) return b_.constant(graph::Array::random(DType::f32, *fixed, random_(), scale));
    const TensorId input = b_.input("x" + std::to_string(graph_.inputs.size()), DType::f32, shape);
    return scale == 1 ? input : b_.binary(Op::mul, input, scalar(scale));
  }
  TensorId scalar(double value) { return b_.constant(graph::Array::of(DType::f32, {}, {value})); }
  TensorId weight(const Shape& shape, const Expr& terms) { return fresh(shape, 1 / std::sqrt(ir::value_of(terms))); }

  Shape narrower(Shape shape) {
    for (Expr& dimension : shape) dimension = chance(3) ? 1 : dimension;
    shape.erase(shape.begin(), shape.begin() + (chance(2) ? 0 : between(0, std::ssize(shape))));
    return shape;
  }

  /// An earlier tensor that suits, if there is one.
  std::optional<TensorId> earlier(const std::function<bool(const Shape&)>& suits) {
    std::vector<TensorId> found;
    std::ranges::copy_if(pool_, std::back_inserter(found), [&](TensorId id) { return suits(b_[id].shape); });
    return found.empty() || chance(4) ? std::nullopt : std::optional(pick(found));
  }

  TensorId relu(TensorId x) {
    return b_.elementwise("relu", DType::f32, {x}, [](const auto& e) { return ir::maximum(e[0], 0); });
  }

  TensorId unary(TensorId x) {
    if (chance(3)) return relu(x);
    if (chance(5)) return b_.binary(Op::pow, b_.unary(Op::tanh, x), scalar(static_cast<double>(between(2, 3))));
    return b_.unary(pick<Op>({Op::tanh, Op::erf, Op::neg, Op::abs}), x);
  }

  TensorId binary(TensorId x) {
    const Shape shape = shape_of(x);
    const auto broadcasts = [&](const Shape& other) {
      const auto fits = [](const Expr& own, const Expr& wanted) { return own == wanted || own == Expr(1); };
      return other.size() <= shape.size() && std::equal(other.rbegin(), other.rend(), shape.rbegin(), fits);
    };
    const std::optional<TensorId> shared = earlier(broadcasts);
    const TensorId y = shared ? *shared : fresh(narrower(shape));
    const Op op = pick<Op>({Op::add, Op::add, Op::sub, Op::max, Op::mul});
    const TensorId other = op == Op::mul ? b_.unary(Op::tanh, y) : y;
    return chance(2) ? b_.binary(op, x, other) : b_.binary(op, other, x);
  }

  TensorId where(const Shape& shape, TensorId yes, TensorId no) {
    const TensorId mask = b_.input("mask" + std::to_string(graph_.inputs.size()), DType::boolean, shape);
    return b_.elementwise("where", DType::f32, {mask, yes, no},
                          [](const auto& e) { return ir::select(e[0], e[1], e[2]); });
  }

  TensorId masked(TensorId x) { return where(narrower(shape_of(x)), x, scalar(0.5)); }

  TensorId transpose(TensorId x) {
    std::vector<size_t> order(b_[x].shape.size());
    std::iota(order.begin(), order.end(), 0);
    for (size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[below(i)]);
    return b_.transpose(x, order);
  }

  TensorId reshape(TensorId x) {
    Shape shape = shape_of(x);
    if (shape.size() > 1 && !chance(3)) {
      const auto merged = shape.begin() + between(1, std::ssize(shape) - 1);
      merged[-1] = merged[-1] * merged[0];
      shape.erase(merged);
    }
    const auto split = shape.begin() + between(0, std::ssize(shape) - 1);
    const int64_t factor = std::gcd(split->as_integer().value_or(1), pick<int64_t>({2, 3, 4, 8, 13, 35}));
    if (shape.size() < 4 && !chance(3)) {
      *split = *split / factor;
      shape.insert(split + between(0, 1), factor);
    }
    return b_.reshape(x, shape);
  }

  TensorId slice(TensorId x) {
    const size_t axis = below(b_[x].shape.size());
    const Expr size = b_[x].shape[axis];
    if (chance(5)) return b_.slice(x, axis, size - 1, size, -1);
    const int64_t start = chance(2) ? 0 : between(0, size->bounds.min - 1);
    const int64_t step = chance(4) ? 2 : 1;
    const Expr most = ir::ceil_div(size - start, step);
    return b_.slice(x, axis, start, chance(2) ? most : between(1, std::max<int64_t>(most->bounds.min, 1)), step);
  }

  TensorId broadcast(TensorId x) {
    Shape shape = shape_of(x);
    if (shape.size() < 4 && chance(2)) shape.insert(shape.begin(), 1);
    for (Expr& dimension : shape) dimension = dimension == Expr(1) ? between(1, 3) : dimension;
    return b_.broadcast(x, shape);
  }

  TensorId concat(TensorId x) {
    Shape shape = shape_of(x);
    const size_t axis = below(shape.size());
    std::vector<TensorId> parts = {x};
    for (size_t more = 1 + below(2); more > 0; --more) {
      const std::optional<TensorId> shared = earlier([&](Shape other) {
        if (other.size() == shape.size()) other[axis] = shape[axis];
        return other == shape;
      });
      shape[axis] = extent();
      const TensorId part = shared ? *shared : fresh(shape);
      parts.push_back(chance(2) ? unary(part) : part);
    }
    if (chance(2)) std::ranges::reverse(parts);
    return b_.concat(parts, axis);
  }

  TensorId pad(TensorId x) {
    Shape shape = shape_of(x);
    const size_t axis = below(shape.size());
    const int64_t before = between(0, 2);
    shape[axis] = shape[axis] + before + between(0, 3);
    return b_.compute("pad", DType::f32, shape, {x}, [&](const std::vector<Source>& in, ir::Indices at) {
      at[axis] = at[axis] - before;
      return ir::select(ir::in_bounds(at, in[0].shape), in[0](at), ir::real(0.25));
    });
  }

  TensorId gather(TensorId x) {
    const Shape shape = shape_of(x);
    const size_t axis = below(shape.size());
    std::vector<double> positions(extent());
    for (double& position : positions) position = static_cast<double>(between(0, elements({shape[axis]})));
    return gathered(x, axis, positions);
  }

  TensorId gathered(TensorId x, size_t axis, const std::vector<double>& positions) {
    Shape shape = shape_of(x);
    shape[axis] = std::ssize(positions);
    const TensorId indices = b_.constant(graph::Array::of(DType::i64, {std::ssize(positions)}, positions));
    return b_.compute("gather", DType::f32, shape, {x, indices}, [&](const std::vector<Source>& in, ir::Indices at) {
      at[axis] = ir::maximum(ir::minimum(ir::cast(DType::index, in[1]({at[axis]})), in[0].shape[axis] - 1), 0);
      return in[0](at);
    });
  }

  TensorId reduce(TensorId x) {
    std::vector<size_t> axes;
    for (size_t axis = 0; axis < b_[x].shape.size(); ++axis) {
      if (chance(3)) axes.push_back(axis);
    }
    if (axes.empty()) axes.push_back(b_[x].shape.size() - 1);
    const bool keep = !chance(3);
    return chance(2) ? b_.mean(x, axes, keep) : b_.reduce(pick<Op>({Op::max, Op::min}), x, axes, keep);
  }

  TensorId cumulative_sum(TensorId x) {
    const size_t axis = below(b_[x].shape.size());
    return b_.compute("scan", DType::f32, shape_of(x), {x}, [&](const std::vector<Source>& in, ir::Indices at) {
      const Expr last = at[axis];
      at[axis] = ir::range_variable("r", in[0].shape[axis]);
      const Expr term = ir::select(at[axis] <= last, in[0](at), ir::real(0));
      return ir::reduce(Op::add, at[axis], term) / ir::cast(DType::f32, last + 1);
    });
  }

  /// A bias, a scale and an activation, each perhaps.
  TensorId finish_layer(TensorId y, const Shape& channels) {
    if (!chance(3)) y = b_.binary(Op::add, y, fresh(channels));
    if (chance(4)) y = b_.binary(Op::mul, y, fresh(channels, 0.7));
    return chance(2) ? relu(y) : y;
  }

  TensorId linear_to(TensorId x, int64_t width) {
    const Expr depth = b_[x].shape.back();
    return finish_layer(b_.matmul(x, weight({depth, width}, depth)), {width});
  }

  TensorId linear(TensorId x) { return b_[x].shape.size() < 2 ? x : linear_to(x, extent()); }

  TensorId siblings(TensorId x) {
    if (b_[x].shape.size() < 2) return x;
    const int64_t width = 8 * between(1, 2);
    const TensorId gate = linear_to(x, width);
    pool_.push_back(gate);
    return b_.binary(Op::max, gate, linear_to(x, width));
  }

  TensorId swap_last(TensorId x) {
    std::vector<size_t> order(b_[x].shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order.end()[-1], order.end()[-2]);
    return b_.transpose(x, order);
  }

  TensorId product(TensorId x) {
    const Shape shape = shape_of(x);
    if (shape.size() < 2) return x;
    const TensorId y = earlier([&](const Shape& other) { return other == shape; }).value_or(x);
    const auto terms = static_cast<double>(ir::value_of(shape.back()));
    return b_.binary(Op::div, b_.matmul(x, swap_last(b_.unary(Op::tanh, y))), scalar(terms));
  }

  TensorId convolution(TensorId x) {
    const Shape image = shape_of(x);
    if (image.size() < 3 || !image[1].as_integer()) return x;
    const int64_t channels = image[1]->value.integer;
    graph::Convolution attributes{.groups = chance(4) ? std::gcd(channels, pick<int64_t>({2, channels})) : 1};
    const bool depthwise = attributes.groups > 2;
    Shape filter = {attributes.groups * (depthwise ? 1 : extent()), channels / attributes.groups};
    const bool pointwise = chance(3);
    for (size_t d = 2; d < image.size(); ++d) {
      const int64_t before = pointwise ? 0 : between(0, 2);
      const int64_t after = pointwise || chance(2) ? before : between(0, 2);
      const int64_t dilation = chance(6) ? 2 : 1;
      const int64_t most = (image[d]->bounds.min + before + after - 1) / dilation + 1;
      filter.emplace_back(pointwise ? 1 : between(1, std::min<int64_t>(most, 4)));
      attributes.strides.push_back(chance(4) ? 2 : 1);
      attributes.dilations.push_back(dilation);
      attributes.pads_before.emplace_back(before);
      attributes.pads_after.emplace_back(after);
    }
    Shape per_channel(image.size() - 1, 1);
    per_channel[0] = filter[0];
    const TensorId taps = weight(filter, ir::element_count(filter) / filter[0]);
    return finish_layer(b_.convolution(x, taps, attributes), per_channel);
  }

  TensorId norm(TensorId x) {
    const size_t rank = b_[x].shape.size();
    const size_t axis = chance(3) ? below(rank) : rank - 1;
    const bool centred = chance(2);
    if (chance(2)) return b_.norm(x, {axis, 0.1, centred});
    std::vector<size_t> axes(rank - axis);
    std::iota(axes.begin(), axes.end(), axis);
    const TensorId deviation = centred ? b_.binary(Op::sub, x, b_.mean(x, axes, true)) : x;
    const TensorId variance = b_.mean(b_.binary(Op::mul, deviation, deviation), axes, true);
    return b_.binary(Op::div, deviation, b_.unary(Op::sqrt, b_.binary(Op::add, variance, scalar(0.1))));
  }

  TensorId softmax(TensorId x) {
    const size_t rank = b_[x].shape.size();
    return b_.binary(Op::mul, b_.softmax(x, chance(3) ? below(rank) : rank - 1), scalar(3));
  }

  TensorId attention(TensorId q) {
    const Shape shape = shape_of(q);
    if (shape.size() < 2 || elements(shape) / elements({shape.back()}) * elements({shape.end()[-2]}) > max_elements)
      return q;
    const auto alike = [&](const Shape& other) { return other == shape; };
    const TensorId k = b_.unary(Op::tanh, earlier(alike).value_or(q));
    const TensorId v = earlier(alike).value_or(q);
    TensorId scores = b_.binary(Op::mul, b_.matmul(q, swap_last(k)), scalar(0.25));
    const bool guarded = chance(2);
    if (guarded) {
      const TensorId zero = scalar(0);
      const TensorId never = scalar(-std::numeric_limits<double>::infinity());
      scores = b_.binary(Op::add, scores, where(narrower(shape_of(scores)), zero, never));
    }
    TensorId weights = b_.softmax(scores, shape.size() - 1);
    if (guarded) {
      weights = b_.elementwise("guard", DType::f32, {weights},
                               [](const auto& e) { return ir::select(ir::not_equal(e[0], e[0]), ir::real(0), e[0]); });
    }
    return b_.matmul(weights, v);
  }

  // What float16 cannot hold. Each starts from a layer, so that its input is an activation.

  TensorId scaled(TensorId x, double factor) { return b_.binary(Op::mul, x, scalar(factor)); }

  TensorId loud_norm(TensorId x) {
    const TensorId loud = scaled(linear(x), 200);
    const TensorId squares = b_.mean(b_.binary(Op::mul, loud, loud), {below(b_[loud].shape.size())}, true);
    const TensorId root = b_.unary(Op::sqrt, b_.binary(Op::add, squares, scalar(4000)));
    return chance(2) ? b_.binary(Op::div, loud, root) : b_.binary(Op::mul, loud, b_.binary(Op::div, scalar(1), root));
  }

  TensorId guard(TensorId x) {
    const TensorId y = linear(x);
    const TensorId zeroed = where(shape_of(y), b_.binary(Op::add, b_.unary(Op::abs, y), scalar(1)), scalar(0));
    const TensorId guarded = b_.binary(chance(2) ? Op::max : Op::add, zeroed, scalar(1e-12));
    return chance(2) ? b_.binary(Op::div, zeroed, guarded) : scaled(b_.unary(Op::log, guarded), 0.1);
  }

  TensorId phase(TensorId x) {
    const TensorId y = linear(x);
    const TensorId angle = b_.binary(Op::add, y, fresh(narrower(shape_of(y)), 60));
    return b_.unary(chance(2) ? Op::sin : Op::cos, chance(2) ? transpose(angle) : angle);
  }

  TensorId rescale(TensorId x) {
    const double factor = pick<double>({1e-7, 1e6});
    const TensorId y = scaled(linear(x), factor);
    return scaled(chance(2) ? transpose(y) : relu(y), 1 / factor);
  }

  // Integers beyond 32 bits.

  TensorId hashed_position(TensorId x) {
    const Shape shape = shape_of(x);
    const size_t axis = below(shape.size());
    const int64_t factor = pick<int64_t>({1000003, 700000001, 5000000029});
    const bool compares = chance(2);
    const TensorId hash = b_.compute("hash", DType::f32, shape, {}, [&](const auto&, const ir::Indices& at) {
      const Expr large = (at[axis] + shape[axis] * 500) * factor;
      return compares ? ir::cast(DType::f32, large < 3000 * factor + at.back())
                      : ir::cast(DType::f32, large / 13 % 7) / ir::real(7);
    });
    return b_.binary(Op::add, x, hash);
  }

  TensorId far_gather(TensorId x) {
    const size_t axis = below(b_[x].shape.size());
    std::vector<double> positions(extent());
    for (double& position : positions) {
      position = static_cast<double>(between(-1, 1) << 32);
      position += static_cast<double>(between(0, 3));
    }
    return gathered(x, axis, positions);
  }

  // Links of a chain, which keep the number of elements.

  TensorId negate(TensorId x) { return b_.unary(Op::neg, x); }

  TensorId shuffle(TensorId x) {
    const auto extents = ir::fixed_extents(shape_of(x));
    if (!extents) return transpose(x);
    const int64_t count = elements(shape_of(x));
    const int64_t rows = std::gcd(count, pick<int64_t>({2, 3, 4, 5, 6, 7, 12, 13, 22}));
    return b_.reshape(b_.transpose(b_.reshape(x, {rows, count / rows}), {1, 0}), shape_of(x));
  }

  TensorId reflect(TensorId x) {
    const size_t axis = below(b_[x].shape.size());
    return b_.compute("pad", DType::f32, shape_of(x), {x}, [&](const std::vector<Source>& in, ir::Indices at) {
      at[axis] = ir::minimum(ir::select(at[axis] < 1, 1 - at[axis], at[axis] - 1), in[0].shape[axis] - 1);
      return in[0](at);
    });
  }

  TensorId roll(TensorId x) {
    const size_t axis = below(b_[x].shape.size());
    const Expr size = b_[x].shape[axis];
    if (size->bounds.min < 2) return x;
    const TensorId tail = b_.slice(x, axis, 1, size - 1);
    return b_.concat({tail, b_.slice(x, axis, 0, 1)}, axis);
  }

  TensorId permute(TensorId x) {
    const size_t axis = below(b_[x].shape.size());
    const std::optional<int64_t> size = b_[x].shape[axis].as_integer();
    if (!size) return x;
    std::vector<double> positions(*size);
    std::iota(positions.begin(), positions.end(), 0);
    for (size_t i = positions.size(); i > 1; --i) std::swap(positions[i - 1], positions[below(i)]);
    return gathered(x, axis, positions);
  }

  std::mt19937 random_;
  Family family_;
  graph::Graph graph_;
  graph::Builder b_{graph_};
  std::vector<TensorId> pool_;
};

}  // namespace

graph::Graph random_graph(uint32_t seed, Family family) { return Generator(seed, family).run(); }

}  // namespace weft::test
