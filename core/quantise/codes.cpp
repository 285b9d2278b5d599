#include "quantise/codes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "support/error.h"
#include "support/half.h"
#include "support/parallel.h"

namespace weft::quantise {
namespace {

constexpr float largest_int8 = 127;
constexpr float largest_uint4 = 15;
/// Of a block's range: the shares that the search for int4's scale starts from.
constexpr std::array range_shares = {1.0F, 1.04F, 0.96F, 0.92F, 0.88F, 0.84F, 0.79F, 0.73F};

/// The nearest integer from `low` to `high`, with ties to even. Unlike `nearbyint`, it vectorises on any processor.
inline float nearest(float value, float low, float high) {
  constexpr float shift = 0x1.8p23F;
  const float above = value > low ? value : low;
  return ((above < high ? above : high) + shift) - shift;
}

float peak_of(std::span<const float> values) {
  float peak = 0;
#pragma omp simd reduction(max : peak)
  for (size_t i = 0; i < values.size(); ++i) peak = std::abs(values[i]) > peak ? std::abs(values[i]) : peak;
  return peak;
}

/// For each column of a row, its channel's number in a list; `otherwise` if that is empty.
std::vector<float> by_column(const Matrix& matrix, int64_t row, const std::vector<float>& list, float otherwise) {
  std::vector<float> values(matrix.columns, otherwise);
  for (int64_t column = 0; column < matrix.columns && !list.empty(); ++column) {
    values[column] = list[matrix.channel(row, column)];
  }
  return values;
}

struct Grid {
  float scale = 1;
  float zero = 0;
};

/// Rounds to each of several grids, and gives each the scale that fits its codes best in the least-squares sense.
Grid fit_grid(std::span<const float> values, const float* energies) {
  float low = 0;
  float high = 0;
  for (const float value : values) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  const float step = (high - low) / largest_uint4;
  if (step < std::numeric_limits<float>::min()) return {};
  Grid best{step, nearest(-low / step, 0, largest_uint4)};
  double most_explained = 0;
  for (const float share : range_shares) {
    const float inverse = 1 / (step * share);
    const float zero = nearest(largest_uint4 / 2 - (low + high) / 2 * inverse, 0, largest_uint4);
    float cross = 0;
    float square = 0;
#pragma omp simd reduction(+ : cross, square)
    for (size_t i = 0; i < values.size(); ++i) {
      const float code = nearest(values[i] * inverse, -zero, largest_uint4 - zero);
      cross += energies[i] * code * values[i];
      square += energies[i] * code * code;
    }
    const double explained = square > 0 ? double{cross} * cross / square : 0;
    if (explained <= most_explained) continue;
    most_explained = explained;
    best = {cross / square, zero};
  }
  return best;
}

/// Fills in one row of `coded`, and `restored` with the values that its codes stand for.
void encode_row(const Matrix& matrix, int64_t row, const CodingOptions& options, const std::vector<float>& energies,
                Coded& coded, std::vector<float>& restored) {
  const std::span<const float> values = matrix.row(row);
  uint8_t* codes = &coded.codes[row * matrix.columns];
  if (options.format == CodeFormat::int4) {
    for (int64_t block = 0; block < coded.blocks; ++block) {
      const int64_t first = block * options.block;
      const int64_t count = std::min(options.block, matrix.columns - first);
      const Grid grid = fit_grid(values.subspan(first, count), &energies[first]);
      const float scale = coded.scales[row * coded.blocks + block] = storable_scale(grid.scale, options.scale_type);
      coded.zeros[row * coded.blocks + block] = static_cast<uint8_t>(grid.zero);
      for (int64_t i = first; i < first + count; ++i) {
        const float code = nearest(values[i] / scale, -grid.zero, largest_uint4 - grid.zero);
        codes[i] = static_cast<uint8_t>(code + grid.zero);
        restored[i] = code * scale;
      }
    }
    return;
  }
  const bool is_fp8 = options.format == CodeFormat::fp8;
  const float scale = coded.scales[row] =
      storable_scale(peak_of(values) / (is_fp8 ? largest_fp8 : largest_int8), options.scale_type);
  for (size_t i = 0; i < values.size(); ++i) {
    const float code =
        is_fp8 ? from_fp8(to_fp8(values[i] / scale)) : nearest(values[i] / scale, -largest_int8, largest_int8);
    codes[i] = is_fp8 ? to_fp8(code) : static_cast<uint8_t>(static_cast<int8_t>(code));
    restored[i] = code * scale;
  }
}

}  // namespace

std::vector<float> floats_of(const graph::Array& values) {
  std::vector<float> floats(values.size());
  const std::byte* bytes = values.bytes().data();
  if (values.type() == DType::f32) {
    std::ranges::copy(values.bytes(), reinterpret_cast<std::byte*>(floats.data()));
  } else if (is_half(values.type())) {
    const bool is_f16 = values.type() == DType::f16;
    for (size_t i = 0; i < floats.size(); ++i) {
      uint16_t bits = 0;
      std::memcpy(&bits, bytes + 2 * i, 2);
      floats[i] = is_f16 ? from_f16(bits) : from_bf16(bits);
    }
  } else {
    for (int64_t i = 0; i < std::ssize(floats); ++i) floats[i] = static_cast<float>(values.real_at(i));
  }
  return floats;
}

graph::Array array_of(DType type, std::vector<int64_t> shape, const std::vector<float>& values) {
  return graph::Array::of(type, std::move(shape), {values.begin(), values.end()});
}

float storable_scale(double scale, DType type) {
  // A channel of zeros takes any scale. A tiny one would overflow a bias that a runtime divides by it.
  const float value = scale > 0 ? std::max(static_cast<float>(scale), 0x1p-60F) : 1;
  if (type == DType::bf16) return from_bf16(to_bf16(value));
  if (type != DType::f16) return value;
  // Among float16's subnormals, rounding down would clip a large share of the range.
  const uint16_t bits = to_f16(std::min(value, 65504.0F));
  return from_f16(from_f16(bits) < value && value < 0x1p-14F ? bits + 1 : bits);
}

uint8_t to_fp8(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 24 & 0x80U;
  const float magnitude = std::min(std::abs(value), largest_fp8);
  const auto bits = std::bit_cast<uint32_t>(magnitude);
  const auto subnormal = static_cast<uint32_t>(nearest(magnitude * 0x1p9F, 0, 8));
  const uint32_t normal = (bits - (120U << 23) + 0x7FFFFU + (bits >> 20 & 1U)) >> 20;
  return static_cast<uint8_t>(sign | (magnitude < 0x1p-6F ? subnormal : normal));
}

float from_fp8(uint8_t code) {
  const uint32_t rest = code & 0x7FU;
  const float magnitude =
      rest < 8 ? static_cast<float>(rest) * 0x1p-9F : std::bit_cast<float>((rest << 20) + (120U << 23));
  return (code & 0x80U) != 0 ? -magnitude : magnitude;
}

Matrix matrix_of(const Product& product) {
  const Weight& weight = product.weight;
  Matrix matrix{.rows = product.outputs(), .values = floats_of(weight.stored)};
  if (!std::ranges::all_of(matrix.values, [](float value) { return std::isfinite(value); })) {
    fail(ErrorKind::invalid, "the weight '{}' is not finite, so it has no range to quantise", weight.name);
  }
  matrix.columns = weight.stored.size() / matrix.rows;
  matrix.taps = matrix.columns / (product.channels() / product.groups);
  matrix.group_rows = matrix.rows / product.groups;
  if ((product.output_axis == 1) != weight.transposed) matrix.values = transposed(matrix.values, matrix.columns);
  return matrix;
}

void scale_channels(Matrix& matrix, const std::vector<float>& factors) {
  std::vector<float> row_factors;
  for (int64_t row = 0; row < matrix.rows; ++row) {
    if (row % matrix.group_rows == 0) row_factors = by_column(matrix, row, factors, 1);
    const std::span<float> values = matrix.row(row);
    for (size_t i = 0; i < values.size(); ++i) values[i] *= row_factors[i];
  }
}

Coded encode(const Matrix& matrix, const CodingOptions& options) {
  constexpr int64_t task_rows = 64;
  Coded coded;
  if (options.format == CodeFormat::int4) {
    coded.blocks = (matrix.columns + options.block - 1) / options.block;
    coded.zeros.resize(matrix.rows * coded.blocks);
  }
  coded.codes.resize(matrix.values.size());
  coded.scales.resize(matrix.rows * coded.blocks);
  coded.drift.resize(matrix.rows);
  std::vector<double> errors(matrix.rows);
  parallel_for((matrix.rows + task_rows - 1) / task_rows, [&](int64_t task) {
    std::vector<float> restored(matrix.columns);
    std::vector<float> energies;
    std::vector<float> means;
    for (int64_t row = task * task_rows; row < std::min((task + 1) * task_rows, matrix.rows); ++row) {
      if (energies.empty() || row % matrix.group_rows == 0) {
        energies = by_column(matrix, row, options.energies, 1);
        means = by_column(matrix, row, options.means, 0);
      }
      encode_row(matrix, row, options, energies, coded, restored);
      const std::span<const float> values = matrix.row(row);
      float drift = 0;
      float error = 0;
#pragma omp simd reduction(+ : drift, error)
      for (size_t i = 0; i < values.size(); ++i) {
        const float difference = restored[i] - values[i];
        drift += difference * means[i];
        error += difference * difference * energies[i];
      }
      coded.drift[row] = drift;
      errors[row] = error;
    }
  });
  coded.squared_error = std::accumulate(errors.begin(), errors.end(), 0.0);
  return coded;
}

CodedTable encode_table(const Matrix& matrix, DType scale_type) {
  constexpr float most_steps = 255;
  CodedTable table{std::vector<uint8_t>(matrix.values.size()), std::vector<uint8_t>(matrix.rows),
                   storable_scale(peak_of(matrix.values) / largest_int8 / most_steps, scale_type)};
  parallel_for(matrix.rows, [&](int64_t row) {
    const std::span<const float> values = matrix.row(row);
    const float step = std::clamp(std::ceil(peak_of(values) / largest_int8 / table.unit), 1.0F, most_steps);
    table.steps[row] = static_cast<uint8_t>(step);
    uint8_t* codes = &table.codes[row * matrix.columns];
    for (size_t i = 0; i < values.size(); ++i) {
      const float code = nearest(values[i] / (step * table.unit), -largest_int8, largest_int8);
      codes[i] = static_cast<uint8_t>(static_cast<int8_t>(code));
    }
  });
  return table;
}

graph::Array packed(const std::vector<uint8_t>& codes, int bits) {
  graph::Array result(DType::u8, {(std::ssize(codes) * bits + 7) / 8});
  std::byte* bytes = result.mutable_bytes().data();
  for (size_t i = 0; i < codes.size(); ++i) bytes[i * bits / 8] |= std::byte{codes[i]} << (i * bits % 8);
  return result;
}

}  // namespace weft::quantise
