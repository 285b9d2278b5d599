#pragma once

#include <cstdint>
#include <span>

namespace weft {

/// The number of elements of a shape. As a double, it cannot overflow.
template <class Number = int64_t>
Number product_of(std::span<const int64_t> extents) {
  Number product = 1;
  for (const int64_t extent : extents) product *= static_cast<Number>(extent);
  return product;
}

}  // namespace weft
