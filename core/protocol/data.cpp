#include "protocol/data.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "ir/shape.h"
#include "support/half.h"
#include "support/parallel.h"
#include "support/product.h"

namespace weft::protocol {
namespace {

/// Values repeat after this many, so that a large tensor costs only its copying. It is a prime, so no wrong stride
/// lands on an equal value.
constexpr int64_t period = 65521;
constexpr int64_t chunk = int64_t{1} << 19;  // Elements for one task of a parallel loop.
constexpr double element_slack = 12;         // One element's tolerance, as a multiple of the whole's.

uint64_t split_mix(uint64_t& state) {
  uint64_t bits = state += 0x9E3779B97F4A7C15U;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
  return bits ^ (bits >> 31);
}

ir::Scalar draw(const Fill& fill, uint64_t bits) {
  if (fill.distribution == Distribution::constant) return {.integer = static_cast<int64_t>(fill.scale)};
  if (is_code(fill.type) && is_integer(fill.type) && fill.distribution == Distribution::centred && fill.scale == 255 &&
      bits >> 56 >= 2) {
    // Like real activations, all but a few codes lie near the middle. Some kernels' time depends on that.
    const auto sum = static_cast<int64_t>((bits & 31) + (bits >> 8 & 31) + (bits >> 16 & 31) + (bits >> 24 & 31));
    return {.integer = sum - 62 + (fill.type == DType::u8 ? 128 : 0)};
  }
  if (!is_float(fill.type)) return {.integer = static_cast<int64_t>(bits % (static_cast<uint64_t>(fill.scale) + 1))};
  const auto part = [&](int number) { return static_cast<double>(bits >> (16 * number) & 0xFFFFU) / 65535; };
  if (fill.distribution == Distribution::positive) return {.real = fill.scale * (0.5 + part(0))};
  // The sum of four uniform values is close to normal, and needs no function that differs between machines.
  return {.real = fill.scale * (part(0) + part(1) + part(2) + part(3) - 2) * 1.7320508075688772};
}

/// Writes the row-major elements from `begin` to below `end` at their strides.
template <class Element>
void scatter(const Fill& fill, const graph::Array& pool, std::byte* memory, int64_t begin, int64_t end) {
  const auto* values = reinterpret_cast<const Element*>(pool.bytes().data());
  const int64_t row = fill.shape.empty() ? 1 : fill.shape.back();
  const int64_t step = fill.shape.empty() ? 1 : fill.strides.back();
  while (begin < end) {
    auto* place = reinterpret_cast<Element*>(memory);
    int64_t rest = begin;
    for (size_t axis = fill.shape.size(); axis-- > 0; rest /= fill.shape[axis]) {
      place += rest % fill.shape[axis] * fill.strides[axis];
    }
    const int64_t first = begin % period;
    const int64_t run = std::min({end - begin, row - begin % row, period - first});
    for (int64_t i = 0; i < run; ++i) place[i * step] = values[first + i];
    begin += run;
  }
}

/// Elements as floats. Wider types lose digits that no tolerance here could notice.
void widen(const graph::Array& array, int64_t begin, std::span<float> values) {
  const std::byte* bytes = array.bytes().data() + begin * size_of(array.type());
  const auto* halves = reinterpret_cast<const uint16_t*>(bytes);
  switch (array.type()) {
    case DType::f32: std::memcpy(values.data(), bytes, values.size_bytes()); break;
    case DType::f16:
      std::transform(halves, halves + values.size(), values.begin(), [](uint16_t x) { return from_f16(x); });
      break;
    case DType::bf16:
      std::transform(halves, halves + values.size(), values.begin(), [](uint16_t x) { return from_bf16(x); });
      break;
    default:
      for (float& value : values) value = static_cast<float>(array.real_at(begin++));
  }
}

/// The middle size of some finite elements. Unlike a mean, it is blind to a mask's huge values.
float typical_size(const graph::Array& array) {
  std::vector<float> sizes;
  uint64_t state = 0;
  for (int64_t i = 0; i < std::min<int64_t>(array.size(), 1024); ++i) {
    const int64_t place = array.size() <= 1024 ? i : static_cast<int64_t>(split_mix(state) % array.size());
    const auto size = static_cast<float>(std::abs(array.real_at(place)));
    if (std::isfinite(size) && size > 0) sizes.push_back(size);
  }
  std::sort(sizes.begin(), sizes.end());
  // Inputs are near 1, so an output of zeros or of few elements can still be off by their rounding.
  return std::max(sizes.size() < 8 ? 1.0F : 0.0F, sizes.empty() ? 0.0F : sizes[sizes.size() / 2]);
}

struct Tally {
  double difference = 0;  ///< Sums of squares.
  double norm = 0;
  int64_t strays = 0;
  int64_t first_stray = std::numeric_limits<int64_t>::max();
  bool unwritten = false;  ///< A stray has a NaN on one side, which no rounding explains.

