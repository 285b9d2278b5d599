#include "quantise/rewrite.h"

#include <algorithm>
#include <tuple>

#include "onnx/editor.h"
#include "quantise/codes.h"
#include "quantise/destination.h"
#include "quantise/placement.h"
#include "support/countdown.h"
#include "support/error.h"
#include "support/file.h"
#include "support/hash.h"

namespace weft::quantise {
namespace {

using compiler::TensorCoding;
using Names = onnx::Editor::Names;

// ONNX's numbers for the types of codes, and for those that scales are cast to.
constexpr int onnx_uint8 = 2;
constexpr int onnx_int8 = 3;
constexpr int onnx_fp8 = 17;
constexpr int onnx_uint4 = 21;
int onnx_float(DType type) { return type == DType::f32 ? 1 : type == DType::f16 ? 10 : 16; }

[[noreturn]] void refuse_stale(const std::string& tensor, std::string_view why) {
  fail(ErrorKind::invalid,
       "the quantisation of '{}' does not fit the model: {}. Quantise it again with --calibrate, or drop the "
       "quantisation with --forget quantisation",
       tensor, why);
}

/// The layers that the decisions name, in the model's order.
std::vector<Layer> chosen_layers(const Topology& topology, const Quantisation& decisions) {
  std::vector<Layer> layers = find_layers(topology);
  std::erase_if(layers, [&](const Layer& layer) { return !decisions.layers.contains(layer.tensor); });
  std::map<std::string, TensorCoding> missing = decisions.layers;
  const bool is_int4 = decisions.format == CodeFormat::int4;
  for (const Layer& layer : layers) {
    const TensorCoding& coding = decisions.layers.at(layer.tensor);
    for (const std::vector<float>* list : {&coding.smoothing, &coding.means, &coding.energies}) {
      if (list->empty() || std::ssize(*list) == layer.products[0].channels()) continue;
      refuse_stale(layer.tensor, "its number of channels differs");
    }
    const auto is_positive = [](float factor) { return factor > 0; };
    if (!coding.smoothing.empty() &&
        !(can_smooth(topology, layer) && std::ranges::all_of(coding.smoothing, is_positive))) {
      refuse_stale(layer.tensor, "it cannot be smoothed so");
    }
    if (is_int4 && (decisions.block < 2 || layer.kind == LayerKind::convolution)) {
      refuse_stale(layer.tensor, "int4 needs a matmul, and a block size");
    }
    missing.erase(layer.tensor);
  }
  if (!missing.empty()) refuse_stale(missing.begin()->first, "no layer with float weights reads it");
  return layers;
}

/// Each of `values` over its channel's divisor, to that power.
std::vector<float> divided(std::vector<float> values, const std::vector<float>& divisors, int power = 1) {
  for (size_t i = 0; i < values.size() && !divisors.empty(); ++i) {
    values[i] /= power == 1 ? divisors[i] : divisors[i] * divisors[i];
  }
  return values;
}

class Rewriter {
 public:
  Rewriter(const compiler::ModelFile& model, const Topology& topology, const Quantisation& decisions, bool switches,
           onnx::FactFinder facts)
      : topology_(topology),
        decisions_(decisions),
        switches_(switches),
        opset_(model.onnx.opsets.contains("") ? model.onnx.opsets.at("") : 0),
        facts_(std::move(facts)),
        layers_(chosen_layers(topology, decisions)),
        editor_(model.path, model.onnx) {
    if (decisions.format != CodeFormat::int4) {
      placement_ =
          place_pairs(topology, layers_, [&](const std::string& name) { return decisions.links.contains(name); });
    }
    for (const Layer& layer : layers_) {
      by_tensor_[layer.tensor] = &layer;
      for (const Product& product : layer.products) products_[product.node] = {&layer, &product};
      if (!switches) continue;
      const std::string name = result_.switch_of_layer[layer.tensor] = editor_.fresh_name(layer.tensor + "_switch");
      editor_.add_input({name, DType::boolean, "", std::vector<onnx::Dimension>()});
    }
  }

  Rewritten run(const std::string& path, int64_t most_inline_bytes, const Progress& progress) && {
    for (const Layer& layer : layers_) {
      if (!switches_ && !coding_of(layer).smoothing.empty() && fold_smoothing(layer)) folded_.insert(layer.tensor);
    }
    const std::vector<onnx::Node>& nodes = topology_.nodes();
    Countdown countdown(progress, "Quantising the weights", std::ssize(products_));
    for (size_t id = 0; id < nodes.size(); ++id) {
      editor_.insert_before(id);
      if (const auto found = products_.find(id); found != products_.end()) {
        const auto [layer, product] = found->second;
        countdown.step();
        layer_ = layer->tensor;
        layer->kind == LayerKind::table ? rewrite_lookup(*product) : rewrite_product(*layer, *product);
      } else {
        rewrite_other(id);
      }
    }
    progress.report("Writing the quantised model");
    editor_.raise_opset(needed_opset(), facts_);
    result_.files = editor_.write(path, most_inline_bytes);
    return std::move(result_);
  }

