#include "graph/trips.h"

#include <algorithm>

#include "ir/rewrite.h"

namespace weft::graph {

std::vector<double> typical_trips(const Graph& graph) {
  std::vector<double> trips = {1};
  std::vector<double> open = {1};
  for (const Control& control : graph.controls) {
    if (const auto* loop = control.as<Loop>()) {
      open.push_back(open.back() * static_cast<double>(std::max<int64_t>(ir::value_of(loop->count), 1)));
    } else if (control.as<EndLoop>() != nullptr) {
      open.pop_back();
    }
    trips.push_back(open.back());
  }
  return trips;
}

}  // namespace weft::graph
