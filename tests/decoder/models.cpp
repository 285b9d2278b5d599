#include "decoder/models.h"

#include <fmt/core.h>

#include <cmath>
#include <type_traits>

#include "onnx/writer.h"
#include "support/file.h"

namespace weft::decoder {
namespace {

using onnx::GraphWriter;
using onnx::Integers;

constexpr int64_t width = 32;
constexpr int64_t head = 16;  // Two heads of queries share one of keys.

/// With ONNX's number for its type, without which ONNX Runtime refuses the file.
template <class T>
std::string attribute(const std::string& name, const T& value) {
  const int64_t type = std::is_same_v<T, double> ? 1 : std::is_same_v<T, int> ? 2 : 7;
  return onnx::field(5, onnx::attribute(name, value).substr(2) + onnx::field(20, type));
}

graph::Array seeded(const std::string& name, const Integers& shape, double scale) {
  uint64_t seed = 0;
  for (const char letter : name) seed = seed * 31 + letter;
  return graph::Array::random(DType::f32, shape, seed, scale);
}

void multiply(GraphWriter& graph, const std::string& result, const std::string& x, int64_t columns) {
  graph.weight(result + "_w", seeded(result, {width, columns}, 0.2))
      .node(fmt::format("{0} = MatMul({1}, {0}_w)", result, x));
}

/// As [batch, heads, tokens, head].
void project_heads(GraphWriter& graph, const std::string& result, const std::string& x, int64_t heads) {
  multiply(graph, result + "_flat", x, heads * head);
  graph.list(result + "_shape", {0, -1, static_cast<double>(heads), head})
      .node(fmt::format("{0}_split = Reshape({0}_flat, {0}_shape)", result))
      .node(fmt::format("{0} = Transpose({0}_split)", result), attribute("perm", Integers{0, 2, 1, 3}));
}

/// `result` is x plus the heads, joined.
void add_heads(GraphWriter& graph, const std::string& result, const std::string& x, const std::string& heads) {
  graph.node(fmt::format("{0}_by_token = Transpose({0})", heads), attribute("perm", Integers{0, 2, 1, 3}))
      .list(heads + "_shape", {0, -1, width})
      .node(fmt::format("{0}_joined = Reshape({0}_by_token, {0}_shape)", heads))
      .node(fmt::format("{} = Add({}, {}_joined)", result, x, heads));
}

/// Attention spelled out, as older exports have it. `bias` may be empty.
void attend(GraphWriter& graph, const std::string& result, const std::string& x, const std::string& keys,
            const std::string& values, const std::string& bias) {
  const auto add = [&](const char* text, const std::string& attributes = "") {
    graph.node(fmt::format(fmt::runtime(text), result, keys, values, bias), attributes);
  };
  project_heads(graph, result + "_q", x, 2);
  graph.list(result + "_repeats", {1, 2, 1, 1}).weight(result + "_scale", onnx::floats({}, {0.25}));
  add("{0}_k = Expand({1}, {0}_repeats)");
  add("{0}_v = Expand({2}, {0}_repeats)");
  add("{0}_kt = Transpose({0}_k)", attribute("perm", Integers{0, 1, 3, 2}));
  add("{0}_raw = MatMul({0}_q, {0}_kt)");
  add("{0}_scaled = Mul({0}_raw, {0}_scale)");
  add(bias.empty() ? "{0}_scores = Identity({0}_scaled)" : "{0}_scores = Add({0}_scaled, {3})");
  add("{0}_weights = Softmax({0}_scores)");
  add("{0}_mixed = MatMul({0}_weights, {0}_v)");
  add_heads(graph, result, x, result + "_mixed");
}

std::string past(int layer, const std::string& part) { return fmt::format("past_key_values.{}.{}", layer, part); }
std::string present(int layer, const std::string& part) { return fmt::format("present.{}.{}", layer, part); }

void declare_cache(GraphWriter& graph, const std::string& prefix, const std::string& length,
                   const std::string& size = "16") {
  for (const int layer : {0, 1}) {
    for (const std::string part : {"key", "value"}) {
      graph.input(past(layer, prefix + part), {"batch", "1", length, size}).output(present(layer, prefix + part));
    }
  }
}

GraphWriter with_embedding(const std::string& length = "tokens") {
  GraphWriter graph;
  graph.input("input_ids", {"batch", length}, DType::i64)
      .weight("table", seeded("table", {model_vocabulary, width}, 1));
  return graph;
}

std::string with_contrib_operators(const GraphWriter& graph) {
  return graph.model() + onnx::field(8, onnx::field(1, "com.microsoft") + onnx::field(2, 1));
}

void add_rotary_tables(GraphWriter& graph, const std::string& prefix, int64_t positions, double base) {
  onnx::Reals cosines;
  onnx::Reals sines;
  for (int i = 0; i < positions * 8; ++i) {
    const int position = i / 8;
    cosines.push_back(std::cos(position * std::pow(base, i % 8)));
    sines.push_back(std::sin(position * std::pow(base, i % 8)));
  }
  graph.weight(prefix + "cos", onnx::floats({positions, 8}, cosines));
  graph.weight(prefix + "sin", onnx::floats({positions, 8}, sines));
}

std::string rotary_branch(const std::string& name, int64_t positions, double base) {
  GraphWriter branch;
  add_rotary_tables(branch, name, positions, base);
  return branch.output(name + "cos").output(name + "sin").as(name);
}

std::string group_query_model(bool switches) {
  GraphWriter graph = with_embedding();
  graph.input("attention_mask", {"batch", "total"}, DType::i64).output("logits");
  declare_cache(graph, "", "past", "head_size");
  if (switches) {
    graph.weight("limit", onnx::integers({}, {8})).node("is_long = Greater(total, limit)");
    graph.node("cos, sin = If(is_long)", rotary_branch("then_branch", 512, 0.7) + rotary_branch("else_branch", 8, 0.4));
  } else {
    add_rotary_tables(graph, "", 512, 0.4);
  }
  graph.weight("sinks", onnx::floats({2}, {1, -1})).list("one", {1}).weight("second", onnx::integers({}, {1}));
  graph.node("count = ReduceSum(attention_mask, one)", attribute("keepdims", 0)).node("last = Sub(count, one)");
  graph.node("shape = Shape(attention_mask)").node("total = Gather(shape, second)");
  graph.node("last32 = Cast(last)", attribute("to", 6)).node("total32 = Cast(total)", attribute("to", 6));
  graph.node("x0 = Gather(table, input_ids)");
  for (const int i : {0, 1}) {
    multiply(graph, fmt::format("qkv{}", i), fmt::format("x{}", i), 4 * head);
    graph.node(
        fmt::format(
            "a{0}, {1}, {2} = com.microsoft.GroupQueryAttention(qkv{0}, , , {3}, {4}, last32, total32, cos, sin{5})", i,
            present(i, "key"), present(i, "value"), past(i, "key"), past(i, "value"), i == 0 ? "" : ", , , sinks"),
        attribute("num_heads", 2) + attribute("kv_num_heads", 1) + attribute("do_rotary", 1) +
            (i == 0 ? attribute("local_window_size", 11) + attribute("softcap", 3.0) : ""));
    multiply(graph, fmt::format("o{}", i), fmt::format("a{}", i), width);
    graph.node(fmt::format("x{} = Add(x{}, o{})", i + 1, i, i));
  }
  multiply(graph, "logits", "x2", model_vocabulary);
  return with_contrib_operators(graph);
}

/// From `positions` [tokens] and the number `total`.
void add_causal_bias(GraphWriter& graph) {
  graph.weight("start", onnx::integers({}, {0})).weight("stride", onnx::integers({}, {1})).list("back", {-1});
  graph.weight("shown", onnx::floats({}, {0})).weight("hidden", onnx::floats({}, {-3e38}));
  graph.node("keys = Range(start, total, stride)").node("queries = Unsqueeze(positions, back)");
  graph.node("seen = LessOrEqual(keys, queries)").node("bias = Where(seen, shown, hidden)");
}

/// The lookup `token`, and `logits` from `x2`, by one matrix of codes.
void add_tied_codes(GraphWriter& graph) {
  graph::Array codes(DType::u8, {model_vocabulary, 2, 8});
  for (int64_t i = 0; i < codes.size(); ++i) codes.set(i, {.integer = i * i / 7 % 251});
  graph.weight("codes", codes).weight("scales", seeded("scales", {model_vocabulary, 2}, 0.2));
  const std::string blocks = attribute("bits", 4) + attribute("block_size", 16);
  graph.list("by_rows", {model_vocabulary, 16}).node("code_rows = Reshape(codes, by_rows)");
  graph.node("token = com.microsoft.GatherBlockQuantized(code_rows, input_ids, scales)", blocks);
  graph.node("logits = com.microsoft.MatMulNBits(x2, codes, scales)",
             blocks + attribute("K", 32) + attribute("N", model_vocabulary) + attribute("accuracy_level", 4));
}

std::string concatenated_model(Form form) {
  GraphWriter graph = with_embedding();
  graph.input("attention_mask", {"batch", "past + tokens"}, DType::i64);
  graph.input("position_ids", {"batch", "tokens"}, DType::i64).output("logits");
  declare_cache(graph, "", "past");
  graph.node("shape = Shape(attention_mask)").node("total = Gather(shape, second)");
  graph.weight("second", onnx::integers({}, {1})).weight("first", onnx::integers({}, {0}));
  graph.node("positions = Gather(position_ids, first)");
  add_causal_bias(graph);
  graph.weight("places", seeded("places", {48, width}, 1));
  if (form == Form::long_places) {
    graph.weight("limit", onnx::integers({}, {8})).node("furthest = ReduceMax(positions)");
    graph.node("is_short = Less(furthest, limit)").weight("others", seeded("others", {48, width}, 1));
    graph.node("chosen = Where(is_short, places, others)").node("place = Gather(chosen, position_ids)");
  } else {
    graph.node("place = Gather(places, position_ids)");
  }
  graph.node("x0 = Add(token, place)");
  for (const int i : {0, 1}) {
    for (const std::string part : {"key", "value"}) {
      project_heads(graph, fmt::format("{}{}", part, i), fmt::format("x{}", i), 1);
      graph.node(fmt::format("{} = Concat({}, {}{})", present(i, part), past(i, part), part, i), attribute("axis", 2));
    }
    attend(graph, fmt::format("x{}", i + 1), fmt::format("x{}", i), present(i, "key"), present(i, "value"), "bias");
  }
  if (form == Form::quantised) {
    add_tied_codes(graph);
  } else {
    graph.node("token = Gather(table, input_ids)").node("tied = Transpose(table)").node("logits = MatMul(x2, tied)");
  }
  return with_contrib_operators(graph);
}

std::string scattered_model() {
  GraphWriter graph = with_embedding();
  graph.input("write_at", {"batch"}, DType::i64).input("filled", {"batch"}, DType::i64).output("logits");
  declare_cache(graph, "", "64");
  graph.node("x0 = Gather(table, input_ids)");
  for (const int i : {0, 1}) {
    const std::string x = fmt::format("x{}", i);
    for (const std::string part : {"key", "value"}) {
      project_heads(graph, x + part, x, 1);
      graph.node(fmt::format("{} = TensorScatter({}, {}, write_at)", present(i, part), past(i, part), x + part));
    }
    project_heads(graph, x + "q", x, 2);
    graph.node(fmt::format("{0}a = Attention({0}q, {1}, {2}, , , , filled)", x, present(i, "key"), present(i, "value")),
               attribute("is_causal", 1));
    add_heads(graph, fmt::format("x{}", i + 1), x, x + "a");
  }
  multiply(graph, "logits", "x2", model_vocabulary);
  return graph.model(24);
}

GraphWriter merged_branch(bool has_past) {
  GraphWriter graph;
  graph.weight("second", onnx::integers({}, {1})).weight("third", onnx::integers({}, {2}));
  graph.node("shape = Shape(input_ids)").node("count = Gather(shape, second)");
  graph.node("kept = Shape(past_key_values.0.decoder.key)");
  graph.node(has_past ? "earlier = Gather(kept, third)" : "earlier = Sub(count, count)");
  graph.node("total = Add(earlier, count)").node("positions = Range(earlier, total, second)");
  add_causal_bias(graph);
  graph.node("x0 = Gather(table, input_ids)").output("scores");
  for (const int i : {0, 1}) {
    const std::string x = fmt::format("x{}", i);
    for (const std::string part : {"key", "value"}) {
      project_heads(graph, x + part, x, 1);
      graph.node(has_past ? fmt::format("{0}_own{1} = Concat({2}, {0}{1})", x, part, past(i, "decoder." + part))
                          : fmt::format("{0}_own{1} = Identity({0}{1})", x, part),
                 has_past ? attribute("axis", 2) : "");
      if (has_past) graph.node(fmt::format("{}_cross{} = Identity({})", x, part, past(i, "encoder." + part)));
      if (!has_past) project_heads(graph, x + "_cross" + part, "encoder_hidden_states", 1);
      graph.output(x + "_own" + part).output(x + "_cross" + part);
    }
    attend(graph, x + "_half", x, x + "_ownkey", x + "_ownvalue", "bias");
    attend(graph, fmt::format("x{}", i + 1), x + "_half", x + "_crosskey", x + "_crossvalue", "");
  }
  multiply(graph, "scores", "x2", model_vocabulary);
  return graph;
}

std::string merged_model() {
  GraphWriter graph = with_embedding();
  graph.input("encoder_hidden_states", {"batch", "source", "32"}).input("use_cache_branch", {"1"}, DType::boolean);
  graph.output("logits");
  declare_cache(graph, "decoder.", "past");
  declare_cache(graph, "encoder.", "source_past");
  std::string results = "logits";
  for (const int i : {0, 1}) {
    for (const std::string part : {"key", "value"})
      results += fmt::format(", {}, {}", present(i, "decoder." + part), present(i, "encoder." + part));
  }
  return graph
      .node(results + " = If(use_cache_branch)",
            merged_branch(true).as("then_branch") + merged_branch(false).as("else_branch"))
      .model();
}

std::string encoder_model() {
  GraphWriter graph = with_embedding("source");
  graph.node("x = Gather(table, input_ids)");
  project_heads(graph, "key", "x", 1);
  project_heads(graph, "value", "x", 1);
  attend(graph, "last_hidden_state", "x", "key", "value", "");
  return graph.output("last_hidden_state").model();
}

}  // namespace

std::string write_model(Form form, const std::string& folder) {
  std::string path = join_path(folder, form == Form::merged ? "decoder_model_merged.onnx" : "model.onnx");
  switch (form) {
    case Form::group_query:
    case Form::long_rope: write_file(path, group_query_model(form == Form::long_rope)); break;
    case Form::long_places:
    case Form::concatenated:
    case Form::quantised: write_file(path, concatenated_model(form)); break;
    case Form::scattered: write_file(path, scattered_model()); break;
    case Form::merged:
      write_file(path, merged_model());
      write_file(join_path(folder, "encoder_model.onnx"), encoder_model());
      write_file(join_path(folder, "generation_config.json"),
                 R"({"decoder_start_token_id": 5, "eos_token_id": [1, 2]})");
  }
  return path;
}

}  // namespace weft::decoder
