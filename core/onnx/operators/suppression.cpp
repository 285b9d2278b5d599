// Non-maximum suppression without its sequential scan. With the boxes in order of score, a box is kept if no kept box
// before it overlaps it. Applying that rule to all boxes at once, from "all are kept", settles one more link of every
// chain of overlaps each round, so its fixed point is exactly the greedy result; a few rounds usually reach it.
// The result for the best boxes does not depend on the others, so ever more are taken until enough are kept.

#include "onnx/operators/suppression.h"

#include <cmath>

#include "ir/rewrite.h"
#include "onnx/control_flow.h"
#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

constexpr int64_t word_bits = 32;
/// The boxes of a class that are looked at first, and by what their number then grows.
constexpr int64_t first_boxes = 512;
constexpr int64_t growth = 3;
/// The host asks whether anything has changed only after this many rounds.
constexpr int rounds_at_once = 2;

Expr word(int64_t value) { return ir::integer(value, DType::u32); }

/// A u32 whose bit `i` is `flag(i)`.
Expr pack(const std::function<Expr(const Expr&)>& flag) {
  const Expr bit = ir::range_variable("r", word_bits);
  return ir::reduce(Op::add, bit, binary(Op::shift_left, cast(DType::u32, flag(bit)), cast(DType::u32, bit)));
}

TensorId any_of_all(Context& c, TensorId flags) {
  const TensorId most = c.reduce(Op::max, c.cast(flags, DType::i32), axis_range(0, c[flags].shape.size()), false);
  return c.elementwise("greater", DType::boolean, {most}, [](const Elements& in) { return in[0] > 0; });
}

/// Each class of each image is a row.
class Suppression {
 public:
  explicit Suppression(Context& c) : c_(c), scores_(c.operand(1, 3, 3)), rows_(scores_.shape[0] * scores_.shape[1]) {
    c.require_shape(c.operand(0), {scores_.shape[0], scores_.shape[2], 4});
    most_kept_ = argument(2, DType::i64, 0);
    threshold_ = argument(3, DType::f32, 0);
    rank_boxes();
    find_corners();
  }

  TensorId lower() {
    const TensorId none = filled(c_, DType::boolean, {rows_, 0}, 0);
    const auto take_more = [&](const Expr& /*step*/, const Tensors& carried) {
      const Expr count =
          ir::simplify(ir::minimum(candidates_, ir::maximum(c_[carried[0]].shape[1] * growth, first_boxes)));
      const TensorId kept = suppress(count);
      const TensorId totals = c_.reduce(Op::add, c_.cast(kept, DType::i32), {1}, false);
      const TensorId lacking = c_.elementwise(
          "less", DType::boolean, {totals, most_kept_, valid_},
          [&](const Elements& in) { return cast(DType::i64, in[0]) < in[1] && count < to_index(in[2]); });
      return Iteration{{kept}, {}, c_.condition_of(any_of_all(c_, lacking))};
    };
    const bool few = candidates_->bounds.max <= first_boxes;
    return selected(
        c_.describe(few ? suppress(candidates_) : build_loop(c_, max_found_value, {none}, take_more).carried[0]));
  }

 private:
  TensorId argument(size_t input, DType type, double otherwise) {
    const bool given = c_.has(input) && ir::element_count(c_.operand(input).shape).as_integer() != 0;
    return given ? c_.cast(as_scalar(c_, c_.operand(input)), type) : scalar(c_, type, otherwise);
  }

  /// Sorts the boxes that pass the threshold for scores.
  void rank_boxes() {
    const TensorId scores = c_.cast(merge_axes(c_, scores_, 0, 2), DType::f32);
    const TensorId passes = c_.has(4) ? c_.binary(Op::less, argument(4, DType::f32, -HUGE_VAL), scores)
                                      : filled(c_, DType::boolean, c_[scores].shape, 1);
    valid_ = c_.reduce(Op::add, c_.cast(passes, DType::i32), {1}, false);
    candidates_ = scores_.shape[2];
    if (c_.has(4) && candidates_->bounds.max > first_boxes) {
      const TensorId most =
          map(c_, "max", c_.reduce(Op::max, valid_, {0}, false), [](const Expr& x) { return ir::maximum(x, 0); });
      candidates_ = c_.read(most, {0, std::min(candidates_->bounds.max, max_found_value)},
                            std::min<int64_t>(ir::value_of(candidates_), 128))[0];
    }
    const TensorId keys = c_.elementwise("sort_key", DType::i32, {scores, passes}, [](const Elements& in) {
      return select(in[1], unary(Op::bit_not, sort_key(in[0])), ir::integer(INT32_MAX, DType::i32));
    });
    order_ = sort_rows(c_, c_.describe(keys), candidates_).positions;
  }

  /// As [rows, 4, candidates]: the least two coordinates, then the greatest.
  void find_corners() {
    const bool centred = c_.flag("center_point_box");
    corners_ = c_.compute("corners", DType::f32, {rows_, 4, candidates_}, {c_.operand(0), order_},
                          [&](const Sources& in, const Indices& at) {
                            const Expr box = clamp_index(to_index(in[1]({at[0], at[2]})), scores_.shape[2]);
                            const Expr first = cast(DType::f32, in[0]({at[0] / scores_.shape[1], box, at[1] % 2}));
                            const Expr second = cast(DType::f32, in[0]({at[0] / scores_.shape[1], box, at[1] % 2 + 2}));
                            if (centred) return select(at[1] < 2, first - second / 2, first + second / 2);
                            return select(at[1] < 2, ir::minimum(first, second), ir::maximum(first, second));
                          });
  }

