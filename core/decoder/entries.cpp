#include <algorithm>
#include <set>

#include "decoder/copier.h"
#include "decoder/decoder.h"
#include "decoder/positions.h"
#include "decoder/sampler.h"
#include "ir/shape.h"
#include "support/error.h"

namespace weft::decoder {
namespace {

using graph::Graph;
using graph::Operator;
using ir::Expr;
using ir::Indices;
using Sources = std::vector<graph::Source>;

Expr clamped(const Expr& value, const Expr& extent) { return ir::minimum(ir::maximum(value, 0), extent - 1); }

TensorId cache_input(graph::Builder& builder, const Cache& cache) {
  return builder.input(cache.name, cache.type, ir::make_shape(cache.shape));
}

/// Keys and values of [1, heads, tokens, size] as `Builder::append` takes them, for that many rows.
TensorId side_by_side(graph::Builder& builder, TensorId keys, TensorId values, const Expr& rows, const Expr& each) {
  std::vector<TensorId> parts;
  for (const TensorId part : {keys, values}) {
    const ir::Shape shape = builder[part].shape;
    parts.push_back(builder.reshape(builder.transpose(part, {0, 2, 1, 3}), {rows, each, shape[1], shape[3]}));
  }
  return builder.concat(parts, 3);
}

/// The tokens of a step are one of each sequence, and those of a prompt the last of one sequence.
class ModelEntry {
 public:
  ModelEntry(graph::Builder& builder, const Decoder& decoder, bool is_step, const Expr& tokens)
      : builder_(builder),
        decoder_(decoder),
        graph_(decoder.imported.graph),
        is_step_(is_step),
        tokens_(tokens),
        rows_(is_step ? tokens : 1),
        each_(is_step ? 1 : tokens),
        all_(builder, graph_, {{new_symbol, tokens}}),
        last_(builder, graph_, {{new_symbol, 1}}) {}

  void build() {
    const TensorId ids = builder_.input(is_step_ ? "tokens" : "prompt", DType::i32, {tokens_});
    lengths_ = builder_.input("lengths", DType::i32, {rows_});
    slots_ = builder_.input("slots", DType::i32, {rows_});
    if (decoder_.encoder) source_lengths_ = builder_.input("source_lengths", DType::i32, {rows_});
    if (decoder_.generation.rotary_switch > 0) past_switch_ = builder_.input("past_switch", DType::i32, {rows_});
    for (const Cache& cache : decoder_.caches) caches_.push_back(cache_input(builder_, cache));
    builder_.set_origin({}, "token_ids");
    all_.bind(decoder_.tokens, builder_.reshape(builder_.cast(ids, graph_[decoder_.tokens].type), {1, tokens_}));

    const TensorId logits = graph_.outputs[0].tensor;
    const std::vector<Need> needs = needs_of(logits);
    for (const Operator& op : graph_.operators) {
      if (needs[op.output] == Need::last) copy_for_last(op);
      if (needs[op.output] != Need::all) continue;
      if (const auto layer = decoder_.layers.find(op.output); layer != decoder_.layers.end()) {
        all_.bind(op.output, attend(op, layer->second));
      } else if (const auto table = decoder_.tables.find(op.output); table != decoder_.tables.end()) {
        all_.bind(op.output, look_up(op, table->second));
      } else {
        all_.copy(op);
      }
    }
    builder_.set_origin({}, "next_logits");
    const TensorId result = is_step_ ? all_[logits] : last_of(logits);
    builder_.output("logits",
                    builder_.reshape(builder_.cast(result, DType::f32), {rows_, decoder_.generation.vocabulary}));
  }

 private:
  enum class Need : uint8_t { none, last, all };

  /// After its last attention, a prompt goes on with only its last token.
  std::vector<Need> needs_of(TensorId logits) const {
    std::vector<Need> needs(graph_.tensors.size());
    needs[logits] = is_step_ ? Need::all : Need::last;
    const auto can_pick = [&](TensorId id) {
      return ir::fixed_extents(graph_[id].shape) || token_axis_of(graph_[id].shape);
    };
    for (auto op = graph_.operators.rbegin(); op != graph_.operators.rend(); ++op) {
      Need& need = needs[op->output];
      if (need == Need::none) continue;
      const bool is_plain = !decoder_.layers.contains(op->output) && !decoder_.tables.contains(op->output);
      if (!is_plain || !token_axis_of(graph_[op->output].shape) || !std::ranges::all_of(op->inputs, can_pick)) {
        need = Need::all;
      }
      for (const TensorId input : inputs_of(decoder_, *op)) needs[input] = std::max(needs[input], need);
    }
    return needs;
  }

