#include <algorithm>
#include <map>

#include "decoder/configuration.h"
#include "decoder/decoder.h"
#include "decoder/positions.h"
#include "decoder/rotary_switch.h"
#include "ir/print.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "passes/definitions.h"
#include "passes/passes.h"
#include "passes/pipeline.h"
#include "runtime/paged_cache.h"
#include "support/error.h"
#include "support/file.h"

namespace weft::decoder {
namespace {

using graph::Graph;
using graph::Operator;
using ir::Expr;

constexpr int64_t largest_context = 1 << 22;
constexpr int64_t most_sequences = 1024;
constexpr int64_t longest_chunk = 2048;

DType cache_type(DType own, passes::Precision precision) {
  switch (precision) {
    case passes::Precision::model: return own;
    case passes::Precision::fp16: return DType::f16;
    case passes::Precision::bf16: return DType::bf16;
    default: return DType::f32;
  }
}

int64_t capacity_for(int64_t tokens) {
  return (tokens + runtime::cache_tile - 1) / runtime::cache_tile * runtime::cache_tile;
}

/// Makes an input the result of an operator with that definition.
void define_input(Graph& graph, const std::string& name, const std::function<Expr(const Expr& index)>& element) {
  const auto port = std::ranges::find(graph.inputs, name, &graph::Port::name);
  if (port == graph.inputs.end()) return;
  const graph::Tensor& tensor = graph[port->tensor];
  const Expr index = tensor.shape.empty() ? 0 : ir::axes_of(tensor.shape).back();
  graph.operators.insert(
      graph.operators.begin(),
      {"positions", graph::Gather{}, {}, port->tensor, ir::cast(arithmetic_type(tensor.type), element(index))});
  graph.inputs.erase(port);
}

void require_flat(const onnx::Imported& imported) {
  onnx::require_supported(imported);
  if (!imported.graph.controls.empty()) {
    fail(ErrorKind::unsupported,
         "{} decides while the model runs, which a decoder with --context cannot. If it chooses by the length of the "
         "sequence, a shorter context avoids that",
         imported.graph.controls[0].title);
  }
}

/// Only scalars are folded here: the passes of each entry must still see how the weights are stored.
void find_attention(Graph& graph) {
  passes::Rewriter::sweep(graph, "fold_constants", [](passes::Rewriter& rewriter, const Operator& op) {
    const graph::Tensor result = rewriter[op.output];
    if (ir::element_count(result.shape).as_integer() != 1) return;
    if (const graph::ConstantPtr value = passes::recipe_for(rewriter, op, result.shape)) {
      rewriter.replace(rewriter.build().constant(value), fmt::format("`{}` depends only on constants.", result.name));
    }
  });
  passes::inline_scalars(graph);
  passes::compose_index_maps(graph);
  passes::share_common_subexpressions(graph);
  passes::recognise_attention(graph, passes::present_generation);
}

/// An element of a tensor that is no view of another.
struct Element {
  TensorId tensor = -1;
  ir::Indices indices;
};

class Recogniser {
 public:
  Recogniser(const onnx::Model& model, const std::string& path, const Options& options)
      : path_(path), options_(options), roles_(roles_of(model)), model_(for_one_sequence(model, roles_)) {
    decoder_.most_tokens = std::max({std::min(options_.context / 2, longest_chunk), options_.sequences, int64_t{2}});
  }

  std::optional<RotarySwitch> find_switch() const {
    if (std::ranges::count(roles_, Role::source_past) > 0) return std::nullopt;
    std::optional<RotarySwitch> found;
    for (const auto& [node, near] : comparisons_with_lengths(model_, options_.context)) {
      const Graph graph = import_decoder(true, model_.graph.nodes[node].outputs, false).graph;
      if (!graph.controls.empty()) continue;
      auto test = Positions(graph, options_.context, decoder_.most_tokens).switch_of(graph.outputs[0].tensor, near);
      if (!test) continue;
      if (!found) found = RotarySwitch{test->first};
      if (test->first == found->length) found->tests.emplace(node, std::move(test->second));
    }
    return found;
  }

