#include "quantise/calibrate.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <functional>
#include <numeric>

#include "quantise/placement.h"
#include "quantise/smoothing.h"
#include "support/error.h"
#include "support/parallel.h"

namespace weft::quantise {
namespace {

using compiler::TensorCoding;

constexpr size_t histogram_bins = 96;

/// A tensor whose values calibration looks at.
struct Watch {
  std::string tensor;
  const Layer* layer = nullptr;  ///< Null for a link.
  Distribution distribution;
  ChannelStatistics channels;
  std::vector<double> importance;  ///< Of each channel, for a layer.
  TensorCoding coding;

  ChannelLayout layout(const graph::Array& values) const {
    const std::vector<int64_t>& shape = values.shape();
    const bool is_last = layer->kind == LayerKind::matmul;
    return {layer->products[0].channels(),
            is_last ? 1 : std::accumulate(shape.begin() + 2, shape.end(), int64_t{1}, std::multiplies())};
  }
};

/// With three digits, since a project stores them.
std::vector<float> shortened(std::vector<float> values) {
  for (float& value : values) {
    const std::string text = fmt::format("{:.3g}", std::abs(value) < 1e-30F ? 0 : value);
    std::from_chars(text.data(), text.data() + text.size(), value);
  }
  return values;
}

bool suits(CodeFormat format, const Layer& layer) {
  if (layer.kind != LayerKind::convolution || format == CodeFormat::int8) return true;
  // FP8 gains only on tensor cores, which a depthwise convolution does not use.
  const auto is_depthwise = [](const Product& product) { return product.groups == product.channels(); };
  return format == CodeFormat::fp8 && std::ranges::none_of(layer.products, is_depthwise);
}

std::vector<Layer> wanted_layers(const Topology& topology, const onnx::Imported& imported, const Options& options) {
  std::vector<Layer> layers = find_layers(topology);
  std::set<std::string> unknown = options.keep_float;
  std::erase_if(layers, [&](const Layer& layer) {
    std::vector<std::string> names = {layer.tensor};
    bool needed = false;
    for (const Product& product : layer.products) {
      const onnx::Node& node = topology.nodes()[product.node];
      names.push_back(node.name);
      const auto found = imported.tensors.find(node.outputs[0]);
      needed = needed || (found != imported.tensors.end() && found->second.tensor >= 0);
    }
    bool kept = false;
    for (const std::string& name : names) {
      kept = kept || options.keep_float.contains(name);
      unknown.erase(name);
    }
    return kept || !needed || !suits(options.format, layer);
  });
  if (!unknown.empty()) {
    fail(ErrorKind::invalid, "there is no layer '{}' to keep in floats; 'weft quantise --survey' lists them",
         *unknown.begin());
  }
  if (layers.empty()) {
    fail(ErrorKind::unsupported,
         "there is nothing to quantise: the model's main graph has no {} with stored float weights{}",
         options.format == CodeFormat::int4 ? "MatMul or Gemm" : "MatMul, Gemm or Conv",
         options.keep_float.empty() ? "" : ", beside those that are kept in floats");
  }
  return layers;
}

double steps_of(const Watch& watch) { return watch.distribution.least() < 0 ? 127 : 255; }

/// New inputs reach further than the samples did, and too low a limit costs far more than too high a one. A tensor with
/// few values in each channel, such as a classifier's pooled input, has shown the least of its range.
double headroom_of(const Watch& watch) {
  const int64_t seen = watch.channels.count();
  return 1.1 + (seen > 0 ? 4 / std::sqrt(static_cast<double>(seen)) : 0.1);
}

double limit_of(const Watch& watch, const Options& options) {
  const Distribution& distribution = watch.distribution;
  if (options.ranges == RangeMethod::percentile) return distribution.quantile(options.percentile / 100);
  if (options.ranges == RangeMethod::maximum) return distribution.peak();
  // FP8's steps grow with its values, so clipping buys it no finer ones.
  return headroom_of(watch) *
         (options.format == CodeFormat::fp8 ? distribution.peak() : distribution.least_error_limit(steps_of(watch)));
}

/// Decides all of a layer's coding but its range.
void decide_channels(Watch& watch, const Topology& topology, const Options& options) {
  const Layer& layer = *watch.layer;
  if (layer.shares_weights || watch.channels.peaks().empty()) return;
  TensorCoding& coding = watch.coding;
  if (options.smooth && options.format != CodeFormat::fp8 && can_smooth(topology, layer)) {
    coding.smoothing =
        shortened(options.format == CodeFormat::int4 ? protect_salient_weights(layer, watch.channels, options.block)
                                                     : smooth_outliers(layer, watch.channels, steps_of(watch)));
  }
  if (std::ranges::any_of(layer.products, [](const Product& product) { return product.bias.has_value(); })) {
    coding.means = shortened(watch.channels.means());
  }
  if (options.format == CodeFormat::int4) coding.energies = shortened(floored(watch.channels.energies(), 0.1));
}

LayerReport report_of(const Topology& topology, const Layer& layer) {
  constexpr std::array kinds = {"matmul", "convolution", "table"};
  LayerReport report{.tensor = layer.tensor, .kind = kinds.at(static_cast<size_t>(layer.kind))};
  for (const Product& product : layer.products) {
    report.nodes.push_back(topology.nodes()[product.node].name);
    report.weights = product.weight.stored.size() + (layer.kind == LayerKind::table ? 0 : report.weights);
  }
  return report;
}

}  // namespace

void calibrate(Bench& bench, const Options& options, Outcome& outcome) {
  const Topology topology(bench.model()->onnx);
  const std::vector<Layer> layers = wanted_layers(topology, bench.float_import().onnx, options);
  const bool has_ranges = options.format != CodeFormat::int4;
  std::vector<Watch> watches;
  for (const Layer& layer : layers) {
    if (layer.kind != LayerKind::table) watches.push_back({layer.tensor, &layer});
  }
  if (has_ranges) {
    const auto is_computed = [&](const std::string& tensor) {
      return bench.float_import().onnx.tensors.contains(tensor);
    };
    for (const auto& [tensor, pair] : place_pairs(topology, layers, is_computed).pairs) {
      if (pair.is_link && !pair.is_exact) watches.push_back({tensor});
    }
  }
  std::vector<std::string> tensors;
  tensors.reserve(watches.size());
  for (const Watch& watch : watches) tensors.push_back(watch.tensor);
  bench.watch(tensors);

  const auto observe = [&](const std::string& stage, const std::function<void(Watch&, const graph::Array&)>& see) {
    bench.observe(stage, [&](size_t i, const graph::Array& values) { see(watches[i], values); });
  };
  observe("Calibrating", [](Watch& watch, const graph::Array& array) {
    const std::vector<float> values = floats_of(array);
    if (!all_finite(values)) fail(ErrorKind::invalid, "the float model's tensor '{}' is not finite", watch.tensor);
    if (watch.layer == nullptr || values.empty()) return watch.distribution.add(values);
    if (watch.importance.empty()) watch.importance = channel_importance(*watch.layer);
    watch.distribution.add(values, watch.layout(array), watch.importance);
    watch.channels.add(values, watch.layout(array));
  });

  Countdown countdown(bench.progress(), "Balancing activations and weights", std::ssize(watches));
  parallel_for(std::ssize(watches), [&](int64_t i) {
    countdown.step();
    if (watches[i].layer != nullptr) decide_channels(watches[i], topology, options);
  });
  const auto is_smoothed = [](const Watch& watch) { return !watch.coding.smoothing.empty(); };
  if (has_ranges && std::ranges::any_of(watches, is_smoothed)) {
    for (Watch& watch : watches) {
      const std::vector<float>& factors = watch.coding.smoothing;
      if (is_smoothed(watch)) watch.distribution = {};
      for (size_t i = 0; i < factors.size(); ++i) watch.importance[i] *= factors[i] * factors[i];
    }
    observe("Calibrating the smoothed layers", [&](Watch& watch, const graph::Array& array) {
      if (!is_smoothed(watch)) return;
      std::vector<float> values = floats_of(array);
      divide_channels(values, watch.layout(array), watch.coding.smoothing);
      watch.distribution.add(values, watch.layout(array), watch.importance);
    });
  }

  Quantisation& decisions = outcome.calibrated = {options.format, has_ranges ? 0 : options.block};
  for (const Layer& layer : layers) {
    decisions.layers[layer.tensor] = {};
    outcome.layers.push_back(report_of(topology, layer));
  }
  for (Watch& watch : watches) {
    if (has_ranges) watch.coding.limit = limit_of(watch, options);
    watch.coding.is_unsigned = options.format == CodeFormat::int8 && watch.distribution.least() >= 0;
    (watch.layer != nullptr ? decisions.layers : decisions.links)[watch.tensor] = watch.coding;
    if (watch.layer == nullptr) continue;
    LayerReport& report = outcome.layers[watch.layer - layers.data()];
    report.histogram = watch.distribution.histogram(histogram_bins);
    report.least = watch.distribution.least();
    report.greatest = watch.distribution.greatest();
  }
}

}  // namespace weft::quantise