  TensorId last_of(TensorId tensor) {
    if (last_.has(tensor) && !graph_[tensor].constant) return last_[tensor];
    const std::optional<size_t> axis = token_axis_of(graph_[tensor].shape);
    return axis ? builder_.slice(all_[tensor], *axis, tokens_ - 1, 1) : all_[tensor];
  }

  void copy_for_last(const Operator& op) {
    for (const TensorId input : op.inputs) {
      builder_.set_origin(op.origins, graph_[input].name + "_last");
      last_.bind(input, last_of(input));
    }
    last_.copy(op);
  }

  /// The position of a query, from its sequence's length.
  Expr position(const graph::Source& lengths, const Expr& row, const Expr& query) const {
    return ir::cast(DType::index, lengths({row})) - each_ + query;
  }

  TensorId look_up(const Operator& op, const PositionTable& table) {
    const std::string& name = graph_[op.output].name;
    builder_.set_origin({}, name + "_table");
    const TensorId values = builder_.constant(table.values);
    builder_.set_origin(op.origins, name);
    const int64_t context = decoder_.generation.context;
    const int64_t short_rows = table.values->shape[table.axis] - context;
    std::vector<TensorId> inputs = {values, lengths_};
    if (short_rows > 0) inputs.push_back(past_switch_);
    const auto element = [&](const Sources& in, Indices at) {
      Expr& token = at[table.axis];
      const Expr row = is_step_ ? token : 0;
      const Expr place = position(in[1], row, is_step_ ? 0 : token);
      token = clamped(place, context);
      if (short_rows > 0) token = ir::select(in[2]({row}) > 0, token, context + clamped(place, short_rows));
      return in[0](at);
    };
    return builder_.compute("at_position", table.values->type, all_.shape_of(op.output), inputs, element);
  }

  TensorId bias_of(const graph::ConstantPtr& table, int64_t capacity) {
    const auto [entry, is_new] = biases_.try_emplace(table);
    if (!is_new) return entry->second;
    const ir::Shape shape = {rows_, table->shape[0], each_, capacity};
    return entry->second = builder_.compute(
               "by_distance", DType::f32, shape, {builder_.constant(table), lengths_},
               [&](const Sources& in, const Indices& at) {
                 return in[0]({at[1], clamped(position(in[1], at[0], at[2]) - at[3], table->shape[1])});
               });
  }

  TensorId attend(const Operator& op, const Layer& layer) {
    const Cache& cache = decoder_.caches[layer.cache];
    const std::string& name = graph_[op.output].name;
    const graph::CacheView view = {caches_[layer.cache], slots_, cache.of_source ? source_lengths_ : lengths_};
    if (!cache.of_source && !appended_.contains(layer.cache)) {
      builder_.set_origin(op.origins, cache.name + "_new");
      appended_[layer.cache] =
          builder_.append(side_by_side(builder_, all_[cache.keys], all_[cache.values], rows_, each_), view);
    }
    builder_.set_origin(op.origins, name + "_cached");
    std::vector<TensorId> more;
    if (layer.bias) more.push_back(bias_of(layer.bias, cache.shape[1]));
    if (layer.sinks >= 0) more.push_back(all_[layer.sinks]);
    if (!cache.of_source) more.push_back(appended_.at(layer.cache));

    // Exchanging the first and the third axis turns tokens into rows, and back.
    const auto by_rows = [&](TensorId x) { return is_step_ ? builder_.transpose(x, {2, 1, 0, 3}) : x; };
    const ir::Shape shape = all_.shape_of(layer.queries);
    const TensorId queries =
        by_rows(builder_.reshape(all_[layer.queries], {1, shape[0] * shape[1], tokens_, shape[3]}));
    const TensorId result = builder_.reshape(by_rows(builder_.cached_attention(queries, view, layer.attributes, more)),
                                             all_.shape_of(op.output));
    builder_.rename(result, name);
    return result;
  }