  Decoder run() && {
    runtime::Generation& generation = decoder_.generation;
    generation = {.context = options_.context, .sequences = options_.sequences};
    read_configuration(path_, generation);
    if (std::ranges::count(roles_, Role::source_past) > 0) import_encoder();
    if (!decoder_.encoder) generation.start_tokens.clear();

    decoder_.imported = import_decoder(true, {logits_of(model_).name});
    uses_.emplace(graph());
    positions_.emplace(graph(), options_.context, decoder_.most_tokens);
    positions_->check_context();
    const ir::Shape& logits = graph()[graph().outputs[0].tensor].shape;
    if (logits.size() != 3 || token_axis_of(logits) != 1 || logits[0].as_integer() != 1) {
      fail(ErrorKind::unsupported, "the model's logits are {}, and not a row for each token", ir::to_string(logits));
    }
    generation.vocabulary = ir::value_of(logits[2]);
    if (generation.source_vocabulary == 0) generation.source_vocabulary = generation.vocabulary;
    follow_logits();
    if (decoder_.encoder) import_projections();
    return std::move(decoder_);
  }

 private:
  const Graph& graph() const { return decoder_.imported.graph; }
  const Operator* producer(TensorId id) const {
    return uses_->producer[id] < 0 ? nullptr : &graph().operators[uses_->producer[id]];
  }

  const graph::Port* port_of(TensorId tensor) const {
    const auto port = std::ranges::find(graph().inputs, tensor, &graph::Port::tensor);
    return port == graph().inputs.end() ? nullptr : &*port;
  }

  std::optional<Role> role_of(TensorId tensor) const {
    const graph::Port* port = port_of(tensor);
    if (port == nullptr) return std::nullopt;
    const std::vector<onnx::Declaration>& inputs = model_.graph.inputs;
    return roles_[std::ranges::find(inputs, port->name, &onnx::Declaration::name) - inputs.begin()];
  }

  onnx::Imported import_decoder(bool has_past, std::vector<std::string> outputs, bool must_be_flat = true) const {
    // Together they stay within the context, so that the model's own tests of the length are decided.
    const int64_t most_past = std::max<int64_t>(options_.context - decoder_.most_tokens, 1);
    onnx::ImportOptions options{
        .dimensions = {{new_symbol, {1, decoder_.most_tokens, 2}}, {past_symbol, {0, most_past, 1}}},
        .cut = std::move(outputs),
        .plugins = options_.plugins,
        .whole_attention = true};
    if (decoder_.encoder) options.dimensions[source_symbol] = source_;
    for (size_t i = 0; i < roles_.size(); ++i) {
      if (roles_[i] != Role::has_past) continue;
      const onnx::Declaration& input = model_.graph.inputs[i];
      const std::vector<int64_t> shape(input.shape.value().size(), 1);
      options.data[input.name] = graph::Array::of(DType::boolean, shape, {has_past ? 1.0 : 0.0});
      options.bound.insert(input.name);
    }
    onnx::Imported imported = onnx::import_model(model_, options);
    if (!must_be_flat && !imported.graph.controls.empty()) return imported;
    require_flat(imported);
    const auto symbol = [&](const std::string& name) {
      const onnx::Extent& extent = options.dimensions.at(name);
      return ir::symbol(name, {extent.min, extent.max}, extent.typical.value());
    };
    const auto element = [&](Role role, const Expr& index) {
      return element_of(role, index, symbol(past_symbol), symbol(new_symbol));
    };
    for (size_t i = 0; i < roles_.size(); ++i) {
      if (!element(roles_[i], 0)) continue;
      define_input(imported.graph, model_.graph.inputs[i].name,
                   [&](const Expr& index) { return element(roles_[i], index).value(); });
    }
    find_attention(imported.graph);
    return imported;
  }

