#include "graph/pixel_sums.h"

#include "ir/shape.h"
#include "ir/simplify.h"

namespace weft::graph {
namespace {

using ir::Expr;

constexpr const char* label = "pixel_sums";

ir::Shape pixels_of(const ir::Shape& image) { return {image.begin() + 2, image.end()}; }

/// Whether a tensor map can gather its windows.
bool has_plain_window(const Convolution& convolution, const ir::Shape& filter) {
  constexpr int64_t longest_reach = 64;
  for (size_t i = 0; i < convolution.strides.size(); ++i) {
    const Expr reach =
        filter[i + 2] * convolution.dilations[i] + convolution.pads_before[i] + convolution.pads_after[i];
    if (convolution.strides[i] > 2 || reach.as_integer().value_or(longest_reach) >= longest_reach) return false;
  }
  return true;
}

}  // namespace

TensorId pixel_sums(Builder& builder, TensorId image, PixelSums attributes) {
  const ir::Shape shape = builder[image].shape;
  const Expr runs = ir::simplify(ir::element_count(pixels_of(shape)) / PixelSums::pixels);
  const int64_t channels = attributes.channels;
  const int64_t powers = attributes.powers;
  const auto definition = [&](const std::vector<Source>& in, const ir::Indices& at) {
    const Expr pixel = ir::range_variable("pixel", PixelSums::pixels);
    const Expr channel = ir::range_variable("channel", channels);
    ir::Indices place = ir::unflatten(at[0] % runs * PixelSums::pixels + pixel, pixels_of(shape));
    place.insert(place.begin(), {at[0] / runs, at[1] / powers * channels + channel});
    const Expr element = in[0](ir::simplify(place));
    return ir::reduce(ir::Op::add, {pixel, channel},
                      element * ir::select(ir::equal(at[1] % powers, 0), ir::real(1), element));
  };
  const TensorId sums = builder.compute(
      label, DType::f32, ir::simplify({shape[0] * runs, shape[1] / channels * powers}), {image}, definition);
  builder.graph().operators.back().kind = Reduce{label, {{"summed_channels", channels}, {"summed_powers", powers}}};
  return sums;
}

bool is_pixel_sums(const Operator& op) { return op.as<Reduce>() != nullptr && op.as<Reduce>()->form_name == label; }

std::optional<std::string> pixel_summing_form(const Graph& graph, const Operator& anchor, TensorId image) {
  const auto* convolution = anchor.as<Convolution>();
  if (convolution == nullptr || convolution->groups != 1 || image == anchor.inputs[0]) return std::nullopt;
  const Tensor& weight = graph[anchor.inputs[1]];
  const ir::Shape& result = graph[anchor.output].shape;
  const ir::Shape& summed = graph[image].shape;
  const bool is_pointwise = convolution->is_pointwise(weight.shape);
  const bool suits = weight.constant && is_half(weight.type) && graph[anchor.inputs[0]].type == weight.type &&
                     graph[image].type == weight.type && result.size() == 4 && summed.size() > 2 &&
                     summed[0] == result[0] && summed[1] == result[1] && ir::provably_multiple(weight.shape[0], 8) &&
                     ir::provably_multiple(weight.shape[1], 8) && has_plain_window(*convolution, weight.shape) &&
                     ir::provably_multiple(is_pointwise ? result[2] * result[3] : result[3], PixelSums::pixels);
  if (!suits || !form(graph, anchor)) return std::nullopt;
  return is_pointwise ? "pixel_summing_matmul" : "pixel_summing_convolution";
}

}  // namespace weft::graph