 private:
  const TensorCoding& coding_of(const Layer& layer) const { return decisions_.layers.at(layer.tensor); }
  static DType type_of(const Layer& layer) { return layer.products[0].weight.type; }

  int64_t needed_opset() const {
    const bool has_half = std::ranges::any_of(layers_, [](const Layer& layer) { return is_half(type_of(layer)); });
    return decisions_.format != CodeFormat::int8 ? 21 : has_half ? 19 : 13;
  }

  std::string emit(const std::string& type, const Names& inputs, const std::string& name,
                   const onnx::Editor::Integers& attributes = {}) {
    const std::string output = editor_.add_node(type, inputs, editor_.fresh_name(name), attributes);
    result_.layer_of_node[output] = layer_;
    return output;
  }
  std::string floats(const std::string& name, DType type, std::vector<int64_t> shape,
                     const std::vector<float>& values) {
    return editor_.add_initializer(editor_.fresh_name(name), array_of(type, std::move(shape), values));
  }
  std::string codes(const std::string& name, int type, std::vector<int64_t> shape, const std::vector<uint8_t>& values) {
    return editor_.add_initializer(
        {editor_.fresh_name(name), type, std::move(shape), std::nullopt, packed(values, type == onnx_uint4 ? 4 : 8)});
  }
  /// `quantised`, or with switches, whichever of the two the present layer's switch says.
  std::string either(const std::string& quantised, const std::string& original) {
    if (!switches_) return quantised;
    return emit("Where", {result_.switch_of_layer.at(layer_), quantised, original}, original + "_switched");
  }

  // Smoothing.

  /// Has the activation's producer divide by the factors, if only the layer sees the difference.
  bool fold_smoothing(const Layer& layer) {
    const std::optional<size_t> id = topology_.producer(layer.tensor);
    if (!id || !is_only_reader(topology_, layer)) return false;
    const onnx::Node& node = topology_.nodes()[*id];
    const std::vector<float>& factors = coding_of(layer).smoothing;
    if (topology_.is(id, {"MaxPool"})) {
      const auto pair = placement_.pairs.find(node.inputs.at(0));
      if (pair == placement_.pairs.end() || pair->second.range != layer.tensor) return false;
      smoothed_before_pooling_[node.inputs[0]] = &layer;
      return true;
    }
    if (layer.kind == LayerKind::convolution) {
      const bool rectifies =
          topology_.is(id, {"Relu", "LeakyRelu"}) && topology_.readers(node.inputs.at(0)).size() == 1;
      const std::optional<size_t> source = rectifies ? topology_.producer(node.inputs[0]) : id;
      if (!topology_.is(source, {"Conv"}) || !products_.contains(*source)) return false;
      const auto [source_layer, product] = products_.at(*source);
      if (source_layer->shares_weights || (topology_.nodes()[*source].inputs.size() > 2 && !product->bias))
        return false;
      output_divisors_[*source] = &factors;
      return true;
    }
    if (!topology_.is(id, {"LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization", "Mul"}))
      return false;
    std::map<size_t, Weight> vectors;
    for (size_t input = node.type == "Mul" ? 0 : 1; input < node.inputs.size(); ++input) {
      const std::optional<Weight> weight = topology_.weight(node.inputs[input]);
      if (weight && weight->shape() == std::vector{std::ssize(factors)}) vectors.emplace(input, *weight);
    }
    if (vectors.empty() || vectors.size() != node.inputs.size() - 1) return false;
    for (const auto& [input, weight] : vectors) {
      replacements_[{*id, input}] =
          floats(weight.name + "_smoothed", weight.type, weight.shape(), divided(floats_of(weight.stored), factors));
    }
    return true;
  }

