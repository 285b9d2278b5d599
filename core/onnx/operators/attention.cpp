// Attention is spelled out as exporters spell it, and the passes fuse it where the target gains from that.

#include <cmath>
#include <limits>

#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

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
void apply_mask(Context& c, Attention& attention, const Operand& mask) {
  const Expr keys = attention.score_shape()[3];
  const Shape shape = with(mask.shape, mask.rank() - 1, keys);
  c.require(mask.shape.back() <= keys, "its mask is longer than its keys");
  if (mask.type == DType::boolean) {
    attention.mask(shape, {mask}, minus_infinity,
                   [](const Sources& in, const Indices& at) { return padded(in[0], at, 0); });
    return;
  }
  const Operand bias = c.describe(c.cast(mask, c.operand(0).type));
  attention.add_bias(shape == mask.shape
                         ? bias.id
                         : c.compute("pad", bias.type, shape, {bias}, [&](const Sources& in, const Indices& at) {
                             return padded(in[0], at, ir::real(minus_infinity, arithmetic_type(bias.type)));
                           }));
}

Values standard_attention(Context& c) {
  c.ignore({"softmax_precision"});  // Never below f32.
  const size_t rank = c.operand(0, 3, 4).rank();
  const auto in_heads = [&](size_t input, std::string_view count) {
    const Operand x = c.operand(input, rank, rank);
    const int64_t heads = c.integer(count, 0);
    return rank == 3 ? split_heads(c, x, heads) : x.id;
  };
  const TensorId q = in_heads(0, "q_num_heads");
  const TensorId k = in_heads(1, "kv_num_heads");
  Attention attention(c, q, k, in_heads(2, "kv_num_heads"));
  if (c.has(4) || c.has(5)) attention.prepend(c.operand(4, 4, 4), c.operand(5, 4, 4));
  if (c.has(3)) apply_mask(c, attention, c.operand(3, 1, 4));

  const int64_t left = c.integer("left_window_size", -1);
  const int64_t given_right = c.integer("right_window_size", -1);
  const int64_t right = c.flag("is_causal") ? 0 : given_right;
  const Shape scores = attention.score_shape();
  if (c.has(6)) {
    c.require_shape(c.operand(6), {scores[0]});
    attention.mask(with(scores, 1, 1), {c.operand(6)}, minus_infinity, [&](const Sources& in, const Indices& at) {
      const Expr length = clamp(to_index(in[0]({at[0]})), 0, scores[3]);
      return at[3] < length && Attention::sees(at[2] + length - scores[2], at[3], left, right);
    });
  } else if (left >= 0 || right >= 0) {
    attention.mask_window(left, right);
  }
  const auto [result, stages] = attention.finish(c.real("softcap", 0), c.has(3) || c.has(6) || left >= 0);
  const TensorId stage = stages[Context::axis(c.integer("qk_matmul_output_mode", 0), stages.size())];
  return {rank == 3 ? merge_heads(c, result) : result, attention.keys(), attention.values(), stage};
}

/// ONNX Runtime's masks: each sequence's length, then optionally its start; or a flag for each key, or for each pair.
void apply_key_mask(Context& c, Attention& attention, const Operand& mask, double penalty) {
  const Shape scores = attention.score_shape();
  const Expr& batch = scores[0];
  if (mask.rank() == 1) {
    const bool has_starts = !ir::provably_equal(mask.shape[0], batch);
    if (has_starts && !ir::provably_equal(mask.shape[0], batch * 2))
      fail(ErrorKind::unsupported, "Weft lacks its kind of mask");
    attention.mask({batch, 1, 1, scores[3]}, {mask}, penalty, [&](const Sources& in, const Indices& at) {
      return at[3] < to_index(in[0]({at[0]})) && at[3] >= (has_starts ? to_index(in[0]({batch + at[0]})) : 0);
    });
    return;
  }
  if (mask.rank() > 3) fail(ErrorKind::unsupported, "Weft lacks its kind of mask");
  const Shape shape = {mask.shape[0], 1, mask.rank() == 3 ? mask.shape[1] : 1, mask.shape.back()};
  attention.mask(shape, {c.reshape(mask, shape)}, penalty,
                 [](const Sources& in, const Indices& at) { return in[0](at) > 0; });
}

