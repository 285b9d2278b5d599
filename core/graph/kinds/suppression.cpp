#include "graph/kinds/suppression.h"

#include <algorithm>
#include <array>

#include "graph/builder.h"
#include "graph/kinds/toolkit.h"

namespace weft::graph {
namespace {

using Box = std::array<float, 4>;

bool overlap(const Box& a, const Box& b, float threshold) {
  const auto area = [](const Box& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  const float height = std::min(a[2], b[2]) - std::max(a[0], b[0]);
  const float width = std::min(a[3], b[3]) - std::max(a[1], b[1]);
  return height > 0 && width > 0 && height * width / (area(a) + area(b) - height * width) > threshold;
}

}  // namespace

TensorId Builder::suppression(std::vector<TensorId> inputs) {
  const ir::Shape corners = graph_[inputs[0]].shape;
  return procedure("suppress", Suppression{}, DType::boolean, {corners[0], corners[2]}, std::move(inputs));
}

std::optional<Form> Suppression::form(const Graph& graph, const Operator& op) {
  return Form{"suppression", operands_of(graph, op)};
}

void Suppression::run(const std::vector<Array>& inputs, Array& result) {
  const int64_t boxes = result.shape()[1];
  const auto threshold = static_cast<float>(inputs[2].real_at(0));
  const int64_t most = inputs[3].at(0).integer;
  for (int64_t row = 0; row < result.shape()[0]; ++row) {
    std::vector<Box> kept;
    for (int64_t i = 0; i < std::min(boxes, inputs[1].at(row).integer) && std::ssize(kept) < most; ++i) {
      Box box = {};
      for (int64_t c = 0; c < 4; ++c) box[c] = static_cast<float>(inputs[0].real_at((row * 4 + c) * boxes + i));
      if (std::ranges::any_of(kept, [&](const Box& better) { return overlap(better, box, threshold); })) continue;
      kept.push_back(box);
      result.set(row * boxes + i, {.integer = 1});
    }
  }
}

}  // namespace weft::graph
