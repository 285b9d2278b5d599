#pragma once

#include <optional>
#include <vector>

#include "graph/constant.h"

// A quantised weight arrives as a recipe: floats from codes, scales and zero points. These find the parts again.

namespace weft::passes {

/// A compute definition over constants.
struct StoredDefinition {
  ir::Expr body;
  std::vector<graph::ConstantPtr> inputs;

  /// An element of `constant`, which becomes an input if it is none yet.
  ir::Expr read(const graph::ConstantPtr& constant, const ir::Indices& indices);
};

/// A recipe as one definition over the stored constants under it. Nothing if that would be large, or hold a reduction.
std::optional<StoredDefinition> inline_recipe(const graph::ConstantPtr& recipe);

/// The values of a code: 2^bits of them, from `least`.
struct CodeRange {
  int bits = 8;
  int64_t least = 0;
  bool operator==(const CodeRange&) const = default;
};

/// Of an 8-bit `value`, which may be a narrower field whose sign was extended.
CodeRange code_range(const ir::Expr& value);

/// How many consecutive rows of a matrix of `shape` are sure to have the same `value`.
int64_t equal_rows(const ir::Expr& value, const ir::Shape& shape);

/// A [K, N] matrix whose elements are (code - zero) * scale. All parts are recipes.
struct Codes {
  int bits = 8;               ///< 4 or 8.
  int64_t block = 1;          ///< The rows that share a scale and a zero: a power of two, which may exceed K.
  graph::ConstantPtr codes;   ///< u8 [K, N], from 0 to below 2^bits.
  graph::ConstantPtr scales;  ///< f32 [blocks, N].
  graph::ConstantPtr zeros;   ///< u8 [blocks, N], in the codes' range. Null if all equal `zero`.
  int64_t zero = 0;
  /// f32 [blocks, N], in place of `zeros` if they need not be integers. Then `zero` is the middle code.
  graph::ConstantPtr fractional_zeros;
};

/// Nothing unless the matrix has that form.
std::optional<Codes> find_codes(const graph::ConstantPtr& matrix);

}  // namespace weft::passes