/// What ONNX Runtime's two attention operators share, from their masks on.
TensorId finish_contributed(Context& c, Attention& attention, size_t mask) {
  const double penalty = c.real("mask_filter_value", -10000);
  if (c.has(mask)) apply_key_mask(c, attention, c.operand(mask, 1, 4), penalty);
  if (c.has(5)) attention.add_bias(c.operand(5));
  if (c.flag("unidirectional")) {
    if (!attention.has_a_key_for_each_query()) {
      fail(ErrorKind::unsupported, "`unidirectional` has no agreed meaning when queries and keys differ in number");
    }
    attention.mask_window(-1, 0);
  }
  return merge_heads(c, attention.finish(0, false).first);
}

Values projected_attention(Context& c) {
  if (c.flag("do_rotary") || c.flag("past_present_share_buffer") || c.has(6)) {
    fail(ErrorKind::unsupported, "Weft lacks its rotary embedding and its shared cache");
  }
  c.ignore({"rotary_embedding_dim"});
  const Operand weight = c.operand(1, 2, 2);
  const int64_t heads = c.integer("num_heads");
  Shape widths = ir::make_shape(c.integers("qkv_hidden_sizes"));
  if (widths.empty()) widths = Shape(3, weight.shape[1] / 3);
  Context::check(widths.size() == 3, "its `qkv_hidden_sizes` has {} values", widths.size());
  TensorId projected = c.matmul(c.operand(0, 3, 3), weight);
  if (c.has(2)) projected = c.binary(Op::add, projected, c.operand(2, 1, 1));
  std::vector<TensorId> parts = split(c, projected, 2, widths);
  for (TensorId& part : parts) part = split_heads(c, part, heads);
  Attention attention(c, parts[0], parts[1], parts[2]);
  if (c.has(4)) {
    const Operand past = c.operand(4, 5, 5);
    const std::vector<TensorId> halves = split(c, past, 0, {1, 1});
    attention.prepend(pick(c, halves[0], 0, 0), pick(c, halves[1], 0, 0));
  }
  const TensorId result = finish_contributed(c, attention, 3);
  return {result, c.wants(1) ? Value(stack(c, {attention.keys(), attention.values()}, 0)) : Value()};
}

/// Queries, keys and values, each [batch, sequence, width] unless it is given in heads already.
std::vector<TensorId> unpacked_inputs(Context& c) {
  std::vector<TensorId> parts;
  for (size_t input = 0; parts.size() < 3; ++input) {
    const Operand x = c.operand(input, 3, 5);
    if (x.rank() < 5) {
      parts.push_back(x);
      continue;
    }
    for (const TensorId part : split(c, x, 3, Shape(3 - parts.size(), 1))) parts.push_back(merge_axes(c, part, 2, 5));
  }
  return parts;
}

Values multi_head_attention(Context& c) {
  if (c.has(8) || c.has(9)) fail(ErrorKind::unsupported, "Weft lacks its shared cache");
  const int64_t heads = c.integer("num_heads");
  std::vector<TensorId> parts = unpacked_inputs(c);
  Shape widths;
  for (const TensorId part : parts) widths.push_back(c[part].shape.back() * (c[part].shape.size() == 4 ? heads : 1));
  const std::vector<TensorId> biases = c.has(3) ? split(c, c.operand(3, 1, 1), 0, widths) : std::vector<TensorId>();
  for (size_t i = 0; i < parts.size(); ++i) {
    if (c[parts[i]].shape.size() == 4) continue;
    parts[i] = split_heads(c, biases.empty() ? parts[i] : c.binary(Op::add, parts[i], biases[i]), heads);
  }
  Attention attention(c, parts[0], parts[1], parts[2]);
  if (c.has(6) || c.has(7)) attention.prepend(c.operand(6, 4, 4), c.operand(7, 4, 4));
  return {finish_contributed(c, attention, 4), attention.keys(), attention.values()};
}