  std::string smoothed(const std::string& tensor) {
    const bool is_pooled = smoothed_before_pooling_.contains(tensor);
    if (!is_pooled && (!by_tensor_.contains(tensor) || folded_.contains(tensor))) return tensor;
    const Layer& layer = *(is_pooled ? smoothed_before_pooling_ : by_tensor_).at(tensor);
    const std::vector<float>& factors = coding_of(layer).smoothing;
    if (factors.empty()) return tensor;
    std::vector<int64_t> shape(layer.products[0].weight.shape().size() - 1, 1);
    shape[0] = std::ssize(factors);
    const std::vector<float> inverses = divided(std::vector<float>(factors.size(), 1), factors);
    // float16 rounds them far less than the codes round anything, and halves their share of the file.
    const auto fits_f16 = [](float inverse) { return inverse > 0x1p-14F && inverse < 0x1p14F; };
    const DType type = std::ranges::all_of(inverses, fits_f16) ? DType::f16 : type_of(layer);
    std::string stored = floats("smoothing", type, shape, inverses);
    if (type != type_of(layer)) stored = emit("Cast", {stored}, stored + "_cast", {{"to", onnx_float(type_of(layer))}});
    return emit("Mul", {tensor, stored}, tensor + "_smoothed");
  }

  // Activations.

  /// The scale and the zero point. FP8 has none: given one, ONNX Runtime drops a ReLU before the pair.
  const Names& parameters_of(const Pair& pair) {
    Names& names = parameters_[pair.range];
    if (!names.empty()) return names;
    const TensorCoding& coding = (pair.is_link ? decisions_.links : decisions_.layers).at(pair.range);
    const DType type = type_of(*by_tensor_.at(pair.layer));
    const bool is_fp8 = decisions_.format == CodeFormat::fp8;
    const double largest = is_fp8 ? largest_fp8 : coding.is_unsigned ? 255 : 127;
    names = {floats(pair.range + "_scale", type, {}, {storable_scale(coding.limit / largest, type)})};
    if (!is_fp8) names.push_back(codes(pair.range + "_zero", coding.is_unsigned ? onnx_uint8 : onnx_int8, {}, {0}));
    return names;
  }

  /// An activation as its quantised readers get it. Its nodes are made before the first of them.
  const std::string& prepared(const std::string& tensor) {
    std::string& name = prepared_[tensor];
    if (!name.empty()) return name;
    name = smoothed(tensor);
    if (const auto pair = placement_.pairs.find(tensor); pair != placement_.pairs.end()) {
      Names inputs = parameters_of(pair->second);
      inputs.insert(inputs.begin(), name);
      onnx::Editor::Integers attributes;
      if (decisions_.format == CodeFormat::fp8) attributes["output_dtype"] = onnx_fp8;
      inputs[0] = emit("QuantizeLinear", inputs, tensor + "_q", attributes);
      name = emit("DequantizeLinear", inputs, tensor + "_dq");
    }
    return name;
  }

  /// Exporters write a Constant node for each use of a number. Its readers can share the first that is equal.
  std::string first_equal_constant(const std::string& tensor) {
    constexpr size_t most_bytes = 64;
    const auto values =
        topology_.is(topology_.producer(tensor), {"Constant"}) ? topology_.stored(tensor) : std::nullopt;
    if (!values || values->bytes().size() > most_bytes) return tensor;
    const std::vector<std::byte> bytes(values->bytes().begin(), values->bytes().end());
    return constants_.try_emplace({values->type(), values->shape(), bytes}, tensor).first->second;
  }

  void rewrite_other(size_t id) {
    const Names& original = topology_.nodes()[id].inputs;
    Names inputs = original;
    for (size_t input = 0; input < inputs.size(); ++input) {
      const auto found = replacements_.find({id, input});
      inputs[input] = found != replacements_.end() ? found->second : first_equal_constant(original[input]);
      if (!placement_.reads.contains({id, input})) continue;
      const Pair& pair = placement_.pairs.at(original[input]);
      layer_ = pair.layer;
      if (!switches_ || !pair.is_exact) inputs[input] = either(prepared(original[input]), original[input]);
    }
    if (inputs != original) editor_.set_inputs(id, inputs);
  }

  // Weights.

