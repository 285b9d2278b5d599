#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "graph/quantiser.h"
#include "passes/passes.h"

// The rules that keep values out of 16-bit storage. They look at the graph and its constants, never at data.

namespace weft::passes {

inline constexpr double largest_f16 = 65504;
/// Below this, float16 has fewer than its 11 significant bits.
inline constexpr double least_normal_f16 = 0x1p-14;
/// A tensor whose largest element is smaller has most of its elements among the subnormal numbers.
inline constexpr double least_peak_f16 = 4 * least_normal_f16;

/// What 16 bits would ruin in a tensor.
enum class Hazard : uint8_t { none, position, divisor, power, scale, sum };

/// Completes "Kept in float32, because the values ".
std::string_view describe(Hazard hazard);

struct WideTensor {
  Hazard hazard = Hazard::none;
  bool wide_operands = false;  ///< The matmul or convolution that gives it must read float32.
};

/// An entry for each tensor. `narrow` is f16 or bf16; the latter has the range of f32, and so fewer hazards.
std::vector<WideTensor> find_wide_tensors(const graph::Graph& graph, DType narrow);

/// How many leading inputs go to tensor cores.
inline size_t product_operands(const graph::Operator& op) {
  return op.body->type == DType::f32 ? op.traits().matmul_operands : 0;
}

/// Whether `op` reduces 64 elements or more to each of its own.
bool is_statistic(const graph::Graph& graph, const graph::Operator& op);

/// The greatest finite magnitude among `count` elements from position `first` on.
double peak_of(const graph::Array& values, int64_t first, int64_t count);

/// Whether `op` makes floats of quantised codes, or of the accumulator of their matmul.
inline bool scales_codes(const graph::Graph& graph, const graph::Operator& op) {
  return op.label == scaling_label || graph::is_dequantiser(graph, op);
}

}  // namespace weft::passes
