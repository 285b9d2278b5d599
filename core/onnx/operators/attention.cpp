#include "onnx/operators/attention.h"

#include <cmath>

namespace weft::onnx {
namespace {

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

}  // namespace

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
              {"com.microsoft.GroupQueryAttention", "F|FFttiiFFiFFffFFi", group_query_attention,
               "No quantised or sliding cache, and no `output_qk`. The total length determines a shape, and each run "
               "copies the cache."},
              {"com.microsoft.MultiHeadAttention", "F|FFFiFFFii", multi_head_attention,
               "No shared cache. If `unidirectional`, as many new keys as queries."},
              {"com.microsoft.RotaryEmbedding", "FiFF", contributed_rotary_embedding,
               "No scale or packed batches. Tables wider than `rotary_embedding_dim` needs are read as ONNX Runtime "
               "reads them, in rows of the width that it needs."},
          }};
}

}  // namespace weft::onnx