  std::string dequantised(const Product& product, Coded coded) {
    const Weight& weight = product.weight;
    const int64_t rows = product.outputs();
    if (product.output_axis == 1) coded.codes = transposed(coded.codes, rows);
    if (decisions_.format != CodeFormat::int4) {
      const bool is_fp8 = decisions_.format == CodeFormat::fp8;
      Names inputs = {codes(weight.name + "_q", is_fp8 ? onnx_fp8 : onnx_int8, weight.shape(), coded.codes),
                      floats(weight.name + "_scale", weight.type, {rows}, coded.scales)};
      // ONNX would let these be left out or shared, but ONNX Runtime's rewrites for x86 need each weight's own.
      if (!is_fp8) inputs.push_back(codes(weight.name + "_zero", onnx_int8, {rows}, std::vector<uint8_t>(rows)));
      return emit("DequantizeLinear", inputs, weight.name + "_dq", {{"axis", product.output_axis}});
    }
    std::vector<int64_t> shape = {rows, coded.blocks};
    if (product.output_axis == 1) {
      std::ranges::reverse(shape);
      coded.scales = transposed(coded.scales, rows);
      coded.zeros = transposed(coded.zeros, rows);
    }
    return emit("DequantizeLinear",
                {codes(weight.name + "_q", onnx_uint4, weight.shape(), coded.codes),
                 floats(weight.name + "_scale", weight.type, shape, coded.scales),
                 codes(weight.name + "_zero", onnx_uint4, shape, coded.zeros)},
                weight.name + "_dq", {{"axis", 1 - product.output_axis}, {"block_size", decisions_.block}});
  }

  /// Returns the weight as the matmul now reads it, and what its errors add to each output channel.
  std::pair<std::string, std::vector<float>> quantise_weight(const Layer& layer, const Product& product) {
    const auto key =
        std::tuple(product.weight.name, product.weight.transposed, product.weight.type, product.output_axis);
    if (layer.shares_weights && shared_weights_.contains(key)) return {shared_weights_.at(key), {}};
    const TensorCoding& coding = coding_of(layer);
    Matrix matrix = matrix_of(product);
    if (!coding.smoothing.empty()) scale_channels(matrix, coding.smoothing);
    if (const auto divisors = output_divisors_.find(product.node); divisors != output_divisors_.end()) {
      for (int64_t row = 0; row < matrix.rows; ++row) {
        for (float& value : matrix.row(row)) value /= (*divisors->second)[row];
      }
    }
    Coded coded =
        encode(matrix, {decisions_.format, product.weight.type, decisions_.block,
                        divided(coding.energies, coding.smoothing, 2), divided(coding.means, coding.smoothing)});
    std::vector<float> drift = std::move(coded.drift);
    return {shared_weights_[key] = dequantised(product, std::move(coded)), std::move(drift)};
  }

  /// ONNX Runtime turns a batched MatMul and the Add of a vector into a Reshape and a Gemm. From opset 21, it then
  /// fails to load the model if the codes before that Reshape are signed. It leaves the Add of a row alone.
  bool needs_bias_as_row(const Layer& layer) const {
    if (opset_ < 21 || decisions_.format != CodeFormat::int8 || layer.kind != LayerKind::matmul) return false;
    const std::optional<onnx::TensorFacts> activation = facts_(layer.tensor);
    return activation && activation->rank > 2;
  }

  void rewrite_product(const Layer& layer, const Product& product) {
    const onnx::Node& node = topology_.nodes()[product.node];
    Names inputs = node.inputs;
    inputs[0] = prepared(layer.tensor);
    std::vector<float> drift;
    std::tie(inputs[1], drift) = quantise_weight(layer, product);
    const bool as_row = product.bias && product.bias->node != product.node && needs_bias_as_row(layer);
    if (product.bias && (as_row || !drift.empty())) {
      const std::string& original = topology_.nodes()[product.bias->node].inputs[product.bias->input];
      const Weight bias = *topology_.weight(original);
      std::vector<float> values = floats_of(bias.stored);
      if (output_divisors_.contains(product.node))
        values = divided(std::move(values), *output_divisors_.at(product.node));
      for (size_t i = 0; i < drift.size(); ++i) values[i] -= drift[i];
      std::vector<int64_t> shape = bias.shape();
      if (as_row && shape.size() == 1) shape.insert(shape.begin(), 1);
      const std::string corrected = floats(original + "_c", bias.type, shape, values);
      if (product.bias->node == product.node) {
        inputs[product.bias->input] = corrected;
      } else {
        replacements_[*product.bias] = either(corrected, original);
      }
    }
    if (!switches_) return editor_.set_inputs(product.node, inputs);
    replace(product.node, editor_.copy_node(product.node, inputs, editor_.fresh_name(node.outputs[0] + "_quantised")));
  }

