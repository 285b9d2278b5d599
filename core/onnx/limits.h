#pragma once

#include <cstddef>
#include <cstdint>

// Beyond these a model is refused as unsupported. docs/operators.md states them.

namespace weft::onnx {

inline constexpr int64_t oldest_opset = 7;
inline constexpr int64_t newest_opset = 29;
inline constexpr size_t max_rank = 32;
/// Of subgraphs in subgraphs, and of calls in functions.
inline constexpr int max_nesting = 64;
/// In the file, and with each call of a function written out.
inline constexpr int64_t max_nodes = 1'000'000;
/// In all the steps of a model's loops and recurrent operators together.
inline constexpr int64_t max_unrolled_nodes = 50'000;
/// Of a list whose values the import needs, such as a shape or the sizes of a split.
inline constexpr int64_t max_list_length = 4096;
/// Of an input that determines a shape.
inline constexpr int64_t max_bound_elements = 64;

}  // namespace weft::onnx
