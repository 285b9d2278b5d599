#include "plan/order.h"

#include <algorithm>

namespace weft::plan {

std::vector<int32_t> Order::append(std::vector<int32_t> dependencies) {
  std::sort(dependencies.rbegin(), dependencies.rend());
  dependencies.erase(std::unique(dependencies.begin(), dependencies.end()), dependencies.end());
  // Only a later dependency can imply an earlier one.
  std::bitset<horizon> ancestors;
  std::vector<int32_t> direct;
  for (const int32_t dependency : dependencies) {
    const size_t distance = ancestors_.size() - dependency;
    if (distance < horizon) {
      if (ancestors[distance]) continue;
      ancestors |= ancestors_[dependency] << distance;
      ancestors.set(distance);
    }
    direct.push_back(dependency);
  }
  ancestors_.push_back(ancestors);
  barriers_.push_back(barriers_.empty() ? -1 : barriers_.back());
  return {direct.rbegin(), direct.rend()};
}

int32_t Order::barrier() {
  append({});
  return barriers_.back() = size() - 1;
}

bool Order::precedes(int32_t first, int32_t second) const {
  return first < second &&
         (serial_ || first <= barriers_[second] || (second - first < horizon && ancestors_[second][second - first]));
}

}  // namespace weft::plan