  graph::Builder& builder_;
  const Decoder& decoder_;
  const Graph& graph_;
  bool is_step_;
  Expr tokens_;
  Expr rows_;  ///< The sequences.
  Expr each_;  ///< The tokens of each.
  Copier all_;
  Copier last_;
  TensorId lengths_ = -1;
  TensorId slots_ = -1;
  TensorId source_lengths_ = -1;
  TensorId past_switch_ = -1;
  std::vector<TensorId> caches_;
  std::map<size_t, TensorId> appended_;
  std::map<graph::ConstantPtr, TensorId> biases_;
};

void build_encoder(graph::Builder& builder, const Decoder& decoder, const Expr& tokens) {
  const runtime::Generation& generation = decoder.generation;
  const Encoder& encoder = decoder.encoder.value();
  const bool of_ids = generation.source_tokens == 0;
  TensorId values = builder.input("source", generation.source_type,
                                  of_ids ? ir::Shape{tokens} : ir::make_shape(generation.source_shape));
  const TensorId lengths = builder.input("source_lengths", DType::i32, {1});
  const TensorId slots = builder.input("slots", DType::i32, {1});
  const auto copy_all = [&](const Graph& graph) {
    Copier copier(builder, graph, {{source_symbol, tokens}});
    const TensorId input = graph.inputs.at(0).tensor;
    copier.bind(input, builder.reshape(builder.cast(values, graph[input].type), copier.shape_of(input)));
    for (const Operator& op : graph.operators) copier.copy(op);
    return copier;
  };
  values = copy_all(encoder.graph)[encoder.graph.outputs[0].tensor];
  // Those nodes are another file's.
  for (Operator& op : builder.graph().operators) op.origins.clear();
  Copier projections = copy_all(encoder.projections);

  // An entry computes what its outputs need, so one element of each cache's new tokens is an output.
  std::vector<TensorId> receipts;
  for (const Cache& cache : decoder.caches) {
    if (!cache.of_source) continue;
    const graph::CacheView view = {cache_input(builder, cache), slots, lengths};
    builder.set_origin({}, cache.name + "_new");
    const TensorId fresh = side_by_side(builder, projections[cache.keys], projections[cache.values], 1, tokens);
    receipts.push_back(builder.index_map("slice", builder.append(fresh, view), {1}, {0, 0, 0, 0}));
  }
  builder.output("encoded", builder.concat(receipts, 0));
}

/// Says what became of the model's nodes and tensors.
void describe(const Decoder& decoder, onnx::Imported& entry) {
  const Graph& whole = decoder.imported.graph;
  entry.graph.history = whole.history;
  std::set<graph::NodeId> gone;
  for (const Operator& op : whole.operators) gone.insert(op.origins.begin(), op.origins.end());
  for (const Operator& op : entry.graph.operators) {
    for (const graph::NodeId node : op.origins) gone.erase(node);
  }
  entry.graph.history.push_back({"decoder",
                                 "It handles the cache, a mask or positions, which the library keeps by itself; or it "
                                 "belongs to another entry.",
                                 {gone.begin(), gone.end()}});
  std::unordered_map<std::string_view, TensorId> by_name;
  for (TensorId id = 0; id < std::ssize(entry.graph.tensors); ++id) by_name[entry.graph[id].name] = id;
  entry.tensors = decoder.imported.tensors;
  for (auto& [name, info] : entry.tensors) {
    const auto found = by_name.find(name);
    info.tensor = found == by_name.end() ? -1 : found->second;
    if (info.tensor >= 0) info.shape = entry.graph[info.tensor].shape;
  }
}

/// Ranges from 1 to each limit, and no further than `most`.
void add_ranges(std::vector<Entry>& entries, const std::string& name, int64_t most,
                const std::vector<std::pair<int64_t, int64_t>>& limits_and_typicals) {
  for (const auto& [limit, typical] : limits_and_typicals) {
    const int64_t top = std::min(limit, most);
    entries.push_back({name, top == 1 ? onnx::Extent::fixed(1) : onnx::Extent{1, top, std::min(typical, top)}});
    if (top == most) return;
  }
}

}  // namespace

std::vector<TensorId> inputs_of(const Decoder& decoder, const Operator& op) {
  if (decoder.tables.contains(op.output)) return {};
  const auto found = decoder.layers.find(op.output);
  if (found == decoder.layers.end()) return op.inputs;
  const Layer& layer = found->second;
  const Cache& cache = decoder.caches[layer.cache];
  std::vector<TensorId> inputs = {layer.queries};
  if (!cache.of_source) inputs.insert(inputs.end(), {cache.keys, cache.values});
  if (layer.sinks >= 0) inputs.push_back(layer.sinks);
  return inputs;
}

std::vector<Entry> entries_of(const Decoder& decoder, bool gpu) {
  const runtime::Generation& generation = decoder.generation;
  const int64_t sequences = generation.sequences;
  const int64_t chunk = std::min(decoder.most_tokens, generation.context);
  std::vector<Entry> entries;
  add_ranges(entries, "step", sequences, {{1, 1}, {4, 4}, {16, 16}, {64, 64}, {sequences, sequences}});
  if (gpu) {
    add_ranges(entries, "prompt", chunk, {{32, 32}, {256, 128}, {768, 512}, {2048, 2048}});
  } else {
    add_ranges(entries, "prompt", chunk, {{16, 16}, {256, 128}});
  }
  for (const std::string_view name : sampler_entries) {
    add_ranges(entries, std::string(name), sequences, {{sequences, std::min<int64_t>(sequences, 4)}});
  }
  if (decoder.encoder && generation.source_tokens > 0) {
    entries.push_back({"encode", onnx::Extent::fixed(generation.source_tokens)});
  } else if (decoder.encoder) {
    add_ranges(entries, "encode", generation.context, {{generation.context, 64}});
  }
  return entries;
}

Entry usual_entry(const Decoder& decoder, const std::string& name) {
  // Both kinds of device have the CPU's last ranges.
  const std::vector<Entry> entries = entries_of(decoder, false);
  const auto found = std::find_if(entries.rbegin(), entries.rend(),
                                  [&](const Entry& entry) { return entry.name == (name.empty() ? "step" : name); });
  if (found != entries.rend()) return *found;
  std::string names;
  for (const Entry& entry : entries) {
    if (!names.ends_with(entry.name)) names += (names.empty() ? "" : ", ") + entry.name;
  }
  fail(ErrorKind::invalid, "the model has no entry '{}'; it has {}", name, names);
}

onnx::Imported import_entry(const Decoder& decoder, const Entry& entry) {
  const runtime::Generation& generation = decoder.generation;
  const auto& [least, most, typical] = entry.tokens;
  const int64_t limit = entry.name == "prompt"   ? std::min(decoder.most_tokens, generation.context)
                        : entry.name == "encode" ? usual_entry(decoder, entry.name).tokens.max
                                                 : generation.sequences;
  if (least < 1 || most > limit || (entry.name == "encode" && least < generation.source_tokens)) {
    fail(ErrorKind::invalid, "the entry '{}' takes 1 to {} tokens at a time", entry.name, limit);
  }
  const Expr tokens = least == most ? Expr(least) : ir::symbol(tokens_dimension, {least, most}, typical.value_or(most));
  onnx::Imported imported{.dimensions = {{tokens_dimension, entry.tokens}}};
  graph::Builder builder(imported.graph);
  if (entry.name == "step" || entry.name == "prompt") {
    ModelEntry(builder, decoder, entry.name == "step", tokens).build();
  } else if (entry.name == "encode") {
    build_encoder(builder, decoder, tokens);
  } else {
    build_sampler(builder, entry.name, tokens, generation.vocabulary);
  }
  describe(decoder, imported);
  return imported;
}

std::vector<runtime::State> states_of(const Decoder& decoder) {
  std::vector<runtime::State> states;
  for (const Cache& cache : decoder.caches) {
    const int64_t token_bytes = cache.shape[2] * cache.shape[3] * size_of(cache.type);
    states.push_back({cache.name, cache.shape[0] * cache.shape[1] * token_bytes, token_bytes, cache.of_source});
  }
  return states;
}

}  // namespace weft::decoder
