#pragma once

#include <limits>

#include "onnx/operators/toolkit.h"

// Attention is spelled out as exporters spell it, and the passes fuse it where the target gains from that.

namespace weft::onnx {

inline constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// One attention as it is put together. Its tensors are [batch, heads, sequence, size].
class Attention {
 public:
  Attention(Context& c, TensorId q, TensorId k, TensorId v) : c_(c), q_(c.describe(q)), k_(k), v_(v) {}

  TensorId keys() const { return k_; }
  TensorId values() const { return v_; }
  /// [batch, heads, queries, keys].
  Shape score_shape() const { return with(q_.shape, 3, c_[k_].shape[2]); }
  bool has_a_key_for_each_query() const { return ir::provably_equal(past_length_ + q_.shape[2], c_[k_].shape[2]); }

  void prepend(TensorId past_keys, TensorId past_values) {
    past_length_ = c_[past_keys].shape[2];
    k_ = c_.concat({past_keys, k_}, 2);
    v_ = c_.concat({past_values, v_}, 2);
  }

  void add_bias(TensorId bias) { bias_ = bias_ ? c_.binary(Op::add, *bias_, bias) : bias; }

  /// Adds `penalty` to the scores that `allowed` excludes. The mask's `shape` broadcasts to the scores.
  void mask(const Shape& shape, std::vector<TensorId> inputs, double penalty, const graph::Definition& allowed) {
    add_bias(c_.compute("mask", q_.type, shape, std::move(inputs), [&](const Sources& in, const Indices& at) {
      return select(allowed(in, at), 0, ir::real(penalty, arithmetic_type(q_.type)));
    }));
  }

  /// A query at `position` sees the keys from `left` before it to `right` after it; a negative bound is none.
  static Expr sees(const Expr& position, const Expr& key, int64_t left, int64_t right) {
    constexpr int64_t endless = int64_t{1} << 31;
    const Expr near_left = left < 0 || left >= endless ? ir::boolean(true) : key >= position - left;
    return right < 0 || right >= endless ? near_left : near_left && key <= position + right;
  }

  void mask_window(int64_t left, int64_t right) {
    mask(part(score_shape(), 2), {}, minus_infinity,
         [&](const Sources&, const Indices& at) { return sees(at[0] + past_length_, at[1], left, right); });
  }

  /// Gives each head one more key, whose score is its element of `logits` and whose value is zero. It must follow a
  /// mask.
  void add_sinks(TensorId logits) {
    const Shape scores = score_shape();
    const TensorId column = c_.broadcast(c_.reshape(logits, {scores[1], 1, 1}), with(scores, 3, 1));
    bias_ = c_.concat({c_.broadcast(bias_.value(), scores), column}, 3);
    for (TensorId* x : {&k_, &v_}) *x = c_.concat({*x, filled(c_, c_[*x].type, with(c_[*x].shape, 2, 1), 0)}, 2);
  }

  /// The result, then the scores at each stage: scaled, capped, biased, and as weights.
  std::pair<TensorId, std::array<TensorId, 4>> finish(double cap, bool zero_masked_rows) {
    const TensorId keys = c_.transpose(for_each_head(k_), {0, 1, 3, 2});
    const TensorId scores = scaled_for_attention(c_, c_.matmul(q_, keys), q_.shape[3]);
    const auto soft_cap = [&](const Expr& x) { return unary(Op::tanh, x / like(x, cap)) * like(x, cap); };
    const TensorId capped = cap > 0 ? map(c_, "soft_cap", scores, soft_cap) : scores;
    const TensorId biased = bias_ ? c_.binary(Op::add, capped, *bias_) : capped;
    c_.require_shape(biased, score_shape());
    TensorId weights = c_.softmax(biased, 3);
    if (zero_masked_rows && bias_) {
      const TensorId masked =
          c_.elementwise("is_nan", DType::boolean, {weights}, [](const Elements& in) { return is_nan(in[0]); });
      weights = where(c_, masked, scalar(c_, q_.type, 0), weights);
    }
    const TensorId values = for_each_head(v_);
    return {c_.matmul(c_.cast(weights, c_[values].type), values), {scores, capped, biased, weights}};
  }

 private:
  TensorId for_each_head(TensorId x) const {
    const Shape shape = c_[x].shape;
    if (shape[1] == q_.shape[1]) return x;
    const TensorId repeated = c_.broadcast(unsqueeze(c_, x, 2), inserted(shape, 2, q_.shape[1] / shape[1]));
    return c_.reshape(repeated, with(shape, 1, q_.shape[1]));
  }

  Context& c_;
  Operand q_;
  TensorId k_;
  TensorId v_;
  Expr past_length_ = 0;
  std::optional<TensorId> bias_;
};

/// A mask of booleans or of floats, which may cover only the first keys.
void apply_mask(Context& c, Attention& attention, const Operand& mask);
/// Turns pairs of each head's first elements, by the rows at `positions` of two tables with a column for each pair.
TensorId rotate_at(Context& c, const Operand& x, int64_t heads, const Operand& positions, const Operand& cosines,
                   const Operand& sines, bool interleaved);

Values rotary_embedding(Context& c);
Values contributed_rotary_embedding(Context& c);
Values group_query_attention(Context& c);

}  // namespace weft::onnx