/// Turns pairs of each head's first elements. `cosines` and `sines` are [batch or 1, sequence, pairs].
TensorId rotate(Context& c, const Operand& x, int64_t heads, TensorId cosines, TensorId sines, bool interleaved) {
  const Operand split = c.describe(x.rank() == 3 ? split_heads(c, x, heads) : x.id);
  const Shape table = c[cosines].shape;
  const Expr& pairs = table[2];
  c.require_shape(sines, table);
  c.require_shape(cosines, {table[0].as_integer() == 1 ? 1 : split.shape[0], split.shape[2], pairs});
  c.require(pairs > 0 && pairs * 2 <= split.shape[3], "its tables do not suit the size of a head");
  const TensorId result =
      c.compute("rotary", x.type, split.shape, {split, cosines, sines}, [&](const Sources& in, const Indices& at) {
        const Expr pair = interleaved ? at[3] / 2 % pairs : at[3] % pairs;
        const Expr first = interleaved ? pair * 2 : pair;
        const Expr real = in[0](with(at, 3, first));
        const Expr imaginary = in[0](with(at, 3, first + (interleaved ? 1 : pairs)));
        const Indices entry = ir::broadcast_indices({at[0], at[2], pair}, table);
        const Expr turned = select(ir::equal(at[3], first), real * in[1](entry) - imaginary * in[2](entry),
                                   real * in[2](entry) + imaginary * in[1](entry));
        return select(ir::simplify(at[3] < pairs * 2), turned, in[0](at));
      });
  return x.rank() == 3 ? merge_heads(c, result) : result;
}

/// The same by the rows at `positions` of the inputs `cosines` and the one after it.
TensorId rotate_at(Context& c, const Operand& x, int64_t heads, const Operand& positions, size_t cosines,
                   bool interleaved) {
  const TensorId rows = gather(c, c.operand(cosines, 2, 2), positions, 0);
  return rotate(c, x, heads, rows, gather(c, c.operand(cosines + 1, 2, 2), positions, 0), interleaved);
}

Values rotary_embedding(Context& c) {
  c.ignore({"rotary_embedding_dim"});  // The tables' width says the same.
  const Operand x = c.operand(0, 3, 4);
  const int64_t heads = c.integer("num_heads", 0);
  const bool interleaved = c.flag("interleaved");
  if (c.has(3)) return {rotate_at(c, x, heads, c.operand(3, 2, 2), 1, interleaved)};
  return {rotate(c, x, heads, c.operand(1, 3, 3), c.operand(2, 3, 3), interleaved)};
}

Values contributed_rotary_embedding(Context& c) {
  c.ignore({"rotary_embedding_dim"});
  if (c.flag("is_packed_batching") || c.real("scale", 1) != 1)
    fail(ErrorKind::unsupported, "Weft lacks its scale and packed batches");
  const Operand x = c.operand(0, 3, 4);
  Operand positions = c.operand(1, 0, 2);
  if (positions.rank() < 2) {
    positions = c.describe(c.compute(
        "positions", DType::i64, {1, x.shape[x.rank() - 2]}, {as_scalar(c, positions)},
        [](const Sources& in, const Indices& at) { return cast(DType::i64, in[0]({})) + cast(DType::i64, at[1]); }));
  }
  int64_t heads = c.integer("num_heads", 0);
  const auto fitting = (x.shape.back() / (c.operand(2, 2, 2).shape[1] * 2)).as_integer();
  if (heads == 0 && x.rank() == 3 && !fitting) fail(ErrorKind::unsupported, "the number of its heads must be fixed");
  if (heads == 0) heads = fitting.value_or(0);
  return {rotate_at(c, x, heads, positions, 2, c.flag("interleaved"))};
}

/// How many keys precede each sequence's new ones, as [batch]. None precede a prompt, however it is padded.
TensorId past_lengths(Context& c, const Shape& queries, const Expr& total) {
  return c.elementwise("past_length", DType::i32, {c.reshape(c.operand(5), {queries[0]})}, [&](const Elements& in) {
    const Expr most = total - queries[2];
    return clamp(clamp_index(to_index(in[0]), total) + 1 - queries[2], 0, most);
  });
}

/// The input `past` up to each sequence's start, then the `fresh` keys or values, then zeros.
TensorId extended_cache(Context& c, size_t past, const Operand& fresh, TensorId starts, const Expr& total) {
  const Operand old = c.has(past) ? c.operand(past, 4, 4) : c.describe(filled(c, fresh.type, fresh.shape, 0));
  c.require_shape(old, with(fresh.shape, 2, old.shape[2]));
  const Shape shape = with(fresh.shape, 2, ir::maximum(total, old.shape[2]));
  return c.compute("cache", fresh.type, shape, {old, fresh, starts}, [&](const Sources& in, const Indices& at) {
    const Expr offset = at[2] - to_index(in[2]({at[0]}));
    return select(offset < 0, padded(in[0], at, 0), padded(in[1], with(at, 2, offset), 0));
  });
}

