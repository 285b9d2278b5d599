#pragma once

#include "compiler/quantisation.h"
#include "quantise/layers.h"

// The arithmetic of quantising weights.

namespace weft::quantise {

using compiler::CodeFormat;

inline constexpr float largest_fp8 = 448;

std::vector<float> floats_of(const graph::Array& values);
/// `values`, rounded to a float type.
graph::Array array_of(DType type, std::vector<int64_t> shape, const std::vector<float>& values);
/// A scale as `type` holds it, and never zero.
float storable_scale(double scale, DType type);

/// E4M3, to the nearest with ties to even, and saturating.
uint8_t to_fp8(float value);
float from_fp8(uint8_t code);

/// A matmul's weights, with a row for each output channel, whatever their layout in the model.
struct Matrix {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t taps = 1;        ///< Neighbouring columns that multiply one channel of the activation.
  int64_t group_rows = 0;  ///< Neighbouring rows that read the same channels.
  std::vector<float> values;

  std::span<float> row(int64_t number) { return std::span(values).subspan(number * columns, columns); }
  std::span<const float> row(int64_t number) const { return std::span(values).subspan(number * columns, columns); }
  /// The channel of the activation that an element multiplies.
  int64_t channel(int64_t row, int64_t column) const { return (row / group_rows * columns + column) / taps; }
};

/// A weight that is not finite throws `ErrorKind::invalid`.
Matrix matrix_of(const Product& product);
/// Multiplies each element by its channel's factor.
void scale_channels(Matrix& matrix, const std::vector<float>& factors);

/// A matrix as `(code - zero) * scale`. Each list is by rows.
struct Coded {
  int64_t blocks = 1;          ///< In a row.
  std::vector<uint8_t> codes;  ///< One to a byte.
  std::vector<float> scales;   ///< For each block.
  std::vector<uint8_t> zeros;  ///< For each block, in int4 alone.
  std::vector<float> drift;    ///< For each row: what the errors add to its result, if the channels have `means`.
  double squared_error = 0;    ///< With each element's weighed by its channel's `energies`.
};

struct CodingOptions {
  CodeFormat format = CodeFormat::int8;
  DType scale_type = DType::f32;
  int64_t block = 0;            ///< For int4.
  std::vector<float> energies;  ///< Empty weighs all alike.
  std::vector<float> means;
};

/// int8 and FP8 are symmetric, with a scale for each row. int4 is unsigned, with a scale and a zero for each block,
/// which are searched for the least weighed error.
Coded encode(const Matrix& matrix, const CodingOptions& options);

/// An embedding table as `code * step * unit`, in int8. Its rows are many and short, so their scales are codes too.
struct CodedTable {
  std::vector<uint8_t> codes;
  std::vector<uint8_t> steps;  ///< For each row.
  float unit = 1;
};
CodedTable encode_table(const Matrix& matrix, DType scale_type);

/// Values by rows, as the columns of the result.
template <class Value>
std::vector<Value> transposed(const std::vector<Value>& values, int64_t rows) {
  constexpr int64_t tile = 32;
  const int64_t columns = std::ssize(values) / rows;
  std::vector<Value> result(values.size());
  for (int64_t first = 0; first < rows; first += tile) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = first; row < std::min(first + tile, rows); ++row) {
        result[column * rows + row] = values[row * columns + column];
      }
    }
  }
  return result;
}

/// Codes of 8 or 4 `bits` as ONNX stores them: in a row of bytes, filled from their lowest bits.
graph::Array packed(const std::vector<uint8_t>& codes, int bits);

}  // namespace weft::quantise
