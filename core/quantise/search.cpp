#include "quantise/search.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <unordered_map>

namespace weft::quantise {
namespace {

/// Layers beyond the longest run that fits, which are tried one by one.
constexpr int most_extra_tries = 8;
/// Of the latency: a layer that loses less than this is not known to be slower, and makes the model smaller.
constexpr double negligible_share = 0.002;

}  // namespace

void attribute_time(const tuner::Run& floats, const tuner::Run& quantised, double ratio,
                    const std::map<std::string, std::string>& layer_of_added_node, std::vector<LayerReport>& layers) {
  std::unordered_map<std::string, LayerReport*> by_product;
  std::unordered_map<std::string, LayerReport*> by_tensor;
  for (LayerReport& layer : layers) {
    layer.saved_us = 0;
    by_tensor[layer.tensor] = &layer;
    for (const std::string& node : layer.nodes) by_product[node] = &layer;
  }
  // A kernel's time goes to its matmuls, since the rest of it rides along; without any, to all its nodes alike.
  const auto time_by_node = [&](const tuner::Run& run, double latency) {
    double total = 0;
    for (const tuner::KernelTime& kernel : run.kernels) total += kernel.us;
    std::unordered_map<std::string, double> times;
    for (const tuner::KernelTime& kernel : run.kernels) {
      std::vector<std::string> owners;
      std::ranges::copy_if(kernel.nodes, std::back_inserter(owners),
                           [&](const auto& node) { return by_product.contains(node); });
      if (owners.empty()) owners = kernel.nodes;
      for (const std::string& node : owners) {
        times[node] += total > 0 ? kernel.us * latency / total / static_cast<double>(owners.size()) : 0;
      }
    }
    return times;
  };
  std::unordered_map<std::string, double> saved = time_by_node(floats, floats.median_us);
  for (const auto& [node, us] : time_by_node(quantised, floats.median_us * ratio)) saved[node] -= us;

  // Another node's change belongs to the layer whose pair is in its kernel now, or else whose matmul is.
  std::unordered_map<std::string, LayerReport*> owner_of = by_product;
  for (const tuner::KernelTime& kernel : quantised.kernels) {
    LayerReport* owner = nullptr;
    for (const std::string& node : kernel.nodes) {
      if (layer_of_added_node.contains(node)) owner = by_tensor.at(layer_of_added_node.at(node));
      if (owner == nullptr && by_product.contains(node)) owner = by_product.at(node);
    }
    for (const std::string& node : kernel.nodes) {
      if (owner != nullptr) owner_of.emplace(node, owner);
    }
  }
  for (const auto& [node, owner] : owner_of) *owner->saved_us += saved[node];
}

void measure_errors(std::vector<LayerReport>& layers, int64_t most_calls,
                    const std::function<double(const LayerSet&)>& measure) {
  std::multimap<double, std::span<LayerReport>, std::greater<>> groups;
  const auto measure_group = [&](std::span<LayerReport> group) {
    LayerSet set;
    for (const LayerReport& layer : group) set.insert(layer.tensor);
    const double error = measure(set);
    for (LayerReport& layer : group) {
      layer.error = error / std::sqrt(group.size());  // Independent errors add as squares.
      layer.estimated = group.size() > 1;
    }
    if (group.size() > 1) groups.emplace(error, group);
  };
  const int64_t count = std::ssize(layers);
  const int64_t parts = most_calls >= count ? count : std::max<int64_t>(most_calls / 2, 1);
  for (int64_t part = 0; part < parts; ++part) {
    measure_group({layers.begin() + part * count / parts, layers.begin() + (part + 1) * count / parts});
  }
  for (int64_t calls = parts + 2; calls <= most_calls && !groups.empty(); calls += 2) {
    const std::span<LayerReport> worst = groups.extract(groups.begin()).mapped();
    measure_group(worst.first(worst.size() / 2));
    measure_group(worst.subspan(worst.size() / 2));
  }
}

Search::Search(std::vector<LayerReport> layers, std::optional<double> float_us,
               std::function<double(const LayerSet&)> measure)
    : layers_(std::move(layers)), float_us_(float_us), measure_(std::move(measure)) {
  const double negligible = negligible_share * float_us.value_or(0);
  saves_time_ = std::ranges::any_of(layers_, [&](const LayerReport& layer) { return layer.saved_us > negligible; });
  // Independent errors add as squares, so this is the greedy order of a knapsack.
  const auto rank = [&](const LayerReport& layer) {
    const double saved = layer.saved_us.value_or(0);
    const double cost = *layer.error * *layer.error;
    if (saves_time_ && saved > 0) return std::pair(0, cost / saved);
    return std::pair(saves_time_ && saved < -negligible ? 2 : 1, cost / static_cast<double>(layer.weights));
  };
  std::ranges::stable_sort(layers_, {}, rank);
  useful_ = std::ranges::count_if(layers_, [&](const LayerReport& layer) { return rank(layer).first < 2; });
}

LayerSet Search::first(size_t count) const {
  LayerSet set;
  for (size_t i = 0; i < count; ++i) set.insert(layers_[i].tensor);
  return set;
}

double Search::error_of(const LayerSet& layers) {
  if (!errors_.contains(layers)) errors_.emplace(layers, measure_(layers));
  return errors_.at(layers);
}

std::vector<Mix> Search::front() {
  std::set<size_t> counts = {useful_, layers_.size()};
  for (size_t step = 0; step < front_steps; ++step) counts.insert(step * useful_ / front_steps);
  std::vector<Mix> mixes;
  for (const size_t count : counts) {
    Mix& mix = mixes.emplace_back(Mix{first(count), error_of(first(count)), float_us_});
    for (size_t i = 0; i < count && float_us_; ++i) *mix.estimated_us -= layers_[i].saved_us.value_or(0);
  }
  return mixes;
}

LayerSet Search::within(double limit) {
  if (error_of(first(useful_)) <= limit) return first(useful_);
  size_t fitting = 0;
  for (size_t too_many = useful_; too_many - fitting > 1;) {
    const size_t middle = (fitting + too_many) / 2;
    (error_of(first(middle)) <= limit ? fitting : too_many) = middle;
  }
  // The next layer does not fit, but a later one with less error may.
  LayerSet chosen = first(fitting);
  int tries = 0;
  for (size_t i = fitting + 1; i < layers_.size() && tries < most_extra_tries; ++i) {
    if ((i >= useful_ && !chosen.empty()) || std::hypot(error_of(chosen), *layers_[i].error) > limit) continue;
    ++tries;
    LayerSet larger = chosen;
    larger.insert(layers_[i].tensor);
    if (error_of(larger) <= limit) chosen = std::move(larger);
  }
  return chosen;
}

}  // namespace weft::quantise
