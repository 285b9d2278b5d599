#include "tuner/power_limit.h"

#include <algorithm>
#include <functional>

namespace weft::tuner {

std::vector<size_t> worth_sustaining(const std::vector<Load>& loads, const Target& target) {
  constexpr double hot_flops = 2.5e6;      // For each multiprocessor and microsecond.
  constexpr double hot_model_share = 0.5;  // Of the model's time, in kernels of that rate.
  constexpr double least_share = 0.05;     // Of the model's time, in one workload.
  constexpr size_t most = 4;
  std::vector<size_t> hot;
  double total = 0;
  double hot_total = 0;
  for (size_t i = 0; i < loads.size(); ++i) {
    const auto& [flops, microseconds, weight] = loads[i];
    total += weight;
    if (microseconds == 0 || flops < hot_flops * microseconds * static_cast<double>(target.processors)) continue;
    hot_total += weight;
    hot.push_back(i);
  }
  if (!target.is_gpu() || hot_total < hot_model_share * total) return {};
  std::erase_if(hot, [&](size_t i) { return loads[i].weight < least_share * total; });
  std::ranges::stable_sort(hot, std::greater(), [&](size_t i) { return loads[i].weight; });
  hot.resize(std::min(hot.size(), most));
  return hot;
}

}  // namespace weft::tuner