  /// For each box, a bit for each earlier box that overlaps it.
  TensorId find_overlaps(const Expr& count) {
    const Shape shape = {rows_, count, ir::ceil_div(count, word_bits)};
    return c_.compute("overlaps", DType::u32, shape, {corners_, threshold_}, [&](const Sources& in, const Indices& at) {
      const Expr bits = pack([&](const Expr& bit) {
        const Expr earlier = at[2] * word_bits + bit;
        const Expr other = ir::minimum(earlier, at[1]);
        const auto corner = [&](const Expr& box, int64_t which) { return in[0]({at[0], which, box}); };
        const auto area = [&](const Expr& box) {
          return (corner(box, 2) - corner(box, 0)) * (corner(box, 3) - corner(box, 1));
        };
        const auto shared = [&](int64_t axis) {
          return ir::maximum(ir::minimum(corner(at[1], axis + 2), corner(other, axis + 2)) -
                                 ir::maximum(corner(at[1], axis), corner(other, axis)),
                             0);
        };
        const Expr both = shared(0) * shared(1);
        return earlier < at[1] && both > 0 && both / (area(at[1]) + area(other) - both) > in[1]({});
      });
      return select(at[2] * word_bits < at[1], bits, word(0));
    });
  }

  /// Which of the best `count` boxes of each row are kept, as booleans.
  TensorId suppress(const Expr& count) {
    const Operand overlaps = c_.describe(find_overlaps(count));
    const TensorId all =
        c_.compute("less", DType::boolean, {rows_, count}, {valid_},
                   [](const Sources& in, const Indices& at) { return at[1] < to_index(in[0]({at[0]})); });
    const auto round = [&](TensorId kept) {
      const TensorId words =
          c_.compute("pack", DType::u32, without(overlaps.shape, 1), {kept}, [](const Sources& in, const Indices& at) {
            return pack([&](const Expr& bit) {
              return padded(in[0], {at[0], at[1] * word_bits + bit}, ir::boolean(false));
            });
          });
      const Expr w = ir::range_variable("r", overlaps.shape[2]);
      return c_.compute(
          "suppress", DType::boolean, {rows_, count}, {overlaps, words, all},
          [&](const Sources& in, const Indices& at) {
            const Expr hits = ir::reduce(Op::max, w, binary(Op::bit_and, in[0]({at[0], at[1], w}), in[1]({at[0], w})));
            return in[2](at) && ir::equal(hits, word(0));
          });
    };
    const auto settle = [&](const Expr& /*step*/, const Tensors& carried) {
      TensorId before = carried[0];
      for (int i = 1; i < rounds_at_once; ++i) before = round(before);
      const TensorId after = round(before);
      return Iteration{{after}, {}, c_.condition_of(any_of_all(c_, c_.binary(Op::not_equal, before, after)))};
    };
    return build_loop(c_, max_found_value, {all}, settle).carried[0];
  }

  /// The first `most_kept_` of each row's kept boxes, as (image, class, box).
  TensorId selected(const Operand& kept) {
    const Expr width = ir::maximum(kept.shape[1], 1);
    const Operand places = c_.describe(true_positions(c_, c_.describe(merge_axes(c_, kept, 0, 2))));
    // A box is too many if the one that many places before it is of its own row.
    const TensorId wanted = c_.compute(
        "less", DType::boolean, places.shape, {places, most_kept_}, [&](const Sources& in, const Indices& at) {
          const Expr back = at[0] - to_index(clamp(in[1]({}), like(in[1]({}), 0), like(in[1]({}), max_found_value)));
          const Expr size = cast(DType::i64, width);
          return back < 0 || ir::not_equal(in[0]({ir::maximum(back, 0)}) / size, in[0](at) / size);
        });
    const Operand chosen = c_.describe(gather(c_, places, c_.describe(true_positions(c_, c_.describe(wanted))), 0));
    return c_.compute(
        "indices", DType::i64, {chosen.shape[0], 3}, {chosen, order_}, [&](const Sources& in, const Indices& at) {
          const Expr place = ir::maximum(to_index(in[0]({at[0]})), 0);
          const Expr row = place / width;
          const Expr box = to_index(padded(in[1], {row, place % width}, 0));
          return select(at[1] < 1, row / scores_.shape[1], select(at[1] < 2, row % scores_.shape[1], box));
        });
  }

  Context& c_;
  Operand scores_;
  Expr rows_;
  TensorId most_kept_ = -1;
  TensorId threshold_ = -1;
  TensorId valid_ = -1;  ///< For each row, how many boxes pass the threshold for scores.
  Expr candidates_;      ///< No fewer than any of those.
  TensorId order_ = -1;
  TensorId corners_ = -1;
};

}  // namespace

Values non_max_suppression(Context& context) { return {Suppression(context).lower()}; }

}  // namespace weft::onnx
