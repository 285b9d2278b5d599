// The attention operators. Where their specifications are silent, the values are ONNX Runtime's.

#include <gtest/gtest.h>

#include <cmath>

#include "onnx/writer.h"

namespace weft::onnx {
namespace {

using graph::Array;

TEST(Attention, TheContributedOperatorMasksKeysAndLooksOnlyBack) {
  const Array zeros(DType::f32, {1, 3, 1});
  const std::vector<Array> inputs = {zeros, zeros, floats({1, 3, 1}, {2, 4, 9}),
                                     Array::of(DType::i32, {1, 3}, {1, 1, 0})};
  const std::string node = "y = com.microsoft.MultiHeadAttention(a, b, c, , d)";
  expect_near(result_of(node, inputs, attribute("num_heads", 1)), {3, 3, 3});
  expect_near(result_of(node, inputs, attribute("num_heads", 1) + attribute("unidirectional", 1)), {2, 3, 3});
  const std::vector<Array> projected = {floats({1, 2, 1}, {2, 4}), floats({1, 3}, {0, 0, 1}), floats({3}, {0, 0, 10})};
  expect_near(result_of("y = com.microsoft.Attention(a, b, c)", projected, attribute("num_heads", 1)), {13, 13});
}

TEST(Attention, GroupedQueriesSeeOnlyTheFilledPartOfTheirCache) {
  const Array zero(DType::f32, {1, 1, 1});
  const std::vector<Array> inputs = {Array(DType::f32, {1, 1, 2}),
                                     zero,
                                     floats({1, 1, 1}, {9}),
                                     Array(DType::f32, {1, 1, 4, 1}),
                                     floats({1, 1, 4, 1}, {1, 2, 50, 50}),
                                     Array::of(DType::i32, {1}, {2}),
                                     Array::of(DType::i32, {}, {3})};
  const std::string node = " = com.microsoft.GroupQueryAttention(a, b, c, d, e, f, g)";
  const std::string heads = attribute("num_heads", 2) + attribute("kv_num_heads", 1);
  expect_near(result_of("y, keys, values" + node, inputs, heads), {4, 4});
  expect_near(result_of("y, keys, values" + node, inputs, heads + attribute("local_window_size", 2)), {5.5, 5.5});
  expect_near(result_of("mixed, keys, y" + node, inputs, heads), {1, 2, 9, 0});
}

/// A prompt of four tokens with equal scores, of which the first `length` are no padding.
Array prompt(int length, const std::string& attributes, const std::string& more = "",
             const Array& extra = floats({1}, {0})) {
  const std::vector<Array> inputs = {Array(DType::f32, {1, 4, 1}), floats({1, 4, 1}, {1, 2, 6, 7}),
                                     Array::of(DType::i32, {1}, {length - 1.0}), Array::of(DType::i32, {}, {4}), extra};
  return result_of("y = com.microsoft.GroupQueryAttention(a, a, b, , , c, d" + more + ")", inputs,
                   attribute("num_heads", 1) + attribute("kv_num_heads", 1) + attributes);
}

TEST(Attention, GroupedQueriesSeeNoPaddingAndAnEmptyWindowGivesZeros) {
  expect_near(prompt(4, ""), {1, 1.5, 3, 4});
  expect_near(prompt(2, ""), {1, 1.5, 1.5, 1.5});
  expect_near(prompt(4, attribute("local_window_size", 0)), {0, 0, 0, 0});
  expect_near(prompt(2, attribute("local_window_size", 2)), {1, 1.5, 2, 0});
  expect_near(prompt(2, attribute("local_window_size", 2) + attribute("softcap", 2.0)), {1, 1.5, 1.5, 1.5});
  expect_near(prompt(2, attribute("local_window_size", 0) + attribute("softcap", 2.0)), {0, 0, 0, 0});
  expect_near(prompt(3, attribute("causal", 0)), {3, 3, 3, 3});
}

TEST(Attention, ASinkTakesAShareOfTheSoftmax) {
  expect_near(prompt(4, attribute("smooth_softmax", 1)), {0.5, 1, 2.25, 3.2});
  // The cap does not apply to it.
  const std::string attributes = attribute("local_window_size", 2) + attribute("softcap", 0.5);
  expect_near(prompt(4, attributes, ", , , , , e", floats({1}, {std::log(3)})), {0.25, 0.6, 1.6, 2.6});
}

TEST(Attention, AttributesMayBeGivenAtTheirDefaults) {
  const std::string defaults = attribute("k_quant_type", "NONE") + attribute("v_quant_type", "NONE") +
                               attribute("sliding_window_cache", 0) + attribute("qk_norm_epsilon", 1e-6) +
                               attribute("qk_output", 0) + attribute("smooth_softmax", -1) + attribute("causal", 1) +
                               attribute("local_window_size", -1) + attribute("kv_cache_bit_width", 0);
  expect_near(prompt(4, defaults), {1, 1.5, 3, 4});
}

TEST(Attention, AFirstPromptCountsOnFromItsFirstPosition) {
  // Each key comes out as its position.
  const auto keys = [](int past) {
    const std::vector<Array> inputs = {floats({1, 2, 2}, {1, 0, 1, 0}),
                                       Array(DType::f32, {1, 1, past, 2}),
                                       Array::of(DType::i32, {1}, {past + 1.0}),
                                       Array::of(DType::i32, {}, {past + 2.0}),
                                       floats({6, 1}, {0, 1, 2, 3, 4, 5}),
                                       Array(DType::f32, {6, 1}),
                                       integers({1, 2}, {3, 1})};
    return result_of("x, y = com.microsoft.GroupQueryAttention(a, a, a, b, b, c, d, e, f, g)", inputs,
                     attribute("num_heads", 1) + attribute("kv_num_heads", 1) + attribute("do_rotary", 1));
  };
  expect_near(keys(0), {3, 0, 4, 0});
  expect_near(keys(1), {0, 0, 3, 0, 1, 0});
}

TEST(Attention, RotaryEmbeddingTurnsOnlyItsStatedDimensions) {
  const std::vector<Array> inputs = {floats({1, 1, 1, 4}, {1, 1, 1, 1}), integers({1, 1}, {1}),
                                     floats({2, 2}, {2, 3, 4, 5}), Array(DType::f32, {2, 2})};
  const std::string two = attribute("rotary_embedding_dim", 2) + attribute("num_heads", 1);
  expect_near(result_of("y = com.microsoft.RotaryEmbedding(a, b, c, d)", inputs), {4, 5, 4, 5});
  expect_near(result_of("y = com.microsoft.RotaryEmbedding(a, b, c, d)", inputs, two), {3, 3, 1, 1});
  expect_near(result_of("y = RotaryEmbedding(a, c, d, b)", inputs, two, 23), {4, 4, 1, 1});
}

TEST(Attention, WithoutKeysGivesZeros) {
  expect_near(
      result_of("y = Attention(a, b, b)", {floats({1, 1, 1, 2}, {1, 2}), Array(DType::f32, {1, 1, 0, 2})}, "", 23),
      {0, 0});
}

}  // namespace
}  // namespace weft::onnx
