#pragma once

#include "compiler/compilation.h"

namespace weft::compiler {

/// How narrow the numbers are that a group works on, from the widest to the narrowest.
enum class GroupType : uint8_t {
  wide,               ///< float32, or anything else.
  half,               ///< float16 or bfloat16.
  quantised_weights,  ///< Floats, multiplied by weights that are stored as codes.
  codes,              ///< int8 or FP8.
};

/// For each group: the type of what it multiplies, or without a matmul or a convolution, of what it stores.
std::vector<GroupType> group_types(const Compilation& compilation);

}  // namespace weft::compiler