  /// An embedding table is int8 in every format, with a scale for each row. The lookup comes before the
  /// dequantisation, so that no runtime expands the whole table.
  void rewrite_lookup(const Product& product) {
    const Weight& table = product.weight;
    Names& stored = tables_[layer_];
    if (stored.empty()) {
      const CodedTable coded = encode_table(matrix_of(product), table.type);
      stored = {codes(table.name + "_q", onnx_int8, table.shape(), coded.codes),
                codes(table.name + "_steps", onnx_uint8, {product.outputs(), 1}, coded.steps),
                floats(table.name + "_scale", table.type, {}, {coded.unit})};
    }
    const onnx::Node& node = topology_.nodes()[product.node];
    const std::string& name = node.outputs[0];
    const auto look_up = [&](const std::string& part) {
      const std::string rows = emit("Gather", {part, node.inputs[1]}, name + "_rows");
      return emit("Cast", {rows}, name + "_cast", {{"to", onnx_float(table.type)}});
    };
    const Names factors = {look_up(stored[0]), emit("Mul", {look_up(stored[1]), stored[2]}, name + "_scale")};
    if (switches_) return replace(product.node, emit("Mul", factors, name + "_quantised"));
    editor_.remove_node(product.node);
    result_.layer_of_node[editor_.add_node("Mul", factors, name)] = layer_;
  }

  /// Gives a node's readers either its own result or `quantised`, by the layer's switch.
  void replace(size_t id, const std::string& quantised) {
    const onnx::Node& node = topology_.nodes()[id];
    const std::string original = editor_.copy_node(id, node.inputs, editor_.fresh_name(node.outputs[0] + "_float"));
    editor_.remove_node(id);
    editor_.add_node("Where", {result_.switch_of_layer.at(layer_), quantised, original}, node.outputs[0]);
  }

  const Topology& topology_;
  const Quantisation& decisions_;
  const bool switches_;
  const int64_t opset_;  ///< The float model's.
  const onnx::FactFinder facts_;
  const std::vector<Layer> layers_;
  onnx::Editor editor_;
  Placement placement_;
  std::map<std::string, const Layer*> by_tensor_;
  std::map<size_t, std::pair<const Layer*, const Product*>> products_;  ///< By node.

  std::string layer_;                                            ///< The one that new nodes serve.
  std::set<std::string> folded_;                                 ///< Layers whose smoothing their producer does.
  std::map<Use, std::string> replacements_;                      ///< New constants, for nodes that are no matmuls.
  std::map<size_t, const std::vector<float>*> output_divisors_;  ///< By a convolution's node.
  std::map<std::string, const Layer*> smoothed_before_pooling_;  ///< By the pooling's input.
  std::map<std::string, Names> parameters_;
  std::map<std::string, Names> tables_;
  std::map<std::string, std::string> prepared_;
  std::map<std::tuple<std::string, bool, DType, size_t>, std::string> shared_weights_;
  std::map<std::tuple<DType, std::vector<int64_t>, std::vector<std::byte>>, std::string> constants_;
  Rewritten result_;
};

}  // namespace

Rewritten write_quantised(const ModelPtr& model, const compiler::Settings& settings, const std::string& path,
                          const Progress& progress, const RewriteOptions& options) {
  require_apart(path, *model);
  progress.report("Quantising the weights");
  const Topology topology(model->onnx);
  // Few models' nodes ask for these.
  compiler::ImportPtr import;
  const auto facts = [&](const std::string& tensor) -> std::optional<onnx::TensorFacts> {
    if (!import) import = compiler::import_model(model, settings);
    const auto found = import->onnx.tensors.find(tensor);
    if (found == import->onnx.tensors.end()) return std::nullopt;
    return onnx::TensorFacts{found->second.type, found->second.shape.size(), topology.stored(tensor)};
  };
  Rewritten rewritten = Rewriter(*model, topology, *settings.quantisation, options.switches, facts)
                            .run(path, options.most_inline_bytes, progress);
  model->require_unchanged();
  return rewritten;
}

ModelPtr quantised(const ModelPtr& model, const compiler::Settings& settings, const Progress& progress,
                   const RewriteOptions& options, Rewritten* rewritten) {
  if (!settings.quantisation) return model;
  struct Temporary {
    TemporaryFolder folder;
    compiler::ModelFile file;
  };
  const auto temporary = std::make_shared<Temporary>();
  // A library is named after its model's file.
  const std::string path = temporary->folder / file_name(model->path);
  Rewritten written = write_quantised(model, settings, path, progress, options);
  if (rewritten != nullptr) *rewritten = std::move(written);
  temporary->file = *compiler::open_model(path);
  temporary->file.unquantised = model;
  // The file's own hash covers only the size of external weights.
  Hasher hasher;
  for (const std::string& file : temporary->file.onnx.data_files) hasher.add(map_file(file).bytes());
  temporary->file.hash = hasher.add(temporary->file.hash).digest();
  return {temporary, &temporary->file};
}

}  // namespace weft::quantise