  void import_encoder() {
    constexpr std::string_view merged = "decoder_model_merged";
    std::string name = file_name(path_);
    const size_t start = name.find(merged);
    name = start == std::string::npos ? "encoder_model.onnx" : name.replace(start, merged.size(), "encoder_model");
    Encoder& encoder = decoder_.encoder.emplace(Encoder{join_path(parent_path(path_), name)});
    if (!exists(encoder.path)) fail(ErrorKind::invalid, "the decoder's encoder, '{}', is missing", encoder.path);
    onnx::Model model = onnx::open_model(encoder.path);
    const std::vector<onnx::Declaration>& inputs = model.graph.inputs;
    const auto is_usable = [](const onnx::Declaration& input) { return input.type && input.shape; };
    if (inputs.empty() || model.graph.outputs.empty() || !std::ranges::all_of(inputs, is_usable)) {
      fail(ErrorKind::unsupported, "'{}' declares no source", encoder.path);
    }

    // A source of ids has any length up to the context. One of floats has the shape that the file gives it.
    runtime::Generation& generation = decoder_.generation;
    const bool of_ids = is_integer(inputs[0].type.value());
    onnx::ImportOptions options{.cut = {model.graph.outputs[0].name}, .plugins = options_.plugins};
    for (onnx::Declaration& input : model.graph.inputs) {
      std::vector<onnx::Dimension>& shape = input.shape.value();
      const auto is_fixed = [](const onnx::Dimension& dimension) { return dimension.size.has_value(); };
      if (!shape.empty()) shape[0] = {1, ""};
      const bool fits = of_ids ? shape.size() == 2 : inputs.size() == 1 && std::ranges::all_of(shape, is_fixed);
      if (!fits || shape.size() < 2) {
        fail(ErrorKind::unsupported, "the encoder's input `{}`, {}, is neither token ids nor floats of a fixed shape",
             input.name, to_string(input));
      }
      if (of_ids) shape[1] = {std::nullopt, source_symbol};
    }
    source_ = {1, options_.context, std::min<int64_t>(options_.context, 5)};
    if (of_ids) options.dimensions[source_symbol] = source_;
    onnx::Imported imported = onnx::import_model(model, options);
    require_flat(imported);
    for (const onnx::Declaration& mask : std::span(inputs).subspan(1)) {
      define_input(imported.graph, mask.name, [](const Expr&) { return 1; });
    }
    encoder.graph = std::move(imported.graph);

    if (of_ids) {
      generation.source_shape = {options_.context};
      const auto embeds = [&](const Operator& op) {
        return op.traits().looks_up && op.inputs.size() > 1 && encoder.graph[op.inputs[0]].shape.size() == 2 &&
               encoder.graph[op.inputs[0]].constant;
      };
      const auto lookup = std::ranges::find_if(encoder.graph.operators, embeds);
      if (lookup == encoder.graph.operators.end()) return;
      generation.source_vocabulary = ir::value_of(encoder.graph[lookup->inputs[0]].shape[0]);
      return;
    }
    generation.source_type = DType::f32;
    generation.source_shape = ir::values_of(encoder.graph[encoder.graph.inputs[0].tensor].shape);
    generation.source_shape.erase(generation.source_shape.begin());
    generation.source_tokens = ir::value_of(encoder.graph[encoder.graph.outputs[0].tensor].shape.at(1));
    source_ = onnx::Extent::fixed(generation.source_tokens);
  }

  /// The branch of a merged decoder that has no past computes the source's keys and values.
  void import_projections() {
    std::vector<std::string> outputs;
    for (const Cache& cache : decoder_.caches) {
      if (!cache.of_source) continue;
      for (const TensorId input : {cache.keys, cache.values})
        outputs.push_back(present_of(model_, port_of(input)->name));
    }
    Graph& projections = decoder_.encoder->projections = import_decoder(false, outputs).graph;
    const graph::Uses uses(projections);
    std::erase_if(projections.inputs, [&](const graph::Port& port) { return uses.readers[port.tensor].empty(); });
    if (projections.inputs.size() != 1 || projections[projections.inputs[0].tensor].shape.size() != 3) {
      fail(ErrorKind::unsupported, "`{}` is not computed from the encoder's output alone", outputs.at(0));
    }
    auto port = projections.outputs.begin();
    for (Cache& cache : decoder_.caches) {
      if (!cache.of_source) continue;
      cache.keys = port++->tensor;
      cache.values = port++->tensor;
    }
  }

