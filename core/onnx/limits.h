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
/// Of a loop with a fixed number of steps, in all of them: up to this it is unrolled.
inline constexpr int64_t max_short_loop_nodes = 100;
/// In all the steps of the loops that a model needs unrolled.
inline constexpr int64_t max_unrolled_nodes = 50'000;
/// Of a list whose values the import needs, such as a shape or the sizes of a split.
inline constexpr int64_t max_list_length = 4096;
/// Of an extent that follows from data, unless its operator bounds it.
inline constexpr int64_t max_found_extent = int64_t{1} << 24;
/// Of an integer that is read during a run for the sake of a shape, and of the iterations of a loop.
inline constexpr int64_t max_found_value = INT32_MAX;
/// Of an input that determines a shape.
inline constexpr int64_t max_bound_elements = 64;

}  // namespace weft::onnx
