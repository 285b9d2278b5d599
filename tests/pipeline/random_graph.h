#pragma once

#include "graph/graph.h"

namespace weft::test {

/// What a graph has beyond the usual mixture.
enum class Family : uint8_t {
  mixed,
  float16,  ///< Squares, guards, phases and scales that float16 cannot hold, between ordinary layers.
  ranges,  ///< The symbols `n` and `m`, whose ranges include 1 to 11, and integers of more than 32 bits made from them.
  chain,   ///< Up to a hundred operators in a row, most of which only move elements.
};

/// A graph with odd sizes, broadcasts, views, shared values and several outputs, and the patterns that passes look
/// for. Some have a symbolic extent. Its functions are continuous and its values moderate, so errors stay small.
graph::Graph random_graph(uint32_t seed, Family family = Family::mixed);

}  // namespace weft::test