Values group_query_attention(Context& c) {
  bool extras = c.integer("smooth_softmax", 0) > 0 || c.flag("qk_output") || c.integer("causal", 1) == 0;
  for (size_t input = 11; input < c.inputs().size(); ++input) extras = extras || c.has(input);
  if (extras) fail(ErrorKind::unsupported, "Weft has only its causal form, without sinks, norms or a quantised cache");
  const int64_t heads = c.integer("num_heads");
  const int64_t groups = c.integer("kv_num_heads");
  Context::check(groups > 0 && heads >= groups && heads < (1 << 24) && heads % groups == 0,
                 "it has {} heads and {} key heads", heads, groups);
  const auto in_heads = [&](size_t input, int64_t count) { return split_heads(c, c.operand(input, 3, 3), count); };
  std::vector<TensorId> parts = c.has(1) ? std::vector{in_heads(0, heads), in_heads(1, groups), in_heads(2, groups)}
                                         : split(c, in_heads(0, heads + 2 * groups), 1, {heads, groups, groups});
  const Shape queries = c[parts[0]].shape;
  const Expr total = c.extents_of(as_scalar(c, c.operand(6)))[0];
  c.require(total >= queries[2], "its total length is below that of its queries");
  for (size_t i = 1; i < 3; ++i) c.require_shape(parts[i], with(queries, 1, groups));
  const TensorId starts = past_lengths(c, queries, total);

  const bool interleaved = c.flag("rotary_interleaved");
  if (c.flag("do_rotary")) {
    const TensorId positions =
        c.has(9) ? c.operand(9, 2, 2).id
                 : c.compute("positions", DType::i32, {queries[0], queries[2]}, {starts},
                             [](const Sources& in, const Indices& at) { return to_index(in[0]({at[0]})) + at[1]; });
    for (size_t i = 0; i < 2; ++i)
      parts[i] = rotate_at(c, c.describe(parts[i]), 0, c.describe(positions), 7, interleaved);
  }
  const TensorId keys = extended_cache(c, 3, c.describe(parts[1]), starts, total);
  Attention attention(c, parts[0], keys, extended_cache(c, 4, c.describe(parts[2]), starts, total));
  if (c.has(10)) apply_mask(c, attention, c.operand(10, 4, 4));
  const int64_t window = std::max<int64_t>(c.integer("local_window_size", -1), 0);
  attention.mask(with(attention.score_shape(), 1, 1), {starts}, minus_infinity,
                 [&](const Sources& in, const Indices& at) {
                   return Attention::sees(at[2] + to_index(in[0]({at[0]})), at[3], window - 1, 0);
                 });
  return {merge_heads(c, attention.finish(c.real("softcap", 0), false).first), attention.keys(), attention.values()};
}

}  // namespace

TensorId scaled_for_attention(Context& context, TensorId x, const Expr& size) {
  if (const double scale = context.real("scale", 0); scale != 0) return scaled(context, x, scale);
  if (const auto fixed = size.as_integer()) return scaled(context, x, 1 / std::sqrt(static_cast<double>(*fixed)));
  return map(context, "div", x, [&](const Expr& value) { return value / unary(Op::sqrt, cast(value->type, size)); });
}

Family attention_operators() {
  return {"Attention",
          {
              {"Attention", "FFf|tFfi", standard_attention,
               "With a mask or a window, a row whose scores hold a NaN gives zeros."},
              {"RotaryEmbedding", "FFF|i", rotary_embedding},
              {"com.microsoft.Attention", "FF|FiFFi", projected_attention,
               "No rotary embedding, shared cache or 4-D mask."},
              {"com.microsoft.GroupQueryAttention", "F|FFttiiFFiFv+", group_query_attention,
               "Causal only. No sinks, norms or quantised cache. The total length determines a shape, and each run "
               "copies the cache."},
              {"com.microsoft.MultiHeadAttention", "F|FFFiFFFii", multi_head_attention,
               "No shared cache. If `unidirectional`, as many new keys as queries."},
              {"com.microsoft.RotaryEmbedding", "FiFF", contributed_rotary_embedding, "No scale or packed batches."},
          }};
}

}  // namespace weft::onnx
