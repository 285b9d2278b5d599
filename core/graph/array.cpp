#include "graph/array.h"

#include <cmath>
#include <cstdlib>
#include <limits>
#include <random>

#include "support/error.h"
#include "support/product.h"

namespace weft::graph {
namespace {

constexpr size_t alignment = 64;

/// calloc hands out large blocks as untouched pages, so the zeros cost nothing until they are overwritten.
std::shared_ptr<const std::byte> allocate_zeros(size_t size) {
  size_t space = size + alignment;
  void* start = std::calloc(space, 1);
  if (start == nullptr) fail(ErrorKind::failed, "there is not enough memory for a tensor of {} bytes", size);
  const std::shared_ptr<void> block(start, std::free);
  return {block, static_cast<const std::byte*>(std::align(alignment, size, start, space))};
}

}  // namespace

Array::Array(DType type, std::vector<int64_t> shape) : type_(type), shape_(std::move(shape)) {
  bytes_ = allocate_zeros(static_cast<size_t>(size() * size_of(type)));
}

Array::Array(DType type, std::vector<int64_t> shape, std::shared_ptr<const std::byte> bytes)
    : type_(type), shape_(std::move(shape)), bytes_(std::move(bytes)) {}

Array Array::of(DType type, std::vector<int64_t> shape, const std::vector<double>& values) {
  Array array(type, std::move(shape));
  ensure(std::ssize(values) == array.size(), "{} values were given for {} elements", values.size(), array.size());
  int64_t position = 0;
  for (const double value : values) array.set(position++, ir::convert({.real = value}, DType::f64, type));
  return array;
}

Array Array::random(DType type, std::vector<int64_t> shape, uint64_t seed, double scale) {
  Array array(type, std::move(shape));
  std::mt19937_64 generator(seed);
  std::normal_distribution<double> normal(0, scale);
  for (int64_t i = 0, count = array.size(); i < count; ++i) {
    array.set(i, is_float(type) ? ir::Scalar{.real = normal(generator)}
                                : ir::Scalar{.integer = static_cast<int64_t>(generator() >> 63)});
  }
  return array;
}

int64_t Array::size() const { return product_of(shape_); }

std::span<const std::byte> Array::bytes() const {
  return {bytes_.get(), bytes_ ? static_cast<size_t>(size() * size_of(type_)) : 0};
}

std::span<std::byte> Array::mutable_bytes() { return {const_cast<std::byte*>(bytes_.get()), bytes().size()}; }

ir::Scalar Array::at(int64_t position) const {
  return ir::read_scalar(bytes_.get() + position * size_of(type_), type_);
}

double Array::real_at(int64_t position) const {
  return is_float(type_) ? at(position).real : ir::convert(at(position), type_, DType::f64).real;
}

void Array::set(int64_t position, ir::Scalar value) {
  ir::write_scalar(const_cast<std::byte*>(bytes_.get()) + position * size_of(type_), type_, value);
}

double relative_error(const Array& actual, const Array& expected) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (actual.size() != expected.size()) return infinity;
  // The wider type keeps the squares of large float64 values finite.
  long double difference = 0;
  long double norm = 0;
  for (int64_t i = 0, count = expected.size(); i < count; ++i) {
    const long double got = actual.real_at(i);
    const long double wanted = expected.real_at(i);
    if (std::isfinite(got) && std::isfinite(wanted)) {
      difference += (got - wanted) * (got - wanted);
      norm += wanted * wanted;
    } else if (got != wanted && !(std::isnan(got) && std::isnan(wanted))) {
      return infinity;
    }
  }
  return difference == 0 ? 0 : static_cast<double>(std::sqrt(difference / norm));
}

}  // namespace weft::graph