  /// Walks back from the logits, and sorts out all that they need.
  void follow_logits() {
    std::vector<bool> needed(graph().tensors.size());
    needed[graph().outputs[0].tensor] = true;
    for (auto op = graph().operators.rbegin(); op != graph().operators.rend(); ++op) {
      if (!needed[op->output]) continue;
      if (const std::optional<Layer> layer = layer_of(*op)) {
        decoder_.layers[op->output] = *layer;
      } else if (positions_->moves(op->output) && positions_->depends_on_data(op->output)) {
        fail(ErrorKind::unsupported,
             "`{}`, a {} of {}, spans the past tokens and is not a form of attention that Weft recognises",
             graph()[op->output].name, op->label, ir::to_string(graph()[op->output].shape));
      } else if (positions_->moves(op->output)) {
        decoder_.tables[op->output] = positions_->tabulate(op->output);
      }
      for (const TensorId input : inputs_of(decoder_, *op)) needed[input] = true;
    }
    for (const graph::Port& port : graph().inputs) {
      if (role_of(port.tensor) == Role::tokens) {
        decoder_.tokens = port.tensor;
      } else if (needed[port.tensor]) {
        fail(ErrorKind::unsupported, "the input `{}` is read by something other than attention", port.name);
      }
    }
    if (decoder_.layers.empty()) fail(ErrorKind::unsupported, "no attention reads the model's cache");
    // They were found from the last to the first.
    std::ranges::reverse(decoder_.caches);
    for (auto& [result, layer] : decoder_.layers) layer.cache = decoder_.caches.size() - 1 - layer.cache;
    for (size_t i = 0; i < decoder_.caches.size(); ++i) decoder_.caches[i].name = fmt::format("cache.{}", i);
  }

  /// Follows views and casts back.
  Element origin_of(TensorId tensor) const {
    Element element = {tensor, ir::axes_of(graph()[tensor].shape)};
    for (const Operator* op = producer(tensor);
         op != nullptr && op->body->op == ir::Op::operand && op->inputs.size() == 1; op = producer(element.tensor)) {
      element = {op->inputs[0], ir::simplify(ir::at(op->body, element.indices)->args)};
    }
    return element;
  }

  /// What an attention's keys or values repeat the heads of: a source's cache, or a past and its new tokens. Gives the
  /// input, and those tokens.
  std::optional<std::pair<TensorId, TensorId>> cached_part(TensorId operand) const {
    const ir::Shape& shape = graph()[operand].shape;
    const auto [origin, indices] = origin_of(operand);
    const Operator* join = producer(origin);
    const bool grows = join != nullptr && join->as<graph::Concat>() != nullptr && join->inputs.size() == 2 &&
                       join->as<graph::Concat>()->axis == 2 && role_of(origin_of(join->inputs[0]).tensor) == Role::past;
    const ir::Shape& whole = graph()[origin].shape;
    if ((!grows && role_of(origin) != Role::source_past) || whole.size() != 4) return std::nullopt;
    const ir::Indices axes = ir::axes_of(shape);
    const Expr head = (axes[0] * shape[1] + axes[1]) / ir::maximum(shape[0] * shape[1] / whole[1], 1);
    if (!ir::provably_equal(indices, {0, head, axes[2], axes[3]}) || !ir::provably_equal(shape[2], whole[2]) ||
        !ir::provably_equal(shape[3], whole[3])) {
      return std::nullopt;
    }
    return grows ? std::pair(origin_of(join->inputs[0]).tensor, join->inputs[1]) : std::pair(origin, origin);
  }