  void add_stray(int64_t place) {
    ++strays;
    first_stray = std::min(first_stray, place);
  }
};

Tally tally_floats(const graph::Array& actual, const graph::Array& expected, int64_t begin, int64_t end, float slack,
                   float typical) {
  Tally tally;
  std::array<float, 1024> got;
  std::array<float, 1024> wanted;
  for (; begin < end; begin += got.size()) {
    const size_t count = std::min<size_t>(got.size(), end - begin);
    widen(actual, begin, std::span(got).first(count));
    widen(expected, begin, std::span(wanted).first(count));
    for (size_t i = 0; i < count; ++i) {
      const double gap = static_cast<double>(got[i]) - wanted[i];
      if (std::isfinite(wanted[i]) && std::abs(gap) <= slack * (static_cast<double>(typical) + std::abs(wanted[i]))) {
        tally.difference += gap * gap;
        tally.norm += static_cast<double>(wanted[i]) * wanted[i];
      } else if (got[i] != wanted[i] && !(std::isnan(got[i]) && std::isnan(wanted[i]))) {
        tally.add_stray(begin + static_cast<int64_t>(i));
        tally.unwritten = tally.unwritten || std::isnan(got[i]) || std::isnan(wanted[i]);
      }
    }
  }
  return tally;
}

Tally tally_integers(const graph::Array& actual, const graph::Array& expected, int64_t begin, int64_t end) {
  Tally tally;
  const int64_t size = size_of(actual.type());
  const auto equal = [&](int64_t place, int64_t count) {
    return std::memcmp(&actual.bytes()[place * size], &expected.bytes()[place * size], count * size) == 0;
  };
  if (equal(begin, end - begin)) return tally;
  for (int64_t place = begin; place < end; ++place) {
    if (!equal(place, 1)) tally.add_stray(place);
  }
  return tally;
}

}  // namespace

graph::Array make_period(const Fill& fill) {
  graph::Array pool(fill.type, {std::min(period, product_of(fill.shape))});
  uint64_t state = fill.seed;
  for (int64_t i = 0; i < pool.size(); ++i) {
    pool.set(i, fill.distribution == Distribution::counting ? ir::Scalar{.integer = i} : draw(fill, split_mix(state)));
  }
  return pool;
}

graph::Array make_values(const Fill& fill) {
  const graph::Array pool = make_period(fill);
  graph::Array values(fill.type, fill.shape);
  for (std::span<std::byte> rest = values.mutable_bytes(); !rest.empty();) {
    const size_t count = std::min(rest.size(), pool.bytes().size());
    std::memcpy(rest.data(), pool.bytes().data(), count);
    rest = rest.subspan(count);
  }
  return values;
}

graph::ConstantPtr make_recipe(const Fill& fill) {
  constexpr int64_t most_stored = int64_t{1} << 22;
  if (product_of(fill.shape) <= most_stored) return graph::make_constant(make_values(fill));
  const ir::Shape shape = ir::make_shape(fill.shape);
  const ir::Expr element = ir::operand(0, fill.type, {ir::flatten(ir::axes_of(shape), shape) % period});
  return graph::derive_constant(fill.type, fill.shape, element, {graph::make_constant(make_period(fill))});
}

graph::Array make_memory(const Fill& fill, int64_t span) {
  const int64_t count = product_of(fill.shape);
  int64_t last = 0;
  for (size_t axis = 0; axis < fill.shape.size(); ++axis) last += (fill.shape[axis] - 1) * fill.strides.at(axis);
  ensure(count == 0 || last < span, "a tensor reaches element {} of a span of {}", last, span);

  const graph::Array pool = make_period(fill);
  graph::Array memory(fill.type, {span});
  const std::span<std::byte> bytes = memory.mutable_bytes();
  if (span != count) std::fill(bytes.begin(), bytes.end(), poison);
  const int size = size_of(fill.type);
  const auto write = size == 1   ? scatter<uint8_t>
                     : size == 2 ? scatter<uint16_t>
                     : size == 4 ? scatter<uint32_t>
                                 : scatter<uint64_t>;
  parallel_for((count + chunk - 1) / chunk, [&](int64_t task) {
    write(fill, pool, bytes.data(), task * chunk, std::min(count, (task + 1) * chunk));
  });
  return memory;
}

Agreement compare(const graph::Array& actual, const graph::Array& expected, const Tolerance& tolerance) {
  ensure(actual.type() == expected.type() && actual.size() == expected.size(), "compared arrays differ in kind");
  const int64_t count = expected.size();
  const float typical = typical_size(expected);
  std::vector<Tally> parts((count + chunk - 1) / chunk);
  parallel_for(static_cast<int64_t>(parts.size()), [&](int64_t task) {
    const int64_t end = std::min(count, (task + 1) * chunk);
    parts[task] = is_float(expected.type()) ? tally_floats(actual, expected, task * chunk, end,
                                                           static_cast<float>(element_slack * tolerance.error), typical)
                                            : tally_integers(actual, expected, task * chunk, end);
  });
  Tally all;
  for (const Tally& part : parts) {
    all = {all.difference + part.difference, all.norm + part.norm, all.strays + part.strays,
           std::min(all.first_stray, part.first_stray), all.unwritten || part.unwritten};
  }

  Agreement result = {.error = std::sqrt(all.difference / std::max<double>(all.norm, typical * typical))};
  if (all.unwritten || static_cast<double>(all.strays) > std::ceil(tolerance.strays * static_cast<double>(count))) {
    result.mismatch =
        fmt::format("{} of {} elements differ; the first, number {}, is {:.6g} and should be {:.6g}", all.strays, count,
                    all.first_stray, actual.real_at(all.first_stray), expected.real_at(all.first_stray));
  } else if (result.error > tolerance.error) {
    result.mismatch = fmt::format("the relative error is {:.2g}, and the limit {:.2g}", result.error, tolerance.error);
  }
  return result;
}

}  // namespace weft::protocol
