#include "graph/kinds/roi_align.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "graph/builder.h"
#include "graph/kinds/toolkit.h"

namespace weft::graph {
namespace {

/// A pixel that a sample blends, along one axis.
struct Tap {
  int64_t position = 0;
  double weight = 0;
};

struct Side {
  std::vector<Tap> taps;  ///< Of the samples that touch the image, and perhaps of some that do not, with no weight.
  double samples = 0;
};

Side side_of(const RoiAlign& pooling, double low, double high, int64_t bin, int64_t bins, int64_t pixels) {
  const double width = (pooling.whole_pixel ? std::max(high - low, 1.0) : high - low) / static_cast<double>(bins);
  const double start = low + static_cast<double>(bin) * width;
  const bool adapts = pooling.samples <= 0;
  Side side{.samples = adapts ? std::ceil(static_cast<float>(width)) : static_cast<double>(pooling.samples)};
  const double spacing = width / std::max(side.samples, 1.0);
  // Adaptive samples are over half a pixel apart, so however large the region, only so many lie in the image.
  const double skipped = adapts && side.samples > 1 ? std::max(std::floor((-1 - start) / spacing) - 1, 0.0) : 0;
  const auto size = static_cast<double>(pixels);
  for (int64_t i = 0; i < (adapts ? 2 * pixels + 6 : pooling.samples); ++i) {
    const double number = skipped + static_cast<double>(i);
    if (!(number < side.samples)) break;
    const double place = start + (number + 0.5) * spacing;
    const double weight = place >= -1 && place <= size ? 1 : 0;
    const double inside = weight > 0 ? std::clamp(place, 0.0, size - 1) : 0;
    const auto pixel = static_cast<int64_t>(inside);
    const double fraction = inside - static_cast<double>(pixel);
    side.taps.push_back({pixel, weight * (1 - fraction)});
    side.taps.push_back({std::min(pixel + 1, pixels - 1), weight * fraction});
  }
  return side;
}

}  // namespace

TensorId Builder::roi_align(std::vector<TensorId> inputs, RoiAlign attributes, const ir::Shape& bins) {
  const Tensor x = graph_[inputs[0]];
  ir::Shape shape = {graph_[inputs[1]].shape[0], x.shape[1], bins[0], bins[1]};
  return procedure("roi_align", attributes, x.type, std::move(shape), std::move(inputs),
                   fmt::format("{} {} {}", attributes.samples, attributes.average, attributes.whole_pixel),
                   [](const std::vector<Source>& in, const ir::Indices& axes) {
                     return in[0]({0, axes[1], 0, ir::cast(DType::index, in[1]({axes[0], 0}))});
                   });
}

std::optional<Form> RoiAlign::form(const Graph& graph, const Operator& op) const {
  const auto channels_last = [&](TensorId tensor) { return regroup(graph, tensor, {{0}, {2}, {3}, {1}}); };
  return Form{
      "roi_align",
      {channels_last(op.inputs[0]), whole(graph, op.inputs[1]), whole(graph, op.inputs[2]), channels_last(op.output)},
      {{"samples", samples}, {"average", ir::boolean(average)}, {"whole_pixel", ir::boolean(whole_pixel)}}};
}

void RoiAlign::run(const std::vector<Array>& inputs, Array& result) const {
  const std::vector<int64_t>& from = inputs[0].shape();
  const std::vector<int64_t>& to = result.shape();
  const int64_t bins = to[2] * to[3];
  for (int64_t i = 0; i < to[0] * bins; ++i) {
    const int64_t region = i / bins;
    const auto corner = [&](int64_t which) { return inputs[1].real_at(region * 4 + which); };
    const Side rows = side_of(*this, corner(1), corner(3), i % bins / to[3], to[2], from[2]);
    const Side columns = side_of(*this, corner(0), corner(2), i % to[3], to[3], from[3]);
    if (rows.taps.empty() || columns.taps.empty()) continue;
    const int64_t image = std::clamp<int64_t>(inputs[2].at(region).integer, 0, from[0] - 1);
    for (int64_t channel = 0; channel < to[1]; ++channel) {
      double total = average ? 0 : -HUGE_VAL;
      for (const Tap& row : rows.taps) {
        const int64_t first = ((image * from[1] + channel) * from[2] + row.position) * from[3];
        for (const Tap& column : columns.taps) {
          const double term = row.weight * column.weight * inputs[0].real_at(first + column.position);
          total = average ? total + term : std::max(total, term);
        }
      }
      result.set((region * to[1] + channel) * bins + i % bins,
                 {.real = average ? total / (rows.samples * columns.samples) : total});
    }
  }
}

}  // namespace weft::graph
