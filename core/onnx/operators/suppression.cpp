// Non-maximum suppression: a `Sort` of the boxes, a `Suppression`, and a `Compaction` of those that it keeps.

#include "onnx/operators/suppression.h"

#include <cmath>

#include "ir/rewrite.h"
#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

/// With more boxes than this, it pays to wait for how many pass the threshold for scores, and to sort only those.
constexpr int64_t most_sorted_blindly = 2048;

/// Each class of each image is a row.
class Suppression {
 public:
  explicit Suppression(Context& c) : c_(c), scores_(c.operand(1, 3, 3)), rows_(scores_.shape[0] * scores_.shape[1]) {
    c.require_shape(c.operand(0), {scores_.shape[0], scores_.shape[2], 4});
  }

  TensorId lower() {
    const TensorId most = c_.elementwise("clip", DType::i32, {argument(2, DType::i64, 0)}, [](const Elements& in) {
      return clamp(in[0], like(in[0], 0), like(in[0], INT32_MAX));
    });
    const TensorId threshold = argument(3, DType::f32, 0);
    if (ir::element_count(scores_.shape)->bounds.max <= 0) return filled(c_, DType::i64, {0, 3}, 0);
    rank_boxes();
    return selected(c_.suppression({corners(), valid_, c_.reshape(threshold, {1}), c_.reshape(most, {1})}));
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
    if (c_.has(4) && candidates_->bounds.max > most_sorted_blindly) {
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
  TensorId corners() {
    const bool centred = c_.flag("center_point_box");
    return c_.compute("corners", DType::f32, {rows_, 4, candidates_}, {c_.operand(0), order_},
                      [&](const Sources& in, const Indices& at) {
                        const Expr box = clamp_index(to_index(in[1]({at[0], at[2]})), scores_.shape[2]);
                        const Expr first = cast(DType::f32, in[0]({at[0] / scores_.shape[1], box, at[1] % 2}));
                        const Expr second = cast(DType::f32, in[0]({at[0] / scores_.shape[1], box, at[1] % 2 + 2}));
                        if (centred) return select(at[1] < 2, first - second / 2, first + second / 2);
                        return select(at[1] < 2, ir::minimum(first, second), ir::maximum(first, second));
                      });
  }

  /// The kept boxes, as (image, class, box).
  TensorId selected(TensorId kept) {
    const Expr width = ir::maximum(candidates_, 1);
    const Operand chosen = c_.describe(true_positions(c_, c_.describe(merge_axes(c_, kept, 0, 2))));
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
  TensorId valid_ = -1;  ///< For each row, how many boxes pass the threshold for scores.
  Expr candidates_;      ///< No fewer than any of those.
  TensorId order_ = -1;
};

}  // namespace

Values non_max_suppression(Context& context) { return {Suppression(context).lower()}; }

}  // namespace weft::onnx
