#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "ir/op.h"

namespace weft::graph {

/// Row-major values in host memory. Copies share the bytes, which may be part of a mapped file, and unaligned.
class Array {
 public:
  Array() = default;
  /// Zeros, aligned to 64 bytes.
  Array(DType type, std::vector<int64_t> shape);
  /// Read-only bytes that `bytes` keeps alive.
  Array(DType type, std::vector<int64_t> shape, std::shared_ptr<const std::byte> bytes);
  /// `values`, converted to `type`.
  static Array of(DType type, std::vector<int64_t> shape, const std::vector<double>& values);
  /// Seeded values: floats are normal with deviation `scale`, booleans even, integers 0 or 1.
  static Array random(DType type, std::vector<int64_t> shape, uint64_t seed, double scale = 1);

  DType type() const { return type_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  int64_t size() const;
  std::span<const std::byte> bytes() const;
  /// For filling an array that owns its bytes.
  std::span<std::byte> mutable_bytes();

  ir::Scalar at(int64_t position) const;
  double real_at(int64_t position) const;
  void set(int64_t position, ir::Scalar value);

 private:
  DType type_ = DType::f32;
  std::vector<int64_t> shape_;
  std::shared_ptr<const std::byte> bytes_;
};

/// ‖actual − expected‖ / ‖expected‖. NaNs and infinities that agree count as equal; any that differ give infinity.
double relative_error(const Array& actual, const Array& expected);

}  // namespace weft::graph
