#include "graph/kinds/sort.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "graph/builder.h"
#include "graph/kinds/toolkit.h"

namespace weft::graph {
namespace {

/// The positions of `count` keys from `first` on, counted from there, in the keys' order.
std::vector<int64_t> order_of(const Array& keys, int64_t first, int64_t count) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t position) { return keys.at(first + position).integer; });
  return order;
}

}  // namespace

TensorId Builder::sort(TensorId keys, const ir::Expr& count) {
  return procedure("sort", Sort{}, DType::i32, {graph_[keys].shape[0], count}, {keys});
}

std::optional<Form> Sort::form(const Graph& graph, const Operator& op) { return Form{"sort", operands_of(graph, op)}; }

void Sort::run(const std::vector<Array>& inputs, Array& result) {
  const int64_t length = inputs[0].shape()[1];
  const int64_t count = result.shape()[1];
  for (int64_t row = 0; row < result.shape()[0]; ++row) {
    const std::vector<int64_t> order = order_of(inputs[0], row * length, length);
    for (int64_t i = 0; i < std::min(count, length); ++i) result.set(row * count + i, {.integer = order[i]});
  }
}

TensorId Builder::merge(TensorId keys, TensorId shifts, Merge attributes) {
  return procedure("merge", attributes, DType::i32, graph_[keys].shape, {keys, shifts},
                   fmt::format("{} {}", attributes.sorted, attributes.ways));
}

std::optional<Form> Merge::form(const Graph& graph, const Operator& op) const {
  Form result{"merge", operands_of(graph, op), {{"sorted", sorted}, {"ways", ways}}};
  result.operands[1].is_hint = true;
  return result;
}

void Merge::run(const std::vector<Array>& inputs, Array& result) const {
  const int64_t length = result.shape()[1];
  const int64_t span = ways > 0 ? sorted * ways : length;
  for (int64_t first = 0; first < result.size();) {
    const std::vector<int64_t> order = order_of(inputs[0], first, std::min(span, length - first % length));
    for (int64_t i = 0; i < std::ssize(order); ++i) result.set(first + i, {.integer = order[i] - i});
    first += std::ssize(order);
  }
}

}  // namespace weft::graph
