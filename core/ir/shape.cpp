#include "ir/shape.h"

#include "ir/simplify.h"

namespace weft::ir {

Shape make_shape(const std::vector<int64_t>& extents) { return {extents.begin(), extents.end()}; }

std::optional<std::vector<int64_t>> fixed_extents(const Shape& shape) {
  std::vector<int64_t> extents;
  for (const Expr& extent : shape) {
    const auto value = extent.as_integer();
    if (!value) return std::nullopt;
    extents.push_back(*value);
  }
  return extents;
}

Expr element_count(const Shape& shape) {
  Expr count = 1;
  for (const Expr& extent : shape) count = count * extent;
  return simplify(count);
}

std::vector<Expr> contiguous_strides(const Shape& shape) {
  std::vector<Expr> strides(shape.size(), 1);
  for (size_t i = shape.size(); i-- > 1;) strides[i - 1] = simplify(strides[i] * shape[i]);
  return strides;
}

Expr offset_of(const Indices& indices, const std::vector<Expr>& strides) {
  Expr offset = 0;
  for (size_t i = 0; i < indices.size(); ++i) offset = offset + indices[i] * strides[i];
  return simplify(offset);
}

Expr flatten(const Indices& indices, const Shape& shape) { return offset_of(indices, contiguous_strides(shape)); }

Indices unflatten(const Expr& position, const Shape& shape) {
  const std::vector<Expr> strides = contiguous_strides(shape);
  Indices indices;
  bool outermost = true;  // The first dimension over 1 needs no remainder.
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i].as_integer() == 1) {
      indices.emplace_back(0);
      continue;
    }
    indices.push_back(outermost ? position / strides[i] : position / strides[i] % shape[i]);
    outermost = false;
  }
  return simplify(indices);
}

Expr in_bounds(const Indices& indices, const Shape& shape) {
  Expr inside = boolean(true);
  for (size_t i = 0; i < indices.size(); ++i) inside = inside && indices[i] >= 0 && indices[i] < shape[i];
  return simplify(inside);
}

Indices broadcast_indices(const Indices& indices, const Shape& shape) {
  Indices result;
  for (size_t i = 0; i < shape.size(); ++i) {
    result.push_back(shape[i].as_integer() == 1 ? Expr(0) : indices[indices.size() - shape.size() + i]);
  }
  return result;
}

}  // namespace weft::ir