  std::optional<size_t> cache_of(TensorId keys, TensorId values) {
    const auto key_part = cached_part(keys);
    const auto value_part = cached_part(values);
    if (!key_part || !value_part || role_of(key_part->first) != role_of(value_part->first)) return std::nullopt;
    const auto [entry, is_new] = caches_.try_emplace({key_part->first, value_part->first}, decoder_.caches.size());
    if (!is_new) return entry->second;
    const graph::Tensor& past = graph()[key_part->first];
    const bool of_source = role_of(key_part->first) == Role::source_past;
    decoder_.caches.push_back(
        {.type = cache_type(past.type, options_.precision),
         .shape = {options_.sequences, capacity_for(of_source ? source_.max : options_.context),
                   ir::value_of(past.shape[1]), ir::value_of(past.shape[3] + graph()[value_part->first].shape[3])},
         .of_source = of_source,
         .keys = key_part->second,
         .values = value_part->second});
    return entry->second;
  }

  void add_mask(Layer& layer, TensorId bias, const std::optional<graph::CachedAttention>& known) {
    const std::tuple key(bias, known ? known->window : -1, known && known->has_sinks);
    if (!masks_.contains(key)) masks_[key] = positions_->visibility(bias, known);
    layer.attributes.window = masks_[key].window;
    layer.bias = masks_[key].bias;
    layer.attributes.has_bias = layer.bias != nullptr;
  }

  std::optional<Layer> layer_of(const Operator& op) {
    if (const auto* whole = op.as<graph::CachedAttention>()) {
      const Operator* both = producer(origin_of(op.inputs[1]).tensor);
      const std::optional<size_t> cache = cache_of(both->inputs.at(0), both->inputs.at(1));
      if (!cache)
        fail(ErrorKind::unsupported, "the past of `{}` is not an input of the model", graph()[op.output].name);
      if (totals_.insert(op.inputs[3]).second) positions_->require_total(op.inputs[3]);
      Layer layer = {op.inputs[0], *cache, *whole, whole->has_sinks ? op.inputs.back() : -1};
      if (whole->has_bias) add_mask(layer, op.inputs[4], *whole);
      return layer;
    }
    const auto* plain = op.as<graph::Attention>();
    if (plain == nullptr) return std::nullopt;
    const std::optional<size_t> cache = cache_of(op.inputs[1], op.inputs[2]);
    if (!cache) {
      fail(ErrorKind::unsupported, "the keys and values of `{}` are not a past input followed by the new tokens'",
           graph()[op.output].name);
    }
    Layer layer = {op.inputs[0], *cache, {.scale = plain->scale, .causal = !decoder_.caches[*cache].of_source}};
    if (!layer.attributes.causal) {
      if (op.inputs.size() > 3) positions_->require_uniform(op.inputs[3]);
    } else if (op.inputs.size() > 3) {
      add_mask(layer, op.inputs[3], std::nullopt);
    } else {
      fail(ErrorKind::unsupported, "`{}` has no causal mask, so the model takes one new token at a time",
           graph()[op.output].name);
    }
    return layer;
  }

  const std::string& path_;
  const Options& options_;
  std::vector<Role> roles_;
  onnx::Model model_;
  onnx::Extent source_;
  Decoder decoder_;
  std::optional<graph::Uses> uses_;
  std::optional<Positions> positions_;
  std::map<std::pair<TensorId, TensorId>, size_t> caches_;  ///< By the inputs that held them.
  std::map<std::tuple<TensorId, int64_t, bool>, Visibility> masks_;
  std::set<TensorId> totals_;
};

}  // namespace

Decoder recognise(const onnx::Model& model, const std::string& path, const Options& options) {
  if (options.context < 4 || options.context > largest_context) {
    fail(ErrorKind::invalid, "a context has 4 to {} tokens, not {}", largest_context, options.context);
  }
  if (options.sequences < 1 || options.sequences > most_sequences) {
    fail(ErrorKind::invalid, "a library keeps 1 to {} sequences, not {}", most_sequences, options.sequences);
  }
  Recogniser plain(model, path, options);
  const std::optional<RotarySwitch> found = plain.find_switch();
  if (!found) return std::move(plain).run();
  Options shorter = options;
  shorter.context = found->length;
  Decoder decoder = Recogniser(with_switch_decided(model, *found, true), path, options).run();
  add_short_tables(decoder, Recogniser(with_switch_decided(model, *found, false), path, shorter).run());
  return decoder;
}

}  // namespace weft::decoder
